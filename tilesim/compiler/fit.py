"""`fit`: the fastest plan that fits, or what would make one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tilesim.base.errors import OutOfMemoryError
from tilesim.base.options import Options
from tilesim.compiler.fitter import Fitter, is_hopeless
from tilesim.compiler.pipeline import compile_options
from tilesim.compiler.plan import Plan
from tilesim.compiler.spreads import best_spreads, spread_lines
from tilesim.display.text import dims_text
from tilesim.graph.graph import Graph
from tilesim.hardware.target import Target, resolve_target


def fit(graph: Graph, target: Target | str | os.PathLike[str] = "mk2", **options: Any) -> Plan:
    """If no plan fits, the `OutOfMemoryError` says what would. The `options` are `compile`'s."""
    fitter, asked = Fitter(graph, resolve_target(target)), compile_options(options)
    plan = fitter.fastest(asked)
    if not plan.profile.fits:
        raise OutOfMemoryError(verdict(plan, *ways_out(fitter, asked), asked))
    return plan


def ways_out(fitter: Fitter, asked: Options) -> tuple[list[Plan], dict[str, Plan]]:
    """For a model that does not fit: its plans under other options, and its best spreads."""
    remedies = fitter.remedies(asked)
    on_more_chips = [each for each in remedies if each.target.chips > fitter.target.chips]
    return remedies, best_spreads(fitter, asked, on_more_chips)


def verdict(
    smallest: Plan, remedies: list[Plan], spreads: Mapping[str, Plan], asked: Options
) -> str:
    """Why no plan fits, and what would."""
    lines = [f"no plan fits: {_shortfall(smallest)}."]
    if all(plan.target.chips == smallest.target.chips for plan in remedies):
        lines += smallest.profile.memory.too_large_for_a_chip().splitlines()
    for plan in remedies:
        changed = plan.options.changed_from(smallest.options)
        changed.pop("memory_proportion", None)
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
    lines += spread_lines(spreads, asked)
    if not spreads and not any(plan.profile.fits for plan in remedies):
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
