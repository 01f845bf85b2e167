"""Reshape a table, as a series of splits of one axis and merges of two."""

from __future__ import annotations

import math

from tilesim.base.dtypes import Ints
from tilesim.base.limits import MAX_BOXES, Shape
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    START,
    STEP,
    STRIDE,
    UNIT,
    blank,
    copy_row,
    filled,
    gcd,
    pick_axes,
    set_axis,
)


def reshape(table: Ints, old: Shape, new: Shape) -> Ints:
    if not len(table):
        return blank(0, len(new))
    sizes = [size for size in old if size > 1]
    long_axes = [axis for axis, size in enumerate(old) if size > 1]
    if sizes != [size for size in new if size > 1]:
        table = _regroup(pick_axes(table, long_axes), sizes, new)
        long_axes = list(range(table.shape[1] - 1))
    kept = iter(long_axes)
    return pick_axes(table, [next(kept) if size > 1 else UNIT for size in new])


def _regroup(table: Ints, sizes: list[int], new: Shape) -> Ints:
    """From axes of `sizes` to those of `new` that are longer than 1."""
    # An axis boundary is named by the number of elements inside it.
    wanted = {math.prod(new[axis:]) for axis in range(len(new) + 1)}
    while True:
        cuts = [math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]
        # Splits go first, because only a merge can break a box into many.
        splits = [
            (axis, cut // cuts[axis + 1])
            for axis in range(len(sizes))
            for cut in sorted(wanted.difference(cuts))
            if cuts[axis] % cut == 0 and cut % cuts[axis + 1] == 0
        ]
        merges = [axis - 1 for axis in range(1, len(sizes)) if cuts[axis] not in wanted]
        if splits:
            axis, inner = splits[0]
            table = _split(table, axis, inner)
            sizes[axis : axis + 1] = [sizes[axis] // inner, inner]
        elif merges:
            axis = merges[-1]
            table = _merge(table, axis, sizes[axis + 1])
            sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        else:
            return table


def _split(table: Ints, axis: int, inner: int) -> Ints:
    if table[:, axis, STEP].max() > 1:
        table = _turned(table, axis, inner)
    row_shape = (table.shape[1] + 1, 4)
    return filled(lambda out: _split_rows(table, axis, inner, out), len(table), row_shape)


def _turned(table: Ints, axis: int, inner: int) -> Ints:
    """The same elements at the same addresses, in boxes that a split will break less.

    A merge cuts a tall block into its columns. Split at another width, a column is a diagonal,
    and needs a box for each element, where a line of the block would have stayed whole.
    """
    return filled(lambda out: _turn_rows(table, axis, inner, out), len(table), table.shape[1:])


def _merge(table: Ints, axis: int, inner: int) -> Ints:
    row_shape = (table.shape[1] - 1, 4)
    return filled(lambda out: _merge_rows(table, axis, inner, out), len(table), row_shape)


@helper
def _copy_around(out: Ints, at: int, table: Ints, row: int, axis: int, shift: int) -> None:
    """Copy the axes before `axis` in place, and those after it moved by `shift`."""
    for a in range(out.shape[1]):
        for column in range(4):
            out[at, a, column] = table[row, a if a <= axis else a - shift, column]


@helper
def _lines_and_period(start: int, count: int, step: int, inner: int) -> tuple[int, int]:
    """The lines of `inner` indices that a box spans, and the count after which a column recurs."""
    last = start + (count - 1) * step
    return last // inner - start // inner + 1, inner // gcd(step, inner)


@helper
def _pieces(start: int, count: int, step: int, inner: int) -> int:
    """About how many boxes a split makes of one."""
    lines, period = _lines_and_period(start, count, step, inner)
    if inner % step == 0 and count >= period:
        return min(lines, 3)  # a first line, the whole lines, and a last
    return min(lines, period, count)


@helper
def _is_moved_copy(table: Ints, row: int, other: int, axis: int, gap: int, pitch: int) -> bool:
    """Whether `other` is `row`, moved by `gap` along an axis and by `pitch` in memory."""
    home = table.shape[1] - 1
    for a in range(table.shape[1]):
        for column in range(4):
            expected = table[row, a, column]
            if a == axis and column == START:
                expected += gap
            elif a == home and column == OFFSET:
                expected += pitch
            if table[other, a, column] != expected:
                return False
    return True


@helper
def _block_at(table: Ints, row: int, axis: int) -> tuple[int, int, int]:
    """How many boxes from `row` on are evenly spaced copies of it, and their gap and pitch."""
    if row + 1 == len(table):
        return 1, 1, 0
    gap = table[row + 1, axis, START] - table[row, axis, START]
    pitch = table[row + 1, HOME, OFFSET] - table[row, HOME, OFFSET]
    if gap <= 0:
        return 1, 1, 0
    end = row + 1
    while end < len(table) and _is_moved_copy(table, end - 1, end, axis, gap, pitch):
        end += 1
    return end - row, gap, pitch


@jit
def _turn_rows(table: Ints, axis: int, inner: int, out: Ints) -> int:
    made = row = 0
    while row < len(table):
        start, count, step, stride = table[row, axis]
        width, gap, pitch = _block_at(table, row, axis)
        as_it_is = width * _pieces(start, count, step, inner)
        turned = count * _pieces(start, width, gap, inner)
        if 2 * turned <= as_it_is:
            for i in range(min(count, len(out) - made)):
                copy_row(out, made + i, table, row)
                set_axis(out, made + i, axis, start + i * step, width, gap, pitch)
                out[made + i, HOME, OFFSET] += i * stride
            made += count
        else:
            for i in range(min(width, len(out) - made)):
                copy_row(out, made + i, table, row + i)
            made += width
        row += width
    return made


@jit
def _split_rows(table: Ints, axis: int, inner: int, out: Ints) -> int:
    made = 0
    for row in range(len(table)):
        start, count, step, stride = table[row, axis]
        lines, period = _lines_and_period(start, count, step, inner)
        by_line = inner % step == 0 or lines <= min(period, count)
        done = 0
        while done < (count if by_line else min(period, count)):
            first = start + done * step
            if by_line:
                width = min(count - done, (inner - 1 - first % inner) // step + 1)
                height = (count - done) // width if width * step == inner else 1
                outer_step, taken = 1, width * height
            else:
                width, height = 1, (count - done - 1) // period + 1
                outer_step, taken = step * period // inner, 1
            if made < len(out):
                _copy_around(out, made, table, row, axis, 1)
                set_axis(out, made, axis, first // inner, height, outer_step, stride * period)
                set_axis(out, made, axis + 1, first % inner, width, step, stride)
                out[made, HOME, OFFSET] += done * stride
            made += 1
            done += taken
            if made > MAX_BOXES:
                return made
    return made


@jit
def _merge_rows(table: Ints, axis: int, inner: int, out: Ints) -> int:
    made = 0
    for row in range(len(table)):
        slow, fast = table[row, axis], table[row, axis + 1]
        start = slow[START] * inner + fast[START]
        # One axis stays in the box, and each index of the other makes a box of its own.
        count, step, stride = fast[COUNT], fast[STEP], fast[STRIDE]
        boxes, gap, pitch = slow[COUNT], slow[STEP] * inner, slow[STRIDE]
        if count > 1 and gap == count * step and pitch == count * stride:
            count *= boxes
            boxes = 1
        elif count < boxes:
            count, boxes = boxes, count
            step, gap = gap, step
            stride, pitch = pitch, stride
        for i in range(min(boxes, len(out) - made)):
            _copy_around(out, made + i, table, row, axis, -1)
            set_axis(out, made + i, axis, start + i * gap, count, step, stride)
            out[made + i, HOME, OFFSET] += i * pitch
        made += boxes
    return made
