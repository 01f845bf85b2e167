"""The cycles and the scratch of a window vertex on one tile.

Every size is an array: over tiles for a profile, and over ways to split for the planner.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilesim.hardware import prices, vertex_costs
from tilesim.hardware.copy_costs import WORD_BYTES
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import PATH_BYTES, ceil_div, vector_width
from tilesim.ops.windows.problem import Problem

# Of a tile, the most that a method's padded or unrolled copies may take, or else so many bytes.
SCRATCH_SHARE, SCRATCH_BYTES = 0.25, 2**16


class Extent(NamedTuple):
    """A block along the height or the width."""

    outputs: Any
    inputs: Any
    taps: Any  # the kernel positions that lie in the input for any of the outputs
    pairs: Any  # of an output and such a tap


class Block(NamedTuple):
    groups: Any
    batch: Any
    y: Extent
    x: Extent
    channels: Any
    columns: Any

    @property
    def pixels(self) -> Any:
        return 1.0 * self.batch * self.y.outputs * self.x.outputs

    @property
    def pairs(self) -> Any:
        return 1.0 * self.batch * self.y.pairs * self.x.pairs

    @property
    def macs(self) -> Any:
        return self.groups * self.pairs * self.channels * self.columns


class Price(NamedTuple):
    cycles: Any
    scratch: Any

    def __add__(self, other: Any) -> Price:
        return Price(self.cycles + other.cycles, self.scratch + other.scratch)

    def or_faster(self, other: Price, most_scratch: float) -> Price:
        wins = (other.cycles < self.cycles) & (other.scratch <= most_scratch)
        return Price(*(np.where(wins, *pair) for pair in zip(other, self)))


def price(problem: Problem, target: Target, block: Block) -> Price:
    if problem.kind == "convolve":
        best = _Methods(problem, target, block).fastest()
        return Price(prices.MATRIX_VERTEX.cycles(target) + best.cycles, best.scratch)
    vectors = ceil_div(block.groups, vector_width(problem.dtype))
    vertex = prices.DEPTHWISE if problem.kind == "weighted" else prices.POOLING
    taps = vectors * block.pairs / (2 if problem.half_partials else 1)
    work = vertex.work(block.batch * block.y.outputs, taps)
    return Price(vertex.cycles(target, np.ceil(work / target.workers)), 0)


class _Methods:
    """The ways to do a block of a matmul or a convolution, each with what it must prepare."""

    def __init__(self, problem: Problem, target: Target, block: Block) -> None:
        self._problem, self._target, self._block = problem, target, block
        self._unit, self._itemsize = problem.matrix_unit(target), problem.dtype.itemsize
        self._partial_dtype = problem.partial_dtype(is_summed=True)
        self._slides = problem.y.kernel * problem.x.kernel > 1

    def fastest(self) -> Price:
        best = self._direct(self._unit.inputs)
        room = max(SCRATCH_SHARE * self._target.bytes_per_tile, SCRATCH_BYTES)
        if self._problem.y.kernel > 1:
            best = best.or_faster(self._direct(self._unit.inputs // 2), room)
            best = best.or_faster(self._direct(self._unit.inputs // 4), room)
            best = best.or_faster(self._unrolled(height_too=True), room)
        if self._problem.x.kernel > 1:
            best = best.or_faster(self._unrolled(height_too=False), room)
        return self._dot_products().or_faster(best + self._trimming(), room)

    def _direct(self, channel_group: int) -> Price:
        """With fewer channels than the unit takes, it holds several rows of the kernel at once."""
        block = self._block
        kernel_rows = ceil_div(block.y.taps, self._unit.inputs // channel_group)
        loads = ceil_div(block.channels, channel_group) * kernel_rows * block.x.taps
        rows = block.pairs / np.maximum(block.y.taps * block.x.taps, 1)
        lines = block.batch * block.y.outputs if self._slides else 0
        # The unit takes 4, 8 or 16 halves, so other numbers of channels are padded with zeros.
        grain = channel_group if self._slides else self._unit.inputs // 4
        pixels = block.batch * block.y.inputs * block.x.inputs
        vectors = block.groups * (pixels + block.y.taps * block.x.taps * block.columns)
        padded = ceil_div(block.channels, grain) * grain
        padding = self._copying(vectors, block.channels, padded, block.channels != padded)
        return self._sweeps(loads, rows, lines) + padding + self._clearing(self._slides)

    def _unrolled(self, height_too: bool) -> Price:
        """The kernel's width, and perhaps its height, joins the channels in a copy of the input."""
        block = self._block
        joined = block.x.taps if self._problem.x.dilation == 1 else 1
        depth = block.channels * block.x.taps * (block.y.taps if height_too else 1)
        height = block.y.outputs if height_too else block.y.inputs
        runs = block.groups * block.batch * height * block.x.outputs * depth
        runs = runs / np.maximum(joined * block.channels, 1)
        copy = self._copying(runs, joined * block.channels, joined * block.channels, True)
        slides = not height_too and self._problem.y.kernel > 1
        loads = ceil_div(depth, self._unit.inputs) * (1 if height_too else block.y.taps)
        lines = block.batch if slides else 0
        return self._sweeps(loads, block.pixels, lines) + copy + self._clearing(slides)

    def _sweeps(self, loads: Any, rows: Any, lines: Any) -> Price:
        """After each load of weights, the workers stream their share of the rows through."""
        unit, workers, block = self._unit, self._target.workers, self._block
        loading = unit.inputs * unit.outputs * self._itemsize // prices.WEIGHT_BYTES_PER_CYCLE
        work = unit.row_cycles * (1 + np.ceil(rows / workers))
        work = work + prices.MATRIX_SWEEP.work(np.maximum(ceil_div(lines, workers) - 1, 0))
        count = 1.0 * block.groups * loads * ceil_div(block.columns, unit.outputs)
        return Price(count * (loading + prices.MATRIX_SWEEP.cycles(self._target, work)), 0)

    def _clearing(self, needed: bool) -> Price:
        """Where the first tap does not reach every output, the partials must start as zeros."""
        if not needed:
            return Price(0, 0)
        block, dtype = self._block, self._partial_dtype
        outputs = block.groups * block.pixels * block.columns
        return Price(vertex_costs.block_copy(self._target, dtype, outputs), 0)

    def _trimming(self) -> Price:
        """The unit writes whole groups of columns, from which the real ones must be taken."""
        block, widening = self._block, self._partial_dtype.itemsize // self._itemsize
        padded = ceil_div(block.columns, self._unit.outputs) * self._unit.outputs
        rows = block.groups * block.pixels
        return self._copying(
            rows, widening * block.columns, widening * padded, block.columns != padded
        )

    def _copying(self, runs: Any, length: Any, spacing: Any, needed: Any) -> Price:
        """A step of its own that puts runs of `length` elements `spacing` apart in scratch."""
        if not np.any(needed):
            return Price(0, 0)
        target, size = self._target, length * self._itemsize
        is_whole = ceil_div(size, WORD_BYTES) * WORD_BYTES == size  # `%` is slow on floats
        ends = np.where(is_whole, prices.WHOLE_RUN_COPY.row, prices.RAGGED_RUN_COPY.row)
        each = np.ceil(size / target.copy_bytes_per_cycle) + ends
        start = target.launch_cycles + vertex_costs.start_cycles(target)
        scratch = runs * ceil_div(spacing * self._itemsize, PATH_BYTES) * PATH_BYTES
        return Price(np.where(needed, start + runs * each, 0), np.where(needed, scratch, 0))

    def _dot_products(self) -> Price:
        """On the vector unit, which needs no padding."""
        block, workers = self._block, self._target.workers
        joined = block.x.taps if self._problem.x.dilation == 1 else 1
        runs = block.y.taps * block.x.taps / np.maximum(joined, 1)
        vectors = ceil_div(joined * block.channels, vector_width(self._problem.dtype))
        dots = np.ceil(block.groups * block.pixels * block.columns / workers)
        work = dots * prices.DOT_PRODUCTS.work(1, runs * (2 + vectors))
        return Price(prices.DOT_PRODUCTS.cycles(self._target, work), 0)
