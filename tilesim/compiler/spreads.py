"""For a model that one chip will not hold: the best ways to spread it, by three measures."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilesim.base.errors import Error
from tilesim.base.limits import MAX_CHIPS
from tilesim.base.options import FEWEST_IO_TILES, Options
from tilesim.compiler.fitter import Fitter
from tilesim.compiler.plan import Plan
from tilesim.display.text import counted, dims_text
from tilesim.display.vocabulary import rate, seconds_text
from tilesim.passes.locate_ops import is_placed

FEWEST, SHORTEST, MOST = "Fewest chips", "Shortest latency", "Most items a second"
SHARED_BY = (2, 4, 8, 16)
GROWTH = 1.25  # of the number of stages, from one try to the next
TRIES = 3  # of counts of stages, and of memory proportions at each
MICRO_BATCHES_A_STAGE = 4  # so that a pipeline is full for most of a run
ROOM = 0.9  # the share of a tile that tensors can be expected to get


def best_spreads(fitter: Fitter, options: Options, known: list[Plan]) -> dict[str, Plan]:
    """A target of several chips is the most that they may use. `known` plans compete too."""
    if is_placed(fitter.graph) or options.members > 1:
        return {}
    spreader, target = _Spreader(fitter, options), fitter.target
    plans = [*(x for x in known if x.profile.fits), *spreader.streamed(), *spreader.shared()]
    plans = [each for each in plans if each.target.chips <= spreader.most_chips]
    if not plans:
        return {}
    best = {
        FEWEST: min(plans, key=lambda plan: (plan.target.chips, plan.profile.total_seconds)),
        SHORTEST: min(plans, key=lambda plan: plan.profile.total_seconds),
    }
    chips = target.chips if target.chips > 1 else max(x.target.chips for x in best.values())
    plans += [each for plan in plans for each in spreader.pipelined(plan)]
    plans = [each for each in plans if each.target.chips <= chips]
    alone = max(plans, key=lambda plan: batches_a_second(plan) * (chips // plan.target.chips))
    return {**best, MOST: max([*plans, *spreader.replicated(alone, chips)], key=batches_a_second)}


def batches_a_second(plan: Plan) -> float:
    return math.prod(plan.options.leading_axes) / max(plan.profile.total_seconds, 1e-12)


def spread_lines(spreads: Mapping[str, Plan], asked: Options) -> Iterator[str]:
    for measure, plan in spreads.items():
        changed = plan.options.changed_from(asked)
        way = " with ".join(filter(None, [counted(plan.target.chips, "chip"), dims_text(changed)]))
        yield (
            f"{measure}: {way}. A run takes {seconds_text(plan.profile.total_seconds)}, which is"
            f" {rate(batches_a_second(plan))} batches a second."
        )


class _Spreader:
    def __init__(self, fitter: Fitter, options: Options) -> None:
        self._fitter, self._target, self._options = fitter, fitter.target, options
        self.most_chips = self._target.chips if self._target.chips > 1 else MAX_CHIPS

    def streamed(self) -> Iterator[Plan]:
        streaming = replace(self._options, weight_memory="streaming")
        for chips in (1, 2, 4):
            if plans := self._fitting(chips, streaming, tensor_parallel=chips):
                yield from plans
                yield from self._fitting(chips, plans[0].options, io_tiles=FEWEST_IO_TILES)
                return

    def shared(self) -> Iterator[Plan]:
        """For each count of tensor-parallel chips, in about the fewest stages that fit."""
        whole = self._fitter.on(1).compiled("unwind", self._options)
        least = whole.profile.floors.max_tile_bytes / (ROOM * self._target.bytes_per_tile)
        for count in SHARED_BY:
            stages = max(math.ceil(least / count), 1)
            for _ in range(TRIES):
                if plans := self._fitting(stages * count, self._options, tensor_parallel=count):
                    yield from plans
                    break
                stages = math.ceil(GROWTH * stages)

    def pipelined(self, plan: Plan) -> list[Plan]:
        stages = plan.profile.target.chips
        if stages == 1 or plan.options.micro_batches is not None:
            return []
        count = MICRO_BATCHES_A_STAGE * stages
        return self._fitting(plan.target.chips, plan.options, micro_batches=count)

    def replicated(self, plan: Plan, chips: int) -> list[Plan]:
        count = chips // plan.target.chips
        if count < 2:
            return []
        return self._fitting(count * plan.target.chips, plan.options, replicas=count)

    def _fitting(self, chips: int, options: Options, **changes: Any) -> list[Plan]:
        """One plan, or none."""
        if chips <= self.most_chips:
            with contextlib.suppress(Error):  # such as too little Streaming Memory
                options = replace(options, **changes)
                plan = self._fitter.on(chips).by_rule(options, options.memory_proportion, TRIES)
                return [plan] if plan.profile.fits else []
        return []
