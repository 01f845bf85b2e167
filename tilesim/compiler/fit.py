"""`fit`: the fastest plan that fits, by means that leave the model as it is."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilesim.base import progress
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import OutOfMemoryError
from tilesim.base.limits import MAX_CHIPS
from tilesim.base.options import Options
from tilesim.compiler.pipeline import compile_with
from tilesim.compiler.plan import Plan
from tilesim.display.text import dims_text
from tilesim.graph.graph import Graph
from tilesim.hardware.target import Target, resolve_target
from tilesim.passes.locate_ops import is_placed

PROPORTIONS = (1.0, 0.6, 0.4, 0.25, 0.15, 0.08)
GROWTH = 1.25  # of the number of chips, from one try to the next


def fit(
    graph: Graph,
    target: Target | str | os.PathLike[str] = "mk2",
    *,
    precision: str = "model",
    partials: str = "float",
    memory_proportion: float = 0.6,
    rearrange: str = "host",
    micro_batches: int | None = None,
    keep_float: Sequence[str] = (),
    io_tiles: int = 0,
) -> Plan:
    """If no plan fits, the `OutOfMemoryError` says which options would make one."""
    fitter = Fitter(graph, resolve_target(target))
    options = Options(
        precision,
        partials,
        memory_proportion,
        rearrange,
        micro_batches,
        keep_float=keep_float,
        io_tiles=io_tiles,
    )
    plan = fitter.fastest(options)
    if not plan.profile.fits:
        raise OutOfMemoryError(verdict(plan, list(fitter.remedies(options))))
    return plan


def rank(plan: Plan) -> tuple[int, int]:
    profile = plan.profile
    return 0 if profile.fits else profile.max_tile_bytes, profile.cycles


def is_hopeless(plan: Plan) -> bool:
    """Whether the live tensors alone, spread evenly, are too much."""
    return plan.profile.floors.max_tile_bytes > plan.target.bytes_per_tile


class Fitter:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target = graph, target

    def fastest(self, options: Options) -> Plan:
        """Or the smallest plan that was found, if none fits."""
        return self._searched(self.by_rule(options), options)

    def _searched(self, best: Plan, options: Options) -> Plan:
        if is_hopeless(best):
            return best
        for each in dict.fromkeys([options, best.options]):
            best = min(best, self.compiled("search", each), key=rank)
        if not best.profile.fits:
            best = min(best, self.compiled("search-memory", options), key=rank)
        return best

    def by_rule(self, options: Options, most: float = 1.0, tries: int = len(PROPORTIONS)) -> Plan:
        """`unwind` at falling memory proportions, until one fits. This takes no search."""
        plans = []
        for proportion in [each for each in PROPORTIONS if each <= most][:tries]:
            plans.append(self.compiled("unwind", replace(options, memory_proportion=proportion)))
            if plans[-1].profile.fits or is_hopeless(plans[-1]):
                break
        return min(plans, key=rank)

    def remedies(self, options: Options) -> Iterator[Plan]:
        """The best plan under each change that `fastest` may not make itself."""
        on_more_chips = self.on_fewest_chips(options, least=self._target.chips + 1)
        changes = []
        if options.train is not None and not options.recompute:
            options = replace(options, recompute=True)
            changes.append(options)
        has_floats = any(tensor.dtype == FLOAT for tensor in self._graph.tensors)
        if has_floats and options.precision != "half":
            options = replace(options, precision="half")
            changes.append(options)
        if options.partials != "half":
            options = replace(options, partials="half")
            changes.append(options)
        yield from map(self.fastest, changes)
        if on_more_chips is not None:
            yield on_more_chips

    def on_fewest_chips(self, options: Options, least: int = 1) -> Plan | None:
        """None if no number of chips holds the model, or if it places its own ops."""
        if is_placed(self._graph):
            return None
        floor = self._on(1).compiled("unwind", options).profile.floors.max_tile_bytes
        least = chips = max(least, math.ceil(floor / self._target.bytes_per_tile))
        if least > MAX_CHIPS:
            return None
        while not (best := self._on(chips).by_rule(options)).profile.fits:
            if chips == least and not self._on(MAX_CHIPS).by_rule(options).profile.fits:
                return None
            chips = min(math.ceil(GROWTH * chips), MAX_CHIPS)
        for fewer in range(chips - 1, least - 1, -1):
            if not (plan := self._on(fewer).fitting(options)).profile.fits:
                break
            best = plan
        return best

    def fitting(self, options: Options) -> Plan:
        """As `fastest`, but content with any plan that fits."""
        plan = self.by_rule(options)
        return plan if plan.profile.fits else self._searched(plan, options)

    def _on(self, chips: int) -> Fitter:
        return Fitter(self._graph, replace(self._target, chips=chips))

    def compiled(self, strategy: str, options: Options) -> Plan:
        progress.report(f"Trying {strategy}")
        return compile_with(self._graph, self._target, strategy, options)


def verdict(smallest: Plan, remedies: list[Plan]) -> str:
    """Why no plan fits, and what would."""
    lines = [f"no plan fits: {_shortfall(smallest)}."]
    if all(plan.target.chips == smallest.target.chips for plan in remedies):
        lines += smallest.profile.memory.too_large_for_a_chip().splitlines()
    for plan in remedies:
        changed = {
            name: value
            for name, value in vars(plan.options).items()
            if name != "memory_proportion" and value != getattr(smallest.options, name)
        }
        profile, change = plan.profile, dims_text(changed)
        if plan.target.chips > smallest.target.chips:
            change = f"{plan.target.chips} chips, the fewest that hold it as it is,"
        if profile.fits:
            outcome = (
                f"it fits, with {profile.max_tile_bytes:,} B on the fullest tile and"
                f" {profile.cycles:,} cycles ({plan.strategy},"
                f" memory_proportion={plan.options.memory_proportion:g})"
            )
        else:
            outcome = f"it does not fit either: {_shortfall(plan)}"
        lines.append(f"With {change} {outcome}.")
    if not any(plan.profile.fits for plan in remedies):
        lines.append(
            "Make a size smaller: `tilesim fit --largest DIM` finds the largest that fits."
        )
    return "\n".join(lines)


def _shortfall(plan: Plan) -> str:
    profile, limit = plan.profile, plan.target.bytes_per_tile
    if is_hopeless(plan):
        floor = profile.floors.max_tile_bytes
        return f"the live tensors alone, spread evenly, take {floor:,} B of a tile's {limit:,} B"
    return f"the smallest plan found needs {profile.max_tile_bytes:,} B of a tile's {limit:,} B"
