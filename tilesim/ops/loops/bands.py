"""Long stacks of small entries, which would overfill the few tiles that one entry lies on.

Such a stack is cut into bands of consecutive entries, each on tiles of its own. The exchange is
fixed at compile time, so every band takes part in every step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.tensor import Spec
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels import stacks
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout, Region
from tilesim.layouts.mappers import default_mapping
from tilesim.layouts.stacks import repeated
from tilesim.layouts.table import COUNT, HOME, START, STRIDE, TILE
from tilesim.lowering.builder import COPYING, Builder
from tilesim.program.variables import Value

# Of a tile, what one stack may fill. The backward pass of a recurrent layer has about ten.
MOST_SHARE = 1 / 16


class Bands(NamedTuple):
    entry: Layout  # as the first band has it
    length: int
    each: int  # the entries in a band; the last may have fewer

    @classmethod
    def of(cls, stack: Spec, target: Target) -> Bands | None:
        """As few as keep to the share. None if the stack is better left whole."""
        (length, *shape), itemsize = stack.shape, stack.dtype.itemsize
        entry = default_mapping(Region.of(tuple(shape)), target.tiles, itemsize)
        piled = length * int(entry.tile_elements.max()) * itemsize
        most = target.tiles // max(int(np.count_nonzero(entry.tile_elements)), 1)
        bands = min(int(ceil_div(piled, MOST_SHARE * target.bytes_per_tile)), most, length)
        return cls(entry, length, ceil_div(length, bands)) if bands > 1 else None

    @property
    def layout(self) -> Layout:
        whole = self._on_each_band(repeated(self.entry, self.length))
        return self._along_first_axis(whole, self.length, self.each)

    def take(self, b: Builder, stack: Value, position: Value) -> Value:
        """Each band offers an entry, and the first band's tiles pick among the offers."""
        count = ceil_div(self.length, self.each)
        layout = self._along_first_axis(self._on_each_band(repeated(self.entry, count)), count, 1)
        offers, entry = (
            b.allocate(layout, stack.dtype, "slice"),
            b.allocate(self.entry, stack.dtype),
        )
        stack, position = b.fetch(stack, self.layout), b.everywhere(position, offers)
        self._copy(b, stacks.take_from_band, stack, position, offers, self._firsts, 1)
        offers = b.fetch(offers, repeated(self.entry, count))
        self._copy(b, stacks.take_from_band, offers, position, entry, 0, self.each)
        return entry

    def put(self, b: Builder, entry: Value, position: Value) -> Value:
        """Every band receives the entry, and the one that it belongs to keeps it."""
        stack = b.allocate(self.layout, entry.dtype)
        entry = b.fetch(entry, self._on_each_band(self.entry))
        position = b.everywhere(position, stack)
        self._copy(b, stacks.put_in_band, entry, position, stack, self._firsts, 1)
        return stack

    def _copy(
        self,
        b: Builder,
        vertex: Vertex,
        source: Value,
        position: Value,
        to: Value,
        first: Ints | int,
        step: int,
    ) -> None:
        elements = np.minimum(source.layout.tile_elements, to.layout.tile_elements)
        cycles = vertex_costs.block_copy(b.target, to.dtype, elements)
        params = np.stack(np.broadcast_arrays(self.length, first, step), axis=-1)
        b.compute(vertex, [source.bits(), position], [to.bits()], cycles, params, footprint=COPYING)

    @property
    def _width(self) -> int:
        """Of a band, in tiles."""
        return int(self.entry.row_tiles.max()) + 1

    @property
    def _firsts(self) -> Ints:
        """The first entry of each tile's band."""
        return np.arange(self.entry.tiles) // self._width * self.each

    def _on_each_band(self, layout: Layout) -> Layout:
        count = ceil_div(self.length, self.each)
        rows = np.tile(layout.rows, (count, 1, 1))
        rows[:, HOME, TILE] += np.repeat(np.arange(count) * self._width, len(layout.rows))
        return Layout(layout.shape, rows, layout.tiles, dense=True)

    def _along_first_axis(self, layout: Layout, size: int, each: int) -> Layout:
        """Each band keeps only its own `each` entries."""
        rows, starts = layout.rows.copy(), layout.row_tiles // self._width * each
        rows[:, 0, START], rows[:, 0, COUNT] = starts, np.minimum(each, size - starts)
        rows[:, 0, STRIDE] *= rows[:, 0, COUNT] > 1
        return Layout(layout.shape, rows, layout.tiles, dense=True)
