"""The charts of a profile: memory, liveness, the timeline, ops and exchange."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from tilesim.dtypes import Ints
from tilesim.hardware.target import Target
from tilesim.program.profile import Profile, StepProfile
from tilesim.reports import charts
from tilesim.reports.charts import BYTES_AXIS, CYCLES_AXIS, Json, axis, figure, literal
from tilesim.reports.spans import spans
from tilesim.vocabulary import ALARM, KINDS, PHASES, size

MOST_OPS = 12
EXCHANGE_BANDS = 128
HEADROOM = 1.1
HEAT = ("#fdecc8", "#f8b95c", "#e8702a", "#b02f45", "#4a1466")


def memory_by_tile(profile: Profile, target: Target) -> Json:
    limit = target.bytes_per_tile
    chart = _stacked_kinds(profile.memory.by_kind, "Tile")
    chart["layout"]["yaxis"]["range"] = [0, HEADROOM * max(limit, profile.max_tile_bytes)]
    chart["layout"]["shapes"] = [_limit_line(limit)]
    return chart


def liveness(live: Mapping[str, Ints], limit: int) -> Json:
    """Bytes of each kind over the steps. The limit shows only where the data comes near it."""
    chart = _stacked_kinds(live, "Step")
    peak = int(np.sum(list(live.values()), axis=0).max())
    chart["layout"]["yaxis"]["range"] = [0, HEADROOM * max(peak, 1)]
    chart["layout"]["shapes"] = [_limit_line(limit)] if limit < HEADROOM * peak else []
    return chart


def timeline(profile: Profile) -> Json:
    lanes: dict[str, list[tuple[int, int, StepProfile]]] = {phase: [] for phase in PHASES}
    now = 0
    for step in profile.steps:
        for phase, cycles in spans(step):
            if phase in lanes:
                lanes[phase].append((now, cycles, step))
                now += cycles
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": PHASES[phase].label,
            "base": [start for start, _, _ in lane],
            "x": [cycles for _, cycles, _ in lane],
            "y": [row] * len(lane),
            "width": 0.72,
            "marker": {
                "color": PHASES[phase].colour,
                "opacity": [
                    0.45 if phase == "compute" and step.kind == "copy" else 1 for *_, step in lane
                ],
            },
            "hovertext": [f"{_described(step)}<br>{cycles:,} cycles" for _, cycles, step in lane],
            "hoverinfo": "text",
        }
        for row, (phase, lane) in enumerate(lanes.items())
    ]
    return figure(
        traces,
        barmode="overlay",
        showlegend=False,
        xaxis=axis("Cycles", CYCLES_AXIS, range=[0, max(now, 1)]),
        yaxis=charts.named_rows([style.label for style in PHASES.values()]),
    )


def cycles_by(profile: Profile, attribute: str) -> Json:
    """The costliest groups of steps that share an attribute, each split into its phases."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for step in profile.steps:
        if step.cycles:
            groups[getattr(step, attribute)].update(
                {f"{phase}_cycles": cycles for phase, cycles in spans(step)}
            )
    rows = sorted(groups.items(), key=lambda row: -row[1].total())
    if rest := rows[MOST_OPS:]:
        rows[MOST_OPS:] = [(f"{len(rest):,} more", sum((row[1] for row in rest), Counter()))]
    return figure(
        charts.phase_bars([dict(cycles) for _, cycles in rows]),
        barmode="stack",
        hovermode="y unified",
        xaxis=axis("Cycles", CYCLES_AXIS),
        yaxis=charts.named_rows([literal(name) for name, _ in rows], least=MOST_OPS // 2),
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
    ticks = range(0, len(bands), -(-len(bands) // 8))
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


def _stacked_kinds(sizes: Mapping[str, Ints], across: str) -> Json:
    """Stacked staircases, which stay quick where a bar for each tile would not."""
    count = len(next(iter(sizes.values())))
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": label,
            "stackgroup": "kinds",
            # A point beyond each end gives the first and the last stair their full width.
            "x0": -1,
            "y": np.pad(sizes[kind], 1, "edge").tolist(),
            "line": {"shape": "hvh", "width": 0, "color": colour},
            "fillcolor": colour,
            "hovertemplate": "%{y:,} B",
        }
        for kind, (label, colour) in KINDS.items()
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


def _limit_line(limit: int) -> Json:
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": limit,
        "y1": limit,
        "line": {"color": ALARM, "width": 1.5, "dash": "dash"},
        "label": {"text": f"Limit: {limit:,} B", "textposition": "end", "font": {"color": ALARM}},
    }


def _described(step: StepProfile) -> str:
    head = f"<b>Step {step.index:,}</b>: {literal(step.op)} {literal(step.name)}"
    if step.kind != "copy":
        return head
    return f"{head}<br>Copy of {literal(', '.join(step.tensors))}, {step.bytes:,} B"
