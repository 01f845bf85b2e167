"""The time and the memory of any split, estimated from a survey. They never reach a profile."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.program import tree
from tilesim.program.clock import Beats, Work
from tilesim.strategies.splitting.survey import Shared, Survey

Cuts = tuple[int, ...]  # positions among the candidates, in order

MOST_CANDIDATES = 384
# The last chip keeps its last segment, and so runs about this share of its forward pass again.
LAST_CHIP_RECOMPUTES = 0.7


class Estimates:
    """The candidates cut the ops into blocks. Tables are `[first block, end block]` of a chip."""

    def __init__(
        self, survey: Survey, target: Target, micro_batches: int | None, recomputes: bool
    ) -> None:
        self.target, self.count = target, micro_batches or 1
        self._is_pipelined, self._recomputes = micro_batches is not None, recomputes
        self._trains = bool(survey.cycles[1].any())
        links, sends, sizes = zip(*(_crossings(survey, target, way) for way in (False, True)))
        self.ops = _candidates(survey, np.maximum(*links))  # the first of each block, and the end
        self.blocks = len(self.ops) - 1
        self.most_chips = min(target.chips, self.blocks)
        self._links, self._sends = np.array(links)[:, self.ops], np.array(sends)[:, self.ops]
        self._sizes = np.array(sizes)[:, self.ops] / target.tiles
        self.link_cycles = self._links.max(axis=0)
        self._cycles = np.pad(survey.cycles.cumsum(axis=1), ((0, 0), (1, 0)))[:, self.ops]
        self._held = self._table(survey.held.values())
        self._saved = self._table(survey.saved.values())
        self._rings = self._table(Shared(1, each.ops) for each in survey.saved.values())
        working = np.maximum.reduceat(survey.working_bytes, self.ops[:-1])
        self._working = np.zeros_like(self._held)
        for first in range(self.blocks):
            self._working[first, first + 1 :] = np.maximum.accumulate(working[first:])
        self._corrections = np.ones(self.blocks)
        self._forward, self._backward = self._stage_cycles()

    def chip_cycles(self) -> Array:
        """For one micro-batch."""
        return np.asarray(self._forward + self._backward)

    def chip_bytes(self, later_chips: int) -> Array:
        """On the fullest tile of a chip that so many others follow."""
        totals = np.pad(self._corrections.cumsum(), (1, 0))
        ends = np.arange(self.blocks + 1)
        correction = (totals - totals[:, None]) / np.maximum(ends - ends[:, None], 1)
        return np.asarray(correction * self._raw_bytes(later_chips, ends[:, None], ends))

    def bytes_of(self, cuts: Cuts) -> list[float]:
        return [
            float(self._raw_bytes(later, first, end) * self._corrections[first:end].mean())
            for later, first, end in self.spans(cuts)
        ]

    def fits(self, cuts: Cuts) -> bool:
        return max(self.bytes_of(cuts)) <= self.target.bytes_per_tile

    def cycles_of(self, cuts: Cuts) -> int:
        """Of all micro-batches, with the pipeline's fill and drain."""
        spans = [(first, end) for _, first, end in self.spans(cuts)]
        chips, work = list(range(len(spans))), [self._forward[span] for span in spans]
        links = [self._links[0, cut] for cut in cuts]
        work[-1] += self._backward[spans[-1]]
        if self._trains:
            chips += chips[-2::-1]
            work += [self._backward[span] for span in spans[-2::-1]]
            links += [self._links[1, cut] for cut in reversed(cuts)]
        bodies = [0.0] * (2 * len(work) - 1)
        bodies[::2], bodies[1::2] = work, links
        pipeline = tree.Pipeline(
            self.count, tuple(chips), tuple(tree.Sequence((x,)) for x in bodies)
        )
        return Beats(pipeline, lambda cycles: Work((), round(cycles))).cycles

    def correct(self, cuts: Cuts, real_bytes: Iterable[int]) -> None:
        """Learn from what each chip of a split really needs."""
        for (later, first, end), real in zip(self.spans(cuts), real_bytes):
            self._corrections[first:end] = real / max(float(self._raw_bytes(later, first, end)), 1)

    def spans(self, cuts: Cuts) -> list[tuple[int, int, int]]:
        """For each chip: how many follow it, its first block, and its end."""
        pairs = itertools.pairwise((0, *cuts, self.blocks))
        return [(len(cuts) - chip, *pair) for chip, pair in enumerate(pairs)]

    def _stage_cycles(self) -> tuple[Array, Array]:
        target = self.target
        forward, backward = (each - each[:, None] for each in self._cycles)
        is_last = np.arange(self.blocks + 1) == self.blocks
        if self._recomputes:
            backward += forward * np.where(is_last, LAST_CHIP_RECOMPUTES, 1)
        elif self._is_pipelined:
            # Into a ring buffer, and out again. Each tile first fetches the position.
            start = _launch(target) + target.sync_cycles + target.exchange_setup_cycles
            copying = (self._rings * start + self._saved / target.copy_bytes_per_cycle) * ~is_last
            forward, backward = forward + copying, backward + copying
        return forward + self._sends[0], backward + self._sends[1][:, None]

    def _raw_bytes(self, later_chips: int, first: Ints | int, end: Ints | int) -> Array:
        depth = 2 * later_chips + 1 if self._is_pipelined else 1
        buffers = 0
        if self._is_pipelined:  # only then do they stay live
            buffers = self._sizes[:, first].sum(axis=0) + self._sizes[:, end].sum(axis=0)
        saved = self._saved[first, end]
        if self._recomputes:
            # Equal segments, and checkpoints of the size of what crosses the chip's cuts.
            checkpoint = depth * np.maximum(self._sizes[0, first], self._sizes[0, end])
            saved = np.minimum(saved + checkpoint, 2 * np.sqrt(saved * checkpoint))
        else:
            saved = depth * saved
        fixed = self.target.reserved_bytes + self._held[first, end]
        return np.asarray(fixed + self._working[first, end] + buffers + saved)

    def _table(self, items: Iterable[Shared]) -> Array:
        """An item counts for a chip from the first of its blocks that the chip has."""
        changes = np.zeros((self.blocks + 2, self.blocks + 1))
        block_of = np.repeat(np.arange(self.blocks), np.diff(self.ops)).tolist()
        for item in items:
            blocks = sorted({block_of[op] for op in item.ops})
            for before, block in itertools.pairwise([-1, *blocks]):
                changes[before + 1, block + 1] += item.bytes
                changes[block + 1, block + 1] -= item.bytes
        return np.asarray(np.maximum(changes.cumsum(axis=0).cumsum(axis=1)[:-1], 0))


def _launch(target: Target) -> int:
    return target.launch_cycles + vertex_costs.start_cycles(target)


def _crossings(survey: Survey, target: Target, backward: bool) -> tuple[Array, Array, Array]:
    """For each cut: the link's cycles, the sender's cycles, and the bytes."""
    tensors, size, fullest = np.zeros((3, len(survey.may_cut) + 1))
    for cuts, load in survey.crossing(backward):
        tensors[cuts.start : cuts.stop] += 1
        size[cuts.start : cuts.stop] += load.bytes
        fullest[cuts.start : cuts.stop] += load.on_fullest_tile
    wire = size * target.clock_ghz / target.link_gb_per_second
    link = np.maximum(wire, fullest / target.exchange_bytes_per_cycle)
    link += (target.link_sync_cycles + target.exchange_setup_cycles) * (tensors > 0)
    return link, tensors * _launch(target) + fullest / target.copy_bytes_per_cycle, size


def _candidates(survey: Survey, link_cycles: Array) -> Ints:
    """Of many cuts, the cheapest in each equal share of the model's cycles and bytes."""
    cuts = np.flatnonzero(survey.may_cut)
    cuts = cuts[cuts > np.argmax(survey.cycles[0] > 0)]
    if len(cuts) > MOST_CANDIDATES:
        held = np.zeros(len(survey.may_cut))
        for item in survey.held.values():
            held[min(item.ops)] += item.bytes
        weights = sum(each / max(each.sum(), 1) for each in (survey.cycles.sum(axis=0), held))
        before = np.cumsum(weights)[cuts - 1]
        shares = (before * MOST_CANDIDATES / max(before[-1], 1e-9)).astype(np.int64)
        order = np.lexsort((link_cycles[cuts], shares))
        cuts = cuts[order[np.unique(shares[order], return_index=True)[1]]]
    return np.concatenate([[0], cuts, [len(survey.may_cut)]])
