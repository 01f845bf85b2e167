"""Give boxes new places in memory: pack them, join neighbours, and cut them into runs."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    SOURCE,
    START,
    STEP,
    STRIDE,
    TILE,
    copy_row,
    filled,
    measure,
    memory_order,
    set_axis,
)

# How many earlier boxes on its tile a box is tried against when joining.
JOIN_WINDOW = 12


def in_memory_order(table: Ints) -> Ints:
    """A copy of the table, sorted by tile, buffer and address."""
    return table[np.lexsort((measure(table).first, table[:, HOME, SOURCE], table[:, HOME, TILE]))]


def pack_in_place(table: Ints) -> Ints:
    """Lay each tile's boxes end to end in one buffer. Rows must be grouped by tile."""
    _pack(table, np.empty(table.shape[1], np.int64))
    return table


def join(table: Ints) -> Ints:
    """Merge boxes that continue each other, both in the tensor and in memory."""
    rows = in_memory_order(table)
    return rows[: _join(rows)]


def carve(table: Ints, cuts: Ints) -> Ints:
    """Boxes for each (row, begin, end, tile): that run of the row's elements, in memory order."""
    order = np.empty(table.shape[1], np.int64)
    guess = len(cuts) * min(table.shape[1], 4)
    return filled(lambda out: _carve(table, cuts, order, out), guess, table.shape[1:])


def deal(table: Ints, ends: Ints, tiles: Ints) -> Ints:
    """Read the rows as one long run, and give `tiles[k]` the part that ends at `ends[k]`."""
    volumes = measure(table).elements
    row_ends = np.cumsum(volumes)
    edges = np.sort(np.concatenate([[0], row_ends, ends]))
    nonempty = edges[1:] > edges[:-1]
    begins, stops = edges[:-1][nonempty], edges[1:][nonempty]
    row = np.searchsorted(row_ends, begins, side="right")
    base = row_ends[row] - volumes[row]
    tile = tiles[np.searchsorted(ends, begins, side="right")]
    cuts = np.stack([row, begins - base, stops - base, tile], axis=1)
    return pack_in_place(carve(table, cuts[np.argsort(tile, kind="stable")]))


@jit
def _pack(table: Ints, order: Ints) -> None:
    tile, free = -1, 0
    for row in range(len(table)):
        if table[row, HOME, TILE] != tile:
            tile, free = table[row, HOME, TILE], 0
        offset, volume = free, 1
        for position in range(memory_order(table, row, order)):
            axis = order[position]
            backwards = table[row, axis, STRIDE] < 0
            table[row, axis, STRIDE] = -volume if backwards else volume
            if backwards:
                offset += (table[row, axis, COUNT] - 1) * volume
            volume *= table[row, axis, COUNT]
        table[row, HOME, OFFSET], table[row, HOME, SOURCE] = offset, 0
        free += volume


@jit
def _carve(table: Ints, cuts: Ints, order: Ints, out: Ints) -> int:
    made = 0
    for cut in range(len(cuts)):
        row, position, end, tile = cuts[cut]
        axes = memory_order(table, row, order)
        while position < end:
            # Take whole inner axes for as long as the position is aligned to them.
            volume, rest, growing = 1, position, True
            if made < len(out):
                copy_row(out, made, table, row)
                out[made, HOME, TILE] = tile
            for level in range(axes):
                own = table[row, order[level]]
                size, index = own[COUNT], rest % own[COUNT]
                count = min(size - index, (end - position) // volume) if growing else 1
                first = size - index - count if own[STRIDE] < 0 else index
                if made < len(out):
                    start = own[START] + first * own[STEP]
                    set_axis(out, made, order[level], start, count, own[STEP], own[STRIDE])
                growing = growing and count == size
                volume *= count
                rest //= size
            made += 1
            position += volume
    return made


@helper
def _absorb(table: Ints, kept: int, row: int) -> bool:
    """Extend row `kept` by `row`, if the two are one box."""
    along = -1
    for axis in range(table.shape[1] - 1):
        a, b = table[kept, axis], table[row, axis]
        if a[START] != b[START] and along < 0:
            along = axis
        else:
            for column in range(4):
                if a[column] != b[column]:
                    return False
    if along < 0:
        return False
    low, high = (kept, row) if table[kept, along, START] < table[row, along, START] else (row, kept)
    a, b = table[low, along], table[high, along]
    distance = table[high, HOME, OFFSET] - table[low, HOME, OFFSET]
    step, stride = max(a[STEP], b[STEP]), distance // a[COUNT]
    if b[START] != a[START] + a[COUNT] * step or distance != stride * a[COUNT]:
        return False
    for part in (a, b):
        if part[COUNT] > 1 and (part[STEP] != step or part[STRIDE] != stride):
            return False
    table[kept, HOME, OFFSET] = table[low, HOME, OFFSET]
    set_axis(table, kept, along, a[START], a[COUNT] + b[COUNT], step, stride)
    return True


@jit
def _join(table: Ints) -> int:
    kept = 0
    for row in range(len(table)):
        copy_row(table, kept, table, row)
        grown, other = kept, kept - 1
        kept += 1
        while other >= max(0, kept - JOIN_WINDOW):
            if (
                table[other, HOME, TILE] != table[grown, HOME, TILE]
                or table[other, HOME, SOURCE] != table[grown, HOME, SOURCE]
            ):
                break
            first, second = min(other, grown), max(other, grown)
            if first != second and _absorb(table, first, second):
                kept -= 1
                for later in range(second, kept):
                    copy_row(table, later, table, later + 1)
                grown, other = first, kept
            other -= 1
    return kept
