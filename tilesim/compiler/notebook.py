"""A plan as a notebook shows it: the headline figures, beside the memory of the tiles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.display.cells import cell, escaped
from tilesim.display.settings import hardware_text
from tilesim.display.vocabulary import ALARM, KINDS, WORK, Style, percent, size
from tilesim.hardware.target import Target
from tilesim.program.profile import Profile
from tilesim.program.timeline import phases_of, summary

WIDTH, HEIGHT = 384, 160
MOST_COLUMNS = 128
ROW_HEIGHT, MARGIN = 18, 48


def plan_html(profile: Profile, target: Target, strategy: str) -> str:
    facts = {
        "Plan": f"{strategy} on {target.name}, {hardware_text(target.tiles, target.chips)}",
        "Cycles (estimated)": f"{profile.cycles:,}",
        "Compute": f"{profile.compute_cycles:,}",
        "Exchange": f"{profile.exchange_cycles:,}",
        "Sync": f"{profile.sync_cycles:,}",
        "Exchanged": f"{profile.exchange_bytes:,} B",
        "Fullest tile": f"{profile.max_tile_bytes:,} B of {target.bytes_per_tile:,} B",
        "Fits": "yes" if profile.fits else "no",
    }
    html = cell(facts, [*_memory_chart(profile, target), *_legend(KINDS.values())])
    if target.chips > 1:
        html += cell(_chip_facts(profile), _pipeline(profile))
    if not profile.fits:
        style = f"white-space: pre-wrap; border-left: 4px solid {ALARM}; padding-left: 8px"
        html += f'<pre style="{style}">{escaped(profile.memory.overflow())}</pre>\n'
    return html


def _memory_chart(profile: Profile, target: Target) -> Iterator[str]:
    """Each column shows the fullest of a band of one chip's tiles."""
    tile_bytes = np.array(profile.tile_bytes)
    by_chip = np.arange(target.all_tiles).reshape(target.chips, -1)
    columns = min(target.tiles, MOST_COLUMNS // target.chips)
    bands = [band for tiles in by_chip for band in np.array_split(tiles, columns)]
    fullest = [band[tile_bytes[band].argmax()] for band in bands]
    tops = np.cumsum([profile.memory.by_kind[kind][fullest] for kind in KINDS], axis=0)
    scale = HEIGHT / max(profile.max_tile_bytes, 1)

    order = ", chip by chip" if target.chips > 1 else ""
    yield f"<div>Memory across the tiles{order}, up to {size(profile.max_tile_bytes)}</div>"
    yield (
        f'<svg width="{WIDTH}" height="{HEIGHT}" role="img"'
        ' aria-label="Memory on each tile by kind" style="display: block; margin: 4px 0">'
    )
    # Each kind is drawn from the floor, so the highest comes first.
    for style, top in zip(reversed(KINDS.values()), reversed(tops)):
        yield f'<path d="{_stairs(top * scale)}" fill="{style.colour}"/>'
    if target.chips > 1:
        yield _rules([WIDTH * chip / target.chips for chip in range(1, target.chips)], HEIGHT)
    if not profile.fits:
        limit = HEIGHT - target.bytes_per_tile * scale
        yield (
            f'<path d="M0 {limit:.1f}H{WIDTH}" stroke="{ALARM}"'
            ' stroke-width="2" stroke-dasharray="6 4"/>'
        )
    yield "</svg>"


def _stairs(heights: Array) -> str:
    """The SVG path round columns of equal width."""
    ends = np.linspace(0, WIDTH, len(heights) + 1)[1:]
    steps = "".join(f"V{HEIGHT - height:.1f}H{end:.0f}" for height, end in zip(heights, ends))
    return f"M0 {HEIGHT}{steps}V{HEIGHT}Z"


def _chip_facts(profile: Profile) -> dict[str, str]:
    facts = {
        f"Chip {chip.chip}": (
            f"{percent(chip.busy_cycles, profile.cycles)} busy,"
            f" {percent(chip.idle_cycles, profile.cycles)} idle,"
            f" {size(chip.max_tile_bytes)} on a tile, sends {size(chip.sent_bytes)}"
        )
        for chip in profile.chips
        if chip.used
    }
    return {**facts, "Over the links": f"{profile.link_bytes:,} B"}


def _pipeline(profile: Profile) -> Iterator[str]:
    """Chips against time, with the full beats drawn once."""
    yield f"<div>{summary(profile)} {profile.members_note()} {profile.unused_chips_note()}</div>"
    chips, phases = [chip.chip for chip in profile.chips if chip.used], phases_of(profile)
    if len(chips) < 2 or not phases:
        return
    names = [*(f"chip {chip}" for chip in chips), "links"]
    height = ROW_HEIGHT * len(names)
    scale = (WIDTH - MARGIN) / sum(phase.cycles for phase in phases)
    paths, edges = dict.fromkeys(WORK, ""), [float(MARGIN)]
    for phase in phases:
        for bar, _ in phase.bars:
            row = chips.index(bar.chip) if bar.receiver is None else len(chips)
            left, width = edges[-1] + bar.start * scale, bar.cycles * scale
            outline = f"h{width:.2f}v{ROW_HEIGHT - 4}h-{width:.2f}z"
            paths[bar.kind] += f"M{left:.2f} {row * ROW_HEIGHT + 2}{outline}"
        edges.append(edges[-1] + phase.cycles * scale)
    yield (
        f'<svg width="{WIDTH}" height="{height}" role="img" fill="currentColor"'
        ' aria-label="When each chip is at work" style="display: block; margin: 4px 0">'
    )
    for row, name in enumerate(names, 1):
        yield f'<text y="{row * ROW_HEIGHT - 5}">{name}</text>'
    drawn = [kind for kind in WORK if paths[kind]]
    for kind in drawn:
        yield f'<path d="{paths[kind]}" fill="{WORK[kind].colour}"/>'
    yield _rules(edges, height)
    yield "</svg>"
    if profile.pipeline:
        labels = " | ".join(phase.label for phase in phases)
        yield f"<div>Between the lines, with equal beats drawn once: {labels}</div>"
    yield from _legend(WORK[kind] for kind in drawn)


def _rules(places: Iterable[float], height: int) -> str:
    lines = "".join(f"M{place:.1f} 0V{height}" for place in places)
    return f'<path d="{lines}" stroke="currentColor" stroke-opacity="0.6"/>'


def _legend(styles: Iterable[Style]) -> Iterator[str]:
    for label, colour in styles:
        swatch = f'<span style="color: {colour}">■</span>'
        yield f'<span style="white-space: nowrap">{swatch} {label}</span>'
