"""The charts of a profile: memory, liveness, the timeline, ops and exchange."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.display.vocabulary import (
    CODE_PARTS,
    KINDS,
    ON_TILE_COPY,
    PHASES,
    Style,
    size,
)
from tilesim.hardware.target import Target
from tilesim.program.profile import Profile, StepProfile
from tilesim.program.totals import Total
from tilesim.reports import charts
from tilesim.reports.charts import BYTES_AXIS, CYCLES_AXIS, HEADROOM, Json, axis, figure
from tilesim.reports.labels import labels, whole
from tilesim.reports.spans import spans

MOST_OPS = 12
EXCHANGE_BANDS = 128
WORK_KINDS = {"compute": PHASES["compute"], "copy": Style("Copies", PHASES["exchange"].colour)}
HEAT = ("#fdecc8", "#f8b95c", "#e8702a", "#b02f45", "#4a1466")


def memory_by_tile(profile: Profile, target: Target, chip: int) -> Json:
    """All chips have one scale."""
    kinds = {**profile.memory.code, **profile.memory.by_kind}
    sizes = {kind: held[target.tiles_of(chip)] for kind, held in kinds.items()}
    del sizes["code_and_stack"]
    chart = _stacked_kinds(sizes, target.tiles, "Tile")
    chart["layout"]["showlegend"] = False  # the chosen tile's table names the kinds
    chart["layout"].update(memory_view(max(target.bytes_per_tile, profile.max_tile_bytes), target))
    return chart


def memory_view(most: int, target: Target) -> Json:
    """What differs in that chart's layout when it shows up to `most` bytes."""
    top = HEADROOM * max(most, 1)
    return {
        "yaxis": axis("Memory", BYTES_AXIS, fixedrange=True, range=[0, top]),
        **charts.limit_marks(target.bytes_per_tile, top),
    }


def liveness(steps: int) -> Json:
    """Without data, which the page works out for the chosen tile."""
    kinds = {kind: np.zeros(1, np.int64) for kind in KINDS if kind != "gaps"}
    return _stacked_kinds(kinds, steps, "Step")


def timeline(steps: Sequence[StepProfile]) -> Json:
    lanes: dict[str, list[tuple[int, int, StepProfile]]] = {phase: [] for phase in PHASES}
    for step in steps:
        for phase, start, cycles in spans(step):
            lanes[phase].append((start, cycles, step))
    end = max((step.start + step.cycles for step in steps), default=0)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": PHASES[phase].label,
            "base": [start for start, _, _ in lane],
            "x": [cycles for _, cycles, _ in lane],
            "y": [row] * len(lane),
            "width": 0.72,
            "marker": {"color": [_colour(phase, step) for *_, step in lane]},
            "hovertext": [f"{described(step)}<br>{cycles:,} cycles" for _, cycles, step in lane],
            "hoverinfo": "text",
        }
        for row, (phase, lane) in enumerate(lanes.items())
    ]
    return figure(
        traces,
        barmode="overlay",
        showlegend=False,
        xaxis=axis("Cycles", CYCLES_AXIS, range=[0, max(end, 1)]),
        yaxis=charts.named_rows([style.label for style in PHASES.values()]),
    )


def _colour(phase: str, step: StepProfile) -> str:
    style = ON_TILE_COPY if phase == "compute" and step.kind == "copy" else PHASES[phase]
    return charts.true_to_width(style.colour)


def work(target: Target) -> Json:
    """Cycles across the tiles of all chips. The page works them out for the chosen steps."""
    sizes = dict.fromkeys(WORK_KINDS, np.zeros(1, np.int64))
    across = "Tile, chip by chip" if target.chips > 1 else "Tile"
    chart = _stacked_kinds(sizes, target.all_tiles, across, WORK_KINDS, "cycles")
    chart["layout"]["yaxis"] = axis("Cycles", CYCLES_AXIS, fixedrange=True)
    return chart


def costliest(totals: Sequence[Total]) -> Json:
    """A bar for all the rest would flatten these, so that is left to the table."""
    totals = totals[:MOST_OPS]
    names = [total.name for total in totals]
    return figure(
        charts.phase_bars([vars(total) for total in totals], names),
        barmode="stack",
        xaxis=axis("Cycles", CYCLES_AXIS),
        yaxis=charts.named_rows(labels(names), least=MOST_OPS // 2),
    )


def exchange(profile: Profile, target: Target) -> Json:
    """A heat map on a logarithmic scale, for a profile that exchanges something."""
    matrix = profile.exchange_matrix(EXCHANGE_BANDS).tolist()
    firsts = [-(-band * target.tiles // len(matrix)) for band in range(len(matrix) + 1)]
    bands = [
        f"{first}-{end - 1}" if end - first > 1 else str(first)
        for first, end in itertools.pairwise(firsts)
    ]
    sizes = [sent for row in matrix for sent in row if sent > 0]
    low = math.floor(math.log10(min(sizes)))
    high = max(math.ceil(math.log10(max(sizes))), low + 1)
    decades = list(range(low, high + 1))
    heat = {
        "type": "heatmap",
        "x": bands,
        "y": bands,
        "z": [[round(math.log10(sent), 2) if sent > 0 else None for sent in row] for row in matrix],
        "zmin": low,
        "zmax": high,
        "customdata": matrix,
        "colorscale": [[at / (len(HEAT) - 1), colour] for at, colour in enumerate(HEAT)],
        "colorbar": {
            "tickvals": decades,
            "ticktext": [size(10**decade) for decade in decades],
            "thickness": 12,
            "outlinewidth": 0,
        },
        "hoverongaps": False,
        "hovertemplate": "From %{y} to %{x}<br>%{customdata:,} B<extra></extra>",
    }
    ticks = range(0, len(bands), -(-len(bands) // 4))
    side = {
        "type": "category",
        "tickvals": list(ticks),
        "ticktext": [f"{firsts[band]:,}" for band in ticks],
        "showgrid": False,
        "showline": True,
        "mirror": True,
    }
    return figure(
        [heat],
        xaxis=axis("Receiving tile", side),
        yaxis=axis("Sending tile", side, autorange="reversed"),
    )


def _stacked_kinds(
    sizes: Mapping[str, Ints],
    count: int,
    across: str,
    styles: Mapping[str, Style] = CODE_PARTS | KINDS,
    unit: str = "B",
) -> Json:
    """Stacked staircases, which stay quick where a bar for each tile would not."""
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": label,
            "meta": kind,
            "stackgroup": "kinds",
            # A point beyond each end gives the first and the last stair their full width.
            "x0": -1,
            "y": np.pad(sizes[kind], 1, "edge").tolist(),
            "line": {"shape": "hvh", "width": 0, "color": colour},
            "fillcolor": colour,
            "hovertemplate": f"%{{y:,}} {unit}",
        }
        for kind, (label, colour) in styles.items()
        if kind in sizes
    ]
    ends = {"range": [-0.5, count - 0.5], "minallowed": -0.5, "maxallowed": count - 0.5}
    whole_ticks = {"dtick": 1} if count < 12 else {}
    return figure(
        traces,
        hovermode="x unified",
        xaxis=axis(across, ends, tickformat=",d", showgrid=False, **whole_ticks),
        yaxis=axis("Memory", BYTES_AXIS, fixedrange=True),
    )


def described(step: StepProfile) -> str:
    moved = f"<br>{step.bytes:,} B moved" if step.bytes else ""
    return f"<b>Step {step.index:,}</b><br>{whole(step.text)}{moved}"
