"""Gather and scatter where each index gives a place on several axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilesim.base import limits
from tilesim.base.dtypes import INT32, Array
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.indices import (
    TakesIndices,
    require_integers,
    require_updates,
    scatter_operands,
)
from tilesim.ops.indexing.masks import positions
from tilesim.ops.indexing.row_addresses import Addressing
from tilesim.ops.indexing.scatter_gradients import Places, scatter_gradient
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import broadcast_to, zeros_like
from tilesim.ops.views.slices import concat

__all__ = ["gather_nd", "scatter_nd"]


def _checked(op: str, x: Tensor, index: Tensor, batch: int) -> Addressing:
    require_integers(op, index)
    what = f"{op}: index {index.name!r} {index.shape} into {x.name!r} {x.shape}"
    if index.ndim <= batch or not 1 <= index.shape[-1] <= x.ndim - batch:
        after = f", after {batch} of batch" if batch else ""
        raise Error(f"{what} needs a last axis of 1 to {x.ndim - batch} coordinates{after}")
    if index.shape[:batch] != x.shape[:batch]:
        raise Error(f"{what} must have the same first {batch} axes")
    addressing = Addressing.by_coordinates(x.shape, index.shape, batch)
    if index.size and 0 in addressing.row_axes:
        raise Error(f"{what} names an axis that has no rows")
    return addressing


@dataclass(frozen=True)
class GatherNd(Composite, TakesIndices):
    batch_dims: int
    picks = True

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        return Spec(_checked(self.name, x, index, self.batch_dims).entries.shape, x.dtype)

    def index_end(self, node: Node) -> int:
        x, index = node.inputs
        return min(_checked(self.name, x, index, self.batch_dims).row_axes)

    def expand(self, x: Tensor, index: Tensor) -> Tensor:
        return Addressing.by_coordinates(x.shape, index.shape, self.batch_dims).gather(x, index)

    def evaluate(self, x: Array, index: Array) -> Array:
        addressing = Addressing.by_coordinates(x.shape, index.shape, self.batch_dims)
        return addressing.gather_on_host(x, index)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """A scatter has no batch, so the place in the batch becomes more coordinates."""
        x, picks = node.inputs
        coordinates = []
        for axis in range(self.batch_dims):
            places = positions(picks, picks.shape[axis], picks.ndim - 1 - axis)
            coordinates.append(broadcast_to(places, (*picks.shape[:-1], 1)))
        if coordinates:
            picks = concat([*coordinates, cast(picks, coordinates[0].dtype)], -1)
        return ScatterNd("add")(zeros_like(x), picks, grad)


@dataclass(frozen=True)
class ScatterNd(Composite, TakesIndices):
    reduction: str

    def infer(self, x: Tensor, index: Tensor, updates: Tensor) -> Spec:
        shape = _checked(self.name, x, index, 0).entries.shape
        require_updates(self.name, x, updates, shape, self.reduction)
        return x.spec

    def index_end(self, node: Node) -> int:
        x, index, _ = node.inputs
        return min(x.shape[: index.shape[-1]])

    def expand(self, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
        addressing = Addressing.by_coordinates(x.shape, index.shape, 0)
        return addressing.scatter(x, index, updates, self.reduction)

    def evaluate(self, x: Array, index: Array, updates: Array) -> Array:
        addressing = Addressing.by_coordinates(x.shape, index.shape, 0)
        return addressing.scatter_on_host(x, index, updates, self.reduction)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        picks = node.inputs[1]
        places = Places(
            lambda x: GatherNd(0)(x, picks),
            lambda x, updates, reduction: ScatterNd(reduction)(x, picks, updates),
        )
        return scatter_gradient(node, grad, index == 0, self.reduction, places)


def gather_nd(x: Any, index: Any, batch_dims: int = 0) -> Tensor:
    """`out[i] = x[tuple(index[i])]`, for each entry of the first `batch_dims` axes of both."""
    graph = graph_of("gather_nd", x, index)
    op = GatherNd(limits.integer(batch_dims, "gather_nd: batch_dims", 0))
    return op(as_tensor(graph, "gather_nd", x), as_tensor(graph, "gather_nd", index, INT32))


def scatter_nd(x: Any, index: Any, updates: Any, reduction: str = "none") -> Tensor:
    """A copy of `x` in which `updates[i]` goes to `tuple(index[i])`."""
    return ScatterNd(reduction)(*scatter_operands("scatter_nd", x, index, updates, reduction))
