"""The best values of each row of a matrix, for rows that may be far longer than a tile holds.

Each tile sorts out the best of its block. If it keeps fewer than it has, a tree of tiles then picks
from their choices. Otherwise the blocks go through a bitonic sorting network.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.dtypes import INT32, INT64, Ints
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware.prices import SELECTION
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div, vector_width
from tilesim.kernels import top_k
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.program.variables import Value, Whole

GIVEN = -1  # in place of a row's first position


class Order(NamedTuple):
    largest: bool
    nan_wins: bool
    later_wins: bool


class _Best(NamedTuple):
    values: Value
    positions: Value


def comparing_cycles(target: Target, rows: Any, comparisons: Any) -> Any:
    shares = (ceil_div(count, target.workers) for count in (rows, rows * comparisons))
    return SELECTION.cycles(target, SELECTION.work(*shares))


def _selecting_cycles(target: Target, rows: Any, length: Any, kept: Any) -> Any:
    """A price cannot depend on values, so each is taken to pass through the whole heap."""
    return comparing_cycles(target, rows, length * (1 + np.log2(np.maximum(kept, 1))))


@dataclass(frozen=True)
class Select(Op):
    count: int
    order: Order

    def infer(self, x: Tensor) -> list[Spec]:
        shape = (x.shape[0], self.count)
        return [Spec(shape, x.dtype), Spec(shape, INT32 if x.shape[1] < 2**31 else INT64)]

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        return self._grid(site)[0].blocks(site.inputs[0].shape, "rn")

    def lower(self, b: Builder, x: Value) -> list[Value]:
        grid, length = self._grid(b.site)
        first, held = grid.span("n")
        kept = min(self.count, length)
        local = b.fetch(x, grid.blocks(x.shape, "rn"))
        best = self._select(b, grid, local, None, first // length * kept, np.minimum(held, kept))
        if self.count < length:
            best = self._by_tree(b, grid, best, length)
        else:
            for distance in _network(ceil_div(x.shape[1], length)):
                best = self._merged(b, grid, best, length, distance)
        wanted = (slice(None), slice(self.count))
        return [each.view(each.layout.slice(wanted)) for each in best]

    def _by_tree(self, b: Builder, grid: Grid, best: _Best, length: int) -> _Best:
        """The first tiles of each row take the choices of as many tiles as fill a block."""
        place, taken = grid.span("n")[0] // length, max(length // self.count, 2) * self.count
        while (candidates := best.values.shape[1]) > self.count:
            held = np.clip(candidates - place * taken, 0, taken)
            inbox = grid.blocks(best.values.shape, ["r", (place * taken, held)])
            values, positions = (b.fetch(each, inbox) for each in best)
            kept = np.minimum(held, self.count)
            best = self._select(b, grid, values, positions, place * self.count, kept)
        return best

    def _select(
        self, b: Builder, grid: Grid, x: Value, positions: Value | None, start: Ints, kept: Ints
    ) -> _Best:
        """Each tile's choice becomes `kept` columns from `start` of a new matrix."""
        shape = (x.shape[0], int((start + kept)[kept > 0].max()))
        best = _allocated(b, grid.blocks(shape, ["r", (start, kept)]))
        rows = grid.length("r")
        length = x.layout.tile_elements // np.maximum(rows, 1)
        cycles = _selecting_cycles(b.target, rows, length, grid.on_all_tiles(kept))
        first = grid.span("n")[0] if positions is None else GIVEN
        given = positions or Whole(x.slots[0], best.positions.dtype)  # then it is not read
        params = grid.params(grid.span("r")[1], *self.order, first)
        b.compute(top_k.select, [x, given], best, cycles, params)
        return best

    def _merged(self, b: Builder, grid: Grid, best: _Best, length: int, distance: int) -> _Best:
        """Of each pair of blocks, the earlier keeps the better values."""
        shape, (first, held) = best.values.shape, grid.span("n")
        partner = (first // length ^ distance) * length
        theirs = np.clip(shape[1] - partner, 0, length)
        inbox = grid.blocks(shape, ["r", (partner, theirs)])
        others = [b.fetch(each, inbox) for each in best]
        merged = _allocated(b, best.values.layout)
        skipped = np.where(partner < first, theirs, 0)
        cycles = comparing_cycles(b.target, grid.length("r"), grid.on_all_tiles(skipped + held))
        params = grid.params(grid.span("r")[1], *self.order, skipped)
        b.compute(top_k.merge, [*best, *others], merged, cycles, params)
        return merged

    def _grid(self, site: Site) -> tuple[Grid, int]:
        """Also the length of a block, of which only a row's last may fall short."""
        rows, size = site.inputs[0].shape
        row_parts, length = site.once(Select._fastest, self, site)
        edges = np.append(np.arange(0, size, length), size)
        return Grid({"r": Axis(rows).edges(row_parts), "n": edges}, site.target.tiles), length

    def _fastest(self, site: Site) -> tuple[int, int]:
        target, (shape, dtype) = site.target, site.inputs[0]
        axes = {"r": Axis(shape[0]), "n": Axis(shape[1], vector_width(dtype))}
        splits = Splits(axes, target.tiles)
        rows, length = splits.block.values()
        blocks, kept = ceil_div(shape[1], length), np.minimum(self.count, length)
        fan_in = np.minimum(np.maximum(length // self.count, 2), np.maximum(blocks, 2))
        levels, by_tree = np.ceil(np.log2(blocks)), self.count < length
        stages = np.where(
            by_tree, np.ceil(np.log2(blocks) / np.log2(fan_in)), levels * (levels + 1) / 2
        )
        entry_bytes = dtype.itemsize + site.outputs[1].dtype.itemsize
        received = rows * np.where(by_tree, fan_in * kept, length) * entry_bytes
        held = rows * length * dtype.itemsize
        starting = target.sync_cycles + target.exchange_setup_cycles + target.launch_cycles
        exchange = (held + stages * received) / target.exchange_bytes_per_cycle + stages * starting
        later = np.where(
            by_tree,
            _selecting_cycles(target, rows, fan_in * kept, kept),
            comparing_cycles(target, rows, 2 * length),
        )
        cycles = exchange + _selecting_cycles(target, rows, length, kept) + stages * later
        memory = held + 2 * rows * kept * entry_bytes + np.where(stages > 0, received, 0)
        way = Estimates(cycles, exchange, memory, Room.at(site)).best()
        return int(splits.parts["r"][way]), int(length[way])


def _allocated(b: Builder, layout: Layout) -> _Best:
    return _Best(*(b.allocate(layout, spec.dtype) for spec in b.site.outputs))


def _network(blocks: int) -> Iterator[int]:
    """For each step, what a block's number is XORed with to give its partner's.

    Every step sorts the same way round, so missing blocks act as the worst values would.
    """
    for level in range(1, (blocks - 1).bit_length() + 1):
        yield 2**level - 1
        for lower in reversed(range(level - 1)):
            yield 2**lower
