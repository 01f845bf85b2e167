"""A built-in composite op as a step of the record: its name, and its fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base.errors import unknown
from tilesim.formats.onnx.entries import Entry, restores
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import Composite, stand_ins


def is_built_in(kind: type) -> bool:
    return issubclass(kind, Composite) and kind.__module__.startswith(f"{ops.__name__}.")


def composite_entry(op: Any) -> Entry:
    fields = {field.name: _encoded(getattr(op, field.name)) for field in dataclasses.fields(op)}
    return "composite", {"kind": type(op).__name__, "fields": fields}


@restores("composite")
def _restore(*xs: Tensor, kind: str, fields: dict[str, Any]) -> tuple[Tensor, ...]:
    classes = {each.__name__: each for each in _descendants(Composite) if is_built_in(each)}
    if kind not in classes:
        raise unknown("composite op", kind, classes)
    op: Composite = classes[kind](**{name: _decoded(value) for name, value in fields.items()})
    op.expanded(stand_ins(xs))  # the ops that it is made of check the fields
    return op.apply(*xs)


def _descendants(kind: type[Composite]) -> Iterator[type[Composite]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encoded(each) for each in value]
    return {"dtype": value.name} if isinstance(value, np.dtype) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each) for each in value)
    return np.dtype(value["dtype"]) if isinstance(value, dict) else value
