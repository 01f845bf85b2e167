"""What it costs a vertex that its data lies in many, short, strided or unaligned runs.

The work is in worker cycles. A tile's workers share it evenly, and each
takes its turn at the clock, so it adds up to clock cycles.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, DType, Ints
from tilesim.hardware import prices
from tilesim.hardware.vertex_costs import PATH_BYTES, vector_width
from tilesim.layouts.loops import Loops
from tilesim.layouts.records import LOOP_COUNT, loop_at
from tilesim.layouts.table import OFFSET, TILE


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
    overhead = np.where(unaligned, prices.UNALIGNED_RUNS.row, prices.ALIGNED_RUNS.row)
    work = lines * (overhead + cycles * np.ceil(length / width))

    if dtype in prices.REPEATED_ROW:
        repeats_a_row = ((inner == 1) & (outer == 0)).any(axis=0) & (rows > 1)
        one_value_a_row = ((inner == 0) & (outer != 0)).any(axis=0)
        adding, added = prices.LOOPS["add"].of(dtype)
        harder = elements * max(cycles / width - adding / added, 0)
        by_columns = lines / rows * _repeated_row(dtype, length, rows) + harder
        work = np.where(repeats_a_row & ~one_value_a_row, np.minimum(work, by_columns), work)

    # No vertex strides, so such elements are runs of one.
    strided = ((inner != 0) & (inner != 1)).any(axis=0) & (length > 1)
    work = np.where(strided, elements * (prices.UNALIGNED_RUNS.row + cycles), work)
    return by_tile(nests, tiles, work - elements * cycles / width)


def _repeated_row(dtype: DType, length: Array, rows: Array) -> Any:
    """Adding one row of `length` values to each of `rows` rows."""
    by_width = prices.REPEATED_ROW[dtype]
    work = [length / width * price.work(1, rows) for width, price in by_width.items()]
    return np.select([length % width == 0 for width in by_width], work)


def reduction_work(nests: Loops, dtype: DType, tiles: int) -> Array:
    """Of reducing the first operand into the second, which has stride 0 where it reduces."""
    counts, width = _counts(nests).astype(float), vector_width(dtype)
    length, elements = counts[0], counts.prod(axis=0)
    kept = np.array([_strides(nests, 1, level) != 0 for level in range(len(counts))])
    outputs = np.where(kept, counts, 1).prod(axis=0)
    along_rows = elements / length * prices.ROW_SUM.work(1, length // width)
    vectors = outputs / length * np.ceil(length / width)
    down_columns = vectors * prices.COLUMN_SUM.work(1, elements / outputs)
    scattered = prices.SCATTERED_SUM.work(outputs, elements)
    strided = (_strides(nests, 0, 0) > 1) & (length > 1)
    return by_tile(
        nests, tiles, np.select([strided, kept[0]], [scattered, down_columns], along_rows)
    )
