"""Gather and scatter-add, over a grid of the table's rows, its columns, and the indices.

The exchange is fixed at compile time, so every row block sees every index of its share.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilesim import limits
from tilesim.dtypes import FLOAT, INT32, Array, DType, Ints
from tilesim.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import indexing
from tilesim.layouts import Layout
from tilesim.layouts.sharing import stored_once
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, graph_of
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.grid import (
    Arrangement,
    Axis,
    Estimates,
    Grid,
    receive_cycles,
    room_for_temporaries,
    splits,
)
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.slicing import along
from tilesim.program.variables import Value

__all__ = ["gather", "scatter_add"]

HIGHEST_PRIORITY = 1_000_000


class TableSplit(NamedTuple):
    rows: int
    columns: int
    indices: int

    def __str__(self) -> str:
        return f"a split by rows {self.rows} x columns {self.columns} x indices {self.indices}"


class _TableOp(Op):
    """`data_axes` and `result_axes` are "rc" for the table, and "ic" for one row an index."""

    data_axes: str
    result_axes: str

    def arrangements(self, site: Site) -> tuple[Arrangement, Arrangement]:
        """The data and the result as matrices."""
        raise NotImplementedError

    def vertex_cycles(self, site: Site, indices: Any, width: Any, held: Any) -> Any:
        """`held` is the tile's share of the table's rows, and so of indices spread evenly."""
        raise NotImplementedError

    def partial_dtype(self, dtype: DType) -> DType:
        return dtype

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=index == 0, priority=HIGHEST_PRIORITY)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        if index:
            return None
        data = self.arrangements(site)[0]
        blocks = self._grid(site).blocks(data.form, self.data_axes)
        return data.backward(stored_once(blocks, site.inputs[0].dtype.itemsize))

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        parts, estimates = self._estimates(site)
        return [
            TableSplit(*parts[:, way].tolist())
            for way in estimates.shortlist(site.tight)
            if way != estimates.best()
        ]

    def run(self, b: Builder, x: Value, index: Value, vertex: Any, lowest: int) -> Value:
        data, result = self.arrangements(b.site)
        grid, rows = self._grid(b.site), self._axes(b.site)["r"].size
        local = [
            b.fetch(x.view(data.forward(x.layout)), grid.blocks(data.form, self.data_axes)),
            b.fetch(index, grid.blocks((index.layout.elements,), "i").reshape(index.shape)),
        ]

        def work(out: Value) -> None:
            cycles = self.vertex_cycles(
                b.site, grid.length("i"), grid.length("c"), grid.length("r") / rows
            )
            sizes = grid.params(grid.span("r")[0], grid.span("c")[1], rows)
            b.compute(
                vertex, local, [out], cycles, sizes, {1: f"an index must be in [{lowest}, {rows})"}
            )

        blocks = grid.blocks(result.form, self.result_axes)
        out = partials.summed(b, blocks, self.partial_dtype(x.dtype), x.dtype, work)
        return Value(result.backward(out.layout), b.site.outputs[0].dtype, out.slots)

    def _axes(self, site: Site) -> dict[str, Axis]:
        data, result = self.arrangements(site)
        sizes = dict(zip(self.data_axes + self.result_axes, data.form + result.form))
        grain = vertex_costs.vector_width(site.inputs[0].dtype)
        return {"r": Axis(sizes["r"]), "c": Axis(sizes["c"], grain), "i": Axis(sizes["i"])}

    def _fastest(self, site: Site) -> TableSplit:
        parts, estimates = self._estimates(site)
        return TableSplit(*parts[:, estimates.best()].tolist())

    def _grid(self, site: Site) -> Grid:
        split = site.option
        if not isinstance(split, TableSplit):
            split = site.once(_TableOp._fastest, self, site)
        edges = {
            name: axis.edges(cut) for (name, axis), cut in zip(self._axes(site).items(), split)
        }
        # The tiles that share a block of the data are neighbours.
        return Grid(
            {name: edges[name] for name in self.data_axes + self.result_axes[0]}, site.target.tiles
        )

    def _estimates(self, site: Site) -> tuple[Ints, Estimates]:
        target, axes, dtype = site.target, self._axes(site), site.inputs[0].dtype
        parts = splits(list(axes.values()), target.tiles, even=(0, 2))
        cuts = dict(zip(axes, parts))
        block = {name: 1.0 * axis.largest(cuts[name]) for name, axis in axes.items()}
        source, result, wide = self.data_axes[0], self.result_axes[0], self.partial_dtype(dtype)
        data_bytes, outputs = (
            block[source] * block["c"] * dtype.itemsize,
            block[result] * block["c"],
        )
        index_bytes = block["i"] * site.inputs[1].dtype.itemsize
        moved = data_bytes * (cuts[result] > 1)
        exchange = (
            receive_cycles(target, moved, cuts[result])
            + index_bytes / target.exchange_bytes_per_cycle
        )
        adding, adding_exchange = partials.estimate(target, wide, outputs, cuts[source])
        computing = self.vertex_cycles(site, block["i"], block["c"], block["r"] / axes["r"].size)
        memory = data_bytes + index_bytes + outputs * wide.itemsize * (1 + (cuts[source] > 1))
        stored = sum(spec.size * spec.dtype.itemsize for spec in (*site.inputs, *site.outputs))
        room = room_for_temporaries(target, stored / target.tiles)
        return parts, Estimates(
            exchange + computing + adding, exchange + adding_exchange, memory, room
        )


def _require_integers(op: str, index: Tensor) -> None:
    if index.dtype.kind not in "iu":
        raise Error(f"{op}: index {index.name!r} is {index.dtype}; it must have an integer dtype")


@dataclass(frozen=True)
class Gather(_TableOp):
    axis: int
    data_axes, result_axes = "rc", "ic"

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        _require_integers("gather", index)
        if index.size and not x.shape[self.axis]:
            raise Error(f"gather: axis {self.axis} of {x.name!r} {x.shape} has no rows to pick")
        return Spec((*x.shape[: self.axis], *index.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def arrangements(self, site: Site) -> tuple[Arrangement, Arrangement]:
        shape = site.inputs[0].shape
        outer, inner = math.prod(shape[: self.axis]), math.prod(shape[self.axis + 1 :])
        data, result = (
            Arrangement(whole, (outer, rows, inner), (1, 0, 2), (rows, outer * inner))
            for whole, rows in (
                (shape, shape[self.axis]),
                (site.outputs[0].shape, site.inputs[1].size),
            )
        )
        return data, result

    def vertex_cycles(self, site: Site, indices: Any, width: Any, held: Any) -> Any:
        workers = site.target.workers
        words = ceil_div(width * site.inputs[0].dtype.itemsize, 8)
        hit = 19 + 2 * words
        miss = 8 + words  # the row is still written, as zeros
        return workers * (30 + ceil_div(indices, workers) * (held * hit + (1 - held) * miss))

    def evaluate(self, x: Array, index: Array) -> Array:
        rows = x.shape[self.axis]
        if index.size and not -rows <= index.min() <= index.max() < rows:
            raise Error(
                f"an index must be in [{-rows}, {rows}), found {index.min()} to {index.max()}"
            )
        # `numpy.take` would first expand a table that only repeats.
        return np.asarray(x[along(self.axis, index)])

    def lower(self, b: Builder, x: Value, index: Value) -> Value:
        return self.run(b, x.bits(), index, indexing.gather, -x.shape[self.axis])


def gather(x: Any, index: Any, axis: int = 0) -> Tensor:
    """As `numpy.take`: a negative index counts from the end."""
    graph = graph_of("gather", x, index)
    table = as_tensor(graph, "gather", x)
    axis = limits.checked_axis(axis, table.ndim, "gather")
    return Gather(axis)(table, as_tensor(graph, "gather", index, INT32))


@dataclass(frozen=True)
class ScatterAdd(_TableOp):
    size: int
    data_axes, result_axes = "ic", "rc"

    def infer(self, x: Tensor, index: Tensor) -> Spec:
        _require_integers("scatter_add", index)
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

    def arrangements(self, site: Site) -> tuple[Arrangement, Arrangement]:
        shapes = site.inputs[0].shape, site.outputs[0].shape
        forms = [(shape[0], math.prod(shape[1:])) for shape in shapes]
        data, result = (
            Arrangement(shape, form, (0, 1), form) for shape, form in zip(shapes, forms)
        )
        return data, result

    def vertex_cycles(self, site: Site, indices: Any, width: Any, held: Any) -> Any:
        workers, hit, miss = site.target.workers, 8 + 3 * width, 5
        return workers * (38 + ceil_div(indices, workers) * (held * hit + (1 - held) * miss))

    def partial_dtype(self, dtype: DType) -> DType:
        return FLOAT if dtype.kind == "f" else dtype

    def lower(self, b: Builder, x: Value, index: Value) -> Value:
        if not x.layout.elements:
            return b.filled(b.site.linear(b.site.outputs[0]), x.dtype, 0)
        return self.run(b, x, index, indexing.scatter_add, 0)


def scatter_add(x: Any, index: Any, size: int) -> Tensor:
    """`size` rows, each the sum of the rows of `x` whose index names it."""
    graph = graph_of("scatter_add", x, index)
    op = ScatterAdd(limits.integer(size, "scatter_add: size", 0))
    return op(as_tensor(graph, "scatter_add", x), as_tensor(graph, "scatter_add", index, INT32))
