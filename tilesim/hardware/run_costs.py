"""What it costs a vertex that its data lies in many, short, strided or unaligned runs.

The work is in worker cycles, after PopLibs' estimators. A tile's workers share it evenly, and each
takes its turn at the clock, so it adds up to clock cycles.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, Array, DType, Ints
from tilesim.hardware.vertex_costs import PATH_BYTES, vector_width
from tilesim.layouts.loops import Loops
from tilesim.layouts.records import LOOP_COUNT, loop_at
from tilesim.layouts.table import OFFSET, TILE

ALIGNED_RUN_CYCLES, UNALIGNED_RUN_CYCLES = 7, 25
# For each element, in the loop of an add, which the figures for a repeated row are for.
ADD_CYCLES = {FLOAT: 3 / 2, HALF: 3 / 4}


def _counts(nests: Loops) -> Ints:
    """`[level, record]`, with at least two levels, and 1 where a record has no such loop."""
    depths = nests.depths()
    counts = np.ones((max(depths.max(initial=0), 2), len(nests)), np.int64)
    for level in range(len(counts)):
        starts = nests.starts[:-1][depths > level]
        counts[level, depths > level] = nests.records[
            starts + loop_at(nests.operands, level) + LOOP_COUNT
        ]
    return counts


def _strides(nests: Loops, operand: int, level: int) -> Ints:
    strides = np.zeros(len(nests), np.int64)
    strides[nests.depths() > level] = nests.strides(operand, level)
    return strides


def by_tile(nests: Loops, tiles: int, weights: Any = None) -> Array:
    return np.bincount(nests.home(0, TILE), weights, tiles)


def elementwise_surplus(nests: Loops, dtype: DType, loop: tuple[int, int], tiles: int) -> Array:
    """The cycles beyond those of `loop` over one long run. The first operand is the output."""
    cycles, width = loop
    counts = _counts(nests).astype(float)
    length, rows, elements = counts[0], counts[1], counts.prod(axis=0)
    lines = elements / length
    inner = np.array([_strides(nests, each, 0) for each in range(nests.operands)])
    outer = np.array([_strides(nests, each, 1) for each in range(nests.operands)])
    starts = np.array([nests.home(each, OFFSET) for each in range(nests.operands)])

    misplaced = (starts | outer) * dtype.itemsize % PATH_BYTES != 0
    unaligned = (misplaced & (inner != 0)).any(axis=0)
    overhead = np.where(unaligned, UNALIGNED_RUN_CYCLES, ALIGNED_RUN_CYCLES)
    work = lines * (overhead + cycles * np.ceil(length / width))

    if dtype in ADD_CYCLES:
        repeats_a_row = ((inner == 1) & (outer == 0)).any(axis=0) & (rows > 1)
        one_value_a_row = ((inner == 0) & (outer != 0)).any(axis=0)
        harder = elements * max(cycles / width - ADD_CYCLES[dtype], 0)
        by_columns = lines / rows * _repeated_row(dtype, length, rows) + harder
        work = np.where(repeats_a_row & ~one_value_a_row, np.minimum(work, by_columns), work)

    # No vertex strides, so such elements are runs of one.
    strided = ((inner != 0) & (inner != 1)).any(axis=0) & (length > 1)
    work = np.where(strided, elements * (UNALIGNED_RUN_CYCLES + cycles), work)
    return by_tile(nests, tiles, work - elements * cycles / width)


def _repeated_row(dtype: DType, length: Array, rows: Array) -> Any:
    """Adding one row of `length` values to each of `rows` rows."""
    if dtype == FLOAT:
        return length * (8 + 2 * rows)
    return np.select(
        [length % 8 == 0, length % 4 == 0],
        [length / 8 * (13 + 2 * rows), length / 4 * (11 + rows)],
        length * (5 + 9 * rows),
    )


def reduction_work(nests: Loops, dtype: DType, tiles: int) -> Array:
    """Of reducing the first operand into the second, which has stride 0 where it reduces."""
    counts, width = _counts(nests).astype(float), vector_width(dtype)
    length, elements = counts[0], counts.prod(axis=0)
    kept = np.array([_strides(nests, 1, level) != 0 for level in range(len(counts))])
    outputs = np.where(kept, counts, 1).prod(axis=0)
    along_rows = elements / length * (12 + length // width)
    down_columns = outputs / length * np.ceil(length / width) * (10 + elements / outputs)
    scattered = 30 * outputs + (10 + 9) * elements
    strided = (_strides(nests, 0, 0) > 1) & (length > 1)
    return by_tile(
        nests, tiles, np.select([strided, kept[0]], [scattered, down_columns], along_rows)
    )
