"""Layouts in which several tiles hold the same elements."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper, jit
from tilesim.layouts import memory_order
from tilesim.layouts.layout import Layout
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    START,
    STEP,
    STRIDE,
    TILE,
    common,
    copy_row,
    measure,
    narrow,
    set_axis,
)

# A shared block is not cut into pieces smaller than this.
LEAST_SHARE_BYTES = 32
# Each piece is a message to every tile that needs the block, so beyond so many they are larger.
MANY_SHARES, LARGER_SHARE_BYTES = 64, 128
UNFAIR = 0.01


@dataclass(frozen=True, eq=False)
class Groups:
    """Tiles with identical shards. The lowest tile of a group leads it."""

    leader: Ints
    size: Ints
    position: Ints
    rows: Ints  # the leaders' rows, by tile

    @cached_property
    def shared(self) -> bool:
        return bool(self.position.any())

    @cached_property
    def paired(self) -> Array:
        """Whether a tile's group has its neighbour too. Tiles 0 and 1 are neighbours, and so on."""
        even, odd = self.leader[:-1:2], self.leader[1::2]
        paired = np.zeros(len(self.leader), bool)
        paired[:-1:2] = paired[1::2] = even == odd
        return paired

    @property
    def members(self) -> Ints:
        """All tiles, group by group."""
        return np.argsort(self.leader, kind="stable")


def by_tile(rows: Ints) -> Ints:
    tiles = rows[:, HOME, TILE]
    return rows if (tiles[1:] >= tiles[:-1]).all() else rows[np.argsort(tiles, kind="stable")]


def find_groups(layout: Layout) -> Groups:
    rows = by_tile(layout.rows)
    leader = np.arange(layout.tiles)
    position = np.zeros(layout.tiles, np.int64)
    starts = np.searchsorted(rows[:, HOME, TILE], np.arange(layout.tiles + 1))
    buckets = np.full(4 << layout.tiles.bit_length(), -1, np.int64)
    size = np.ones(layout.tiles, np.int64)
    _group(rows, starts, buckets, leader, size, position)
    if position.any():
        rows = rows[position[rows[:, HOME, TILE]] == 0]
    return Groups(leader, size[leader], position, rows)


def pieces_of(block_bytes: Any, sharers: Any) -> Any:
    """Among how many of the tiles that share a block it is divided."""
    whole_bytes = np.minimum(block_bytes, 2**53).astype(np.int64)  # `//` is slow on floats
    pieces = np.clip(whole_bytes // LEAST_SHARE_BYTES, 1, sharers)
    return np.minimum(pieces, np.maximum(whole_bytes // LARGER_SHARE_BYTES, MANY_SHARES))


def stored_once(layout: Layout, itemsize: int, slack: int = LEAST_SHARE_BYTES) -> Layout:
    """Each block that several tiles hold, divided among them, evenly to within `slack` bytes."""
    groups = find_groups(layout)
    if not groups.shared:
        return layout.packed()
    members = groups.members
    elements = layout.tile_elements[members]
    size, position = groups.size[members], groups.position[members]
    owners = pieces_of(elements * itemsize, size)
    # Cut between lines where that is nearly even, for that keeps the boxes few.
    line = _line_lengths(groups.rows, layout.tiles)[groups.leader[members]]
    share = elements / owners
    by_lines = -(-elements // (line * owners)) * line
    is_fair = (by_lines - share) * itemsize <= np.maximum(UNFAIR * share * itemsize, slack)
    grain = np.where((share >= line) & is_fair, line, max(8 // itemsize, 1))
    ends = np.minimum(-(-elements // grain) * (position + 1) // owners * grain, elements)
    led = np.where(position == 0, elements, 0)
    ends += np.cumsum(led) - elements
    return Layout(
        layout.shape, memory_order.deal(groups.rows, ends, members), layout.tiles, dense=True
    )


def _line_lengths(rows: Ints, tiles: int) -> Ints:
    """For each tile, the count along the innermost axis of one of its boxes."""
    axes = rows[:, :HOME]
    line = np.where(np.abs(axes[..., STRIDE]) == 1, axes[..., COUNT], 1).max(axis=1, initial=1)
    lengths = np.ones(tiles, np.int64)
    lengths[rows[:, HOME, TILE]] = line
    return lengths


def project(layout: Layout, axes: tuple[int, ...]) -> tuple[Layout, Layout]:
    """Collapse `axes` to size 1, keeping on each tile whatever its boxes touch.

    Returns that layout, and its broadcast back onto the original boxes, row for row.
    """
    collapsed = layout.rows.copy()
    for axis in axes:
        collapsed[:, axis] = 0, 1, 1, 0
    order = np.lexsort((-measure(collapsed).elements, layout.row_tiles))
    kept = np.empty_like(collapsed)
    keeper = np.empty(len(collapsed), np.int64)
    count = _distinct(collapsed, order, kept, keeper)
    kept = memory_order.pack_in_place(kept[:count].copy())
    _point_into(collapsed, kept, keeper)
    for axis in axes:
        collapsed[:, axis, :STRIDE] = layout.rows[:, axis, :STRIDE]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(layout.shape))
    return Layout(shape, kept, layout.tiles, True), Layout(layout.shape, collapsed, layout.tiles)


@helper
def _same_shard(rows: Ints, starts: Ints, a: int, b: int) -> bool:
    if starts[a + 1] - starts[a] != starts[b + 1] - starts[b]:
        return False
    for i in range(starts[a + 1] - starts[a]):
        mine, theirs = rows[starts[a] + i], rows[starts[b] + i]
        if mine[HOME, OFFSET] != theirs[HOME, OFFSET]:
            return False
        for axis in range(len(mine) - 1):
            for column in range(4):
                if mine[axis, column] != theirs[axis, column]:
                    return False
    return True


@jit
def _group(
    rows: Ints, starts: Ints, buckets: Ints, leader: Ints, size: Ints, position: Ints
) -> None:
    for tile in range(len(leader)):
        if starts[tile] == starts[tile + 1]:
            continue
        mixed = 0
        for row in range(starts[tile], starts[tile + 1]):
            for axis in range(rows.shape[1] - 1):
                mixed = (mixed + rows[row, axis, START]) * 0x2545F4914F6CDD1D
                mixed ^= mixed >> 31
        slot = mixed & (len(buckets) - 1)
        while buckets[slot] >= 0 and not _same_shard(rows, starts, buckets[slot], tile):
            slot = (slot + 1) & (len(buckets) - 1)
        if buckets[slot] < 0:
            buckets[slot] = tile
        else:
            leader[tile] = buckets[slot]
            position[tile] = size[leader[tile]]
            size[leader[tile]] += 1


@helper
def _contains(outer: Ints, inner: Ints) -> bool:
    for axis in range(len(outer) - 1):
        a, b = outer[axis], inner[axis]
        if common(a[START], a[COUNT], a[STEP], b[START], b[COUNT], b[STEP])[1] != b[COUNT]:
            return False
    return True


@jit
def _distinct(rows: Ints, order: Ints, kept: Ints, keeper: Ints) -> int:
    """Keep each box that no earlier box of its tile contains."""
    count, first = 0, 0
    for row in order:
        if count and kept[count - 1, HOME, TILE] != rows[row, HOME, TILE]:
            first = count
        other = max(first, count - 256)  # bounds the work on a tile of very many boxes
        while other < count and not _contains(kept[other], rows[row]):
            other += 1
        if other == count:
            copy_row(kept, count, rows, row)
            count += 1
        keeper[row] = other
    return count


@jit
def _point_into(rows: Ints, kept: Ints, keeper: Ints) -> None:
    for row in range(len(rows)):
        for column in range(4):
            rows[row, HOME, column] = kept[keeper[row], HOME, column]
        for axis in range(rows.shape[1] - 1):
            start, count, step = (
                rows[row, axis, START],
                rows[row, axis, COUNT],
                rows[row, axis, STEP],
            )
            offset, stride = narrow(kept, keeper[row], axis, start, count, step)
            set_axis(rows, row, axis, start, count, step, stride)
            rows[row, HOME, OFFSET] += offset
