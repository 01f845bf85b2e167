"""Vertices that slide a window over a channels-last block: convolution, matmul and pooling.

`sizes` starts with the block's groups, batch, input channels and output channels. For the height
and then the width there follow: the input's and the output's extent, the kernel's, the stride, the
dilation, and where the first window starts in the block (negative inside the padding). Then comes
1 if the sums are to be added to what the output holds, and last the edges of the input's segments:
it holds all pixels of one range of channels, then all of the next.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilesim.dtypes import Array, Ints
from tilesim.jit import helper
from tilesim.kernels.intrinsics import (
    fma,
    load,
    maximum,
    read,
    registers,
    rounded,
    splat,
    store,
    zeros,
)
from tilesim.kernels.launching import Vertex, built_in

ACCUMULATES, EDGES = 16, 17
ROWS = 6
# The matrix unit rounds half partials each time that it has added so many products to them.
HALF_TERMS = 16
DEPTH = 1024
PITCH = DEPTH + 16
PANEL = ROWS * PITCH


@helper
def _block(like: Any, left: Any, right: Any, result: Any, rows: int, depth: int, n: int) -> None:
    """Up to six rows by one vector of columns, summed in registers."""
    (a, a0, pitch), (b, b0, columns), (out, at, add) = left, right, result
    # Missing rows repeat the last one, and are not stored.
    a1, a2, a3 = (
        a0 + min(1, rows - 1) * pitch,
        a0 + min(2, rows - 1) * pitch,
        a0 + min(3, rows - 1) * pitch,
    )
    a4, a5 = a0 + min(4, rows - 1) * pitch, a0 + min(5, rows - 1) * pitch
    s0 = s1 = s2 = s3 = s4 = s5 = like
    if add:
        s0 = load(like, out, at, n)
        s1 = load(like, out, at + min(1, rows - 1) * columns, n)
        s2 = load(like, out, at + min(2, rows - 1) * columns, n)
        s3 = load(like, out, at + min(3, rows - 1) * columns, n)
        s4 = load(like, out, at + min(4, rows - 1) * columns, n)
        s5 = load(like, out, at + min(5, rows - 1) * columns, n)
    terms = HALF_TERMS if out.itemsize == 2 else depth
    for first in range(0, depth, terms):
        for k in range(first, min(first + terms, depth)):
            line = load(like, b, b0 + k * columns, n)
            s0 = fma(line, read(a, a0 + k), s0)
            s1 = fma(line, read(a, a1 + k), s1)
            s2 = fma(line, read(a, a2 + k), s2)
            s3 = fma(line, read(a, a3 + k), s3)
            s4 = fma(line, read(a, a4 + k), s4)
            s5 = fma(line, read(a, a5 + k), s5)
        s0, s1, s2 = rounded(s0, out), rounded(s1, out), rounded(s2, out)
        s3, s4, s5 = rounded(s3, out), rounded(s4, out), rounded(s5, out)
    store(out, at, n, s0)
    if rows > 1:
        store(out, at + columns, n, s1)
    if rows > 2:
        store(out, at + 2 * columns, n, s2)
    if rows > 3:
        store(out, at + 3 * columns, n, s3)
    if rows > 4:
        store(out, at + 4 * columns, n, s4)
    if rows > 5:
        store(out, at + 5 * columns, n, s5)


@helper
def _strip(left: Any, right: Any, result: Any, rows: int, depth: int) -> None:
    (b, b0, columns), (out, at, add) = right, result
    column = 0
    while column < columns:
        right, result = (b, b0 + column, columns), (out, at + column, add)
        if columns - column >= 16:
            _block(zeros(16), left, right, result, rows, depth, 16)
            column += 16
        else:
            _block(zeros(8), left, right, result, rows, depth, columns - column)
            column += 8


@helper
def _unroll(
    x: Array, sizes: Ints, pixel: Any, first: int, depth: int, panel: Array, at: int
) -> None:
    """Write elements `first` onward of one pixel's window to the panel, with zeros for padding."""
    channels = sizes[2]
    height, _, _, stride_y, dilation_y, top = sizes[4:10]
    width, _, kernel_x, stride_x, dilation_x, left = sizes[10:16]
    image, out_y, out_x = pixel
    tap_y, tap_x, channel = 0, 0, 0
    if first:
        tap, channel = divmod(first, channels)
        tap_y, tap_x = divmod(tap, kernel_x)
    edges, pixels, segment = sizes[EDGES:], sizes[0] * sizes[1] * height * width, 0
    while edges[segment + 1] <= channel:
        segment += 1
    joins_taps = dilation_x == 1 and edges[1] == channels
    done = 0
    while done < depth:
        y, column = (
            top + out_y * stride_y + tap_y * dilation_y,
            left + out_x * stride_x + tap_x * dilation_x,
        )
        inside = 0 <= y < height and 0 <= column < width
        taps = min(kernel_x - tap_x, width - column) if inside and joins_taps else 1
        begin, length = edges[segment], edges[segment + 1] - edges[segment]
        count = min(begin + taps * length - channel, depth - done)
        start = pixels * begin + ((image * height + y) * width + column) * length + channel - begin
        for i in range(0, count, 8):  # what a store writes past `count` is overwritten or unused
            value = load(zeros(8), x, start + i, len(x) - start - i) if inside else zeros(8)
            store(panel, at + done + i, 8, value)
        done, channel, segment = done + count, begin + length, segment + 1
        if channel == channels:
            channel, segment, tap_x = 0, 0, tap_x + taps
        if tap_x == kernel_x:
            tap_y, tap_x = tap_y + 1, 0


@built_in
def convolve(x: Array, weight: Array, out: Array, sizes: Ints) -> None:
    """x [g, b, y, x, in] with weight [g, ky, kx, in, out], into partials [g, b, y, x, out]."""
    groups, batch, channels, columns = sizes[:4]
    out_height, out_width = sizes[5], sizes[11]
    total, pixels = sizes[6] * sizes[12] * channels, batch * out_height * out_width
    # A float32 block that is its own unrolled window needs no panel.
    direct = x.itemsize == 4 and total == channels and sizes[9] == 0 and sizes[15] == 0
    direct = (
        direct and sizes[4] == out_height and sizes[10] == out_width and sizes[7] * sizes[13] == 1
    )
    direct = direct and sizes[EDGES + 1] == channels
    panel = registers(PANEL, np.float32)
    for group in range(groups):
        for first in range(0, total, DEPTH):
            depth = min(DEPTH, total - first)
            right = weight, (group * total + first) * columns, columns
            image, out_y, out_x = group * batch, 0, 0
            for pixel in range(0, pixels, ROWS):
                rows, row = min(ROWS, pixels - pixel), group * pixels + pixel
                result = out, row * columns, first > 0 or sizes[ACCUMULATES] != 0
                if direct:
                    _strip((x, row * total + first, total), right, result, rows, depth)
                    continue
                for i in range(rows):
                    _unroll(x, sizes, (image, out_y, out_x), first, depth, panel, i * PITCH)
                    out_x += 1
                    if out_x == out_width:
                        out_x, out_y = 0, out_y + 1
                        if out_y == out_height:
                            out_y, image = 0, image + 1
                _strip((panel, 0, PITCH), right, result, rows, depth)


@helper
def _taps_inside(start: int, dilation: int, kernel: int, extent: int) -> tuple[int, int]:
    """The range of the taps of a window from `start` that lie within the block."""
    if dilation == 1:
        return max(-start, 0), min(extent - start, kernel)
    return max(-(start // dilation), 0), min(-((start - extent) // dilation), kernel)


@functools.cache
def per_channel(kind: str, half_partials: bool = False) -> Vertex:
    """A window in each channel of x [b, y, x, g]: "max", "sum", or "weighted" by [ky, kx, g]."""
    is_max, is_weighted = kind == "max", kind == "weighted"

    def slide(x: Array, weight: Array, out: Array, sizes: Ints) -> None:
        channels, batch = sizes[0], sizes[1]
        height, out_height, kernel_y, stride_y, dilation_y, top = sizes[4:10]
        width, out_width, kernel_x, stride_x, dilation_x, left = sizes[10:16]
        like, at = zeros(8), 0
        for image in range(batch):
            for out_y in range(out_height):
                start_y = top + out_y * stride_y
                first_y, end_y = _taps_inside(start_y, dilation_y, kernel_y, height)
                for out_x in range(out_width):
                    start_x = left + out_x * stride_x
                    first_x, end_x = _taps_inside(start_x, dilation_x, kernel_x, width)
                    for channel in range(0, channels, 8):
                        count = channels - channel
                        total = splat(like, -np.inf if is_max else 0.0)
                        for tap_y in range(first_y, end_y):
                            line = (image * height + start_y + tap_y * dilation_y) * width + start_x
                            for tap_x in range(first_x, end_x):
                                start = (line + tap_x * dilation_x) * channels
                                value = load(like, x, start + channel, count)
                                if is_weighted:
                                    tap = (tap_y * kernel_x + tap_x) * channels + channel
                                    total = fma(value, load(like, weight, tap, count), total)
                                else:
                                    total = maximum(total, value) if is_max else total + value
                                if half_partials:
                                    total = rounded(total, out)
                        store(out, at + channel, count, total)
                    at += channels

    return built_in(slide, f"{kind}_in_half" if half_partials else kind)
