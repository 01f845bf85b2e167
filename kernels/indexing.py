"""Gather and scatter on one block of a table.

`sizes` is the block's first row, its width, and the number of rows in the whole table.
"""

from __future__ import annotations

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.kernels.copying import copy_run
from tilesim.kernels.intrinsics import read
from tilesim.kernels.launching import built_in, fault


@built_in
def gather(table: Array, index: Array, out: Array, sizes: Ints) -> int:
    """Rows that other tiles hold come out as zero bits, so that the tiles' results can be added."""
    first, width, rows = sizes[:3]
    held = len(table) // width
    for i in range(len(index)):
        row = np.int64(index[i]) + (rows if index[i] < 0 else 0)
        if not 0 <= row < rows:
            return fault(1, i)
        row -= first
        if 0 <= row < held:
            copy_run(out, i * width, table, row * width, width)
        else:
            for column in range(width):
                out[np.uint64(i * width + column)] = 0
    return 0


@built_in
def scatter_add(x: Array, index: Array, sums: Array, sizes: Ints) -> int:
    first, width, rows = sizes[:3]
    held = len(sums) // width
    for i in range(len(sums)):
        sums[i] = 0
    for i in range(len(index)):
        row = np.int64(index[i])
        if not 0 <= row < rows:
            return fault(1, i)
        row -= first
        if 0 <= row < held:
            for column in range(width):
                sums[np.uint64(row * width + column)] += read(x, i * width + column)
    return 0
