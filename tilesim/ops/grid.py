"""Split work over a grid of tiles: the splits worth trying, and the blocks that each tile gets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.base.limits import Shape
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes

# Of a tile. The rest goes to exchange code and buffers, gaps and uneven shards.
USABLE_SHARE = 0.85
# Estimates that differ by less than this count as equal, and then the smaller plan wins.
AS_FAST = 1.02


@dataclass(frozen=True)
class Axis:
    """An axis of the work, which is cut only between grains."""

    size: int
    grain: int = 1

    @property
    def grains(self) -> int:
        return max(int(ceil_div(self.size, self.grain)), 1)

    def edges(self, parts: int) -> Ints:
        return np.minimum(np.arange(parts + 1) * self.grains // parts * self.grain, self.size)

    def largest(self, parts: Any) -> Any:
        return np.minimum(ceil_div(self.grains, parts) * self.grain, self.size)

    def choices(self, tiles: int, even: bool) -> Ints:
        """The fewest parts for each block size; with `even`, also the next even number."""
        parts = np.arange(1, min(self.grains, tiles) + 1)
        fewest = np.diff(ceil_div(self.grains, parts), prepend=0) != 0
        if even:
            fewest[1::2] |= fewest[:-1:2]
        chosen: Ints = parts[fewest]
        return chosen


def splits(axes: Sequence[Axis], tiles: int, even: Sequence[int] = ()) -> Ints:
    """Every useful way to split the axes over at most `tiles` tiles, as `[axis, way]`."""
    ways, used = np.zeros((0, 1), np.int64), np.ones(1, np.int64)
    for position, axis in enumerate(axes):
        parts = axis.choices(tiles, position in even)
        way, choice = np.nonzero(used[:, None] * parts <= tiles)
        ways, used = np.vstack([ways[:, way], parts[choice]]), used[way] * parts[choice]
    return ways


@dataclass(frozen=True)
class Estimates:
    """What each way of splitting is expected to cost. They choose splits, and price no program."""

    cycles: Array
    exchange: Array
    memory: Array  # of the temporaries on a tile
    room: float

    def best(self, scores: Array | None = None) -> int:
        """The fastest way whose temporaries fit, or else the fastest of the smallest."""
        allowed = self.memory <= max(self.room, 1.05 * self.memory.min())
        ranks = np.where(allowed, self.cycles if scores is None else scores, np.inf)
        return int(np.where(ranks <= AS_FAST * ranks.min(), self.memory, np.inf).argmin())

    def shortlist(self, tight: bool) -> list[int]:
        """The best ways as memory, or else exchange, counts for more and more."""
        if tight:
            return [self.best(self.cycles * self.memory**weight) for weight in (1.0, 4.0)]
        return [self.best(self.cycles + weight * self.exchange) for weight in (1, 4)]


def room_for_temporaries(target: Target, stored: float, proportion: float) -> float:
    """On a tile that also holds `stored` bytes of the op's operands and result."""
    share = proportion * target.bytes_per_tile
    left = USABLE_SHARE * (target.bytes_per_tile - target.reserved_bytes) - stored
    return min(share, left) if left > 0 else share


def receive_cycles(target: Target, size: Any, sharers: Any) -> Any:
    """Neighbours share the bus only if every group that shares a block starts on an even tile."""
    fast, plain = target.shared_exchange_bytes_per_cycle, target.exchange_bytes_per_cycle
    return size / np.where(sharers % 2 == 0, fast, plain)


class Grid:
    """Tiles from 0, numbered in C order over named axes. An axis is its blocks' edges."""

    def __init__(self, edges: Mapping[str, Ints], tiles: int) -> None:
        counts = [len(each) - 1 for each in edges.values()]
        self.tiles, self.used = tiles, math.prod(counts)
        self._edges = edges
        self._block = dict(zip(edges, np.indices(counts).reshape(len(counts), -1)))

    def span(self, axis: str) -> tuple[Ints, Ints]:
        """The start and the length of each used tile's block along an axis."""
        edges, block = self._edges[axis], self._block[axis]
        return edges[block], np.diff(edges)[block]

    def length(self, axis: str) -> Ints:
        return self.on_all_tiles(self.span(axis)[1])

    def blocks(
        self, shape: Shape, axes: Sequence[Any], order: Sequence[int] | None = None
    ) -> Layout:
        """A box on each tile. Each of `axes` is a grid axis, None for all of it, or a span."""
        spans = [
            (0, size) if axis is None else self.span(axis) if isinstance(axis, str) else axis
            for axis, size in zip(axes, shape)
        ]
        return from_boxes(shape, np.arange(self.used), spans, self.tiles, order)

    def params(self, *columns: Any) -> Ints:
        return np.stack([self.on_all_tiles(column) for column in columns], axis=1)

    def on_all_tiles(self, values: Any) -> Ints:
        padded = np.zeros(self.tiles, np.int64)
        padded[: self.used] = values
        return padded


@dataclass(frozen=True)
class Arrangement:
    """The view steps from an operand's own shape to the form in which a grid takes it."""

    shape: Shape
    split: Shape
    perm: tuple[int, ...]
    form: Shape

    def forward(self, layout: Layout) -> Layout:
        sizes, perm = self._long_axes()
        if perm != sorted(perm):
            layout = layout.reshape(sizes).transpose(perm)
        return layout.reshape(self.form)

    def backward(self, layout: Layout) -> Layout:
        sizes, perm = self._long_axes()
        if perm != sorted(perm):
            layout = layout.reshape([sizes[axis] for axis in perm]).transpose(
                np.argsort(perm).tolist()
            )
        return layout.reshape(self.shape)

    def _long_axes(self) -> tuple[list[int], list[int]]:
        """The split and the permutation without axes of size 1, which would only add work."""
        long = [axis for axis, size in enumerate(self.split) if size != 1]
        return [self.split[axis] for axis in long], [long.index(a) for a in self.perm if a in long]
