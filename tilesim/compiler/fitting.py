"""`fit`: the fastest plan that fits, by means that leave the model as it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from tilesim import progress
from tilesim.compiler.pipeline import compile_with
from tilesim.compiler.plan import Plan
from tilesim.dtypes import FLOAT
from tilesim.errors import OutOfMemoryError
from tilesim.graph.graph import Graph
from tilesim.hardware.target import Target, resolve_target
from tilesim.options import Options
from tilesim.text import dims_text

PROPORTIONS = (1.0, 0.6, 0.4, 0.25, 0.15, 0.08)


def fit(
    graph: Graph,
    target: Target | str | os.PathLike[str] = "mk2",
    *,
    precision: str = "model",
    partials: str = "float",
    memory_proportion: float = 0.6,
    rearrange: str = "host",
    micro_batches: int | None = None,
) -> Plan:
    """If no plan fits, the `OutOfMemoryError` says which options would make one."""
    fitter = Fitter(graph, resolve_target(target))
    options = Options(precision, partials, memory_proportion, rearrange, micro_batches)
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
        best = self.by_rule(options)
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
        """The best plan under each change of options that `fastest` may not make itself."""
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
        return map(self.fastest, changes)

    def compiled(self, strategy: str, options: Options) -> Plan:
        progress.report(f"Trying {strategy}")
        return compile_with(self._graph, self._target, strategy, options)


def verdict(smallest: Plan, remedies: list[Plan]) -> str:
    """Why no plan fits, and what would."""
    lines = [f"no plan fits: {_shortfall(smallest)}."]
    for plan in remedies:
        changed = {
            name: value
            for name, value in vars(plan.options).items()
            if name != "memory_proportion" and value != getattr(smallest.options, name)
        }
        profile = plan.profile
        if profile.fits:
            outcome = (
                f"it fits, with {profile.max_tile_bytes:,} B on the fullest tile and"
                f" {profile.cycles:,} cycles ({plan.strategy},"
                f" memory_proportion={plan.options.memory_proportion:g})"
            )
        else:
            outcome = f"it does not fit either: {_shortfall(plan)}"
        lines.append(f"With {dims_text(changed)} {outcome}.")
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
