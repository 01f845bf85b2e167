"""The search for a plan that fits, by means that leave the model as it is."""

from __future__ import annotations

import copy
import functools
import math
from dataclasses import replace

from tilesim.base import progress
from tilesim.base.dtypes import FLOAT
from tilesim.base.limits import MAX_CHIPS
from tilesim.base.options import Options
from tilesim.compiler.pipeline import compile_with
from tilesim.compiler.plan import Plan
from tilesim.display.settings import chosen_options
from tilesim.display.text import counted, dims_text
from tilesim.graph.graph import Graph
from tilesim.hardware.target import Target
from tilesim.lowering.memo import SharedMemo
from tilesim.passes.locate_ops import is_placed
from tilesim.strategies.search.phases import WITHIN_REACH, most_temporary_bytes

PROPORTIONS = (1.0, 0.6, 0.4, 0.25, 0.15, 0.08)
ROOMY = 2  # a proportion of so many times what the temporaries take changes no op's plan
NEAR = 1.15  # a rule's plan that needs more than this share of a tile is no near miss
# A search that misses has tried the moves for memory, so another gains only a little on it.
WORTH_MORE_SEARCHES = 1.03


def rank(plan: Plan) -> tuple[int, int]:
    profile = plan.profile
    return 0 if profile.fits else profile.max_tile_bytes, profile.cycles


def share(plan: Plan) -> float:
    """Of a tile, that the plan needs."""
    return plan.profile.max_tile_bytes / plan.target.bytes_per_tile


def _temporary_share(plan: Plan) -> float:
    return most_temporary_bytes(plan.profile) / plan.target.bytes_per_tile


def is_hopeless(plan: Plan) -> bool:
    """Whether the live tensors alone, spread evenly, are too much."""
    return plan.profile.floors.max_tile_bytes > plan.target.bytes_per_tile


class Fitter:
    """Its compilations share their work, as an op is planned alike on any number of chips."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self._memo = SharedMemo()
        self._savings: list[float] = []  # of a tile, by each search that did not come to fit

    def on(self, chips: int) -> Fitter:
        other = copy.copy(self)
        other.target = replace(self.target, chips=chips)
        return other

    def fastest(self, options: Options) -> Plan:
        """Or the smallest plan that was found, if none fits."""
        best = self._start(options)
        options = replace(best.options, memory_proportion=options.memory_proportion)
        return self._searched(best, options, wants_speed=True)

    def _start(self, options: Options) -> Plan:
        """By rule, on chips that share each op if nothing else fits."""
        best, chips = self.by_rule(options), self.target.chips
        if not best.profile.fits and options.members == 1 and not is_placed(self.graph):
            counts = [count for count in range(2, chips + 1) if chips % count == 0]
            shared = (self.by_rule(replace(options, tensor_parallel=x), 0.6, 3) for x in counts)
            best = next((plan for plan in shared if plan.profile.fits), best)
        return best

    def _searched(self, best: Plan, options: Options, wants_speed: bool = False) -> Plan:
        """The best of a rule's plan and of the searches that may be of use."""
        if is_hopeless(best):
            return best
        before = share(best)
        tries = [("search", options), ("search", best.options), ("search-memory", options)]
        for number, (strategy, each) in enumerate(dict.fromkeys(tries)):
            if best.profile.fits and not (wants_speed and strategy == "search"):
                break
            if number and share(best) > WORTH_MORE_SEARCHES:
                break
            best = min(best, self.compiled(strategy, each), key=rank)
        if not best.profile.fits:
            self._savings.append(before - share(best))
        return best

    def by_rule(self, options: Options, most: float = 1.0, tries: int = len(PROPORTIONS)) -> Plan:
        """`unwind` at falling memory proportions, until one fits. This takes no search."""
        plans: list[Plan] = []
        for proportion in [each for each in PROPORTIONS if each <= most][:tries]:
            if plans and proportion > ROOMY * _temporary_share(plans[-1]):
                continue
            plans.append(self.compiled("unwind", replace(options, memory_proportion=proportion)))
            if plans[-1].profile.fits or is_hopeless(plans[-1]):
                break
            if share(plans[-1]) > min(map(share, plans)) > NEAR:  # more passes now only add code
                break
        return min(plans, key=rank)

    def remedies(self, options: Options) -> list[Plan]:
        """A plan under each change that `fastest` may not make itself."""
        on_more_chips = self.on_fewest_chips(options, least=self.target.chips + 1)
        changes = []
        if options.train is not None and not options.recompute:
            options = replace(options, recompute=True)
            changes.append(options)
        has_floats = any(tensor.dtype == FLOAT for tensor in self.graph.tensors)
        if has_floats and options.precision != "half":
            options = replace(options, precision="half")
            changes.append(options)
        if options.partials != "half":
            options = replace(options, partials="half")
            changes.append(options)
        plans = list(map(self._start, changes))
        # Each change is on top of the last, so if no search fits with one, none will without it.
        for number in reversed(range(len(plans))):
            if share(plans[number]) < WITHIN_REACH:
                plans[number] = self._searched(plans[number], changes[number])
            if not plans[number].profile.fits:
                break
        return plans if on_more_chips is None else [*plans, on_more_chips]

    def on_fewest_chips(self, options: Options, least: int = 1) -> Plan | None:
        """None if no number of chips holds the model, or if it places its own ops."""
        if is_placed(self.graph) or options.members > 1:
            return None
        floor = self.on(1).compiled("unwind", options).profile.floors.max_tile_bytes
        least = max(least, math.ceil(floor / self.target.bytes_per_tile))
        if least > MAX_CHIPS:
            return None
        too_few, chips, best = least - 1, least, self.on(least).by_rule(options)
        proportion = best.options.memory_proportion
        while not best.profile.fits:
            if chips == MAX_CHIPS:
                return None
            too_few, chips = chips, min(2 * chips, MAX_CHIPS)
            best = self.on(chips).by_rule(options, proportion, 1 if chips < MAX_CHIPS else 3)
        while (middle := (too_few + chips) // 2) > too_few:
            plan = self.on(middle).by_rule(options, best.options.memory_proportion, 1)
            if plan.profile.fits:
                best, chips = plan, middle
            else:
                too_few = middle
        return self._on_fewer_chips(best, replace(options, memory_proportion=proportion), least)

    def _on_fewer_chips(self, best: Plan, options: Options, least: int) -> Plan:
        """Other proportions or a search may better the quick tries that found `best`."""

        @functools.cache
        def by_rule(chips: int) -> Plan:
            return self.on(chips).by_rule(options, options.memory_proportion, 2)

        def should_fit(chips: int) -> bool:
            return bool(self._savings) and share(by_rule(chips)) - max(self._savings) <= 1

        too_few = least - 1
        while (chips := best.target.chips - 1) > too_few:
            while chips - 1 > too_few and should_fit(chips - 1):
                chips -= 1
            plan = self.on(chips)._searched(by_rule(chips), by_rule(chips).options)
            if plan.profile.fits:
                best = plan
            else:
                too_few = chips
        return best

    def compiled(self, strategy: str, options: Options) -> Plan:
        chosen = dims_text(chosen_options(vars(options)))
        progress.report(
            f"Trying {strategy} on {counted(self.target.chips, 'chip')} {chosen}".strip()
        )
        return compile_with(self.graph, self.target, strategy, options, memo=self._memo)
