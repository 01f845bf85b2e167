"""The charts of several chips: their memory, the pipeline, and the steps of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tilesim.display.vocabulary import KINDS, PHASES, WORK, micro_batches_text
from tilesim.hardware.target import Target
from tilesim.program.profile import Profile, StepProfile
from tilesim.program.timeline import Bar, Beat, parts_of, phases_of
from tilesim.reports import charts
from tilesim.reports.charts import BYTES_AXIS, CYCLES_AXIS, HEADROOM, Json, axis, figure
from tilesim.reports.profile_charts import described
from tilesim.reports.spans import has_long_loops, spans, steps_in

SHADE = "rgba(128, 140, 160, 0.16)"  # shows on white and on black
Placed = tuple[int, int, int, str]  # a bar's row, start, cycles and tooltip


def memory(profile: Profile, target: Target) -> Json:
    """The fullest tile of each chip that is used, by kind."""
    by_chip = np.reshape(profile.tile_bytes, (target.chips, -1))
    chips = used(profile)
    fullest = [chip * target.tiles + int(by_chip[chip].argmax()) for chip in chips]
    names = [f"Chip {chip}" for chip in chips]
    traces = [
        charts.row_bars(label, colour, profile.memory.by_kind[kind][fullest].tolist(), "B", names)
        for kind, (label, colour) in KINDS.items()
    ]
    limit, most = target.bytes_per_tile, profile.max_tile_bytes
    top = HEADROOM * max(limit if 2 * most > limit else 0, most, 1)
    return figure(
        traces,
        barmode="stack",
        margin={"t": 32},
        legend={"yref": "container", "y": 0},
        xaxis={**BYTES_AXIS, "range": [0, top]},
        yaxis=charts.named_rows(names),
        **charts.limit_marks(limit, top, "x"),
    )


def pipeline(profile: Profile) -> Json:
    """Chips against time, with the full beats drawn once."""
    chips, phases = used(profile), phases_of(profile)
    placed: dict[str, list[Placed]] = defaultdict(list)
    shapes, middles, now = [], [], 0
    for number, phase in enumerate(phases):
        for bar, beat in phase.bars:
            row = chips.index(bar.chip) if bar.receiver is None else len(chips)
            placed[bar.kind].append((row, now + bar.start, bar.cycles, _tooltip(bar, beat)))
        if number % 2:
            extent = {"x0": now, "x1": now + phase.cycles, "yref": "paper", "y0": 0, "y1": 1}
            shapes.append(
                {
                    **extent,
                    "type": "rect",
                    "fillcolor": SHADE,
                    "line": {"width": 0},
                    "layer": "below",
                }
            )
        middles.append(now + phase.cycles / 2)
        now += phase.cycles
    # A thin edge parts the beats, until there are so many that it would hide them.
    edge = {"color": SHADE, "width": 1 if len(chips) <= 8 else 0}
    across = axis("Cycles", CYCLES_AXIS)
    if profile.pipeline:
        across = {
            "tickvals": middles,
            "ticktext": [each.label for each in phases],
            "showgrid": False,
        }
    return figure(
        [_bars(*WORK[kind], placed[kind], line=edge) for kind in WORK if placed[kind]],
        barmode="overlay",
        shapes=shapes,
        xaxis={**across, "range": [0, max(now, 1)]},
        yaxis=charts.named_rows([*(f"Chip {chip}" for chip in chips), "Links"]),
    )


def timelines(profile: Profile, most_repeats: int) -> tuple[dict[str, Json], bool]:
    """By title, with whether their loops were too long to draw."""
    (before, beats, after, end), chips = parts_of(profile), used(profile)
    is_merged = has_long_loops(profile, most_repeats)
    if beats is None:
        return {"The run": _by_chip(steps_in(profile, before, is_merged), chips)}, is_merged
    placed: dict[str, list[Placed]] = defaultdict(list)
    for row, stage in enumerate(beats.stages):
        steps = list(steps_in(profile, stage.slots, is_merged))
        for link in beats.links[row : row + 1]:
            steps += steps_in(profile, link.slots, is_merged, stage.cycles)
        for step in steps:
            _place(step, row, placed)
    rows = [f"Stage {stage}, chip {chip}" for stage, chip in enumerate(beats.pipeline.chips)]
    figures = {"The pipeline": _timeline(placed, rows)}
    for title, slots, offset in (("Before it", before, 0), ("After it", after, -end)):
        if any(slot.work.cycles for slot in slots):
            figures[title] = _by_chip(steps_in(profile, slots, is_merged, offset), chips)
    return figures, is_merged


def _by_chip(steps: Iterable[StepProfile], chips: list[int]) -> Json:
    placed: dict[str, list[Placed]] = defaultdict(list)
    for step in steps:
        _place(step, len(chips) if step.kind == "link" else chips.index(step.chip), placed)
    return _timeline(placed, [*(f"Chip {chip}" for chip in chips), "Links"])


def _place(step: StepProfile, row: int, placed: dict[str, list[Placed]]) -> None:
    for phase, start, cycles in spans(step):
        placed[phase].append((row, start, cycles, f"{described(step)}<br>{cycles:,} cycles"))


def used(profile: Profile) -> list[int]:
    return [chip.chip for chip in profile.chips if chip.used]


def _timeline(placed: dict[str, list[Placed]], rows: Sequence[str]) -> Json:
    return figure(
        [_bars(*style, placed[phase], line={"width": 0}) for phase, style in PHASES.items()],
        barmode="overlay",
        xaxis=axis("Cycles", CYCLES_AXIS),
        yaxis=charts.named_rows(rows),
    )


def _bars(name: str, colour: str, placed: Sequence[Placed], line: Json) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "y": [row for row, _, _, _ in placed],
        "base": [start for _, start, _, _ in placed],
        "x": [cycles for _, _, cycles, _ in placed],
        "hovertext": [tooltip for _, _, _, tooltip in placed],
        "hoverinfo": "text",
        "width": 0.72,
        "marker": {"color": charts.true_to_width(colour), "line": line},
    }


def _tooltip(bar: Bar, beat: Beat) -> str:
    head = f"Chip {bar.chip}" + ("" if bar.receiver is None else f" to chip {bar.receiver}")
    lines = [f"<b>{head}</b>", f"{bar.cycles:,} cycles" + (" each" if beat.times > 1 else "")]
    if bar.stage is not None:
        lines.insert(1, f"Stage {bar.stage}, {micro_batches_text(beat.micro_batches(bar.stage))}")
    return "<br>".join(lines)
