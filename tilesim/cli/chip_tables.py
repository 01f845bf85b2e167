"""The part of `tilesim profile` that says how several chips share the work."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import tilesim as ts
from tilesim.cli import terminal
from tilesim.display.vocabulary import percent
from tilesim.program.timeline import Bar, Phase, phases_of, summary

PICTURE_COLUMNS = 64


def show_chips(plan: ts.Plan) -> None:
    profile, limit = plan.profile, plan.target.bytes_per_tile
    used = [chip for chip in profile.chips if chip.used]
    rows = [
        (
            str(chip.chip),
            f"{chip.max_tile_bytes:,}",
            percent(chip.max_tile_bytes, limit),
            f"{chip.busy_cycles:,}",
            percent(chip.busy_cycles, profile.cycles),
            percent(chip.idle_cycles, profile.cycles),
            f"{chip.sent_bytes:,}",
            f"{chip.received_bytes:,}",
        )
        for chip in used
    ]
    headers = ("chip", "fullest B", "full", "busy cycles", "busy", "idle", "sent B", "received B")
    styles = ["yellow" if chip.max_tile_bytes > limit else "" for chip in used]
    terminal.heading("By chip")
    terminal.table(headers, rows, range(len(headers)), styles)
    if unused := profile.unused_chips_note():
        terminal.say(unused)
    terminal.say()
    terminal.heading(summary(profile))
    if len(used) > 1 and profile.cycles:
        for line in picture(phases_of(profile), [chip.chip for chip in used], terminal.blocks()):
            terminal.say(line)


def picture(phases: Sequence[Phase], chips: Sequence[int], blocks: str) -> list[str]:
    """Chips against time. A column is as high as the share of its time in which the row is busy."""
    labels = [phase.label if phases[1:] else "" for phase in phases]
    widths = _widths(phases, labels)
    rows: dict[str, int | None] = {f"chip {chip}": chip for chip in chips}
    rows["links"] = None
    margin = max(map(len, rows))
    ruler = " ".join(label.ljust(width) for label, width in zip(labels, widths))
    lines = [f"{'':{margin}}  {ruler}"] if phases[1:] else []
    for name, chip in rows.items():
        strips = []
        for phase, width in zip(phases, widths):
            bars = [bar for bar, _ in phase.bars if _row(bar) == chip]
            shares = _busy_shares(bars, phase.cycles, width)
            strips.append("".join(blocks[math.ceil(each * (len(blocks) - 1))] for each in shares))
        lines.append(f"{name:>{margin}} |{'|'.join(strips)}|")
    return lines


def _row(bar: Bar) -> int | None:
    return bar.chip if bar.receiver is None else None


def _widths(phases: Sequence[Phase], labels: Sequence[str]) -> list[int]:
    """In proportion to their cycles, but a short phase is stretched to the width of its label."""
    whole = sum(phase.cycles for phase in phases)
    widths = [max(len(label), 1) for label in labels]
    while sum(widths) < PICTURE_COLUMNS:
        lacking = [
            PICTURE_COLUMNS * each.cycles / whole - width for each, width in zip(phases, widths)
        ]
        widths[int(np.argmax(lacking))] += 1
    return widths


def _busy_shares(bars: Sequence[Bar], cycles: int, width: int) -> list[float]:
    """For each of `width` equal columns. Bars that start together, as links do, count once."""
    ends: dict[int, int] = {}
    for bar in bars:
        ends[bar.start] = max(ends.get(bar.start, 0), bar.start + bar.cycles)
    # Time is counted in parts of a cycle, so that the columns have whole edges.
    return [
        sum(
            max(min(end * width, edge + cycles) - max(start * width, edge), 0)
            for start, end in ends.items()
        )
        / cycles
        for edge in range(0, cycles * width, cycles)
    ]
