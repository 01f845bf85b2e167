"""Resampling the middle axis of a block [outer, inputs, inner] by a table of taps.

`first[o]` is the first input that output `o` reads. `sizes` is the block's first input, its number
of inputs, and `inner`.
"""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in, fault


@built_in
def pick_taps(x: Array, first: Array, out: Array, sizes: Ints) -> int:
    """out[a, o, b] = x[a, first[o], b]"""
    low, inputs, inner = sizes[:3]
    for line in range(len(out) // inner):
        outer, o = divmod(line, len(first))
        if not 0 <= first[o] - low < inputs:
            return fault(1, o)
        source = (outer * inputs + first[o] - low) * inner
        for i in range(inner):
            write(out, line * inner + i, read(x, source + i))
    return 0


@built_in
def weigh_taps(x: Array, first: Array, weights: Array, out: Array, sizes: Ints) -> int:
    """out[a, o, b] = sum over t of weights[o, t] * x[a, first[o] + t, b]"""
    low, inputs, inner = sizes[:3]
    taps = len(weights) // len(first)
    for line in range(len(out) // inner):
        outer, o = divmod(line, len(first))
        if not 0 <= first[o] - low <= inputs - taps:
            return fault(1, o)
        source = (outer * inputs + first[o] - low) * inner
        for i in range(inner):
            total = np.float32(0)
            for tap in range(taps):
                weight = read(weights, o * taps + tap)
                if weight != 0:  # an infinity that the output does not read must not reach it
                    total += weight * read(x, source + tap * inner + i)
            write(out, line * inner + i, total)
    return 0
