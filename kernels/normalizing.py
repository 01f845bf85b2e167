"""The normalise-image vertex: three channels in, four out."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.dtypes import Array
from tilesim.kernels import lanes
from tilesim.kernels.lanes import Memory
from tilesim.kernels.launching import built_in
from tilesim.kernels.simd import (
    INDEX,
    Vector,
    intrinsic,
    load,
    read,
    registers,
    rounded,
    splat,
    store,
    zeros,
)

PIXELS = 4
WIDTH = 4 * PIXELS
BOTH = 2 * WIDTH


@intrinsic
def _load_pixels(typing: Any, image: Any, at: Any, count: Any) -> Any:
    """Pixels as floats, each followed by a zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = Memory(context, builder, image, args[0])
        raw = memory.load_some(args[1], args[2], WIDTH)
        order = [3 * pixel + c if c < 3 else WIDTH for pixel in range(PIXELS) for c in range(4)]
        return memory.as_floats(lanes.shuffle(builder, raw, raw.type(None), order))

    return Vector(WIDTH)(image, INDEX, INDEX), emit


@built_in
def normalize(image: Array, offsets: Array, scales: Array, out: Array, scale: Array) -> None:
    """out = (image * scale - offsets) * scales, rounded to the output's type at each step."""
    repeated = registers(BOTH, np.float32)
    for lane in range(WIDTH):
        # The fourth channel becomes (0 + 1) * 0, which is never a negative zero.
        padding = lane % 4 == 3
        repeated[lane] = -1 if padding else read(offsets, lane % 4)
        repeated[WIDTH + lane] = 0 if padding else read(scales, lane % 4)
    like = zeros(WIDTH)
    offset, factor = load(like, repeated, 0, WIDTH), load(like, repeated, WIDTH, WIDTH)
    first_factor = splat(like, scale[0])
    for pixel in range(0, len(out) // 4, PIXELS):
        values = _load_pixels(image, 3 * pixel, len(image) - 3 * pixel)
        values = rounded(rounded(values * first_factor, out) - offset, out)
        store(out, 4 * pixel, len(out) - 4 * pixel, values * factor)
