"""A plan as a notebook shows it: the headline figures, beside the memory of the tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tilesim.cells import cell, escaped
from tilesim.dtypes import Array
from tilesim.text import counted
from tilesim.vocabulary import ALARM, KINDS, size

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

WIDTH, HEIGHT = 384, 160
MOST_COLUMNS = 128


def plan_html(plan: Plan) -> str:
    profile, target = plan.profile, plan.target
    facts = {
        "Plan": f"{plan.strategy} on {target.name}, {counted(target.tiles, 'tile')}",
        "Cycles (estimated)": f"{profile.cycles:,}",
        "Compute": f"{profile.compute_cycles:,}",
        "Exchange": f"{profile.exchange_cycles:,}",
        "Sync": f"{profile.sync_cycles:,}",
        "Exchanged": f"{profile.exchange_bytes:,} B",
        "Fullest tile": f"{profile.max_tile_bytes:,} B of {target.bytes_per_tile:,} B",
        "Fits": "yes" if profile.fits else "no",
    }
    html = cell(facts, [*_memory_chart(plan), *_legend()])
    if not profile.fits:
        style = f"white-space: pre-wrap; border-left: 4px solid {ALARM}; padding-left: 8px"
        html += f'<pre style="{style}">{escaped(profile.memory.overflow())}</pre>\n'
    return html


def _memory_chart(plan: Plan) -> Iterator[str]:
    """Each column shows the fullest of a band of tiles."""
    profile = plan.profile
    tile_bytes = np.array(profile.tile_bytes)
    bands = np.array_split(np.arange(len(tile_bytes)), min(len(tile_bytes), MOST_COLUMNS))
    fullest = [band[tile_bytes[band].argmax()] for band in bands]
    tops = np.cumsum([profile.memory.by_kind[kind][fullest] for kind in KINDS], axis=0)
    scale = HEIGHT / max(profile.max_tile_bytes, 1)

    yield f"<div>Memory across the tiles, up to {size(profile.max_tile_bytes)}</div>"
    yield (
        f'<svg width="{WIDTH}" height="{HEIGHT}" role="img"'
        ' aria-label="Memory on each tile by kind" style="display: block; margin: 4px 0">'
    )
    # Each kind is drawn from the floor, so the highest comes first.
    for style, top in zip(reversed(KINDS.values()), reversed(tops)):
        yield f'<path d="{_stairs(top * scale)}" fill="{style.colour}"/>'
    if not profile.fits:
        limit = HEIGHT - plan.target.bytes_per_tile * scale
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


def _legend() -> Iterator[str]:
    for label, colour in KINDS.values():
        swatch = f'<span style="color: {colour}">■</span>'
        yield f'<span style="white-space: nowrap">{swatch} {label}</span>'
