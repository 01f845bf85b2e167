"""Reshape a table, as a series of splits of one axis and merges of two."""

from __future__ import annotations

import math

from tilesim.dtypes import Ints
from tilesim.jit import helper, jit
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    START,
    STEP,
    STRIDE,
    UNIT,
    blank,
    filled,
    gcd,
    pick_axes,
    set_axis,
)
from tilesim.limits import Shape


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
    row_shape = (table.shape[1] + 1, 4)
    return filled(lambda out: _split_rows(table, axis, inner, out), len(table), row_shape)


def _merge(table: Ints, axis: int, inner: int) -> Ints:
    row_shape = (table.shape[1] - 1, 4)
    return filled(lambda out: _merge_rows(table, axis, inner, out), len(table), row_shape)


@helper
def _copy_around(out: Ints, at: int, table: Ints, row: int, axis: int, shift: int) -> None:
    """Copy the axes before `axis` in place, and those after it moved by `shift`."""
    for a in range(out.shape[1]):
        for column in range(4):
            out[at, a, column] = table[row, a if a <= axis else a - shift, column]


@jit
def _split_rows(table: Ints, axis: int, inner: int, out: Ints) -> int:
    made = 0
    for row in range(len(table)):
        start, count = table[row, axis, START], table[row, axis, COUNT]
        step, stride = table[row, axis, STEP], table[row, axis, STRIDE]
        # After `period` elements the inner index repeats.
        period = inner // gcd(step, inner)
        lines = (start + (count - 1) * step) // inner - start // inner + 1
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
    return made


@jit
def _merge_rows(table: Ints, axis: int, inner: int, out: Ints) -> int:
    made = 0
    for row in range(len(table)):
        outer, fast = table[row, axis], table[row, axis + 1]
        start = outer[START] * inner + fast[START]
        kept = fast[COUNT], fast[STEP], fast[STRIDE]
        looped = outer[COUNT], outer[STEP] * inner, outer[STRIDE]
        if looped[1] == kept[0] * kept[1] and looped[2] == kept[0] * kept[2] and kept[0] > 1:
            kept, looped = (kept[0] * looped[0], kept[1], kept[2]), (1, 0, 0)
        elif kept[0] < looped[0]:
            kept, looped = looped, kept
        for i in range(min(looped[0], len(out) - made)):
            _copy_around(out, made + i, table, row, axis, -1)
            set_axis(out, made + i, axis, start + i * looped[1], kept[0], kept[1], kept[2])
            out[made + i, HOME, OFFSET] += i * looped[2]
        made += looped[0]
    return made
