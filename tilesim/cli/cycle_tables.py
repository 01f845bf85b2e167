"""The part of `tilesim profile` that says where the cycles go."""

from __future__ import annotations

from collections.abc import Sequence

import tilesim as ts
from tilesim.cli import terminal
from tilesim.display.vocabulary import percent, seconds_text
from tilesim.program.totals import Total, main_layers

MOST_TOTALS = 8
MOST_STEPS = 5
WAYS_OFF_THE_CHIP = {
    "cross links": ("link",),
    "go round rings": ("collective",),
    "come from Streaming Memory, or go there": ("prefetch", "fetch", "store"),
}


def show_work(plan: ts.Plan) -> None:
    profile = plan.profile
    if not profile.cycles:
        terminal.say("No step costs any cycles: the plan only streams.")
        return
    terminal.heading("By type of op, with the copies that it causes")
    _show_totals("type", profile.by_type, profile)
    if profile.overlaps:
        terminal.say("Cycles and shares are of the work of all chips and links, which overlaps.")
        terminal.say("'Of run' is the share of the run that is spent waiting for that work.")
    if profile.by_layer:
        terminal.say()
        terminal.heading("By layer")
        _show_totals("layer", main_layers(profile.steps), profile)
    terminal.say()
    _show_steps(profile)


def show_phases(plan: ts.Plan) -> None:
    profile, target = plan.profile, plan.profile.target
    hertz = target.clock_ghz * 1e9
    phases = {
        "compute": profile.compute_cycles,
        "exchange": profile.exchange_cycles,
        "sync": profile.sync_cycles,
        "total": profile.cycles,
    }
    rows = [
        (name, f"{cycles:,}", percent(cycles, profile.cycles), seconds_text(cycles / hertz))
        for name, cycles in phases.items()
    ]
    host = profile.host_cycles
    rows.append(("host streams", f"{host:,}", "", seconds_text(host / hertz)))
    whole = profile.timing.total_cycles
    rows.append(("with the streams", f"{whole:,}", "", seconds_text(profile.total_seconds)))
    terminal.heading(f"Cycles (estimates; times at {target.clock_ghz:g} GHz)")
    terminal.table(
        ("phase", "cycles", "share", "time"), rows, range(1, 4), ("", "", "", "bold", "dim", "")
    )
    terminal.say(
        f"{profile.exchange_bytes:,} B cross tiles; {profile.copy_bytes:,} B are copied on a tile."
    )
    for way, kinds in WAYS_OFF_THE_CHIP.items():
        steps = [step for step in profile.steps if step.kind in kinds]
        if size := sum(step.bytes for step in steps):
            waited = sum(step.cycles for step in steps)
            terminal.say(f"{size:,} B {way}; the run waits {waited:,} cycles for them.")
    if held := profile.streaming_memory_bytes:
        terminal.say(f"Streaming Memory holds {held:,} B of a chip's {target.streaming_bytes:,} B.")
    if floor := profile.floors.cycles:
        rate = "all chips'" if target.chips > 1 else "the chip's"
        share = percent(floor, profile.cycles)
        terminal.say(f"Floor: {floor:,} cycles ({share}), the arithmetic at {rate} peak rate.")


def _show_totals(what: str, totals: Sequence[Total], profile: ts.Profile) -> None:
    rows = [_row(total.name, [total], profile) for total in totals[:MOST_TOTALS]]
    if rest := totals[MOST_TOTALS:]:
        rows.append(_row(f"{len(rest):,} more" if rest[1:] else rest[0].name, rest, profile))
    headers = [what, "ops", "cycles", "share", "copying", "of peak"]
    if profile.overlaps:
        headers.append("of run")
    terminal.table(headers, rows, range(1, len(headers)))


def _row(name: str, totals: Sequence[Total], profile: ts.Profile) -> list[str]:
    cycles = sum(total.busy_cycles for total in totals)
    at_peak = sum(total.peak_cycles for total in totals)
    row = [
        name,
        f"{sum(total.ops for total in totals):,}",
        f"{cycles:,}",
        percent(cycles, profile.busy_cycles),
        percent(sum(total.copy_cycles for total in totals), cycles),
        percent(at_peak, cycles) if at_peak else "",
    ]
    if profile.overlaps:
        row.append(percent(sum(total.cycles for total in totals), profile.cycles))
    return row


def _show_steps(profile: ts.Profile) -> None:
    costliest = sorted(profile.busy_steps, key=lambda step: -step.cycles)[:MOST_STEPS]
    rows = [
        (
            str(step.index),
            step.text,
            f"{step.cycles:,}",
            percent(step.cycles, profile.busy_cycles),
            f"{step.bytes:,}" if step.bytes else "",
        )
        for step in costliest
        if step.cycles
    ]
    terminal.heading(f"Costliest steps, of {len(profile.steps):,}")
    terminal.table(("step", "work", "cycles", "share", "bytes moved"), rows, numbers=(0, 2, 3, 4))
