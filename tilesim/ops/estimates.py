"""The rule by which every op chooses its split: the fastest way whose temporaries fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import Array, DType, Ints
from tilesim.hardware.copy_costs import WORD_BYTES
from tilesim.hardware.target import Target
from tilesim.lowering.site import Site

# Of a tile. The rest goes to exchange code and buffers, gaps and uneven shards.
USABLE_SHARE = 0.85
# Estimates that differ by less than this count as equal, and then the smaller plan wins.
AS_FAST = 1.02
# Where nothing fits, a way may take so many times the least memory, if that is faster.
NEARLY_LEAST = 1.1


@dataclass(frozen=True)
class Room:
    """For an op's temporaries, on a tile that holds `stored` bytes of its operands and result."""

    target: Target
    proportion: float
    stored: float

    @classmethod
    def at(cls, site: Site) -> Room:
        total = sum(spec.size * spec.dtype.itemsize for spec in (*site.inputs, *site.outputs))
        return cls(site.target, site.memory_proportion, total / site.target.tiles)

    def bytes(self, times: float = 1) -> float:
        """At so many times the memory proportion."""
        tile = self.target.bytes_per_tile
        left = USABLE_SHARE * (tile - self.target.reserved_bytes) - self.stored
        return min(times * self.proportion * tile, left if left > 0 else tile)

    @property
    def is_worth_saving(self) -> bool:
        """Whether the operands and the result leave as much room again."""
        return self.stored < self.bytes(np.inf) < self.target.bytes_per_tile

    def stretched(self, least: float) -> float:
        """The limit for ways of which the smallest takes `least`. It is doubled until one fits."""
        if least <= self.bytes(np.inf):
            return self.bytes(2 ** np.ceil(np.log2(max(least / self.bytes(), 1))))
        # If the operands alone do not fit, no way can save the plan, so speed counts for more.
        hopeless = self.stored + self.target.reserved_bytes > self.target.bytes_per_tile
        return (self.stored + least) * (2 if hopeless else NEARLY_LEAST) - self.stored


@dataclass(frozen=True)
class Estimates:
    """What each way of splitting is expected to cost. They choose splits, and price no program."""

    cycles: Array
    exchange: Array  # the part of those cycles
    memory: Array  # of the temporaries on a tile
    room: Room
    code: Any = 0  # what the code of its messages is worth, in cycles

    @property
    def scores(self) -> Any:
        return self.cycles + self.code

    def within(self, limit: float, scores: Array | None = None) -> Array:
        """The scores, which are infinite for a way that takes more than `limit` bytes."""
        return np.where(self.memory <= limit, self.scores if scores is None else scores, np.inf)

    def best(self, scores: Array | None = None) -> int:
        """The fastest way whose temporaries fit the room, which is stretched if none does."""
        ranks = self.within(self.room.stretched(self.memory.min()), scores)
        return int(np.where(ranks <= AS_FAST * ranks.min(), self.memory, np.inf).argmin())

    def unbeaten(self) -> Ints:
        """The ways that no smaller one beats, among which is the best under any limit."""
        scores, memory = self.scores, self.memory
        between = (memory <= memory[scores.argmin()]) & (scores <= scores[memory.argmin()])
        order = np.flatnonzero(between)[np.argsort(memory[between], kind="stable")]
        return np.sort(order[scores[order] == np.minimum.accumulate(scores[order])])

    def only(self, chosen: Ints) -> Estimates:
        code = np.broadcast_to(self.code, self.cycles.shape)[chosen]
        cycles, exchange, memory = self.cycles[chosen], self.exchange[chosen], self.memory[chosen]
        return Estimates(cycles, exchange, memory, self.room, code)

    def shortlist(self, tight: bool) -> list[int]:
        """The best ways as memory, or else exchange, counts for more and more."""
        if tight:
            return [self.best(self.scores * self.memory**weight) for weight in (1.0, 4.0)]
        return [self.best(self.scores + weight * self.exchange) for weight in (1, 4)]


def received_bytes(dtype: DType, elements: Any, row: int) -> Any:
    """Of a block from rows of `row` elements. Unless those are whole words, it needs a buffer."""
    return elements * dtype.itemsize * (2 if row * dtype.itemsize % WORD_BYTES else 1)


def receive_cycles(target: Target, size: Any, sharers: Any) -> Any:
    """Neighbours share the bus only if every group that shares a block starts on an even tile."""
    fast, plain = target.shared_exchange_bytes_per_cycle, target.exchange_bytes_per_cycle
    return size / np.where(sharers % 2 == 0, fast, plain)
