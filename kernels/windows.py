"""Vertices that slide a window over a channels-last block: convolution, matmul and pooling.

`sizes` starts with the block's groups, batch, input channels and output channels. For the height
and then the width there follow: the input's and the output's extent, the kernel's, the stride, the
dilation, and where the first window starts in the block (negative inside the padding). Then comes
1 if the sums are to be added to what the output holds, and then the edges of the input's segments:
it holds all pixels of one range of channels, then all of the next. The weights have such segments
of their columns, whose ends are read backwards from the end of `sizes`.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.host import LANES, MOST_ROWS, REGISTERS, WIDTH
from tilesim.kernels.intrinsics import (
    allocate,
    copy_floats,
    fma,
    free,
    item_size,
    load,
    maximum,
    prefetch,
    read,
    registers,
    rounded,
    splat,
    store,
    viewed,
    width_of,
    write,
    zeros,
)
from tilesim.kernels.launching import NO_HOST_MEMORY, Vertex, built_in
from tilesim.kernels.products import (
    add_products,
    load_block,
    rounded_block,
    row_starts,
    rows_of,
    store_block,
    zero_block,
    zero_row,
)

GROUPS, BATCH, CHANNELS, OUTPUT_CHANNELS, DOWN, ACROSS, ACCUMULATES, EDGES = (
    0,
    1,
    2,
    3,
    4,
    10,
    16,
    17,
)
EXTENT, OUTPUTS, KERNEL, STRIDE, DILATION, FIRST = range(6)  # after DOWN, and after ACROSS
# A run is terms of a sum that are adjacent in x. For pixel p it starts at OFFSET + p * PITCH.
OFFSET, PITCH, TERMS, RUN_WORDS = range(4)
# The matrix unit rounds half partials each time that it has added so many products to them.
HALF_TERMS = 16
HALF_BYTES = 2
# The matrix unit takes so many output channels at a time, and so most tiles have them.
COLUMNS, NARROW = 16, 8
ROWS, NARROW_ROWS = REGISTERS.rows_of(COLUMNS), REGISTERS.rows_of(NARROW)
BLOCK = MOST_ROWS * COLUMNS
STACK_FLOATS = 32768
PREFETCH_PACE = 4  # weights for each term of a block's sums


@helper
def _is_padded(sizes: Ints, axis: int) -> bool:
    last = (sizes[axis + OUTPUTS] - 1) * sizes[axis + STRIDE] + sizes[axis + FIRST]
    last += (sizes[axis + KERNEL] - 1) * sizes[axis + DILATION]
    return bool(sizes[axis + FIRST] != 0 or last >= sizes[axis + EXTENT])


@helper
def _with_padding(sizes: Ints, axis: int) -> tuple[int, int, int, int]:
    """An axis with its padding written out: extent, stride, dilation, and pixels copied at a time.

    Where the windows skip more pixels than they share, it holds just the taps of each.
    """
    outputs, kernel = sizes[axis + OUTPUTS], sizes[axis + KERNEL]
    stride, dilation = sizes[axis + STRIDE], sizes[axis + DILATION]
    span = (outputs - 1) * stride + (kernel - 1) * dilation + 1
    if span <= outputs * kernel:
        return span, stride, dilation, span
    return outputs * kernel, kernel, 1, 1


@helper
def _unpadded(sizes: Ints, axis: int, together: int, at: int) -> int:
    """Where a pixel of an axis `_with_padding` is in the block."""
    if together == 1:
        window = at // sizes[axis + KERNEL]
        tap = at - window * sizes[axis + KERNEL]
        at = window * sizes[axis + STRIDE] + tap * sizes[axis + DILATION]
    return int(sizes[axis + FIRST] + at)


@helper
def _pad(x: Array, sizes: Ints, down: Any, across: Any, padded: Array) -> None:
    images, height, width = sizes[GROUPS] * sizes[BATCH], sizes[DOWN], sizes[ACROSS]
    at, edge, together = 0, EDGES, across[3]
    while sizes[edge] < sizes[CHANNELS]:
        length = sizes[edge + 1] - sizes[edge]
        segment = images * height * width * sizes[edge]
        for image in range(images):
            for row in range(down[0]):
                y, column = _unpadded(sizes, DOWN, down[3], row), 0
                while column < across[0]:
                    left, zeroed = _unpadded(sizes, ACROSS, together, column), 0
                    while zeroed < together * length:
                        store(padded, at + zeroed, COLUMNS, zeros(COLUMNS))
                        zeroed += COLUMNS
                    first, end = max(left, 0), min(left + together, width)
                    if 0 <= y < height and first < end:
                        start = segment + ((image * height + y) * width + first) * length
                        to = at + (first - left) * length
                        copy_floats(padded, to, x, start, (end - first) * length)
                    at, column = at + together * length, column + together
        edge += 1


@helper
def _list_terms(sizes: Ints, down: Any, across: Any, pixels: Ints, runs: Ints) -> int:
    """Write the first pixel of each window, and one window's runs. Give the words of those."""
    images, heights, widths = sizes[BATCH], sizes[DOWN + OUTPUTS], sizes[ACROSS + OUTPUTS]
    if down[0] == heights and across[0] == widths:  # each pixel is a window: make them one line
        images, heights, widths = 1, 1, images * heights * widths
        gap = 1
    else:
        gap = across[1]
    at = 0
    for image in range(images):
        for y in range(heights):
            first = (image * down[0] + y * down[1]) * across[0]
            for x in range(widths):
                write(pixels, at + x, first + x * gap)
            at += widths
    for spare in range(MOST_ROWS):  # for the rows of the last block that are not stored
        write(pixels, at + spare, 0)
    all_pixels, kernel_x = (
        sizes[GROUPS] * sizes[BATCH] * down[0] * across[0],
        sizes[ACROSS + KERNEL],
    )
    taps = kernel_x if across[2] == 1 and sizes[EDGES + 1] == sizes[CHANNELS] else 1
    words = 0
    for tap_y in range(sizes[DOWN + KERNEL]):
        tap_x = 0
        while tap_x < kernel_x:
            pixel, edge = tap_y * down[2] * across[0] + tap_x * across[2], EDGES
            while read(sizes, edge) < sizes[CHANNELS]:
                length = read(sizes, edge + 1) - read(sizes, edge)
                write(runs, words + OFFSET, all_pixels * read(sizes, edge) + pixel * length)
                write(runs, words + PITCH, length)
                write(runs, words + TERMS, taps * length)
                words, edge = words + RUN_WORDS, edge + 1
            tap_x += taps
    return words


@helper
def _multiply(
    nothing: Any, windows: Any, right: Array, pitch: int, weight: Array, result: Any
) -> None:
    """One group's sums, in blocks like `nothing`. `right` is its `weight` in rows of `pitch`."""
    left, pixels, runs, words, first_pixel = windows
    out, first_row, rows, columns, accumulates = result
    like, ragged = zero_row(nothing), registers(BLOCK, np.float32)
    lanes, row, column, ahead = width_of(like), 0, 0, len(weight)
    while row < rows:
        height, width = min(rows_of(nothing), rows - row), columns - column
        at, sums = (first_row + row) * columns + column, nothing
        if accumulates:
            for i in range(height):
                store(ragged, i * lanes, lanes, load(like, out, at + i * columns, width))
            sums = load_block(sums, ragged, 0, lanes)
        for i in range(rows_of(nothing)):
            prefetch(out, at + i * columns)
        run = done = 0
        while run < words:
            step, terms = read(runs, run + PITCH), read(runs, run + TERMS)
            # The next tile's weights lie after these, and are seldom in the host's cache yet.
            end = min(ahead + terms * PREFETCH_PACE, 2 * len(weight))
            while ahead < end:
                prefetch(weight, ahead)
                ahead += 64 // item_size(weight)
            offset = read(runs, run + OFFSET) + first_pixel * step
            starts = row_starts(sums, left, viewed(pixels, row, np.int64), step, offset)
            for k in range(terms):
                sums = add_products(sums, right, done * pitch + column, lanes, left, starts, k)
                done += 1
                if item_size(out) == HALF_BYTES and done % HALF_TERMS == 0:
                    sums = rounded_block(sums, out)
            run += RUN_WORDS
        if height == rows_of(nothing) and width >= lanes:
            store_block(out, at, columns, sums)
        else:
            store_block(ragged, 0, lanes, sums)
            for i in range(height):
                store(out, at + i * columns, width, load(like, ragged, i * lanes, lanes))
        column += lanes
        if column == pitch:
            row, column = row + height, 0


@built_in
def convolve(x: Array, weight: Array, out: Array, sizes: Ints) -> int:
    """x [g, b, y, x, in] with weight [g, ky, kx, in, out], into partials [g, b, y, x, out].

    The products are made from floats, with no padding to skip, in whole vectors of columns.
    An operand that is not like that is first copied.
    """
    groups, batch, columns = sizes[GROUPS], sizes[BATCH], sizes[OUTPUT_CHANNELS]
    taps = sizes[DOWN + KERNEL] * sizes[ACROSS + KERNEL]
    rows, depth = batch * sizes[DOWN + OUTPUTS] * sizes[ACROSS + OUTPUTS], taps * sizes[CHANNELS]
    is_padded = _is_padded(sizes, DOWN) or _is_padded(sizes, ACROSS)
    down = sizes[DOWN + EXTENT], sizes[DOWN + STRIDE], sizes[DOWN + DILATION], 0
    across = sizes[ACROSS + EXTENT], sizes[ACROSS + STRIDE], sizes[ACROSS + DILATION], 0
    if is_padded:
        down, across = _with_padding(sizes, DOWN), _with_padding(sizes, ACROSS)
    group_pixels = batch * down[0] * across[0]
    pitch = NARROW if columns <= NARROW else (columns + COLUMNS - 1) & -COLUMNS
    copies_x = is_padded or item_size(x) == HALF_BYTES
    has_whole_rows = pitch == columns == sizes[len(sizes) - 1]
    copies_weight = not has_whole_rows or item_size(weight) == HALF_BYTES

    x_at = (depth * pitch + 2 * COLUMNS) & -COLUMNS if copies_weight else 0
    pixels_at = x_at + (groups * group_pixels * sizes[CHANNELS] + 2 * COLUMNS & -2) * copies_x
    runs_at = pixels_at + 2 * (rows + MOST_ROWS)
    needed = runs_at + 2 * RUN_WORDS * taps * (len(sizes) - EDGES)
    room = registers(STACK_FLOATS, np.float32) if needed <= STACK_FLOATS else allocate(needed)
    if len(room) < needed:
        return NO_HOST_MEMORY
    pixels, runs = viewed(room, pixels_at, np.int64), viewed(room, runs_at, np.int64)
    words = _list_terms(sizes, down, across, pixels, runs)
    left = viewed(room, x_at, np.float32) if copies_x else viewed(x, 0, np.float32)
    if is_padded:
        _pad(x, sizes, down, across, left)
    elif copies_x:
        copy_floats(left, 0, x, 0, len(x))

    for group in range(groups):
        right = viewed(weight, group * depth * columns, np.float32)
        if copies_weight:
            right, lines = room, 1 if has_whole_rows else depth
            for k in range(lines):
                store(right, (k + 1) * pitch - NARROW, NARROW, zeros(NARROW))
                first, edge = 0, len(sizes) - 1
                while first < columns:
                    width = read(sizes, edge) - first
                    start = groups * depth * first + (group * depth + k) * width
                    length = depth * columns if has_whole_rows else width
                    copy_floats(right, k * pitch + first, weight, start, length)
                    first, edge = first + width, edge - 1
        windows = left, pixels, runs, words, group * group_pixels
        result = out, group * rows, rows, columns, sizes[ACCUMULATES]
        if pitch == NARROW:
            _multiply(zero_block(NARROW_ROWS, NARROW, LANES), windows, right, pitch, weight, result)
        else:
            _multiply(zero_block(ROWS, COLUMNS, LANES), windows, right, pitch, weight, result)
    if needed > STACK_FLOATS:
        free(room)
    return 0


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
        like, at = zeros(WIDTH), 0
        for image in range(batch):
            for out_y in range(out_height):
                start_y = top + out_y * stride_y
                first_y, end_y = _taps_inside(start_y, dilation_y, kernel_y, height)
                for out_x in range(out_width):
                    start_x = left + out_x * stride_x
                    first_x, end_x = _taps_inside(start_x, dilation_x, kernel_x, width)
                    for channel in range(0, channels, WIDTH):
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
