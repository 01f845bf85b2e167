"""The table of strided boxes behind every layout and region.

A table is an int64 array `[rows, rank + 1, 4]`. For axis `a`, `row[a]` says that the box holds the
indices `START + i * STEP` for `i < COUNT`, and that they lie `STRIDE` elements apart in memory.
`row[HOME]` says where the box's first element is: on `TILE`, at `OFFSET` in buffer `SOURCE`.
No row is empty, and an axis with a count of 1 has step 1 and stride 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.base.limits import MAX_BOXES
from tilesim.jit.dispatchers import helper, jit

START, COUNT, STEP, STRIDE = range(4)
TILE, OFFSET, SOURCE = range(3)
HOME = -1
UNIT = -2
# The product of two numbers below this, or of one and a step, fits in an int64.
LARGEST_FACTOR = 2**23


def blank(rows: int, rank: int) -> Ints:
    """Rows that each hold the tensor's first element."""
    table = np.zeros((rows, rank + 1, 4), np.int64)
    table[:, :HOME, COUNT : STEP + 1] = 1
    return table


def whole(shape: Sequence[int]) -> Ints:
    """The entire tensor in C order on tile 0."""
    table = blank(0 if 0 in shape else 1, len(shape))
    table[:, :HOME, COUNT] = shape
    set_strides(table, range(len(shape)))
    return table


def set_strides(table: Ints, order: Sequence[int]) -> None:
    """Make each box dense, with its axes in `order` from outermost to innermost."""
    stride = np.ones(len(table), np.int64)
    for axis in reversed(order):
        count = table[:, axis, COUNT]
        table[:, axis, STRIDE] = np.where(count > 1, stride, 0)
        stride *= count


def pick_axes(table: Ints, axes: Sequence[int]) -> Ints:
    """A table with these axes in this order. UNIT stands for a new axis of size 1."""
    if list(axes) == list(range(table.shape[1] - 1)):
        return table
    out = np.empty((len(table), len(axes) + 1, 4), np.int64)
    _pick(table, np.array([*axes, table.shape[1] - 1]), out)
    return out


@jit
def _pick(table: Ints, axes: Ints, out: Ints) -> None:
    for row in range(len(table)):
        for position in range(len(axes)):
            if axes[position] == UNIT:
                set_axis(out, row, position, 0, 1, 1, 0)
            else:
                for column in range(4):
                    out[row, position, column] = table[row, axes[position], column]


def filled(write: Callable[[Ints], int], guess: int, row_shape: tuple[int, ...]) -> Ints:
    """Call a loop that writes the rows it has room for, and returns how many there are.

    The loop may stop counting once it is past the limit.
    """
    room = min(guess, MAX_BOXES)
    while True:
        out = np.empty((room, *row_shape), np.int64)
        needed = write(out)
        if needed <= room:
            return out[:needed] if 2 * needed > room else out[:needed].copy()
        require_few_boxes(needed)
        room = needed


def require_few_boxes(count: int) -> None:
    if count > MAX_BOXES:
        raise Error(
            f"a layout or copy falls apart into more boxes than the limit of {MAX_BOXES:,}."
            " Remap the tensor to a layout with longer runs first"
        )


class Measures(NamedTuple):
    """For each row: its elements, its lowest offset, and one past its highest."""

    elements: Ints
    first: Ints
    end: Ints


def measure(table: Ints) -> Measures:
    out = np.empty((3, len(table)), np.int64)
    _measure(table, out)
    return Measures(*out)


@jit
def _measure(table: Ints, out: Ints) -> None:
    for i in range(len(table)):
        volume = 1
        low = high = table[i, HOME, OFFSET]
        for axis in range(table.shape[1] - 1):
            volume *= table[i, axis, COUNT]
            reach = (table[i, axis, COUNT] - 1) * table[i, axis, STRIDE]
            low += min(reach, 0)
            high += max(reach, 0)
        out[0, i], out[1, i], out[2, i] = volume, low, high + 1


@helper
def copy_row(target: Ints, at: int, source: Ints, index: int) -> None:
    for axis in range(source.shape[1]):
        for column in range(4):
            target[at, axis, column] = source[index, axis, column]


@helper
def set_axis(table: Ints, row: int, axis: int, start: int, n: int, step: int, stride: int) -> None:
    table[row, axis, START] = start
    table[row, axis, COUNT] = n
    table[row, axis, STEP] = step if n > 1 else 1
    table[row, axis, STRIDE] = stride if n > 1 else 0


@helper
def memory_order(table: Ints, row: int, order: Ints) -> int:
    """Write the row's axes longer than 1 to `order`, innermost first, and count them."""
    used = 0
    for axis in range(table.shape[1] - 2, -1, -1):
        if table[row, axis, COUNT] > 1:
            at = used
            stride = abs(table[row, axis, STRIDE])
            while at > 0 and abs(table[row, order[at - 1], STRIDE]) > stride:
                order[at] = order[at - 1]
                at -= 1
            order[at] = axis
            used += 1
    return used


@helper
def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return a


@helper
def _inverse(number: int, modulus: int) -> int:
    """The `x` for which `number * x % modulus` is 1, by Euclid's extended algorithm."""
    a, b = modulus, number % modulus
    x, next_x = 0, 1
    while b:
        quotient = a // b
        a, b = b, a - quotient * b
        x, next_x = next_x, x - quotient * next_x
    return x % modulus


@helper
def common(
    start: int, count: int, step: int, other_start: int, other_count: int, other_step: int
) -> tuple[int, int, int]:
    """The (start, count, step) of the indices that two progressions share."""
    low = max(start, other_start)
    high = min(start + (count - 1) * step, other_start + (other_count - 1) * other_step)
    if high < low or (step == 1 and other_step == 1):
        return low, max(high - low + 1, 0), 1
    if step < other_step:
        start, step, other_start, other_step = other_start, other_step, start, step
    divisor = gcd(step, other_step)
    if (start - other_start) % divisor:
        return low, 0, 1
    first = low + (start - low) % step
    period = other_step // divisor
    if 1 < period < LARGEST_FACTOR:
        # Solve first + k * step = other_start (mod other_step) for the least k.
        shortfall = (other_start - first) // divisor % period
        first += shortfall * _inverse(step // divisor, period) % period * step
    # Steps too long for that leave room for only a few elements, which are tried in turn.
    while first <= high and (first - other_start) % other_step:
        first += step
    if first > high:
        return low, 0, 1
    shared = (high - first) // step // period + 1
    return first, shared, step * period if shared > 1 else 1


@helper
def narrow(table: Ints, row: int, axis: int, start: int, count: int, step: int) -> tuple[int, int]:
    """The offset and the stride, within a row, of a progression that the row holds."""
    own_step, stride = table[row, axis, STEP], table[row, axis, STRIDE]
    skipped = start - table[row, axis, START]
    if own_step > 1:
        skipped //= own_step
        step //= own_step
    return skipped * stride, step * stride if count > 1 else 0
