"""The ways to split a gather or a scatter over a grid of tiles, and what each should cost.

The exchange is fixed at compile time, so every block of rows sees every index of its share.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import BOOL, INT32, Array, Ints
from tilesim.base.errors import Error
from tilesim.hardware import prices, table_costs, vertex_costs
from tilesim.hardware.copy_costs import MESSAGE_CODE_BYTES
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts.mappers import LEAST_BYTES
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room, receive_cycles, received_bytes
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.ops.indexing.lookup import Lookup
from tilesim.ops.passes import code_of_passes, pass_counts


class TableSplit(NamedTuple):
    rows: int
    columns: int
    indices: int
    groups: int = 1
    passes: int = 1  # over the table's rows

    def __str__(self) -> str:
        text = f"a split by rows {self.rows} x columns {self.columns} x indices {self.indices}"
        text += f" x groups {self.groups}" if self.groups > 1 else ""
        return f"{text}, in {self.passes} passes over the rows" if self.passes > 1 else text

    def grid(self, lookup: Lookup, tiles: int) -> Grid:
        """Of one pass. The tiles that share a block of the first input are neighbours."""
        cuts = zip(axes_of(lookup, self.passes).items(), self)
        edges = {name: axis.edges(cut) for (name, axis), cut in cuts}
        return Grid({name: edges[name] for name in ("grci" if lookup.gathers else "gicr")}, tiles)


def axes_of(lookup: Lookup, passes: int) -> dict[str, Axis]:
    sizes = lookup.sizes | {"r": ceil_div(lookup.sizes["r"], passes)}
    grain = vertex_costs.vector_width(lookup.dtype)
    return {name: Axis(size, grain if name == "c" else 1) for name, size in sizes.items()}


def checked_split(saved: Any, lookup: Lookup, tiles: int) -> TableSplit:
    if not isinstance(saved, dict):
        raise Error(f"it has no option {saved!r}")
    split = TableSplit(**saved)
    limits.integer(split.passes, "its passes", 1, lookup.sizes["r"])
    for name, parts, axis in zip(split._fields, split, axes_of(lookup, split.passes).values()):
        limits.integer(parts, f"its split by {name}", 1, axis.grains)
    limits.integer(split.rows * split.columns * split.indices * split.groups, "its tiles", 1, tiles)
    return split


class Ways(NamedTuple):
    splits: Ints  # `[way, field of a TableSplit]`
    estimates: Estimates
    first: int  # the one that PopLibs' planner would choose

    def split(self, way: int) -> TableSplit:
        return TableSplit(*self.splits[way].tolist())


def ways_of(lookup: Lookup, room: Room) -> Ways:
    """With several passes only if no way of one pass can fit."""
    tables, costs = [], []
    for passes in pass_counts(lookup.sizes["r"]):
        splits = Splits(axes_of(lookup, passes), room.target.tiles, even="ri")
        tables.append(np.stack(np.broadcast_arrays(*splits.parts.values(), passes), axis=1))
        costs.append(_Costs(lookup, room.target, splits, passes))
        if passes == 1 and not (
            room.is_worth_saving and costs[0].memory.min() > room.bytes(np.inf)
        ):
            break
    counted, cycles, exchange, memory = (
        np.concatenate([getattr(each, name) for each in costs])
        for name in ("counted", "cycles", "exchange", "memory")
    )
    table = np.concatenate(tables)
    estimates = Estimates(cycles, exchange, memory, room, code_of_passes(cycles, table[:, -1]))
    # PopLibs has no passes, so there is no choice of its to follow.
    first = estimates.best(counted if len(costs) == 1 else None)
    return Ways(table, estimates, first)


def vertex_cycles(lookup: Lookup, target: Target, block: Mapping[str, Any]) -> Any:
    """Of the first stage. Indices are taken to be spread evenly over the table's rows."""
    indices, rows = block["g"] * block["i"], lookup.sizes["r"]
    flattening = indices * (len(lookup.row_axes) - 1) * prices.INTEGER_RATE[0]
    if lookup.gathers:
        work = table_costs.gather(target, lookup.dtype, indices, block["c"], block["r"] / rows)
    else:
        own_rows = ceil_div(block["g"] * block["r"], target.workers)
        share = own_rows / (np.maximum(block["g"], 1) * rows)
        # A worker need not look at the indices of groups in which it has no rows.
        seen = block["i"] * np.minimum(ceil_div(own_rows, np.maximum(block["r"], 1)), block["g"])
        work = table_costs.scatter(target, seen, np.ceil(indices * share), block["c"])
    return work + flattening


class _Costs:
    """Of each way. `counted` has only the terms that PopLibs' planner has, and no fixed costs."""

    def __init__(self, lookup: Lookup, target: Target, splits: Splits, passes: int) -> None:
        self._lookup, self._target, self._passes = lookup, target, passes
        self._parts, self._block = parts, block = splits.parts, splits.block
        self._table = block["g"] * block["r"] * block["c"]
        self._entries = block["g"] * block["i"] * block["c"]
        size = lookup.dtype.itemsize
        numbers = block["g"] * block["i"] * len(lookup.row_axes)
        index_bytes = numbers * lookup.index_dtype.itemsize
        # What a tile holds of the table beyond an even share must come from other tiles.
        share = lookup.all_rows * lookup.width / target.tiles / passes
        self._surplus = size * np.maximum(self._table - share, 0)
        work = passes * vertex_cycles(lookup, target, block)
        self.counted: Array = work.copy()
        self.exchange: Array = index_bytes / target.exchange_bytes_per_cycle
        self.cycles: Array = work + self.exchange + passes * self._step + self._start_of_exchange
        self.memory: Array = index_bytes + size * share * (passes + 1) * (passes > 1)
        self.memory += passes * np.maximum(size * (self._table / parts["i"] - share), 0)
        if lookup.gathers:
            self._add_gather()
        else:
            self._add_scatter()

    @property
    def _step(self) -> int:
        return self._target.launch_cycles + vertex_costs.start_cycles(self._target)

    @property
    def _start_of_exchange(self) -> int:
        return self._target.sync_cycles + self._target.exchange_setup_cycles

    def _held(self, elements: Any) -> Any:
        return received_bytes(self._lookup.dtype, elements, self._lookup.width)

    def _add_exchange(self, cycles: Any) -> None:
        self.cycles += cycles
        self.exchange += cycles

    def _add_gather(self) -> None:
        target, parts, block, dtype = self._target, self._parts, self._block, self._lookup.dtype
        rate, table_bytes = target.exchange_bytes_per_cycle, self._table * dtype.itemsize
        moved = np.where(parts["i"] > 1, table_bytes, self._surplus)
        self.counted += moved / rate
        self._add_exchange(self._passes * receive_cycles(target, moved, parts["i"]))
        self.cycles += (self._passes - 1) * (self._start_of_exchange + 3 * self._step)

        is_split, own = parts["r"] > 1, block["g"] * ceil_div(block["i"], parts["r"])
        received = parts["r"] * own * block["c"] * dtype.itemsize
        picking = table_costs.gather(target, dtype, own, block["c"], 1)
        # As PopLibs' planner has it, with most of the second gather's indices as misses.
        counted = table_costs.gather(target, dtype, own, block["c"], 1 / parts["r"])
        self.counted += is_split * (received / rate + counted)
        indices = max(self._lookup.all_entries / target.tiles, LEAST_BYTES // INT32.itemsize)
        picking += 2 * target.launch_cycles + table_costs.block_numbers(target, indices)
        self._add_exchange(is_split * (self._start_of_exchange + received / rate))
        self.cycles += is_split * picking
        second = self._held((parts["r"] + 1) * own * block["c"]) + own * INT32.itemsize
        self.memory += np.where(is_split, self._held(self._entries), self._entries * dtype.itemsize)
        self.memory += np.maximum(self._held(self._table), is_split * second)
        self.memory += is_split * 2 * MESSAGE_CODE_BYTES * parts["r"]

    def _add_scatter(self) -> None:
        target, parts, lookup = self._target, self._parts, self._lookup
        rate, wide = target.exchange_bytes_per_cycle, lookup.partial_dtype
        entry_bytes, is_split = self._entries * lookup.dtype.itemsize, parts["i"] > 1
        moved = entry_bytes * (parts["r"] > 1)
        self._add_exchange(receive_cycles(target, moved, parts["r"]))
        filling = vertex_costs.block_copy(target, wide, self._table)
        adding, exchange, size = self._merging() if lookup.merges else self._summing()
        # PopLibs' planner has the surplus come and go, and counts no sync or launch.
        stage = self._start_of_exchange + 2 * target.launch_cycles
        fixed = partials.stage_count(parts["i"]) * stage
        self.counted += (moved + 2 * self._surplus) / rate + is_split * (filling + adding - fixed)
        self.cycles += self._passes * (target.launch_cycles + filling + adding)
        self.cycles += (self._passes - 1) * 2 * self._step + self._surplus / parts["i"] / rate
        self.exchange += self._passes * exchange
        self.memory += self._held(self._entries) + size

    def _summing(self) -> tuple[Any, Any, Any]:
        """The cycles, those of them in exchange, and the bytes."""
        target, parts, wide = self._target, self._parts["i"], self._lookup.partial_dtype
        cycles, exchange = partials.estimate(target, wide, self._table, parts)
        own = ceil_div(self._table, parts)
        adding = vertex_costs.block_copy(target, wide, own) + table_costs.add_to(target, wide, own)
        adding += 2 * target.launch_cycles
        size = self._table * wide.itemsize * (1 + (parts > 1) * (1 + 1 / parts))
        return cycles + (parts > 1) * adding, exchange, size

    def _merging(self) -> tuple[Any, Any, Any]:
        target, block, parts = self._target, self._block, self._parts["i"]
        wide, own = self._lookup.partial_dtype, block["g"] * ceil_div(block["r"], parts)
        row_bytes = block["c"] * wide.itemsize + BOOL.itemsize
        received = (parts > 1) * own * parts * row_bytes
        exchange = received / target.exchange_bytes_per_cycle
        exchange += (parts > 1) * self._start_of_exchange
        merging = vertex_costs.reduce_columns(target, wide, own * block["c"], parts + 1)
        # The marks are not whole words, so they go through buffers at both ends.
        row_bytes = received_bytes(wide, block["c"], self._lookup.width) + 2 * BOOL.itemsize
        size = (block["g"] * block["r"] + (parts > 1) * own * parts + 2 * own) * row_bytes
        return exchange + merging, exchange, size
