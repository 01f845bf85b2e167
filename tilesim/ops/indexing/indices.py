"""What is known of indices while a graph is built, and the views that constant ones allow."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.constants import Deferred
from tilesim.base.dtypes import INT32, Array, Ints
from tilesim.base.errors import Error, unknown
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Tensor
from tilesim.kernels.table_rows import REDUCTIONS
from tilesim.lowering.op import ViewOp, graph_of
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import broadcast_to
from tilesim.ops.views.slices import along, concat

# A view in more pieces than this is slower to plan and to copy than a vertex is to run.
MOST_RUNS = 64


class TakesIndices:
    """An op with an input of indices. Made-up data for a model keeps to their range."""

    index_input = 1
    picks = False  # whether the result holds only values of the first input

    def index_end(self, node: Node) -> int:
        """Indices from 0 up to this are all valid."""
        raise NotImplementedError


def require_integers(op: str, index: Tensor) -> None:
    if index.dtype.kind not in "iu":
        raise Error(f"{op}: index {index.name!r} is {index.dtype}; it must have an integer dtype")


def require_updates(op: str, x: Tensor, updates: Tensor, shape: Shape, reduction: str) -> None:
    if updates.spec != (shape, x.dtype):
        raise Error(
            f"{op}: updates {updates.name!r} are {updates.dtype} {updates.shape};"
            f" with this index and {x.name!r} they must be {x.dtype} {shape}"
        )
    if reduction == "add" and x.dtype.kind == "b":
        raise Error(f"{op}: {x.name!r} is bool; cast it to a number type, or reduce by 'max'")


def scatter_operands(op: str, x: Any, index: Any, updates: Any, reduction: str) -> list[Tensor]:
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise unknown("reduction", reduction, REDUCTIONS)
    graph = graph_of(op, x, index, updates)
    table = as_tensor(graph, op, x, updates.dtype if isinstance(updates, Tensor) else None)
    return [table, as_tensor(graph, op, index, INT32), as_tensor(graph, op, updates, table.dtype)]


def at_hand(x: Tensor) -> Array | None:
    """The values of a constant or of a view of one, unless they have yet to be read."""
    views = []
    while (node := x.producer) and isinstance(node.op, ViewOp) and len(node.inputs) == 1:
        if not node.op.can_evaluate or not x.size:
            return None
        views.append(node.op)
        x = node.inputs[0]
    values = x.graph.constants.held.get(x)
    if values is None or isinstance(values, Deferred):
        return None
    for view in reversed(views):
        values = view.evaluate(values)
    return values


def allowed(row_axes: Shape, from_end: bool = True) -> str:
    ranges = (f"[{-size if from_end else 0}, {size})" for size in row_axes)
    return f"an index must be in {' x '.join(ranges)}"


def in_range(index: Array, row_axes: Shape) -> bool:
    """The last axis of `index` has a number for each of `row_axes`."""
    ends = np.array(row_axes)
    return bool(((index >= -ends) & (index < ends)).all())


def rows_of(index: Array, row_axes: Shape) -> Ints:
    """The flat row that each index names."""
    if not in_range(index, row_axes):
        raise Error(f"{allowed(row_axes)}, found {index.min()} to {index.max()}")
    places = np.moveaxis(index.astype(np.int64), -1, 0)
    return np.asarray(np.ravel_multi_index(tuple(places), row_axes, mode="wrap"))


def evenly_spaced_runs(rows: Ints, most: int) -> list[Ints] | None:
    runs: list[Ints] = []
    while len(rows):
        if len(runs) == most:
            return None
        steps = np.diff(rows)
        changes = np.flatnonzero(steps != steps[:1])
        length = changes[0] + 1 if len(changes) else len(rows)
        runs.append(rows[:length])
        rows = rows[length:]
    return runs


def picked_as_view(x: Tensor, rows: Ints, axis: int, most: int = MOST_RUNS) -> Tensor | None:
    """`numpy.take(x, rows, axis)` as slices, if at most `most` of them will do."""
    runs = evenly_spaced_runs(rows, most)
    if not runs:
        return None
    pieces = []
    for run in runs:
        first, last = int(run[0]), int(run[-1])
        step = int(run[1]) - first if first != last else 1
        end = last + step
        piece = x[along(axis, slice(first, end if end >= 0 else None, step))]
        pieces.append(broadcast_to(piece, (*x.shape[:axis], len(run), *x.shape[axis + 1 :])))
    return concat(pieces, axis)
