"""The matmul vertex whose sums are exact."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.intrinsics import read
from tilesim.kernels.launching import built_in


@built_in
def integer_matmul(a: Array, b: Array, out: Array, sizes: Ints) -> None:
    """`[groups, rows, depth]` by `[groups, depth, columns]`, of whole numbers. Sums wrap."""
    groups, rows, depth, columns = sizes[:4]
    for row in range(groups * rows):
        sums = out[row * columns :][:columns]
        for column in range(columns):
            sums[column] = 0
        for k in range(depth):
            factor = np.int64(read(a, row * depth + k))
            line = b[(row // rows * depth + k) * columns :][:columns]
            for column in range(columns):
                sums[column] = np.int64(sums[column]) + factor * np.int64(read(line, column))
