"""Cycles of each vertex on one tile, after PopLibs' estimators. Sizes are arrays over tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.dtypes import FLOAT, HALF, UINT8, DType, Ints
from tilesim.hardware.target import Target

INTEGER_LOOP = 7, 1

MATRIX_VERTEX_CYCLES = 90
MATRIX_PASS_CYCLES = 25
WEIGHT_BYTES_PER_CYCLE = 16
# What surrounds a matmul's or a convolution's vertex: padding and regrouping its operands, and
# clearing its partials. It is the one fitted constant: the fixed gap to Poplar's published cycles.
CONVOLUTION_SETUP_CYCLES = 1200


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def vector_width(dtype: DType) -> int:
    return max(8 // dtype.itemsize, 1)


@dataclass(frozen=True)
class InnerLoop:
    """A worker's loop in an elementwise vertex, as (cycles, elements) for float and for half."""

    of_floats: tuple[int, int]
    of_halves: tuple[int, int]

    def cycles(self, target: Target, inputs: Sequence[DType], out: DType, elements: Ints) -> Any:
        dtype = inputs[-1]
        cycles, width = self.of_halves if dtype == HALF else self.of_floats
        if dtype.kind != "f":
            cycles, width = max(INTEGER_LOOP, (cycles // width, 1))
        loop = cycles * ceil_div(ceil_div(elements, target.workers), width)
        if len(inputs) == 1:
            return 20 + target.workers * (17 + loop)
        return 11 + target.workers * (29 + loop)


def cast(target: Target, old: DType, new: DType, elements: Ints) -> Any:
    each = ceil_div(elements, target.workers)
    if {old, new} == {FLOAT, HALF}:
        work = 21 + ceil_div(each, 2)
    elif (old, new) == (UINT8, HALF):
        work = 11 + ceil_div(9 * each, 4)
    else:
        work = 19 + 2 * each
    return 12 + target.workers * (18 + work)


def block_copy(target: Target, dtype: DType, elements: Ints) -> Any:
    """Copying or filling one run: a unary vertex's start, then the tile's full rate."""
    return 20 + target.workers * 17 + elements * dtype.itemsize / target.copy_bytes_per_cycle


def reduce_rows(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """Each output's partials are contiguous. With few outputs the workers share each row."""
    workers = target.workers
    sharing = np.maximum(workers // np.maximum(outputs, 1), 1)
    each = 12 + partials // sharing // vector_width(dtype) + (sharing - 1)
    return workers * (17 + ceil_div(outputs, workers) * each)


def reduce_columns(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """The partials are whole rows of outputs, and the workers share the columns."""
    vectors = ceil_div(ceil_div(outputs, vector_width(dtype)), target.workers)
    return target.workers * (16 + vectors * (10 + partials))


def matrix_pass(target: Target, dtype: DType) -> tuple[int, int, int]:
    """The input and output channels of one pass of the matrix unit, and its cycles for a row."""
    inputs, cycles, macs = (16, 4, target.half_macs) if dtype == HALF else (8, 8, target.float_macs)
    outputs = max(macs * cycles // inputs, 1)
    return inputs, outputs, ceil_div(inputs * outputs, macs)


def convolve(
    target: Target, dtype: DType, groups: Any, rows: Any, lines: Any, depth: Any, columns: Any
) -> Any:
    """For each group, `rows` sums over `lines` runs of `depth` inputs, into `columns` outputs.

    It is the faster of the matrix unit, and of dot products on the vector unit.
    """
    inputs, outputs, row_cycles = matrix_pass(target, dtype)
    workers = target.workers
    passes = 1.0 * groups * lines * ceil_div(depth, inputs) * ceil_div(columns, outputs)
    loading = MATRIX_PASS_CYCLES + inputs * outputs * dtype.itemsize // WEIGHT_BYTES_PER_CYCLE
    sweep = workers * (14 + row_cycles + row_cycles * ceil_div(rows, workers))
    dots = ceil_div(groups * rows * columns, workers) * 1.0
    vector = workers * (17 + dots * (10 + lines * (2 + ceil_div(depth, vector_width(dtype)))))
    return MATRIX_VERTEX_CYCLES + np.minimum(passes * (loading + sweep), vector)


def per_channel(target: Target, dtype: DType, channels: Any, pixels: Any, taps: Any) -> Any:
    """Depthwise convolution and pooling: a sum down the taps, a vector of channels at a time."""
    vectors = ceil_div(ceil_div(channels, vector_width(dtype)) * pixels, target.workers)
    return MATRIX_VERTEX_CYCLES + target.workers * (16 + vectors * (10.0 + taps))
