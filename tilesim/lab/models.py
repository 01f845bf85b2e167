"""What MODEL means: a workload's name, `file.py:function`, or an ONNX file."""

from __future__ import annotations

import inspect
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import tilesim as ts
from tilesim.base import usercode
from tilesim.base.errors import Error, unknown
from tilesim.lab import dims_from_data
from tilesim.lab.dims_from_data import Dims, Shapes, Template
from tilesim.workloads import WORKLOADS


class Model(ABC):
    """A family of graphs, one for each choice of its dims."""

    name: str
    defaults: dict[str, int | None]  # None where the model leaves a dim to its user

    @abstractmethod
    def build(self, dims: Dims) -> ts.Graph: ...

    @abstractmethod
    def templates(self, given: Dims) -> dict[str, Template]:
        """Each input's shape before any file is read, with None for a size that is still open."""

    @abstractmethod
    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        """`given`, and the other dims that inputs of these shapes call for."""

    def require_dims(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.defaults:
                raise Error(f"{self.name}: {unknown('dim', name, self.defaults)}")

    def completed(self, given: Dims) -> dict[str, int]:
        """Every dim's size, in the model's own order."""
        self.require_dims(given)
        sizes = {**self.defaults, **given}
        if missing := [name for name, size in sizes.items() if size is None]:
            options = " ".join(f"--dim {shlex.quote(f'{name}=SIZE')}" for name in missing)
            raise Error(f"{self.name} has no size for {', '.join(missing)}; give {options}")
        return {name: size for name, size in sizes.items() if size is not None}


class FunctionModel(Model):
    def __init__(self, name: str, function: Callable[..., Any], file: Path | None = None) -> None:
        self.name, self._function, self._file = name, function, file
        self.defaults = {}
        for each in inspect.signature(function).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                continue
            if each.default is each.empty:
                self.defaults[each.name] = None
            elif isinstance(each.default, int):
                self.defaults[each.name] = int(each.default)

    def build(self, dims: Dims) -> ts.Graph:
        sizes = self.completed(dims)
        with usercode.running(self._file) if self._file else nullcontext():
            graph = self._function(**sizes)
        if not isinstance(graph, ts.Graph):
            raise Error(f"{self.name} must return a tilesim.Graph, found {type(graph).__name__}")
        return graph

    def templates(self, given: Dims) -> dict[str, Template]:
        return dict(self._shapes(dims_from_data.first_guess(self.defaults, given)))

    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        return dims_from_data.by_probing(self._shapes, self.defaults, shapes, given)

    def _shapes(self, dims: Dims) -> Shapes:
        return {name: tensor.shape for name, tensor in self.build(dims).inputs.items()}


class OnnxModel(Model):
    def __init__(self, name: str, to_build: bool) -> None:
        from tilesim.formats.onnx import input_shapes, read_model

        self.name, read = name, read_model(name)
        self._read = read if to_build else None  # spares the first build a second reading
        self._file = read.file
        # `load` knows a size with no name as `input:axis`.
        self._axes = {
            each: tuple(f"{each}:{i}" if size is None else size for i, size in enumerate(shape))
            for each, shape in input_shapes(read).items()
        }
        self.defaults = {
            axis: None for axes in self._axes.values() for axis in axes if isinstance(axis, str)
        }

    def build(self, dims: Dims) -> ts.Graph:
        read, self._read = self._read, None
        if self._file is not None:
            self._file.require_unchanged("the command began", "run it again")
        return ts.load(read or self.name, self.completed(dims))

    def templates(self, given: Dims) -> dict[str, Template]:
        return {
            name: tuple(given.get(axis) if isinstance(axis, str) else axis for axis in axes)
            for name, axes in self._axes.items()
        }

    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        return dims_from_data.by_name(self._axes, shapes, given)


def resolve_model(text: str, to_build: bool = True) -> Model:
    """Unless it is `to_build` soon, a model keeps no file's content in memory."""
    if text in WORKLOADS:
        return FunctionModel(text, WORKLOADS[text])
    if reference := usercode.split_reference(text):
        function = usercode.load(*reference)
        if not callable(function):
            found = type(function).__name__
            raise Error(f"{text} must be a function that returns a tilesim.Graph, found {found}")
        return FunctionModel(text, function, reference[0])
    if is_onnx(text):
        return OnnxModel(text, to_build)
    raise Error(f"{unknown('model', text, WORKLOADS)}; or give file.py:function or a .onnx file")


def is_onnx(text: str) -> bool:
    return text.lower().endswith(".onnx")
