"""A gather or a scatter of any form, seen as one on the rows of grouped tables."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.constants import distinct
from tilesim.base.dtypes import FLOAT, HALF, Array, Ints
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Tensor
from tilesim.ops.grid import Arrangement
from tilesim.ops.indexing.grouped import GatherRows, ScatterRows, SumRows
from tilesim.ops.indexing.indices import at_hand, in_range, picked_as_view, rows_of
from tilesim.ops.indexing.tables import reshaped
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slices import concat

UFUNCS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
# To find a view for a scatter takes a number on the host for each row.
MOST_VIEWED_ROWS = 2**22


@dataclass(frozen=True)
class Addressing:
    table: Arrangement  # as [groups, rows, width]
    index: Arrangement  # as [groups, count, a number for each of `row_axes`]
    entries: Arrangement  # what is gathered, or the updates, as [groups, count, width]
    row_axes: Shape

    @classmethod
    def by_elements(cls, table: Shape, index: Shape, entries: Shape, axis: int) -> Addressing:
        """`index` broadcasts to `entries`. The axes along which it only repeats are the width."""
        varying = (1,) * (len(entries) - len(index)) + index
        others = [a for a in range(len(table)) if a != axis]
        grouped = [a for a in others if varying[a] != 1]
        wide = [a for a in others if varying[a] == 1]

        def arranged(shape: Shape, split: Shape) -> Arrangement:
            groups, width = (math.prod(split[a] for a in axes) for axes in (grouped, wide))
            return Arrangement(shape, split, (*grouped, axis, *wide), (groups, split[axis], width))

        return cls(
            arranged(table, table),
            arranged(index, varying),
            arranged(entries, entries),
            (table[axis],),
        )

    @classmethod
    def by_coordinates(cls, table: Shape, index: Shape, batch: int) -> Addressing:
        row_axes, rest = table[batch : batch + index[-1]], table[batch + index[-1] :]
        groups, count, width = map(math.prod, (table[:batch], index[batch:-1], rest))
        return cls(
            reshaped(table, (groups, math.prod(row_axes), width)),
            reshaped(index, (groups, count, len(row_axes))),
            reshaped(index[:-1] + rest, (groups, count, width)),
            row_axes,
        )

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        table, rows = _forward(self.table, x), self._constant_rows(index)
        picked = None if rows is None else picked_as_view(table, rows, 1)
        if picked is None:
            picked = GatherRows(self.index, self.row_axes)(table, index)
        return _backward(self.entries, picked)

    def scatter(self, x: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
        if not updates.size:
            return x
        groups, size, _ = self.table.form
        entries = _forward(self.entries, updates)
        if reduction == "add" and groups == 1 and len(self.row_axes) == 1:
            sums = SumRows(size)(reshape(entries, entries.shape[1:]), index)
            sums = _backward(self.table, sums)
            start = at_hand(x)
            return sums if start is not None and not distinct(start).any() else x + sums
        table, result = _forward(self.table, x), None
        rows = self._constant_rows(index)
        if rows is not None and reduction == "none" and size <= MOST_VIEWED_ROWS:
            sources = np.arange(size)
            sources[rows] = size + np.arange(len(rows))
            result = picked_as_view(concat([table, entries], 1), sources, 1)
        if result is None:
            result = ScatterRows(self.index, self.row_axes, reduction)(entries, index, table)
        return _backward(self.table, result)

    def gather_on_host(self, x: Array, index: Array) -> Array:
        return self.entries.backward_array(self.table.forward_array(x)[self._places(index)])

    def scatter_on_host(self, x: Array, index: Array, updates: Array, reduction: str) -> Array:
        table = self.table.forward_array(x).astype(FLOAT if x.dtype == HALF else x.dtype)
        entries = self.entries.forward_array(updates)
        if reduction == "none":
            table[self._places(index)] = entries
        else:
            UFUNCS[reduction].at(table, self._places(index), entries)
        return self.table.backward_array(table)

    def _places(self, index: Array) -> tuple[Ints, Ints]:
        rows = rows_of(self.index.forward_array(index), self.row_axes)
        return np.arange(len(rows))[:, None], rows

    def _constant_rows(self, index: Tensor) -> Ints | None:
        """The rows, if they are known, valid, and the same in every group."""
        known = at_hand(index)
        if known is None or not known.size:
            return None
        known = self.index.forward_array(known)
        if not in_range(known, self.row_axes):
            return None
        rows = rows_of(known, self.row_axes)
        first: Ints = rows[0]
        return first if (rows == first).all() else None


def _forward(steps: Arrangement, x: Tensor) -> Tensor:
    if _only_reshapes(steps):
        return reshape(x, steps.form)
    return reshape(transpose(x, steps.perm), steps.form)


def _backward(steps: Arrangement, x: Tensor) -> Tensor:
    if _only_reshapes(steps):
        return reshape(x, steps.shape)
    x = reshape(x, [steps.split[axis] for axis in steps.perm])
    return transpose(x, np.argsort(steps.perm).tolist())


def _only_reshapes(steps: Arrangement) -> bool:
    return list(steps.perm) == sorted(steps.perm)
