"""Split work over a grid of tiles: the splits worth trying, and the blocks that each tile gets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.base.limits import Shape
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes

# A kernel's taps are split in grains of so many, so that small kernels stay whole.
TAP_GRAIN = 8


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

    def last(self, parts: Any) -> Any:
        """The last block has as many grains as any, but its last grain may not be whole."""
        return self.size - (self.grains - ceil_div(self.grains, parts)) * self.grain

    def choices(self, tiles: int, even: bool) -> Ints:
        """The fewest parts for each block size; with `even`, also the next even number."""
        parts = np.arange(1, min(self.grains, tiles) + 1)
        fewest = np.diff(ceil_div(self.grains, parts), prepend=0) != 0
        if even:
            fewest[1::2] |= fewest[:-1:2]
        chosen: Ints = parts[fewest]
        return chosen


class Splits:
    """Every useful way to split named axes over at most `tiles` tiles. Arrays are over the ways."""

    def __init__(self, axes: Mapping[str, Axis], tiles: int, even: str = "") -> None:
        used, steps = np.ones(1, np.int64), []
        for name, axis in axes.items():
            parts = axis.choices(tiles, name in even)
            counts = np.searchsorted(parts, tiles // used, side="right")
            earlier = np.repeat(np.arange(len(used)), counts)
            choice = np.arange(len(earlier)) - (np.cumsum(counts) - counts)[earlier]
            used = used[earlier] * parts[choice]
            steps.append((name, parts, choice, earlier))
        self._axes, self._tiles, self.used = axes, tiles, used
        self.parts: dict[str, Ints] = dict.fromkeys(axes, used)
        # The largest block, in floats since their products may be huge.
        self.block: dict[str, Array] = dict.fromkeys(axes, used)
        way = np.arange(len(used))
        for name, parts, choice, earlier in reversed(steps):
            chosen, way = choice[way], earlier[way]
            self.parts[name] = parts[chosen]
            self.block[name] = (1.0 * axes[name].largest(parts))[chosen]

    def way(self, number: int) -> list[int]:
        return [int(parts[number]) for parts in self.parts.values()]

    def grid(self, number: int, order: Iterable[str] | None = None) -> Grid:
        axes, parts = self._axes, self.parts
        return Grid({n: axes[n].edges(parts[n][number]) for n in order or axes}, self._tiles)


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
        return edges[block], (edges[1:] - edges[:-1])[block]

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

    def forward_array(self, array: Array) -> Array:
        return array.reshape(self.split).transpose(self.perm).reshape(self.form)

    def backward_array(self, array: Array) -> Array:
        array = array.reshape([self.split[axis] for axis in self.perm])
        return array.transpose(np.argsort(self.perm)).reshape(self.shape)

    def _long_axes(self) -> tuple[list[int], list[int]]:
        """The split and the permutation without axes of size 1, which would only add work."""
        long = [axis for axis, size in enumerate(self.split) if size != 1]
        return [self.split[axis] for axis in long], [long.index(a) for a in self.perm if a in long]


def as_matrices(a: Shape, b: Shape, out: Shape) -> list[Arrangement]:
    """The operands and the result of a matrix product, each as `[groups, rows, columns]`.

    A batch axis that only one operand has joins its rows or columns, so nothing repeats.
    """
    left, right = ((1,) * (len(out) - len(shape)) + shape for shape in (a, b))
    *batch, row, column = range(len(out))
    groups = [axis for axis in batch if left[axis] == right[axis]]
    rows = [axis for axis in batch if left[axis] > right[axis]] + [row]
    columns = [axis for axis in batch if left[axis] < right[axis]] + [column]
    arrangements = []
    for shape, split in ((a, left), (b, right), (out, out)):
        form = tuple(math.prod(split[axis] for axis in axes) for axes in (groups, rows, columns))
        arrangements.append(Arrangement(shape, split, (*groups, *rows, *columns), form))
    return arrangements
