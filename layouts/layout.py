"""Layout: where each element of a tensor lives, and the view steps that rewrite it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.layouts import memory_order, reshape
from tilesim.layouts.notebook import layout_html
from tilesim.layouts.overlap import BoxTree, restrict
from tilesim.layouts.table import (
    COUNT,
    HOME,
    OFFSET,
    SOURCE,
    START,
    STEP,
    STRIDE,
    TILE,
    Measures,
    blank,
    measure,
    pick_axes,
    require_few_boxes,
)

# A slice this many times smaller is likely one of many, which share the cost of building a tree.
MANY_PARTS = 64


class Layout:
    """An immutable table of strided boxes: which tile holds each, and how it lies there.

    A tensor's layout holds each element once. What an op asks for may leave elements out, or
    hold them on several tiles. `dense` is true when each tile's elements are known to fill one
    buffer from offset 0, without holes or repeats.
    """

    def __init__(self, shape: Shape, rows: Ints, tiles: int, dense: bool = False) -> None:
        self.shape = shape
        self.rows = np.ascontiguousarray(rows)
        self.tiles = tiles
        self.dense = dense

    def __repr__(self) -> str:
        used = np.count_nonzero(self.tile_elements)
        return f"Layout(shape={self.shape}, {len(self.rows)} boxes on {used} of {self.tiles} tiles)"

    def _repr_html_(self) -> str:
        return layout_html(self)

    def __eq__(self, other: object) -> bool:
        """Equal layouts put each element at the same address of the same tile."""
        if not isinstance(other, Layout):
            return NotImplemented
        if self.key == other.key:
            return True
        if self.shape != other.shape or self.elements != other.elements:
            return False
        pairs = self.tree.pairs(other.rows)
        mine = restrict(self.rows, other.rows, pairs)
        theirs = restrict(other.rows, self.rows, np.ascontiguousarray(pairs[:, ::-1]))
        return np.array_equal(mine, theirs) and int(measure(mine).elements.sum()) == self.elements

    def __hash__(self) -> int:
        return hash((self.shape, self.elements))

    @cached_property
    def key(self) -> tuple[Shape, int]:
        """Identifies the table, for remembering work done on it."""
        return self.shape, xxhash.xxh3_128_intdigest(self.rows.reshape(-1).data)

    @cached_property
    def tree(self) -> BoxTree:
        return BoxTree(self.rows)

    @cached_property
    def _measures(self) -> Measures:
        return measure(self.rows)

    @property
    def row_tiles(self) -> Ints:
        return self.rows[:, HOME, TILE]

    @property
    def row_sources(self) -> Ints:
        return self.rows[:, HOME, SOURCE]

    @property
    def row_elements(self) -> Ints:
        return self._measures.elements

    @cached_property
    def elements(self) -> int:
        """How many elements all tiles hold together."""
        return int(self.row_elements.sum())

    @cached_property
    def tile_elements(self) -> Ints:
        """How many elements each tile holds."""
        return np.bincount(self.row_tiles, self.row_elements, self.tiles).astype(np.int64)

    @cached_property
    def stored_elements(self) -> Ints:
        """As `tile_elements`, not counting the repeats of a broadcast."""
        if not self.is_broadcast:
            return self.tile_elements
        distinct = np.ones(len(self.rows), np.int64)
        for axis in range(len(self.shape)):
            distinct *= np.where(self.rows[:, axis, STRIDE] == 0, 1, self.rows[:, axis, COUNT])
        return np.bincount(self.row_tiles, distinct, self.tiles).astype(np.int64)

    @cached_property
    def extents(self) -> tuple[Ints, Ints]:
        """On each tile, the first offset in use and the length from there to the last."""
        first = np.zeros(self.tiles, np.int64)
        if self.dense:
            return first, self.tile_elements
        end = first.copy()
        np.maximum.at(end, self.row_tiles, self._measures.end)
        first += end
        np.minimum.at(first, self.row_tiles, self._measures.first)
        return first, end - first

    @cached_property
    def is_broadcast(self) -> bool:
        axes = self.rows[:, :HOME]
        return not self.dense and bool(((axes[..., STRIDE] == 0) & (axes[..., COUNT] > 1)).any())

    def intervals(self) -> list[list[tuple[int, int]]]:
        """For each tile, the sorted and merged (begin, end) ranges of its flat indices."""
        result: list[list[tuple[int, int]]] = [[] for _ in range(self.tiles)]
        flat = self.rows.copy()
        flat[:, :HOME, STRIDE] = 0
        flat = reshape.reshape(flat, self.shape, (math.prod(self.shape),))
        start, count, step = (flat[:, 0, column] for column in (START, COUNT, STEP))
        runs = np.where(step == 1, 1, count)
        require_few_boxes(int(runs.sum()))
        row = np.repeat(np.arange(len(flat)), runs)
        begins = start[row] + (np.arange(len(row)) - (np.cumsum(runs) - runs)[row]) * step[row]
        ends, tiles = begins + (count // runs)[row], flat[row, HOME, TILE]
        order = np.lexsort((begins, tiles))
        for tile, begin, end in zip(*(column[order].tolist() for column in (tiles, begins, ends))):
            held = result[tile]
            if held and begin <= held[-1][1]:
                held[-1] = (held[-1][0], max(end, held[-1][1]))
            else:
                held.append((begin, end))
        return result

    def element_at(self, tile: int, offset: int) -> int:
        """The flat index of the element at an address."""
        _, first, end = self._measures
        here = (self.row_tiles == tile) & (first <= offset) & (offset < end)
        for row in self.rows[here].tolist():
            offsets, flat = np.array(row[HOME][OFFSET]), np.array(0)
            for (start, count, step, stride), size in zip(row, self.shape):
                offsets = np.add.outer(offsets, np.arange(count) * stride)
                flat = np.add.outer(flat * size, start + np.arange(count) * step)
            if (offsets == offset).any():
                return int(flat[offsets == offset].min())
        raise Error(f"the layout has no element at offset {offset} of tile {tile}")

    def transpose(self, perm: Sequence[int] | None = None) -> Layout:
        axes = limits.checked_permutation(perm, len(self.shape))
        shape = tuple(self.shape[axis] for axis in axes)
        return self._viewed(shape, pick_axes(self.rows, axes))

    def reverse(self, dims: Sequence[int]) -> Layout:
        rows = self.rows.copy()
        for axis in limits.checked_flips(dims, len(self.shape)):
            line = rows[:, axis]
            rows[:, HOME, OFFSET] += (line[:, COUNT] - 1) * line[:, STRIDE]
            line[:, START] += (line[:, COUNT] - 1) * line[:, STEP]
            line[:, START] = self.shape[axis] - 1 - line[:, START]
            line[:, STRIDE] *= -1
        return self._viewed(self.shape, rows)

    def reshape(self, shape: Sequence[int]) -> Layout:
        sizes = limits.checked_shape(shape)
        if math.prod(sizes) != math.prod(self.shape):
            raise Error(f"reshape: {self.shape} and {sizes} differ in their number of elements")
        if sizes == self.shape:
            return self
        return self._viewed(sizes, reshape.reshape(self.rows, self.shape, sizes))

    def slice(self, index: Sequence[Any]) -> Layout:
        """The part that `index` selects: a `slice` or a `range` for each leading axis."""
        ranges = _ranges(index, self.shape)
        shape = tuple(map(len, ranges))
        if 0 in shape:
            return self._viewed(shape, blank(0, len(shape)))
        box = _box(ranges)
        if math.prod(shape) * MANY_PARTS <= math.prod(self.shape):
            pairs = self.tree.pairs(box)
        else:
            pairs = np.zeros((len(self.rows), 2), np.int64)
            pairs[:, 1] = np.arange(len(self.rows))
        rows = restrict(self.rows, box, pairs)
        for axis, (start, _, step, _) in enumerate(box[0, :HOME].tolist()):
            if start or step > 1:
                rows[:, axis, START] = (rows[:, axis, START] - start) // step
                rows[:, axis, STEP] = np.maximum(rows[:, axis, STEP] // step, 1)
        part = Layout(shape, rows, self.tiles, self.dense and shape == self.shape)
        flipped = _backwards(ranges)
        return part.reverse(flipped) if flipped else part

    def unslice(self, index: Sequence[Any], shape: Sequence[int]) -> Layout:
        """The inverse of `slice`: these boxes as part of a tensor of `shape`."""
        sizes = limits.checked_shape(shape)
        ranges = _ranges(index, sizes)
        if tuple(map(len, ranges)) != self.shape:
            raise Error(f"unslice: {index} does not select a {self.shape} part of {sizes}")
        rows = self.reverse(_backwards(ranges)).rows
        if len(rows):
            for axis, (start, _, step, _) in enumerate(_box(ranges)[0, :HOME].tolist()):
                line = rows[:, axis]
                line[:, START] = start + line[:, START] * step
                if step > 1:
                    line[:, STEP] = np.where(line[:, COUNT] > 1, line[:, STEP] * step, 1)
        return self._viewed(sizes, rows)

    def broadcast(self, shape: Sequence[int]) -> Layout:
        sizes = limits.checked_shape(shape)
        own = (1,) * (len(sizes) - len(self.shape)) + self.shape
        if len(own) != len(sizes) or any(a not in (1, b) for a, b in zip(own, sizes)):
            raise Error(f"broadcast: {self.shape} does not broadcast to {sizes}")
        rows = blank(0, len(sizes)) if 0 in sizes else self.reshape(own).rows.copy()
        for axis in range(len(sizes)):
            if own[axis] != sizes[axis]:
                rows[:, axis, COUNT] = sizes[axis]
        return Layout(sizes, rows, self.tiles, self.dense and own == sizes)

    def unbroadcast(self, shape: Sequence[int]) -> Layout:
        """The inverse of `broadcast`: the first of the repeats that these boxes hold."""
        own = (1,) * (len(self.shape) - len(shape)) + tuple(shape)
        if not len(self.rows):
            return self._viewed(tuple(shape), blank(0, len(shape)))
        part = self
        for axis in range(len(own)):
            if own[axis] != self.shape[axis]:
                first = int(part.rows[:, axis, START].min())
                part = part.slice([slice(None)] * axis + [range(first, first + 1)])
        return part.reshape(shape)

    def within(self, boxes: Layout) -> Layout:
        """The part of this layout whose elements `boxes` holds too."""
        pairs = np.ascontiguousarray(boxes.tree.pairs(self.rows)[:, ::-1])
        return Layout(self.shape, restrict(self.rows, boxes.rows, pairs), self.tiles)

    def packed(self) -> Layout:
        """A fresh buffer's layout with the same tiles and the same order in memory."""
        return self if self.dense else self._packed

    @cached_property
    def _packed(self) -> Layout:
        rows = memory_order.pack_in_place(memory_order.in_memory_order(self.rows))
        return Layout(self.shape, rows, self.tiles, dense=True)

    def on(self, tiles: int) -> Layout:
        """The same layout on a chip of `tiles` tiles."""
        if tiles == self.tiles:
            return self
        if (last := int(self.row_tiles.max(initial=0))) >= tiles:
            raise Error(f"the layout uses tile {last}, but the target has tiles 0 to {tiles - 1}")
        return Layout(self.shape, self.rows, tiles, self.dense)

    def rotated(self, by: int) -> Layout:
        """Each shard moved `by` tiles along, wrapping round."""
        rows = self.rows.copy()
        rows[:, HOME, TILE] = (self.row_tiles + by) % self.tiles
        return self._viewed(self.shape, rows)

    def shifted(self, offsets: Ints) -> Layout:
        """Each tile's shard moved along its buffer by that tile's entry of `offsets`."""
        rows = self.rows.copy()
        rows[:, HOME, OFFSET] += offsets[self.row_tiles]
        return Layout(self.shape, rows, self.tiles)

    def renumbered(self, sources: Sequence[int] | Ints) -> Layout:
        """Buffer `k` renamed to `sources[k]`."""
        rows = self.rows.copy()
        rows[:, HOME, SOURCE] = np.asarray(sources, np.int64)[rows[:, HOME, SOURCE]]
        return Layout(self.shape, rows, self.tiles)

    def _viewed(self, shape: Shape, rows: Ints) -> Layout:
        return Layout(shape, rows, self.tiles, self.dense)


def _ranges(index: Sequence[Any], shape: Shape) -> list[range]:
    if not isinstance(index, Sequence) or len(index) > len(shape):
        raise Error(f"slice: expected a list of at most {len(shape)} slices, found {index!r}")
    ranges = [range(size) for size in shape]
    for axis, part in enumerate(index):
        if isinstance(part, slice) and part.step != 0:
            ranges[axis] = ranges[axis][part]
        elif isinstance(part, range) and all(i in ranges[axis] for i in (*part[:1], *part[-1:])):
            ranges[axis] = part
        else:
            raise Error(f"slice: {part!r} is no slice or range within an axis of {shape[axis]}")
    return ranges


def _backwards(ranges: list[range]) -> list[int]:
    return [axis for axis, part in enumerate(ranges) if part.step < 0]


def _box(ranges: list[range]) -> Ints:
    box = blank(1, len(ranges))
    for axis, part in enumerate(ranges):
        step = abs(part.step) if len(part) > 1 else 1
        box[0, axis, :STRIDE] = min(part[0], part[-1]), len(part), step
    return box
