"""The ways to split spline weighting, or its weight's gradient, and what each should cost.

The axes are the kernels `k`, the input channels `i`, the output channels `n` and the edges `e`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32, DType, Ints
from tilesim.base.errors import Error
from tilesim.hardware import prices, table_costs, vertex_costs
from tilesim.hardware.copy_costs import LEAST_RUN_BYTES, WORD_BYTES
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts.mappers import LEAST_BYTES, linear_ends
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room, receive_cycles, received_bytes
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.ops.passes import code_of_passes, pass_counts
from tilesim.ops.windows import costs
from tilesim.ops.windows.problem import Problem

Block = Mapping[str, Any]  # a tile's length along each axis


class WeightSplit(NamedTuple):
    kernels: int
    columns: int
    inputs: int = 1
    edges: int = 0  # 0 is as many parts as a linear mapping of the result has on the tiles left
    passes: int = 1  # over the output channels
    matrix_unit: bool = False

    def __str__(self) -> str:
        text = f"a split of its weights by kernels {self.kernels} x output channels {self.columns}"
        text += f" x input channels {self.inputs}" if self.inputs > 1 else ""
        text += f", in {self.passes} passes" if self.passes > 1 else ""
        return f"the matrix unit, with {text}" if self.matrix_unit else text


class Weighting(NamedTuple):
    """The sizes of one use of either op."""

    kernels: int
    inputs: int
    outputs: int
    edges: int
    terms: int
    dtype: DType
    of_weights: bool  # whether it is the gradient

    @property
    def macs(self) -> int:
        return self.edges * self.terms * self.inputs * self.outputs

    def peak_macs(self, target: Target) -> int:
        return self._problem.matrix_unit(target).macs

    @property
    def _problem(self) -> Problem:
        return Problem("convolve", self.dtype, 1, 1)

    @property
    def _word(self) -> int:
        return WORD_BYTES // self.dtype.itemsize

    def axes(self, passes: int) -> dict[str, Axis]:
        """Of one pass, in the order of a split's fields."""
        grain = vertex_costs.vector_width(self.dtype) if self.of_weights else self._word
        columns, inputs = Axis(ceil_div(self.outputs, passes), grain), Axis(self.inputs, grain)
        return {"k": Axis(self.kernels), "n": columns, "i": inputs, "e": Axis(self.edges)}

    def linear_bands(self, tiles: int) -> Ints:
        """Where the edges are cut, if the result is mapped linearly in whole rows."""
        least = LEAST_BYTES // self.dtype.itemsize
        ends = linear_ends(self.edges * self.outputs, tiles, self.outputs, least)
        return np.concatenate([[0], ends // self.outputs])

    def grid(self, split: WeightSplit, tiles: int) -> Grid:
        """The tiles that share a block of the weights are neighbours."""
        cuts = zip(self.axes(split.passes).items(), split)
        edges = {name: axis.edges(min(parts or 1, axis.grains)) for (name, axis), parts in cuts}
        if not split.edges:
            edges["e"] = self.linear_bands(tiles // (split.kernels * split.columns * split.inputs))
        return Grid(edges, tiles)

    def checked_split(self, saved: Any, tiles: int) -> WeightSplit:
        if not isinstance(saved, dict):
            raise Error(f"it has no option {saved!r}")
        split, used = WeightSplit(**saved), 1
        limits.integer(split.passes, "its passes", 1, self.outputs)
        for name, parts, axis in zip(split._fields, split, self.axes(split.passes).values()):
            least = 0 if name == "edges" else 1
            used *= max(limits.integer(parts, f"its split by {name}", least, axis.size), 1)
        limits.integer(used, "its tiles", 1, tiles)
        return split._replace(matrix_unit=bool(split.matrix_unit))

    def edge_bytes(self, block: Block) -> Any:
        """What a tile needs for its edges' features, basis values and indices."""
        x = received_bytes(self.dtype, block["i"], self.inputs)
        basis = received_bytes(self.dtype, self.terms, self.terms)
        return block["e"] * (x + basis + self.terms * INT32.itemsize)

    def vertex_cycles(self, target: Target, block: Block) -> Any:
        """Any of an edge's terms may fall to a tile's kernels, so all are priced."""
        products = 1.0 * self.terms * block["e"] * block["i"] * block["n"]
        sums = block["k"] * block["i"] * block["n"] * self.of_weights
        clearing = ceil_div(sums * FLOAT.itemsize, target.copy_bytes_per_cycle)
        return prices.SPLINE_WEIGHTING[self.dtype].work(items=products) + clearing

    def product_price(self, target: Target, block: Block) -> costs.Price:
        """The rows of all kernels are made for this product, so their padding takes no copy."""
        unit, point = self._problem.matrix_unit(target), costs.Extent(1, 1, 1, 1)
        rows, summed, columns = block["e"], block["i"], block["k"] * block["n"]
        if self.of_weights:
            rows, summed = block["i"], ceil_div(block["e"], unit.inputs) * unit.inputs
        padded = ceil_div(columns, unit.outputs) * unit.outputs
        sizes = costs.Block(1, rows, point, point, summed, padded)
        padding = rows * (padded - columns) * FLOAT.itemsize
        return costs.price(self._problem, target, sizes) + costs.Price(0, padding)

    def picking_cycles(self, target: Target, block: Block) -> Any:
        """Of adding a scaled row for each term to a result that starts as zeros."""
        terms = self.terms * ceil_div(block["e"], target.workers)
        rows = block["e"] * (block["k"] if self.of_weights else 1)
        size = rows * block["n"] * (self.dtype if self.of_weights else FLOAT).itemsize
        adding = table_costs.scatter(target, terms, terms, block["n"])
        return adding + size / target.copy_bytes_per_cycle


def ways_of(work: Weighting, room: Room, matrix_unit: bool, tight: bool) -> list[WeightSplit]:
    """The best splits, the first of them the fastest. They have passes only if they need them."""
    tables, figures = [], []
    for passes in pass_counts(work.outputs):
        splits = Splits(work.axes(passes), room.target.tiles, even="e")
        tables.append(np.stack(np.broadcast_arrays(*splits.parts.values(), passes), axis=1))
        figures.append(_estimates(work, room.target, splits, passes, matrix_unit))
        is_short = figures[0][-1].min() > room.bytes() and (matrix_unit or room.is_worth_saving)
        if not is_short:
            break
    table, (cycles, exchange, memory) = np.concatenate(tables), np.concatenate(figures, axis=1)
    estimates = Estimates(cycles, exchange, memory, room, code_of_passes(cycles, table[:, -1]))
    best = dict.fromkeys([estimates.best(), *estimates.shortlist(tight)])
    return [WeightSplit(*table[way].tolist())._replace(matrix_unit=matrix_unit) for way in best]


def _estimates(
    work: Weighting, target: Target, splits: Splits, passes: int, matrix_unit: bool
) -> tuple[Any, Any, Any]:
    """The cycles, those of them in exchange, and the bytes of temporaries."""
    parts, block, size = splits.parts, splits.block, work.dtype.itemsize
    weights, features = block["k"] * block["i"] * block["n"], block["e"] * block["n"]
    staying = block["e"] * ((block["i"] + work.terms) * size + work.terms * INT32.itemsize)
    if work.of_weights:
        passing, results, sharers = features * size, weights, parts["e"]
        fetching = passing / target.exchange_bytes_per_cycle
    else:
        passing, results, sharers = weights * size, features, parts["k"] * parts["i"]
        fetching = receive_cycles(target, passing, parts["e"])
    summing, exchange = partials.estimate(target, FLOAT, results, sharers)
    memory = work.edge_bytes(block) + results * FLOAT.itemsize * (1 + (sharers > 1))
    memory += received_bytes(work.dtype, passing / size, ceil_div(work.outputs, passes))
    if matrix_unit:
        product = work.product_price(target, block)
        computing = product.cycles + work.picking_cycles(target, block) + target.launch_cycles
        dense = block["k"] * features * (size if work.of_weights else FLOAT.itemsize)
        memory += dense + product.scratch + staying * work.of_weights
        # Short rows of weights go through a buffer to their places beside other kernels'.
        is_buffered = block["n"] * size < LEAST_RUN_BYTES
        memory += is_buffered * weights * size
        computing += is_buffered * weights * prices.SLOW_TRANSPOSE[size].item
    else:
        computing = work.vertex_cycles(target, block)
    if passes > 1:  # what waits for its pass, and the steps of the loop
        waiting = work.edges if work.of_weights else work.kernels * work.inputs
        memory += waiting * work.outputs * size / splits.used * (1 + 1 / passes)
        computing += 3 * (target.launch_cycles + vertex_costs.start_cycles(target))
    fetching += target.sync_cycles + target.exchange_setup_cycles
    first = staying / target.exchange_bytes_per_cycle
    cycles = first + passes * (fetching + computing + summing)
    return cycles, first + passes * (fetching + exchange), memory
