"""The ops that every gather and scatter by elements or by coordinates comes down to.

Tables are `[groups, rows, width]`. The index stays as the user shaped it, so that a refusal can
name a position in it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import BOOL, FLOAT, DType, Ints
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import table_rows
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.site import Site
from tilesim.ops.grid import Arrangement, Grid
from tilesim.ops.indexing.table_grid import Form, TableOp
from tilesim.ops.indexing.tables import ScatterAdd, reshaped
from tilesim.program.variables import Value

TABLE = 2  # which input of a scatter it is


@dataclass(frozen=True)
class _Grouped(TableOp):
    index: Arrangement
    row_axes: Shape

    def form(self, site: Site) -> Form:
        data, result = site.inputs[0].shape, site.outputs[0].shape
        return Form(reshaped(data, data), self.index, reshaped(result, result), self.row_axes)


@dataclass(frozen=True)
class GatherRows(_Grouped):
    data_axes, result_axes = "grc", "gic"

    def infer(self, table: Tensor, index: Tensor) -> Spec:
        return Spec((*self.index.form[:2], table.shape[2]), table.dtype)

    def lower(self, b: Builder, table: Value, index: Value) -> Value:
        return self.summed(b, table.bits(), index, table_rows.gather)


@dataclass(frozen=True)
class SumRows(ScatterAdd):
    """A scatter-add whose index may have any shape, and may count from the end."""

    from_end = True

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        return Spec((self.size, *x.shape[1:]), x.dtype)


@dataclass(frozen=True)
class ScatterRows(_Grouped):
    """Each tile reduces its updates. Those that share rows then divide them, and merge in order."""

    reduction: str
    data_axes, result_axes = "gic", "grc"

    def infer(self, updates: Tensor, index: Tensor, table: Tensor) -> Spec:
        return table.spec

    def partial_dtype(self, dtype: DType) -> DType:
        return FLOAT if dtype.kind == "f" and self.reduction in ("add", "mul") else dtype

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        if index != TABLE:
            return super().wish(index, site, known)
        grid = self.grid(site)
        return grid.blocks(
            site.outputs[0].shape, ["g", _own_rows(grid, self.split(site).indices), "c"]
        )

    def combining(self, site: Site, block: Mapping[str, Any], parts: Any) -> tuple[Any, Any, Any]:
        target, wide = site.target, self.partial_dtype(site.inputs[0].dtype)
        own = block["g"] * ceil_div(block["r"], parts)
        row_bytes = block["c"] * wide.itemsize + BOOL.itemsize
        received = np.where(parts > 1, own * parts * row_bytes, 0)
        exchange = received / target.exchange_bytes_per_cycle
        exchange += np.where(parts > 1, target.sync_cycles + target.exchange_setup_cycles, 0)
        merging = vertex_costs.reduce_columns(target, wide, own * block["c"], parts + 1)
        return exchange + merging, exchange, block["g"] * block["r"] * row_bytes + received

    def lower(self, b: Builder, updates: Value, index: Value, table: Value) -> Value:
        grid, split = self.grid(b.site), self.split(b.site)
        reduction, wide = (
            table_rows.REDUCTIONS.index(self.reduction),
            self.partial_dtype(table.dtype),
        )
        values = (split.indices, *table.shape)
        marks = (*values[:-1], split.columns)
        mine, column = (_place(grid, "i"), 1), (_place(grid, "c"), 1)
        local = self.fetched(b, updates, index)
        partials = b.allocate(grid.blocks(values, [mine, "g", "r", "c"]), wide, "partials")
        hit = b.allocate(grid.blocks(marks, [mine, "g", "r", column]), BOOL, "marks")
        self.compute(b, table_rows.scatter, local, [partials, hit], reduction)

        rows = _own_rows(grid, split.indices)
        owned = grid.blocks(table.shape, ["g", rows, "c"])
        operands = [
            b.fetch(table, owned),
            b.fetch(partials, grid.blocks(values, [None, "g", rows, "c"])),
            b.fetch(hit, grid.blocks(marks, [None, "g", rows, column])),
        ]
        out = b.allocate(owned, table.dtype)
        cycles = vertex_costs.reduce_columns(b.target, wide, owned.tile_elements, split.indices + 1)
        b.compute(table_rows.merge_scattered, operands, [out], cycles, [reduction])
        b.may_overwrite(operands[:1])
        return out


def _place(grid: Grid, axis: str) -> Ints:
    """The number of each tile's block along an axis."""
    return np.unique(grid.span(axis)[0], return_inverse=True)[1]


def _own_rows(grid: Grid, parts: int) -> tuple[Ints, Ints]:
    """Each block of rows, divided among the tiles that scatter into it."""
    (first, length), place = grid.span("r"), _place(grid, "i")
    begin, end = length * place // parts, length * (place + 1) // parts
    return first + begin, end - begin
