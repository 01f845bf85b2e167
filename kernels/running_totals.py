"""Running sums and products down the middle axis of a block `[outer, length, inner]`.

`params` is `outer`, `inner`, and whether to multiply, to leave each element out of its own result,
and to run backward.
"""

from __future__ import annotations

import functools

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import Vertex, built_in


@functools.cache
def accumulate(of_floats: bool, totals_only: bool) -> Vertex:
    """Each line starts from the totals in `before`, `[outer, blocks, inner]`, of earlier blocks.

    With `totals_only`, it reads no `before`, and gives just each line's total.
    """
    wide = np.float64 if of_floats else np.int64

    def run(x: Array, before: Array, out: Array, params: Ints) -> None:
        outer, inner, multiplies, exclusive, backward = params[:5]
        length = len(x) // (outer * inner)
        blocks = 0 if totals_only else len(before) // (outer * inner)
        for row in range(outer):
            for column in range(inner):
                total = wide(1 if multiplies else 0)
                for block in range(blocks):
                    value = wide(read(before, (row * blocks + block) * inner + column))
                    total = total * value if multiplies else total + value
                for step in range(length):
                    at = (row * length + (length - 1 - step if backward else step)) * inner + column
                    value, previous = wide(read(x, at)), total
                    total = total * value if multiplies else total + value
                    if not totals_only:
                        write(out, at, previous if exclusive else total)
                if totals_only:
                    write(out, row * inner + column, total)

    return built_in(run, "block_totals" if totals_only else "accumulate")
