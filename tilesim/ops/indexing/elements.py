"""Gather and scatter with an index for each element, along one axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, Array
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.indexing.indices import (
    TakesIndices,
    require_integers,
    require_updates,
    scatter_operands,
)
from tilesim.ops.indexing.row_addresses import Addressing
from tilesim.ops.indexing.scatter_gradients import Places, scatter_gradient
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import Broadcast, broadcast_to, zeros_like
from tilesim.ops.views.slices import concat

__all__ = ["gather_elements", "scatter_elements", "take_along_axis"]


@dataclass(frozen=True)
class _ByElements(Composite, TakesIndices):
    axis: int

    def index_end(self, node: Node) -> int:
        return node.inputs[0].shape[self.axis]

    def check(self, x: Tensor, index: Tensor) -> None:
        require_integers(self.name, index)
        others = [axis for axis in range(x.ndim) if axis != self.axis]
        if index.ndim != x.ndim or any(index.shape[axis] > x.shape[axis] for axis in others):
            raise Error(
                f"{self.name}: index {index.name!r} {index.shape} must have the rank of"
                f" {x.name!r} {x.shape}, and be no longer on any axis but {self.axis}"
            )
        if index.size and not x.size:
            raise Error(f"{self.name}: axis {self.axis} of {x.name!r} {x.shape} has no rows")

    def reached(self, index: Shape) -> tuple[slice, ...]:
        """The part of the data that an index of this shape can name."""
        return tuple(slice(None if axis == self.axis else size) for axis, size in enumerate(index))

    def unexpanded(self, index: Tensor) -> Tensor:
        """An index that is a broadcast moves whole rows, and is sent once for each."""
        source = index
        while source.producer and isinstance(source.producer.op, Broadcast):
            narrower = source.producer.inputs[0]
            aligned = (1,) * (index.ndim - narrower.ndim) + narrower.shape
            if aligned[self.axis] != index.shape[self.axis]:
                break
            source = narrower
        return source


@dataclass(frozen=True)
class GatherElements(_ByElements):
    picks = True

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        self.check(x, index)
        return Spec(index.shape, x.dtype)

    def expand(self, x: Tensor, index: Tensor) -> Tensor:
        table, source = x[self.reached(index.shape)], self.unexpanded(index)
        addressing = Addressing.by_elements(table.shape, source.shape, index.shape, self.axis)
        return addressing.gather(table, source)

    def evaluate(self, x: Array, index: Array) -> Array:
        table = x[self.reached(index.shape)]
        addressing = Addressing.by_elements(table.shape, index.shape, index.shape, self.axis)
        return addressing.gather_on_host(table, index)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        x, picks = node.inputs
        return ScatterElements(self.axis, "add")(zeros_like(x), picks, grad)


@dataclass(frozen=True)
class ScatterElements(_ByElements):
    reduction: str

    def infer(self, x: Tensor, index: Tensor, updates: Tensor) -> Spec:
        self.check(x, index)
        require_updates(self.name, x, updates, index.shape, self.reduction)
        return x.spec

    def expand(self, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        reached, source = self.reached(index.shape), self.unexpanded(index)
        table = x[reached]
        addressing = Addressing.by_elements(table.shape, source.shape, index.shape, self.axis)
        result = addressing.scatter(table, source, updates, self.reduction)
        for axis in reversed(range(x.ndim)):
            if result.shape[axis] < x.shape[axis]:
                untouched = x[(*reached[:axis], slice(result.shape[axis], None))]
                result = concat([result, untouched], axis)
        return result

    def evaluate(self, x: Array, index: Array, updates: Array) -> Array:
        result = np.array(x)
        table = result[self.reached(index.shape)]
        addressing = Addressing.by_elements(table.shape, index.shape, index.shape, self.axis)
        table[...] = addressing.scatter_on_host(table, index, updates, self.reduction)
        return result

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        picks = node.inputs[1]
        places = Places(
            lambda x: GatherElements(self.axis)(x, picks),
            lambda x, updates, reduction: ScatterElements(self.axis, reduction)(x, picks, updates),
        )
        return scatter_gradient(node, grad, index == 0, self.reduction, places)


def _operands(op: str, x: Any, index: Any, axis: int) -> tuple[Tensor, Tensor, int]:
    graph = graph_of(op, x, index)
    table = as_tensor(graph, op, x)
    return table, as_tensor(graph, op, index, INT32), limits.checked_axis(axis, table.ndim, op)


def gather_elements(x: Any, index: Any, axis: int = 0) -> Tensor:
    """As `torch.gather`: along axis 0, `out[i, j] = x[index[i, j], j]`."""
    x, index, axis = _operands("gather_elements", x, index, axis)
    return GatherElements(axis)(x, index)


def take_along_axis(x: Any, index: Any, axis: int = -1) -> Tensor:
    """`gather_elements`, where `x` and `index` broadcast on their other axes."""
    x, index, axis = _operands("take_along_axis", x, index, axis)
    if index.ndim == x.ndim:
        x, index = _stretched(x, index.shape, axis), _stretched(index, x.shape, axis)
    if index.shape[:axis] + index.shape[axis + 1 :] != x.shape[:axis] + x.shape[axis + 1 :]:
        raise Error(
            f"take_along_axis: {x.name!r} {x.shape} and index {index.name!r} {index.shape} must"
            f" have one rank, and broadcast together on every axis but {axis}"
        )
    return GatherElements(axis)(x, index)


def _stretched(x: Tensor, other: Shape, axis: int) -> Tensor:
    return broadcast_to(
        x, [other[a] if size == 1 and a != axis else size for a, size in enumerate(x.shape)]
    )


def scatter_elements(
    x: Any, index: Any, updates: Any, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """A copy of `x` in which, along axis 0, `updates[i, j]` goes to `[index[i, j], j]`."""
    x, index, updates = scatter_operands("scatter_elements", x, index, updates, reduction)
    axis = limits.checked_axis(axis, x.ndim, "scatter_elements")
    return ScatterElements(axis, reduction)(x, index, updates)
