"""The steps of a gather or a scatter on a grid of the table's rows, its columns and the indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tilesim.base.dtypes import BOOL, INT32, Ints
from tilesim.hardware import table_costs, vertex_costs
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import table_rows
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout, linear
from tilesim.layouts.mappers import LEAST_BYTES
from tilesim.layouts.shared_blocks import stored_once
from tilesim.lowering.builder import Builder
from tilesim.ops import partials
from tilesim.ops.indexing.indices import allowed
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.indexing.table_splits import TableSplit, vertex_cycles
from tilesim.ops.passes import Sliced, Work, in_passes
from tilesim.program.variables import Value

ROWS = 1  # the table's axis that passes go along
# Updates that go to so many tiles are first put in order, once, as PopLibs does.
REARRANGED_FROM = 4


class TableGrid:
    """Where the blocks of one pass are."""

    def __init__(self, lookup: Lookup, split: TableSplit, tiles: int) -> None:
        self.lookup, self.split, self.grid = lookup, split, split.grid(lookup, tiles)
        groups, rows, columns = lookup.table.form
        self.shape = groups, ceil_div(rows, split.passes), columns  # of a pass's part of the table

    def table(self) -> Layout:
        return self.grid.blocks(self.shape, "grc")

    def entries(self) -> Layout:
        return self.grid.blocks(self.lookup.entries.form, "gic")

    def index(self) -> Layout:
        return self.grid.blocks(self.lookup.indices.form, ("g", "i", None))

    def own_rows(self) -> Layout:
        """Each block of the table, divided by rows among the tiles that scatter into it."""
        return self.grid.blocks(self.shape, ["g", self.share("r", "i"), "c"])

    def place(self, axis: str) -> Ints:
        """The number of each tile's block along an axis."""
        return np.unique(self.grid.span(axis)[0], return_inverse=True)[1]

    def share(self, axis: str, among: str) -> tuple[Ints, Ints]:
        """Each block along an axis, divided among the tiles along another."""
        (first, length), place = self.grid.span(axis), self.place(among)
        begin, end = (length * (place + i) // (place.max() + 1) for i in (0, 1))
        return first + begin, end - begin

    def wish(self, index: int) -> Layout | None:
        lookup, size = self.lookup, self.lookup.dtype.itemsize
        if index == 1:
            return lookup.indices.backward(stored_once(self.index(), lookup.index_dtype.itemsize))
        if index == 0 and not lookup.gathers:
            return lookup.entries.backward(stored_once(self.entries(), size))
        if self.split.passes > 1:
            return None
        return lookup.table.backward(self.own_rows() if index else stored_once(self.table(), size))


class GridSteps:
    def __init__(self, b: Builder, blocks: TableGrid, index: Value) -> None:
        self._b, self._blocks, self._index = b, blocks, index
        self._lookup, self._split, self._grid = blocks.lookup, blocks.split, blocks.grid
        b.note(f"It uses {blocks.split}.")

    def gather(self, table: Value) -> Value:
        """Each tile picks the rows that it has. If rows are split, a second gather picks tiles."""
        b, blocks, lookup = self._b, self._blocks, self._lookup
        table = table.view(lookup.table.forward(table.layout)).bits()
        index, is_split = self._local_index(), self._split.rows > 1
        spread = self._spread_index() if is_split else None
        out = b.allocate(blocks.entries(), table.dtype, "partials" if is_split else "")

        def work(position: Value | None, part: Value) -> None:
            local = [b.fetch(part, blocks.table()), index]
            self._compute(table_rows.gather, local, position, [out], lookup.from_end)

        self._in_passes([(table, lambda: stored_once(blocks.table(), table.dtype.itemsize))], work)
        if spread is not None:
            out = self._second_gather(out, spread)
        return Value(lookup.entries.backward(out.layout), lookup.dtype, out.slots)

    def sum(self, updates: Value) -> Value:
        b, blocks, lookup = self._b, self._blocks, self._lookup
        local, wide = self._local_updates(updates), lookup.partial_dtype

        def add_up(position: Value | None, sums: Value) -> None:
            b.fill(sums, 0)
            self._compute(table_rows.scatter_add, local, position, [sums], lookup.from_end)

        def work(position: Value | None) -> Value:
            share = functools.partial(add_up, position)
            sums = partials.summed(b, blocks.table(), wide, lookup.dtype, share)
            if self._split.indices == 1:
                return sums
            # PopLibs' op updates a table, so the shares' sum is added to one that is filled.
            out = b.filled(sums.layout, lookup.dtype, 0)
            cycles = table_costs.add_to(b.target, lookup.dtype, out.layout.tile_elements)
            b.compute(table_rows.add_to, [sums], [out], cycles)
            return out

        return self._as_result(self._in_passes([], work))

    def merge(self, updates: Value, table: Value) -> Value:
        """Each tile reduces its updates. Those that share rows divide them, and merge in order."""
        b, blocks, lookup, grid = self._b, self._blocks, self._lookup, self._grid
        local, wide = self._local_updates(updates), lookup.partial_dtype
        reduction = table_rows.REDUCTIONS.index(str(lookup.reduction))
        values = (self._split.indices, *blocks.shape)
        marks = (*values[:-1], self._split.columns)
        mine, column, rows = (blocks.place("i"), 1), (blocks.place("c"), 1), blocks.share("r", "i")

        def work(position: Value | None, part: Value) -> Value:
            reduced = b.allocate(grid.blocks(values, [mine, "g", "r", "c"]), wide, "partials")
            hit = b.allocate(grid.blocks(marks, [mine, "g", "r", column]), BOOL, "marks")
            self._compute(table_rows.scatter, local, position, [reduced, hit], reduction)
            operands = [
                b.fetch(part, blocks.own_rows()),
                b.fetch(reduced, grid.blocks(values, [None, "g", rows, "c"])),
                b.fetch(hit, grid.blocks(marks, [None, "g", rows, column])),
            ]
            out = b.allocate(blocks.own_rows(), lookup.dtype)
            outputs, terms = out.layout.tile_elements, self._split.indices + 1
            cycles = vertex_costs.reduce_columns(b.target, wide, outputs, terms)
            b.compute(table_rows.merge_scattered, operands, [out], cycles, [reduction])
            if position is None:
                b.may_overwrite(operands[:1])
            return out

        return self._as_result(self._in_passes([(table, blocks.own_rows)], work))

    def _in_passes(self, operands: Sequence[Sliced], work: Work) -> Value | None:
        rows = self._lookup.sizes["r"]
        return in_passes(self._b, self._split.passes, ROWS, rows, operands, work)

    def _as_result(self, table: Value | None) -> Value:
        assert table is not None
        return Value(self._lookup.table.backward(table.layout), table.dtype, table.slots)

    def _local_index(self) -> Value:
        """It keeps its shape, in which a refusal gives the position."""
        return self._b.fetch(self._index, self._lookup.indices.backward(self._blocks.index()))

    def _local_updates(self, updates: Value) -> list[Value]:
        updates = updates.view(self._lookup.entries.forward(updates.layout))
        b, blocks = self._b, self._blocks.entries()
        if self._split.rows >= REARRANGED_FROM:
            updates = b.fetch(updates, stored_once(blocks, updates.dtype.itemsize))
        return [b.fetch(updates, blocks), self._local_index()]

    def _spread_index(self) -> Value:
        steps, least = self._lookup.indices, LEAST_BYTES // INT32.itemsize
        numbers = steps.form[2]
        layout = linear(steps.form, self._b.target.tiles, numbers, numbers * least)
        return self._b.fetch(self._index.view(steps.forward(self._index.layout)), layout)

    def _compute(
        self,
        vertex: Vertex,
        local: list[Value],
        position: Value | None,
        outputs: list[Value],
        setting: int,
    ) -> None:
        b, grid, lookup = self._b, self._grid, self._lookup
        cycles = vertex_cycles(lookup, b.target, {name: grid.length(name) for name in "gric"})
        pace = 0 if position is None else self._blocks.shape[ROWS]
        sizes = grid.params(
            *grid.span("r"), grid.span("c")[1], grid.span("i")[1], setting, pace, *lookup.row_axes
        )
        rules = {1: allowed(lookup.row_axes, lookup.from_end)}
        b.compute(vertex, [*local, position or local[1]], outputs, cycles, sizes, rules)

    def _second_gather(self, picked: Value, index: Value) -> Value:
        b, blocks, lookup, grid = self._b, self._blocks, self._lookup, self._grid
        form, parts = lookup.entries.form, self._split.rows
        numbers = b.allocate(index.layout.slice([slice(None), slice(None), slice(1)]), INT32)
        cycles = table_costs.block_numbers(b.target, numbers.layout.tile_elements)
        sizes = [blocks.shape[ROWS], parts, *lookup.row_axes]
        b.compute(table_rows.block_numbers, [index], [numbers], cycles, sizes)

        shape, own = (parts, *form), blocks.share("i", "r")
        picked = picked.view(grid.blocks(shape, [(blocks.place("r"), 1), "g", "i", "c"]))
        operands = [
            b.fetch(picked, grid.blocks(shape, [None, "g", own, "c"])),
            b.fetch(numbers, grid.blocks(numbers.shape, ["g", own, None])),
        ]
        out = b.allocate(grid.blocks(form, ["g", own, "c"]), picked.dtype)
        count = operands[1].layout.tile_elements
        cycles = table_costs.gather(b.target, lookup.dtype, count, grid.length("c"), 1)
        b.compute(table_rows.gather_from_blocks, operands, [out], cycles)
        return out
