"""Gather and scatter on one block of a table `[groups, rows, width]`.

`sizes` is the block's first row, its rows, its width and its indices in each group, a setting of
the vertex, and the rows by which the block moves on in each pass. Then come the sizes of the axes
that make up the rows. An index has a number for each.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.copies import copy_run
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in, fault

REDUCTIONS = ("none", "add", "mul", "max", "min")
NONE, ADD, MUL, MAX, MIN = range(5)
SETTING, PACE, AXES = 4, 5, 6  # places in `sizes`


@helper
def _row(index: Array, entry: int, axes: Ints) -> int:
    """The row that an index names, or `~position` of its number that is out of range."""
    row = 0
    for axis in range(len(axes)):
        at = entry * len(axes) + axis
        place = np.int64(index[at]) + (axes[axis] if index[at] < 0 else 0)
        if not 0 <= place < axes[axis]:
            return ~at
        row = row * axes[axis] + place
    return row


@helper
def combined(reduction: int, old: Any, new: Any) -> Any:
    if reduction == ADD:
        return old + new
    if reduction == MUL:
        return old * new
    if reduction == MAX:
        return old if old > new or old != old else new
    if reduction == MIN:
        return old if old < new or old != old else new
    return new


@helper
def _block(sizes: Ints, position: Array) -> tuple[int, int, int, int]:
    first = sizes[0] + sizes[PACE] * np.int64(position[0])
    return first, sizes[1], sizes[2], sizes[3]


@built_in
def gather(table: Array, index: Array, position: Array, out: Array, sizes: Ints) -> int:
    """It leaves alone the entries whose rows other blocks hold."""
    first, held, width, count = _block(sizes, position)
    axes = sizes[AXES:]
    for group in range(len(out) // (count * width)):
        for i in range(group * count, (group + 1) * count):
            row = _row(index, i, axes)
            if row < 0:
                return fault(1, ~row)
            if not sizes[SETTING] and index[i] < 0:  # it may not count from the end
                return fault(1, i)
            row -= first
            if 0 <= row < held:
                copy_run(out, i * width, table, (group * held + row) * width, width)
    return 0


@built_in
def block_numbers(index: Array, out: Array, sizes: Ints) -> None:
    """Which block has each index's row. `sizes` is a pass's rows, its blocks, and the axes."""
    rows, blocks = sizes[:2]
    for i in range(len(out)):
        row = max(_row(index, i, sizes[2:]), 0) % rows
        out[i] = ((row + 1) * blocks - 1) // rows


@built_in
def gather_from_blocks(results: Array, blocks: Array, out: Array) -> None:
    """Each entry from the block that has its row. `results` is one `out` for each block."""
    width = len(out) // len(blocks)
    for i in range(len(blocks)):
        copy_run(out, i * width, results, blocks[i] * len(out) + i * width, width)


@built_in
def scatter_add(x: Array, index: Array, position: Array, sums: Array, sizes: Ints) -> int:
    """For one group. The setting is whether an index may count from the end."""
    first, held, width, count = _block(sizes, position)
    axes = sizes[AXES:]
    for i in range(count):
        row = _row(index, i, axes)
        if row < 0 or (index[i] < 0 and not sizes[SETTING]):
            return fault(1, i)
        row -= first
        if 0 <= row < held:
            for column in range(width):
                sums[np.uint64(row * width + column)] += read(x, i * width + column)
    return 0


@built_in
def add_to(x: Array, out: Array) -> None:
    for i in range(len(out)):
        write(out, i, read(out, i) + read(x, i))


@built_in
def scatter(
    updates: Array, index: Array, position: Array, partials: Array, hit: Array, sizes: Ints
) -> int:
    """Reduce the updates of each row, and mark the rows that have any. The setting says how."""
    first, held, width, count = _block(sizes, position)
    reduction, axes = sizes[SETTING], sizes[AXES:]
    for row in range(len(hit)):
        hit[row] = False
    for i in range(len(updates) // width):
        row = _row(index, i, axes)
        if row < 0:
            return fault(1, ~row)
        if first <= row < first + held:
            row += i // count * held - first
            how = reduction if hit[row] else NONE
            hit[row] = True
            for column in range(width):
                at = row * width + column
                new = read(updates, i * width + column)
                write(partials, at, combined(how, read(partials, at), new))
    return 0


@built_in
def merge_scattered(table: Array, partials: Array, hit: Array, out: Array, setting: Ints) -> None:
    """Apply what several tiles' `scatter` made, in their order, to the table."""
    parts = len(partials) // len(out)
    rows = len(hit) // parts
    width = len(out) // rows
    for row in range(rows):
        for at in range(row * width, (row + 1) * width):
            value = read(table, at)
            for part in range(parts):
                if hit[part * rows + row]:
                    value = combined(setting[0], value, read(partials, part * len(out) + at))
            write(out, at, value)
