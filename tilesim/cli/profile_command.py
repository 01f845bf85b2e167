"""`tilesim profile`."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tilesim as ts
from tilesim.base import progress
from tilesim.base.files import writing
from tilesim.cli import terminal
from tilesim.cli.chip_tables import show_chips
from tilesim.cli.cycle_tables import show_phases, show_work
from tilesim.cli.one_plan import Request
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.display.text import counted, indented_json
from tilesim.display.vocabulary import CODE_PARTS, percent, tile_text

MOST_VARIABLES = 5
CHART_COLUMNS, CHART_ROWS = 56, 4


def profile(request: Request, as_json: bool, html: Path | None, trace: Path | None) -> Status:
    require_writable(html, trace)
    with working():
        plan, title = request.planned()
        documents = _documents(plan, title, html, trace)
    for path, text in documents:
        with writing(path) as file:
            file.write(text.encode(errors="backslashreplace"))
    if as_json:
        terminal.write(indented_json({"format": 1, **plan.profile.to_dict()}, 2) + "\n")
    else:
        terminal.heading(title)
        if note := plan.profile.members_note():
            terminal.say(note)
        by_chip = [show_chips] if plan.profile.target.chips > 1 else []
        for show in (show_phases, *by_chip, show_work, _show_memory, _show_fullest_tile):
            terminal.say()
            show(plan)
    for path, _ in documents:
        terminal.note(f"Wrote {path}")
    if not plan.profile.fits:
        terminal.note(plan.profile.memory.overflow())
        return Status.NOT_MET
    return Status.FINE


def _documents(
    plan: ts.Plan, title: str, html: Path | None, trace: Path | None
) -> list[tuple[Path, str]]:
    documents = []
    if html:
        from tilesim.reports import profile_html

        progress.report("Drawing the report")
        documents.append((html, profile_html(plan, title)))
    if trace:
        from tilesim.reports import chrome_trace

        documents.append((trace, json.dumps(chrome_trace(plan))))
    return documents


def _show_memory(plan: ts.Plan) -> None:
    profile = plan.profile
    terminal.heading("Memory across tiles")
    for line in memory_chart(profile.tile_bytes, terminal.blocks(), plan.profile.target.chips):
        terminal.say(line)
    mean = round(profile.total_bytes / profile.target.all_tiles)
    terminal.say(
        f"Least {min(profile.tile_bytes):,} B, mean {mean:,} B, in all {profile.total_bytes:,} B."
    )
    floor = profile.floors.max_tile_bytes
    terminal.say(
        f"Floor: {floor:,} B a tile, the tensors that must be live at once, spread evenly."
    )
    if floor > plan.target.bytes_per_tile:
        terminal.say("That is over the limit, so no strategy can make it fit.")


def memory_chart(tile_bytes: Sequence[int], blocks: str, chips: int = 1) -> list[str]:
    """Columns from zero to the fullest tile. Each shows the fullest of a band of a chip's tiles."""
    tiles, top, levels = len(tile_bytes), max(tile_bytes), len(blocks) - 1
    columns = min(tiles // chips, max(CHART_COLUMNS // chips, 1))  # for each chip
    by_chip = np.reshape(tile_bytes, (chips, -1))
    bands = [band for sizes in by_chip for band in np.array_split(sizes, columns)]
    heights = [math.ceil(int(band.max()) * CHART_ROWS * levels / (top or 1)) for band in bands]
    thickness = max(CHART_COLUMNS // len(bands), 1)
    labels = [f"{top:,} B", *[""] * (CHART_ROWS - 2), "0 B"]
    margin = len(labels[0])
    lines = []
    for label, row in zip(labels, reversed(range(CHART_ROWS))):
        bars = (blocks[min(max(height - row * levels, 0), levels)] for height in heights)
        lines.append(f"{label:>{margin}} |{''.join(bar * thickness for bar in bars)}")
    ruler = "tile 0"
    if chips > 1:
        ruler = _chip_ruler(chips, thickness * columns)
    elif tiles > 1:
        ruler += f"tile {tiles - 1:,}".rjust(thickness * len(bands) - len(ruler))
    return [*lines, f"{'':{margin}}  {ruler}"]


def _chip_ruler(chips: int, width: int) -> str:
    """A name at the first column of each chip, or of as many as there is room for."""
    stride = math.ceil(len(f"chip {chips - 1} ") / width)
    return "".join(f"chip {chip}".ljust(stride * width) for chip in range(0, chips, stride))


def _show_fullest_tile(plan: ts.Plan) -> None:
    profile, memory, limit = plan.profile, plan.profile.memory, plan.target.bytes_per_tile
    tile, used = memory.fullest_tile, profile.max_tile_bytes
    step = profile.steps[int(memory.peak_steps[tile])]
    live = memory.live(step.index, tile)
    parts = []
    for kind, size in memory.fullest_by_kind().items():
        parts.append((kind.replace("_", " "), size))
        if kind == "code_and_stack":
            parts += [
                (f"  {CODE_PARTS[part].label.lower()}", int(sizes[tile]))
                for part, sizes in memory.code.items()
            ]
        variables = [variable for variable in live if variable.kind == kind]
        parts += [(f"  {each.name!r}", each.bytes) for each in variables[:MOST_VARIABLES]]
        if rest := variables[MOST_VARIABLES:]:
            parts.append((f"  {counted(len(rest), 'other')}", sum(each.bytes for each in rest)))
    where = tile_text(tile, plan.target.tiles, plan.profile.target.chips)
    verdict = "fits" if profile.fits else "does not fit"
    terminal.heading(
        f"Fullest tile: {where}, with {used:,} B of {limit:,} B ({percent(used, limit)}): {verdict}"
    )
    terminal.say(f"At its peak, step {step.index}, {step.work_text}:")
    rows = [(name, f"{size:,}", percent(size, used)) for name, size in parts if size]
    terminal.table(("holds", "bytes", "share"), rows, numbers=(1, 2))
