"""Gather and scatter-add of whole rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, Array
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import graph_of
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.grid import Arrangement
from tilesim.ops.indexing.indices import (
    TakesIndices,
    at_hand,
    in_range,
    picked_as_view,
    require_integers,
    rows_of,
)
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.table_op import TableOp
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slices import along

__all__ = ["gather", "scatter_add"]


def reshaped(shape: Shape, form: Shape) -> Arrangement:
    return Arrangement(shape, form, tuple(range(len(form))), form)


@dataclass(frozen=True)
class Gather(TableOp, TakesIndices):
    axis: int
    picks = True

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        require_integers("gather", index)
        if index.size and not x.shape[self.axis]:
            raise Error(f"gather: axis {self.axis} of {x.name!r} {x.shape} has no rows to pick")
        return Spec((*x.shape[: self.axis], *index.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def index_end(self, node: Node) -> int:
        return node.inputs[0].shape[self.axis]

    def lookup(self, inputs: Sequence[Spec], result: Spec) -> Lookup:
        (shape, dtype), index = inputs
        outer, inner = math.prod(shape[: self.axis]), math.prod(shape[self.axis + 1 :])
        table, entries = (
            Arrangement(whole, (outer, rows, inner), (1, 0, 2), (1, rows, outer * inner))
            for whole, rows in ((shape, shape[self.axis]), (result.shape, index.size))
        )
        picks = reshaped(index.shape, (1, index.size, 1))
        return Lookup(table, entries, picks, (shape[self.axis],), True, dtype, index.dtype)

    def evaluate(self, x: Array, index: Array) -> Array:
        # `numpy.take` would first expand a table that only repeats.
        return np.asarray(x[along(self.axis, rows_of(index[..., None], (x.shape[self.axis],)))])

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        x, picks = node.inputs
        before, rows, after = x.shape[: self.axis], x.shape[self.axis], x.shape[self.axis + 1 :]
        picks = reshape(picks, (picks.size,))
        if picks.dtype.kind == "i":
            picks = cast(picks, np.promote_types(picks.dtype, INT32))
            picks = where(picks < 0, picks + rows, picks)
        rows_first = [self.axis, *(axis for axis in range(x.ndim) if axis != self.axis)]
        entries = transpose(reshape(grad, (*before, picks.size, *after)), rows_first)
        return transpose(ScatterAdd(rows)(entries, picks), np.argsort(rows_first).tolist())


def gather(x: Any, index: Any, axis: int = 0) -> Tensor:
    """As `numpy.take`: a negative index counts from the end."""
    graph = graph_of("gather", x, index)
    table = as_tensor(graph, "gather", x)
    axis = limits.checked_axis(axis, table.ndim, "gather")
    picks = as_tensor(graph, "gather", index, INT32)
    return gather_at(table, picks, axis, at_hand(picks))


def gather_at(table: Tensor, picks: Tensor, axis: int, known: Array | None) -> Tensor:
    """A view, if the values of `picks` are known and evenly spaced."""
    shape, row_axes = Gather(axis).infer(table, picks).shape, (table.shape[axis],)
    if known is not None and known.size and in_range(known, row_axes):
        view = picked_as_view(table, rows_of(known.reshape(-1, 1), row_axes), axis, most=1)
        if view is not None:
            return reshape(view, shape)
    return Gather(axis)(table, picks)


@dataclass(frozen=True)
class ScatterAdd(TableOp, TakesIndices):
    size: int
    from_end = False

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        require_integers("scatter_add", index)
        if x.dtype.kind == "b":
            raise Error(f"scatter_add: {x.name!r} is bool; cast it to a number type first")
        if not x.ndim or index.shape != x.shape[:1]:
            raise Error(
                f"scatter_add: index {index.name!r} has shape {index.shape};"
                f" it needs one entry for each row of {x.name!r} {x.shape}"
            )
        if index.size and not self.size:
            raise Error(f"scatter_add: size is 0, which leaves no row for index {index.name!r}")
        return Spec((self.size, *x.shape[1:]), x.dtype)

    def index_end(self, node: Node) -> int:
        return self.size

    def lookup(self, inputs: Sequence[Spec], result: Spec) -> Lookup:
        (shape, dtype), index = inputs
        count, width = shape[0], math.prod(shape[1:])
        return Lookup(
            reshaped(result.shape, (1, self.size, width)),
            reshaped(shape, (1, count, width)),
            reshaped(index.shape, (1, count, 1)),
            (self.size,),
            self.from_end,
            dtype,
            index.dtype,
            "add",
        )

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return reshape(Gather(0)(grad, node.inputs[1]), node.inputs[0].shape)


def scatter_add(x: Any, index: Any, size: int) -> Tensor:
    """`size` rows, each the sum of the rows of `x` whose index names it."""
    graph = graph_of("scatter_add", x, index)
    op = ScatterAdd(limits.integer(size, "scatter_add: size", 0))
    return op(as_tensor(graph, "scatter_add", x), as_tensor(graph, "scatter_add", index, INT32))
