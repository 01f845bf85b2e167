"""The part of `tilesim profile` that says where the cycles go."""

from __future__ import annotations

from collections.abc import Sequence

import tilesim as ts
from tilesim.cli import terminal
from tilesim.cli.planning import duration
from tilesim.program.totals import Total, main_layers
from tilesim.vocabulary import percent, step_text

MOST_TOTALS = 8
MOST_STEPS = 5


def show_cycles(plan: ts.Plan) -> None:
    profile = plan.profile
    _show_phases(plan)
    terminal.say()
    if not profile.cycles:
        terminal.say("No step costs any cycles: the plan only streams.")
        return
    terminal.heading("By type of op, with the copies that it causes")
    _show_totals("type", profile.by_type, profile.cycles)
    if profile.by_layer:
        terminal.say()
        terminal.heading("By layer")
        _show_totals("layer", main_layers(profile.steps), profile.cycles)
    terminal.say()
    _show_steps(profile)


def _show_phases(plan: ts.Plan) -> None:
    profile, target = plan.profile, plan.target
    hertz = target.clock_ghz * 1e9
    phases = {
        "compute": profile.compute_cycles,
        "exchange": profile.exchange_cycles,
        "sync": profile.sync_cycles,
        "total": profile.cycles,
    }
    rows = [
        (name, f"{cycles:,}", percent(cycles, profile.cycles), duration(cycles / hertz))
        for name, cycles in phases.items()
    ]
    host = profile.host_cycles
    rows.append(("host streams, besides", f"{host:,}", "", duration(host / hertz)))
    terminal.heading(f"Cycles (estimates; times at {target.clock_ghz:g} GHz)")
    terminal.table(
        ("phase", "cycles", "share", "time"), rows, range(1, 4), ("", "", "", "bold", "dim")
    )
    terminal.say(
        f"{profile.exchange_bytes:,} B cross tiles; {profile.copy_bytes:,} B are copied on a tile."
    )
    if floor := profile.floors.cycles:
        share = percent(floor, profile.cycles)
        terminal.say(f"Floor: {floor:,} cycles ({share}), the arithmetic at the chip's peak rate.")


def _show_totals(what: str, totals: Sequence[Total], whole: int) -> None:
    rows = [_row(total.name, [total], whole) for total in totals[:MOST_TOTALS]]
    if rest := totals[MOST_TOTALS:]:
        rows.append(_row(f"{len(rest):,} more" if rest[1:] else rest[0].name, rest, whole))
    terminal.table((what, "ops", "cycles", "share", "copying", "of peak"), rows, range(1, 6))


def _row(name: str, totals: Sequence[Total], whole: int) -> list[str]:
    cycles = sum(total.cycles for total in totals)
    at_peak = sum(total.peak_cycles for total in totals)
    return [
        name,
        f"{sum(total.ops for total in totals):,}",
        f"{cycles:,}",
        percent(cycles, whole),
        percent(sum(total.copy_cycles for total in totals), cycles),
        percent(at_peak, cycles) if at_peak else "",
    ]


def _show_steps(profile: ts.Profile) -> None:
    costliest = sorted(profile.steps, key=lambda step: -step.cycles)[:MOST_STEPS]
    rows = [
        (
            str(step.index),
            step_text(step),
            f"{step.cycles:,}",
            percent(step.cycles, profile.cycles),
            f"{step.bytes:,}" if step.bytes else "",
        )
        for step in costliest
        if step.cycles
    ]
    terminal.heading(f"Costliest steps, of {len(profile.steps):,}")
    terminal.table(("step", "work", "cycles", "share", "bytes moved"), rows, numbers=(0, 2, 3, 4))
