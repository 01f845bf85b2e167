"""Layouts that keep each row whole, where a row is one entry of a tensor's first axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.layouts import memory_order, table
from tilesim.layouts.layout import Layout
from tilesim.layouts.table import COUNT, HOME, OFFSET, START, STEP, STRIDE, TILE


class RowList(NamedTuple):
    """Rows as they lie in memory: tile by tile, and on each tile one after another."""

    tiles: Ints
    rows: Ints

    @classmethod
    def of(cls, tile_of_row: Ints) -> RowList:
        rows = np.argsort(tile_of_row, kind="stable")
        return cls(tile_of_row[rows], rows)

    def layout(self, shape: Shape, tiles: int) -> Layout:
        """Consecutive rows on one tile make one box."""
        if 0 in shape or not len(self.rows):
            return Layout(shape, table.blank(0, len(shape)), tiles, dense=True)
        continues = (np.diff(self.tiles) == 0) & (np.diff(self.rows) == 1)
        first = np.flatnonzero(np.concatenate([[True], ~continues]))
        table.require_few_boxes(len(first))
        boxes = table.blank(len(first), len(shape))
        boxes[:, :HOME, COUNT] = shape
        boxes[:, 0, START] = self.rows[first]
        boxes[:, 0, COUNT] = np.diff(first, append=len(self.rows))
        boxes[:, HOME, TILE] = self.tiles[first]
        table.set_strides(boxes, range(len(shape)))
        return Layout(shape, memory_order.pack_in_place(boxes), tiles, dense=True)


def by_rows(shape: Sequence[int], tile_of_row: Any) -> Layout:
    """Each entry of the first axis, whole, on the tile given for it."""
    sizes = shape_with_rows(shape, "by_rows")
    tiles = whole_numbers(tile_of_row, "by_rows: tile_of_row", limits.MAX_TILES, "a tile")
    if tiles.shape != sizes[:1]:
        raise Error(
            f"by_rows: tile_of_row has shape {tiles.shape};"
            f" it needs one tile for each of the {sizes[0]:,} rows of {sizes}"
        )
    return RowList.of(tiles).layout(sizes, int(tiles.max(initial=0)) + 1)


def shape_with_rows(shape: Sequence[int], caller: str) -> Shape:
    sizes = limits.checked_shape(shape)
    if not sizes:
        raise Error(f"{caller}: the shape is (), which has no rows; it needs at least one axis")
    return sizes


def whole_numbers(values: Any, what: str, end: int, meaning: str) -> Ints:
    """An array from outside, once each entry is known to be in `[0, end)`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise Error(f"{what} must be an array, but its rows differ in length") from None
    if array.size and array.dtype.kind not in "iu":
        raise Error(f"{what} must be an array of integers, found {array.dtype}")
    if array.size and (wrong := (array < 0) | (array >= end)).any():
        place = [int(each) for each in np.unravel_index(wrong.argmax(), array.shape)]
        raise Error(
            f"{what} holds {array[tuple(place)]} at {place}; {meaning} must be in [0, {end:,})"
        )
    return array.astype(np.int64)


def row_homes(matrix: Layout) -> tuple[Ints, Ints]:
    """The tile and the offset at which each row of a matrix begins."""
    boxes = matrix.rows[matrix.rows[:, 1, START] == 0]
    box = np.repeat(np.arange(len(boxes)), boxes[:, 0, COUNT])
    number = ranks(box)
    row = boxes[box, 0, START] + number * boxes[box, 0, STEP]
    tiles, offsets = np.empty((2, matrix.shape[0]), np.int64)
    tiles[row] = boxes[box, HOME, TILE]
    offsets[row] = boxes[box, HOME, OFFSET] + number * boxes[box, 0, STRIDE]
    return tiles, offsets


def has_whole_rows(matrix: Layout) -> bool:
    """Whether each row of a matrix is one ascending run in memory."""
    columns, width = matrix.rows[:, 1], matrix.shape[1]
    return width == 1 or bool(((columns[:, COUNT] == width) & (columns[:, STRIDE] == 1)).all())


def in_order(rows: int, tiles: int) -> Ints:
    """A tile for each row, in even runs from tile 0."""
    return np.arange(rows) * min(rows, tiles) // max(rows, 1)


def levelled(wanted: Ints, tiles: int, slack: float) -> Ints:
    """The tile that each row wants, until that has `slack` times the mean. The rest fill others.

    A row that wants the tile -1 goes wherever there is room.
    """
    most = math.ceil(slack * len(wanted) / tiles)
    order = np.argsort(wanted, kind="stable")
    moves = (ranks(wanted[order]) >= most) | (wanted[order] < 0)
    loads = np.bincount(wanted[order[~moves]], minlength=tiles)
    room = np.maximum(-(-len(wanted) // tiles) - loads, 0)
    emptiest_first = np.argsort(loads, kind="stable")
    result = wanted.copy()
    result[order[moves]] = np.repeat(emptiest_first, room[emptiest_first])[: moves.sum()]
    return result


def ranks(labels: Ints) -> Ints:
    """The place of each label among the equal ones next to it."""
    places = np.arange(len(labels))
    is_first = np.diff(labels, prepend=labels[:1] - 1) != 0
    return places - np.maximum.accumulate(places * is_first)
