"""`fit`: the fastest plan that fits, or what would make one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from tilesim.base.errors import OutOfMemoryError
from tilesim.base.options import Options
from tilesim.compiler.fitter import Fitter, is_hopeless
from tilesim.compiler.plan import Plan
from tilesim.compiler.spreads import best_spreads, spread_lines
from tilesim.display.text import dims_text
from tilesim.graph.graph import Graph
from tilesim.hardware.target import Target, resolve_target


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
    replicas: int | None = None,
    tensor_parallel: int = 1,
    weight_memory: str = "tiles",
) -> Plan:
    """If no plan fits, the `OutOfMemoryError` says which options would make one."""
    machine = resolve_target(target)
    fitter = Fitter(graph, machine)
    options = Options(
        precision,
        partials,
        memory_proportion,
        rearrange,
        micro_batches,
        keep_float=keep_float,
        io_tiles=io_tiles,
        replicas=replicas,
        tensor_parallel=tensor_parallel,
        weight_memory=weight_memory,
    )
    plan = fitter.fastest(options)
    if not plan.profile.fits:
        remedies = list(fitter.remedies(options))
        spreads = best_spreads(graph, machine, options, on_more_chips(plan, remedies))
        raise OutOfMemoryError(verdict(plan, remedies, spreads, options))
    return plan


def on_more_chips(plan: Plan, remedies: list[Plan]) -> list[Plan]:
    return [each for each in remedies if each.target.chips > plan.target.chips]


def verdict(
    smallest: Plan, remedies: list[Plan], spreads: Mapping[str, Plan], asked: Options
) -> str:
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
