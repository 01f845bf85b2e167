"""What the modules of `table` register: how each op is loaded, saved and restored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tilesim.base.dtypes import Array
from tilesim.formats.onnx.graph_builder import Bound
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node
from tilesim.lowering.op import Op

GRAPHCORE, MICROSOFT, PREVIEW = "ai.graphcore", "com.microsoft", "ai.onnx.preview"

Entry = tuple[str, dict[str, Any]]  # the builder that restores an op, and its keywords
Converter = Callable[[OnnxNode], Bound | Array | Sequence[Bound | Array]]
Exporter = Callable[[Writer, Any, Node, list[str]], Entry | None]
Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[tuple[str, str], Converter] = {}
EXPORTERS: dict[type[Op], Exporter] = {}
BUILDERS: dict[str, Callable[..., Any]] = {}


def converts(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    return _registering(CONVERTERS, [(domain, op_type) for op_type in op_types])


def exports(*classes: type[Op]) -> Callable[[Function], Function]:
    return _registering(EXPORTERS, classes)


def restores(name: str) -> Callable[[Function], Function]:
    return _registering(BUILDERS, [name])


def _registering(table: dict[Any, Any], keys: Sequence[Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(keys, function))
        return function

    return register
