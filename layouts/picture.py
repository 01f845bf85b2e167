"""A tensor as a small matrix of tile numbers, sampled from its layout's boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.base.limits import Shape
from tilesim.layouts.overlap import BoxTree
from tilesim.layouts.table import HOME, START, STRIDE, TILE, blank

if TYPE_CHECKING:
    from tilesim.layouts.layout import Layout

MOST_ROWS, MOST_COLUMNS = 96, 192
NO_TILE = -1
# Its multiples spread evenly between 0 and 1 and never repeat.
GOLDEN = (math.sqrt(5) - 1) / 2
# A closed ring of hues, of middle lightness so that they show on light and dark pages.
HUES = ("#3b6fc4", "#45b5d6", "#23957a", "#a3cc52", "#f5cb45", "#ec8235", "#cc4660", "#a070cf")


@dataclass(frozen=True, eq=False)
class Picture:
    """`tiles` is `owners[np.ix_(*indices)]`, with the axes before `split` folded into its rows."""

    shape: Shape
    split: int
    indices: tuple[Ints, ...]
    tiles: Ints

    @property
    def caption(self) -> str:
        if not self.tiles.size:
            return "The tensor is empty."
        axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        sides = {
            "Down": [axis for axis in axes if axis < self.split],
            "Across": [axis for axis in axes if axis >= self.split],
        }
        parts = []
        for side, held in sides.items():
            if held:
                noun = "axis" if len(held) == 1 else "axes"
                parts.append(f"{side}: {noun} {', '.join(map(str, held))}.")
        if self.tiles.size == (elements := math.prod(self.shape)):
            return " ".join([*parts, "Every element is shown."])
        return " ".join([*parts, f"A sample of {self.tiles.size:,} of {elements:,} elements."])


def picture(layout: Layout) -> Picture:
    shape = layout.shape
    if 0 in shape:
        nothing = np.empty(0, np.int64)
        return Picture(shape, 0, (nothing,) * len(shape), nothing.reshape(0, 0))
    split = min(
        range(len(shape) + 1),
        key=lambda at: max(math.prod(shape[:at]) / MOST_ROWS, math.prod(shape[at:]) / MOST_COLUMNS),
    )
    counts = _shared_out(shape[:split], MOST_ROWS) + _shared_out(shape[split:], MOST_COLUMNS)
    indices = tuple(map(_spread, shape, counts))
    tiles = _owners(layout, indices).reshape(math.prod(counts[:split]), -1)
    return Picture(shape, split, indices, tiles)


def colours(tiles: Ints) -> Array:
    """RGBA for each tile, far from that of the next tile. `NO_TILE` is transparent."""
    ring = np.array([list(bytes.fromhex(hue[1:])) for hue in HUES])
    stops = np.arange(len(HUES)) / len(HUES)
    channels = [np.interp(tiles * GOLDEN, stops, channel, period=1) for channel in ring.T]
    return np.stack([*channels, 255 * (tiles != NO_TILE)], axis=-1).round().astype(np.uint8)


def _shared_out(lengths: Shape, budget: int) -> list[int]:
    """How many samples each axis gets, as evenly as can be, for a product within `budget`."""
    counts = [1] * len(lengths)
    for done, axis in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        counts[axis] = min(lengths[axis], round(budget ** (1 / (len(lengths) - done))))
        budget //= counts[axis]
    return counts


def _spread(length: int, count: int) -> Ints:
    """One index from each of `count` equal bands.

    Its place in the band varies, since a fixed stride could hit one tile of a cyclic layout only.
    """
    edges = np.arange(count + 1, dtype=np.int64) * length // count
    within: Ints = (np.arange(count) * GOLDEN % 1 * np.diff(edges)).astype(np.int64)
    return edges[:-1] + within


def _owners(layout: Layout, indices: tuple[Ints, ...]) -> Ints:
    """The tile of each element of a grid, in C order."""
    rows = layout.rows
    if layout.elements > math.prod(layout.shape):  # keep one of each box that tiles replicate
        _, first = np.unique(rows[:, :HOME, :STRIDE], axis=0, return_index=True)
        rows = rows[first]
    points = blank(math.prod(map(len, indices)), len(indices))
    for axis, grid in enumerate(np.meshgrid(*indices, indexing="ij")):
        points[:, axis, START] = grid.ravel()
    point, row = BoxTree(rows).pairs(points).T
    tiles = np.full(len(points), NO_TILE, np.int64)
    tiles[point] = rows[row, HOME, TILE]
    return tiles
