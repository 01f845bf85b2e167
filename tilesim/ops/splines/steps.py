"""The steps of spline weighting and of its weight's gradient, by a vertex or on the matrix unit."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilesim.base.dtypes import FLOAT, Ints
from tilesim.hardware.footprints import Footprint
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import dense_splines, splines
from tilesim.kernels.launching import Vertex
from tilesim.layouts.shared_blocks import stored_once
from tilesim.lowering.builder import Builder
from tilesim.ops.partials import summed
from tilesim.ops.passes import in_passes
from tilesim.ops.splines.splits import Weighting, WeightSplit
from tilesim.ops.windows.op import MATRIX_VERTEX_BYTES
from tilesim.ops.windows.shared_operands import rearranged_first
from tilesim.program.variables import Value


class SplineSteps:
    """The second operand is the weights, or for their gradient that of the output."""

    def __init__(self, b: Builder, work: Weighting, split: WeightSplit) -> None:
        self._b, self._work, self._split = b, work, split
        self._grid = work.grid(split, b.target.tiles)
        self._block = {axis: self._grid.length(axis) for axis in "knie"}
        self._columns = ceil_div(work.outputs, split.passes)
        if split != WeightSplit(1, 1):
            b.note(f"It uses {split}.")

    def write(self, x: Value, second: Value, basis: Value, index: Value) -> Value:
        b, work, split, grid = self._b, self._work, self._split, self._grid
        # For the matrix unit, the kernels side by side are the columns of one matrix.
        order = (1, 0, 2) if split.matrix_unit else None
        weights = grid.blocks((work.kernels, work.inputs, self._columns), "kin", order)
        features = grid.blocks((work.edges, self._columns), "en")
        needed, results = (features, weights) if work.of_weights else (weights, features)
        # It sums along the inner axis of `x`, which for the gradient must be the edges.
        is_transposed = split.matrix_unit and work.of_weights
        rows = grid.blocks(x.shape, "ei", (1, 0) if is_transposed else None)
        shares = functools.partial(stored_once, rows, work.dtype.itemsize)
        x = b.fetch(rearranged_first(b, x, rows, shares), rows)
        basis, index = (
            b.fetch(each, grid.blocks(each.shape, ("e", None))) for each in (basis, index)
        )
        is_rounded_at_once = not work.of_weights and split.kernels == split.inputs == 1

        def one_pass(position: Value | None, part: Value) -> Value:
            compute = self._on_matrix_unit if split.matrix_unit else self._by_vertex
            local = functools.partial(compute, x, b.fetch(part, needed), basis, index)
            return summed(
                b, results, work.dtype if is_rounded_at_once else FLOAT, work.dtype, local
            )

        waiting = functools.partial(stored_once, needed, work.dtype.itemsize)
        result = in_passes(b, split.passes, -1, work.outputs, [(second, waiting)], one_pass)
        assert result is not None
        return result

    def _by_vertex(self, x: Value, second: Value, basis: Value, index: Value, out: Value) -> None:
        b, work = self._b, self._work
        vertex = splines.spline_weight_gradient if work.of_weights else splines.spline_weighting
        cycles, sizes = work.vertex_cycles(b.target, self._block), self._sizes("in")
        b.compute(vertex, [x, second, basis, index], [out], cycles, sizes, {3: self._rule})
        self._count_macs()

    def _on_matrix_unit(
        self, x: Value, second: Value, basis: Value, index: Value, out: Value
    ) -> None:
        """Each edge has a row for every kernel, of which it needs only those that it picks."""
        b, work = self._b, self._work
        rows = self._grid.blocks((work.edges, work.kernels, self._columns), "ekn")
        dense = b.allocate(rows, work.dtype if work.of_weights else FLOAT, "rows of all kernels")
        if work.of_weights:
            self._by_index(dense_splines.spread, [second, basis, index], dense)
            self._multiply(x, dense, out, "e")
        else:
            self._multiply(x, second, dense, "i")
            self._by_index(dense_splines.pick, [dense, basis, index], out)

    def _multiply(self, x: Value, matrix: Value, out: Value, summed_axis: str) -> None:
        b, grid = self._b, self._grid
        cycles, scratch = self._work.product_price(b.target, self._block)
        sizes = grid.params(grid.span(summed_axis)[1])
        footprint = Footprint(MATRIX_VERTEX_BYTES, scratch=scratch)
        b.compute(dense_splines.product, [x, matrix], [out], cycles, sizes, footprint=footprint)
        self._count_macs()

    def _by_index(self, vertex: Vertex, inputs: Sequence[Value], out: Value) -> None:
        cycles = self._work.picking_cycles(self._b.target, self._block)
        self._b.compute(vertex, inputs, [out], cycles, self._sizes("n"), {2: self._rule})

    def _count_macs(self) -> None:
        work = self._work
        self._b.count_macs(work.macs // self._split.passes, work.peak_macs(self._b.target))

    def _sizes(self, axes: str) -> Ints:
        grid, work = self._grid, self._work
        first, count = grid.span("k")
        lengths = (grid.span(axis)[1] for axis in axes)
        return grid.params(*lengths, work.terms, first, first + count, work.kernels)

    @property
    def _rule(self) -> str:
        return f"an index must be in [0, {self._work.kernels})"
