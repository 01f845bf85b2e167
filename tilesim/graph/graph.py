"""Graph, Tensor and Node: what a user builds, with no layout chosen yet."""

from __future__ import annotations

import importlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilesim import dtypes, limits
from tilesim.dtypes import Array, DType
from tilesim.errors import Error
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.limits import Shape

if TYPE_CHECKING:
    from tilesim.lowering.op import Op


class Spec(NamedTuple):
    """A tensor's shape and dtype."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _operator(function: str, reflected: bool = False) -> Any:
    def method(self: Tensor, *arguments: Any, **options: Any) -> Any:
        # Looked up late, because the ops are built on this module.
        apply = getattr(importlib.import_module("tilesim.ops.operators"), function)
        return apply(*arguments, self) if reflected else apply(self, *arguments, **options)

    return method


class Tensor:
    """A value in a graph. Graphs and ops make tensors; they hold no data."""

    # NumPy then leaves `array * tensor` to this class.
    __array_ufunc__ = None

    def __init__(self, graph: Graph, name: str, spec: Spec, producer: Node | None = None) -> None:
        self.graph, self.name, self.spec, self.producer = graph, name, spec, producer
        self.shape, self.dtype, self.size = spec.shape, spec.dtype, spec.size
        self.ndim = len(spec.shape)
        self.order = len(graph.tensors)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"

    def __bool__(self) -> bool:
        raise Error(f"tensor {self.name!r} has no value until it is run; use ops.where to choose")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("a scalar tensor has no rows")
        return (self[row] for row in range(self.shape[0]))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __getitem__, sum = _operator("negative"), _operator("index"), _operator("sum")


@dataclass(eq=False)
class Node:
    """One use of an op."""

    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    order: int

    @property
    def label(self) -> str:
        return f"{self.op.name} {self.outputs[0].name!r}"


class Graph:
    """Inputs, constants, the ops on them in the order of the schedule, and named outputs."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.constants: dict[Tensor, Array] = {}
        self.pinned: dict[Tensor, Layout] = {}
        self.bounds: dict[str, tuple[float, float]] = {}
        self.folded: dict[Tensor, tuple[Tensor, ...]] = {}  # constants worked into a result
        self._names: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._scope = ""

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        layout: Layout | None = None,
        *,
        sample: tuple[float, float] | None = None,
    ) -> Tensor:
        """A tensor streamed in at each run. Made-up data for it lies in `sample`: [low, high)."""
        what = f"input {name!r}"
        spec = Spec(
            limits.checked_shape(shape, f"{what}: the shape"), dtypes.checked_dtype(dtype, what)
        )
        if sample is not None:
            ends = dtypes.as_numbers(sample, f"{what}: sample")
            if ends.shape != (2,) or not ends[0] < ends[1]:
                raise Error(f"{what}: sample must be (low, high) with low < high, found {sample!r}")
        self.inputs[name] = self._declare(name, spec, layout, what)
        if sample is not None:
            self.bounds[name] = sample
        return self.inputs[name]

    def constant(self, name: str, array: Any, layout: Layout | None = None) -> Tensor:
        """A tensor that stays on the tiles. Its values are copied; plain floats become float32."""
        what = f"constant {name!r}"
        values = dtypes.as_numbers(array, what)
        if values.dtype == np.float64 and not isinstance(array, np.ndarray):
            values = dtypes.converted(values, dtypes.FLOAT, what)
        dtype = dtypes.checked_dtype(values.dtype, what)
        shape = limits.checked_shape(values.shape, f"{what}: the shape")
        tensor = self._declare(name, Spec(shape, dtype), layout, what)
        # A broadcast array stays one, so a huge weight of one value can be profiled.
        distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
        self.constants[tensor] = np.broadcast_to(np.array(distinct, dtype, order="C"), shape)
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        _check_name(name)
        self.require_own(tensor, f"output {name!r}")
        if name in self.outputs:
            raise Error(f"the graph already has an output named {name!r}")
        self.outputs[name] = tensor

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Ops made inside are named `name/...`, which is how profiles show them."""
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        try:
            yield
        finally:
            self._scope = outer

    def rename(self, tensor: Tensor, name: str) -> Tensor:
        """Give an op's result a name of your own."""
        self.require_own(tensor, "rename")
        if tensor.producer is None:
            raise Error(f"rename: {tensor.name!r} is an input or a constant, and keeps its name")
        _check_name(name)
        if name != tensor.name:
            self._claim(name)
            self._names.discard(tensor.name)
            tensor.name = name
        return tensor

    def fresh_name(self, stem: str) -> str:
        stem = self._scope + stem
        while True:
            self._counts[stem] += 1
            bare = self._scope and self._counts[stem] == 1
            name = stem if bare else f"{stem}:{self._counts[stem]}"
            if name not in self._names:
                return name

    def add_node(self, op: Op, inputs: Sequence[Tensor], specs: Sequence[Spec]) -> Node:
        node = Node(op, tuple(inputs), (), len(self.nodes))
        node.outputs = tuple(self._add(self.fresh_name(op.name), spec, node) for spec in specs)
        self.nodes.append(node)
        return node

    def require_own(self, tensor: Any, what: str) -> None:
        if not isinstance(tensor, Tensor):
            raise Error(f"{what}: expected a Tensor, found {type(tensor).__name__}")
        if tensor.graph is not self:
            raise Error(f"{what}: tensor {tensor.name!r} belongs to another graph")

    def _declare(self, name: str, spec: Spec, layout: Layout | None, what: str) -> Tensor:
        pinned = None if layout is None else checked_layout(layout, spec.shape, what)
        tensor = self._add(name, spec)
        if pinned is not None:
            self.pinned[tensor] = pinned
        return tensor

    def _add(self, name: str, spec: Spec, producer: Node | None = None) -> Tensor:
        self._claim(name)
        self.tensors.append(Tensor(self, name, spec, producer))
        return self.tensors[-1]

    def _claim(self, name: str) -> None:
        _check_name(name)
        if name in self._names:
            raise Error(f"the graph already has a tensor named {name!r}")
        self._names.add(name)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise Error(f"a name must be some text, found {name!r}")
