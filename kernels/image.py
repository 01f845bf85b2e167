"""The normalise-image vertex: three channels in, four out."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.jit.dispatchers import helper
from tilesim.kernels import codegen
from tilesim.kernels.codegen import I64, VectorAccess
from tilesim.kernels.half import I32
from tilesim.kernels.intrinsics import (
    INDEX,
    Vector,
    intrinsic,
    load,
    read,
    registers,
    rounded,
    splat,
    store,
    viewed,
    write,
    zeros,
)
from tilesim.kernels.launching import built_in

PIXELS = 4
WIDTH = 4 * PIXELS
BOTH = 2 * WIDTH
ENTRIES = 3 * 256
LOOKUP_FROM_PIXELS = 768


@intrinsic
def _load_pixels(typing: Any, image: Any, at: Any, count: Any) -> Any:
    """Pixels as floats, each followed by a zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, image, args[0])
        raw = memory.load_some(args[1], args[2], WIDTH)
        order = [3 * pixel + c if c < 3 else WIDTH for pixel in range(PIXELS) for c in range(4)]
        return memory.as_floats(codegen.shuffle(builder, raw, raw.type(None), order))

    return Vector(WIDTH)(image, INDEX, INDEX), emit


@intrinsic
def _four_bytes(typing: Any, image: Any, at: Any) -> Any:
    """As one word, with the first byte lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        raw = VectorAccess(context, builder, image, args[0]).load(args[1], 4)
        return builder.zext(builder.bitcast(raw, I32), I64)

    return INDEX(image, INDEX), emit


@helper
def _normalize(image: Array, offsets: Array, scales: Array, out: Array, scale: Array) -> None:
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


@helper
def _looked_up(table: Array, pixel: int) -> Any:
    red, green, blue = pixel & 255, pixel >> 8 & 255, pixel >> 16 & 255
    return read(table, red) | read(table, 256 + green) | read(table, 512 + blue)


@built_in
def normalize(image: Array, offsets: Array, scales: Array, out: Array, scale: Array) -> None:
    _normalize(image, offsets, scales, out, scale)


@built_in
def normalize_bytes(image: Array, offsets: Array, scales: Array, out: Array, scale: Array) -> None:
    """For uint8. With many pixels it pays to work out the 256 greys, and look each channel up."""
    if len(image) < 3 * LOOKUP_FROM_PIXELS:
        _normalize(image, offsets, scales, out, scale)
        return
    greys, table, pixels = (
        registers(ENTRIES, np.uint8),
        registers(ENTRIES, np.uint64),
        viewed(out, 0, np.uint64),
    )
    for grey in range(256):
        greys[3 * grey] = greys[3 * grey + 1] = greys[3 * grey + 2] = grey
    _normalize(greys, offsets, scales, out[: 4 * 256], scale)
    for channel in range(3):
        for grey in range(256):
            table[256 * channel + grey] = pixels[grey] & np.uint64(0xFFFF << 16 * channel)
    last = len(pixels) - 1
    for i in range(last):  # one load for the three channels, since loads set the pace
        write(pixels, i, _looked_up(table, _four_bytes(image, 3 * i)))
    write(pixels, last, _looked_up(table, _four_bytes(image, 3 * last - 1) >> 8))
