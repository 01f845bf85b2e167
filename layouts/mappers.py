"""Ways to make a layout: linear, blocked, from intervals, and from one box a tile."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.layouts import memory_order, table
from tilesim.layouts.layout import Layout
from tilesim.layouts.region import Region
from tilesim.layouts.table import COUNT, HOME, START, STEP, TILE

GRAIN_BYTES = 8
LEAST_BYTES = 128


def linear_ends(elements: int, tiles: int, grain: int, least: int) -> Ints:
    """Where each used tile's run ends, by PopLibs' rule."""
    grains = -(-elements // grain)
    if not grains:
        return np.empty(0, np.int64)
    most = max(1, grains // max(1, -(-least // grain)))
    each = max(-(-grains // tiles), -(-grains // most))
    used = -(-grains // each)
    ends: Ints = np.minimum(elements, np.arange(1, used + 1) * grains // used * grain)
    return ends


def linear(shape: Sequence[int], tiles: int, grain: int = 1, least: int = 1) -> Layout:
    """Even runs in C order from tile 0: whole grains, and at least `least` elements a tile."""
    grain = limits.integer(grain, "linear: the grain", 1, limits.MAX_ELEMENTS)
    least = limits.integer(least, "linear: least", 0)
    return _spread(Region.of(shape), limits.tile_count(tiles), grain, least)


def default_mapping(region: Region, tiles: int, itemsize: int) -> Layout:
    """The linear mapping of elements for which nobody asks anything else."""
    return _spread(region, tiles, GRAIN_BYTES // itemsize, LEAST_BYTES // itemsize)


def _spread(region: Region, tiles: int, grain: int, least: int) -> Layout:
    ends = linear_ends(region.size, tiles, grain, least)
    rows = memory_order.deal(region.boxes.rows, ends, np.arange(len(ends)))
    return Layout(region.shape, rows, tiles, dense=True)


def blocked(shape: Sequence[int], splits: Sequence[int]) -> Layout:
    """A grid of `splits[a]` blocks along each axis, one a tile in C order.

    Blocks along an axis differ in size by at most one, and the larger come first.
    """
    sizes = limits.checked_shape(shape)
    counts = limits.integers(splits, "blocked: splits", least=1)
    if len(counts) != len(sizes):
        raise Error(f"blocked: splits {counts} needs one count for each axis of {sizes}")
    tiles = limits.tile_count(math.prod(counts))
    axes = []
    for size, parts, block in zip(sizes, counts, np.indices(counts)):
        each, extra = divmod(size, parts)
        block = block.reshape(-1)
        axes.append((block * each + np.minimum(block, extra), each + (block < extra)))
    return from_boxes(sizes, np.arange(tiles), axes, tiles)


def from_boxes(
    shape: Shape,
    owners: Ints,
    axes: Sequence[Sequence[Any]],
    tiles: int,
    order: Sequence[int] | None = None,
) -> Layout:
    """One dense box on each of the ascending `owners`. Boxes may overlap.

    Each of `axes` is (start, count) or (start, count, step), as numbers or as one for each owner.
    `order` lists the axes as they lie in memory, outermost first.
    """
    rows = table.blank(len(owners), len(shape))
    rows[:, HOME, TILE] = owners
    for axis, (start, count, *step) in enumerate(axes):
        rows[:, axis, START], rows[:, axis, COUNT] = start, count
        if step:
            rows[:, axis, STEP] = np.where(rows[:, axis, COUNT] > 1, step[0], 1)
    if rows[:, :HOME, COUNT].min(initial=1) < 1:
        rows = rows[(rows[:, :HOME, COUNT] > 0).all(axis=1)]
    table.set_strides(rows, range(len(shape)) if order is None else order)
    return Layout(shape, rows, tiles, dense=True)


def from_intervals(shape: Sequence[int], intervals: Iterable[Iterable[Sequence[int]]]) -> Layout:
    """For each tile, the flat (begin, end) ranges that it holds, stored in the order given."""
    sizes = limits.checked_shape(shape)
    size = math.prod(sizes)
    try:
        tiles = [[(begin, end) for begin, end in held] for held in intervals]
    except (TypeError, ValueError):
        raise Error("from_intervals: expected a list of (begin, end) pairs for each tile") from None
    cuts = []
    for tile, held in enumerate(tiles):
        for pair in held:
            begin, end = limits.integers(pair, f"from_intervals: an interval of tile {tile}")
            if not 0 <= begin <= end <= size:
                raise Error(
                    f"from_intervals: ({begin}, {end}) on tile {tile} is not a range"
                    f" within the {size} elements of shape {sizes}"
                )
            if end > begin:
                cuts.append((0, begin, end, tile))
    _refuse_gaps_and_overlaps(cuts, size)
    rows = memory_order.carve(table.whole(sizes), np.array(cuts, np.int64).reshape(-1, 4))
    count = limits.tile_count(max(len(tiles), 1))
    return Layout(sizes, memory_order.pack_in_place(rows), count, dense=True)


def _refuse_gaps_and_overlaps(cuts: list[tuple[int, int, int, int]], size: int) -> None:
    covered, holder = 0, 0
    for _, begin, end, tile in [*sorted(cuts), (0, size, size, 0)]:
        if begin > covered:
            raise Error(f"from_intervals: a gap: no tile holds elements {covered} to {begin - 1}")
        if begin < covered:
            raise Error(
                f"from_intervals: an overlap: element {begin} is on tile {holder}"
                f" and again on tile {tile}"
            )
        covered, holder = end, tile


def checked_layout(layout: Any, shape: Shape, what: str, tiles: int | None = None) -> Layout:
    """A layout from outside as a buffer's layout, once it is known to hold each element once."""
    if not isinstance(layout, Layout):
        raise Error(f"{what}: expected a Layout, found {type(layout).__name__}")
    if layout.shape != shape:
        raise Error(f"{what}: the layout has shape {layout.shape}, but the tensor has {shape}")
    pairs = layout.tree.pairs(layout.rows)
    if len(pairs) > len(layout.rows):
        first, second = layout.row_tiles[pairs[pairs[:, 0] != pairs[:, 1]][0]]
        raise Error(f"{what}: an overlap: tiles {first} and {second} hold the same element")
    if missing := math.prod(shape) - layout.elements:
        raise Error(f"{what}: a gap: the layout leaves {missing:,} elements on no tile")
    try:
        return layout.on(tiles or layout.tiles).packed()
    except Error as cause:
        raise Error(f"{what}: {cause}") from None
