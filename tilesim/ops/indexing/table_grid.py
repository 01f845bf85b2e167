"""The base of gathers and scatters: a grid of a table's rows, its columns, and the indices.

The exchange is fixed at compile time, so every row block sees every index of its share. Groups are
separate tables, each with indices of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tilesim.base.dtypes import DType
from tilesim.base.limits import Shape
from tilesim.hardware import vertex_costs
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout
from tilesim.layouts.shared_blocks import stored_once
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room, receive_cycles
from tilesim.ops.grid import Arrangement, Axis, Grid, Splits
from tilesim.program.variables import Value

HIGHEST_PRIORITY = 1_000_000
INDEX_AXES = "g", "i", None


class TableSplit(NamedTuple):
    rows: int
    columns: int
    indices: int
    groups: int = 1

    def __str__(self) -> str:
        text = f"a split by rows {self.rows} x columns {self.columns} x indices {self.indices}"
        return text if self.groups == 1 else f"{text} x groups {self.groups}"


class Form(NamedTuple):
    """How the operands are arranged. The table is `[g, r, c]`, and its picked rows `[g, i, c]`."""

    data: Arrangement
    indices: Arrangement  # as [g, i, a number for each of `row_axes`]
    result: Arrangement
    row_axes: Shape  # the sizes of the table's axes that make up its rows


def gather_cycles(site: Site, indices: Any, width: Any, held: Any) -> Any:
    workers = site.target.workers
    words = ceil_div(width * site.inputs[0].dtype.itemsize, 8)
    hit = 19 + 2 * words
    miss = 8 + words  # the row is still written, as zeros
    return workers * (30 + ceil_div(indices, workers) * (held * hit + (1 - held) * miss))


def scatter_cycles(site: Site, indices: Any, width: Any, held: Any) -> Any:
    workers, hit, miss = site.target.workers, 8 + 3 * width, 5
    return workers * (38 + ceil_div(indices, workers) * (held * hit + (1 - held) * miss))


def allowed(row_axes: Shape, from_end: bool = True) -> str:
    ranges = (f"[{-size if from_end else 0}, {size})" for size in row_axes)
    return f"an index must be in {' x '.join(ranges)}"


class TableOp(Op):
    """Its first inputs are the data and the index. `data_axes` is "grc" or "gic"."""

    data_axes: str
    result_axes: str
    from_end = True  # whether an index may be negative

    def form(self, site: Site) -> Form:
        raise NotImplementedError

    def partial_dtype(self, dtype: DType) -> DType:
        return dtype

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True, priority=HIGHEST_PRIORITY)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        if index > 1:
            return None
        form = self.form(site)
        operand, axes = (form.indices, INDEX_AXES) if index else (form.data, self.data_axes)
        blocks = self.grid(site).blocks(operand.form, axes)
        return operand.backward(stored_once(blocks, site.inputs[index].dtype.itemsize))

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        splits, estimates = self._estimates(site)
        return [
            TableSplit(*splits.way(way))
            for way in estimates.shortlist(site.tight)
            if way != estimates.best()
        ]

    def split(self, site: Site) -> TableSplit:
        if isinstance(site.option, TableSplit):
            return site.option
        return site.once(TableOp._fastest, self, site)

    def grid(self, site: Site) -> Grid:
        cuts = zip(self._axes(site).items(), self.split(site))
        edges = {name: axis.edges(cut) for (name, axis), cut in cuts}
        # The tiles that share a block of the data are neighbours.
        order = self.data_axes + self.result_axes[1]
        return Grid({name: edges[name] for name in order}, site.target.tiles)

    def fetched(self, b: Builder, x: Value, index: Value) -> list[Value]:
        """The index keeps its shape, in which a refusal gives the position."""
        form, grid = self.form(b.site), self.grid(b.site)
        data = x.view(form.data.forward(x.layout))
        return [
            b.fetch(data, grid.blocks(form.data.form, self.data_axes)),
            b.fetch(index, form.indices.backward(grid.blocks(form.indices.form, INDEX_AXES))),
        ]

    def compute(
        self, b: Builder, vertex: Vertex, local: list[Value], outputs: list[Value], setting: int
    ) -> None:
        grid, row_axes = self.grid(b.site), self.form(b.site).row_axes
        cycles = self._vertex_cycles(b.site, {name: grid.length(name) for name in "gric"})
        sizes = grid.params(
            *grid.span("r"), grid.span("c")[1], grid.span("i")[1], setting, *row_axes
        )
        b.compute(vertex, local, outputs, cycles, sizes, {1: allowed(row_axes, self.from_end)})

    def summed(self, b: Builder, x: Value, index: Value, vertex: Vertex) -> Value:
        """The sum of what the vertex gives on the tiles that share a block of the result."""
        result, local = self.form(b.site).result, self.fetched(b, x, index)
        out = partials.summed(
            b,
            self.grid(b.site).blocks(result.form, self.result_axes),
            self.partial_dtype(x.dtype),
            x.dtype,
            lambda part: self.compute(b, vertex, local, [part], self.from_end),
        )
        return Value(result.backward(out.layout), b.site.outputs[0].dtype, out.slots)

    def combining(self, site: Site, block: Mapping[str, Any], parts: Any) -> tuple[Any, Any, Any]:
        """To combine `parts` results for a block: the cycles, those in exchange, and the bytes."""
        wide = self.partial_dtype(site.inputs[0].dtype)
        outputs = block["g"] * block[self.result_axes[1]] * block["c"]
        cycles, exchange = partials.estimate(site.target, wide, outputs, parts)
        return cycles, exchange, outputs * wide.itemsize * (1 + (parts > 1))

    def _vertex_cycles(self, site: Site, block: Mapping[str, Any]) -> Any:
        """A tile's share of the table's rows is taken to be its share of the hits."""
        indices, held = block["g"] * block["i"], block["r"] / self._axes(site)["r"].size
        estimate = gather_cycles if self.data_axes == "grc" else scatter_cycles
        further_numbers = indices * (len(self.form(site).row_axes) - 1)
        flattening = further_numbers * vertex_costs.INTEGER_LOOP[0]
        return estimate(site, indices, block["c"], held) + flattening

    def _axes(self, site: Site) -> dict[str, Axis]:
        form = self.form(site)
        sizes = dict(zip(self.data_axes + self.result_axes, form.data.form + form.result.form))
        grain = vertex_costs.vector_width(site.inputs[0].dtype)
        return {name: Axis(sizes[name], grain if name == "c" else 1) for name in "rcig"}

    def _fastest(self, site: Site) -> TableSplit:
        splits, estimates = self._estimates(site)
        return TableSplit(*splits.way(estimates.best()))

    def _estimates(self, site: Site) -> tuple[Splits, Estimates]:
        target, splits = site.target, Splits(self._axes(site), site.target.tiles, even="ri")
        cuts, block = splits.parts, splits.block
        source, result = self.data_axes[1], self.result_axes[1]
        data_bytes = block["g"] * block[source] * block["c"] * site.inputs[0].dtype.itemsize
        numbers = block["g"] * block["i"] * len(self.form(site).row_axes)
        index_bytes = numbers * site.inputs[1].dtype.itemsize
        moved = data_bytes * (cuts[result] > 1)
        exchange = (
            receive_cycles(target, moved, cuts[result])
            + index_bytes / target.exchange_bytes_per_cycle
        )
        adding, adding_exchange, result_bytes = self.combining(site, block, cuts[source])
        return splits, Estimates(
            exchange + self._vertex_cycles(site, block) + adding,
            exchange + adding_exchange,
            data_bytes + index_bytes + result_bytes,
            Room.at(site),
        )
