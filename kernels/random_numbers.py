"""The vertex that draws numbers. They are a hash, so they do not depend on where they lie."""

from __future__ import annotations

import math

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.dropout import splitmix
from tilesim.kernels.launching import built_in

# With one bit more, the middle of the last part would round to 1 in float32.
PART_BITS = 23


@built_in
def draw(step: Array, out: Array, params: Ints) -> None:
    """`params` is the seed, the stream, 1 for normal numbers, and the flat index of `out[0]`.

    A uniform number is the middle of one of 2 ** PART_BITS equal parts of [0, 1]. A normal one
    is made of two, by the Box-Muller transform.
    """
    key = splitmix(splitmix(np.uint64(params[0]), params[1] + 1), step[0])
    parts = 2**PART_BITS
    for i in range(len(out)):
        bits = splitmix(key, params[3] + i)
        number = (np.int64(bits >> np.uint64(64 - PART_BITS)) + 0.5) / parts
        if params[2]:
            turn = np.int64(bits & np.uint64(parts - 1)) / parts
            number = math.sqrt(-2 * math.log(number)) * math.cos(2 * math.pi * turn)
        out[i] = number
