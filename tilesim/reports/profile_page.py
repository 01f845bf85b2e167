"""The HTML report of one plan."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.display.settings import chosen_options
from tilesim.display.vocabulary import CODE_PARTS, KINDS
from tilesim.hardware.target import Target
from tilesim.layouts.picture import GOLDEN, HUES, Picture, picture
from tilesim.program.profile import Profile, StepProfile
from tilesim.program.timeline import summary
from tilesim.program.totals import Total, grouped_totals, layers_of, main_layers, op_of, type_of
from tilesim.reports import chip_charts, profile_charts, render
from tilesim.reports.charts import HEADROOM, Json, limit_marks
from tilesim.reports.packed_arrays import packed, packed_runs
from tilesim.reports.spans import has_long_loops, steps_in
from tilesim.reports.stages import stages_of
from tilesim.strategies.gains import savings_record

if TYPE_CHECKING:
    from tilesim.compiler.plan import Plan

MOST_COPIES = 20
MOST_LINKED = 4
MOST_TENSORS = 1000
MOST_REPEATS = 2000


def profile_html(plan: Plan, title: str) -> str:
    """One page that needs no other file and no network."""
    profile, target = plan.profile, plan.profile.target
    steps = profile.busy_steps
    timelines, has_merged_loops = _timelines(profile, target)
    groupings = {"Types of op": type_of, "Single ops": op_of}
    charted = [grouped_totals(steps, type_of), grouped_totals(steps, op_of)]
    if profile.by_layer:
        groupings["Layers"] = layers_of
        charted.append(main_layers(steps))
    figures = {
        "memory": [
            profile_charts.memory_by_tile(profile, target, chip) for chip in range(target.chips)
        ],
        "liveness": [profile_charts.liveness(len(profile.steps))],
        "work": [profile_charts.work(target)],
        "timeline": list(timelines.values()),
        "ops": [profile_charts.costliest(totals) for totals in charted],
    }
    if profile.exchange_bytes:
        figures["exchange"] = [profile_charts.exchange(profile, target)]
    links = [step for step in steps if step.kind == "link"]
    if target.chips > 1:
        figures["chip-memory"] = [chip_charts.memory(profile, target)]
    if links:
        figures["pipeline"] = [chip_charts.pipeline(profile)]
    copies = sorted((step for step in steps if step.kind == "copy"), key=lambda step: -step.cycles)
    data = {
        "figures": figures,
        "totals": [_rows(profile, names) for names in groupings.values()],
        "steps": [step.text for step in profile.steps],
        **_work(profile, target),
        **_memory(profile, target),
        **_tensors(plan, copies[:MOST_COPIES]),
    }
    return render.page(
        "profile.html",
        title=title,
        plan=plan,
        profile=profile,
        savings=savings_record(plan.savings, plan.started_from, profile.cycles),
        target=target,
        options=chosen_options(vars(plan.options)),
        groupings=list(groupings),
        has_merged_loops=has_merged_loops,
        timelines=list(timelines),
        timeline_rows=max(len(each["layout"]["yaxis"]["tickvals"]) for each in timelines.values()),
        used_chips=chip_charts.used(profile),
        summary=summary(profile),
        stages=stages_of(profile),
        links=links,
        most_linked=MOST_LINKED,
        copies=copies,
        most_copies=MOST_COPIES,
        places={tensor["name"]: place for place, tensor in enumerate(data["tensors"])},
        data=data,
    )


def _timelines(profile: Profile, target: Target) -> tuple[dict[str, Json], bool]:
    """By title, with whether their loops were too long to draw."""
    if target.chips > 1:
        return chip_charts.timelines(profile, MOST_REPEATS)
    is_merged = has_long_loops(profile, MOST_REPEATS)
    timed = list(steps_in(profile, profile.timing.on_chip.slots, is_merged))
    return {"The run": profile_charts.timeline(timed)}, is_merged


def _rows(profile: Profile, names: Callable[[StepProfile], list[str]]) -> list[Json]:
    members = defaultdict(list)
    for step in profile.steps:
        for name in names(step) if step.busy_cycles else ():
            members[name].append(step.index)
    totals = grouped_totals(profile.steps, names)
    return [{**_row(total, profile), "steps": members[total.name]} for total in totals]


def _work(profile: Profile, target: Target) -> Json:
    """Each step's figures, with a row of its cycles on the tiles of its chip, for one execution."""
    rows, steps = _DistinctRows(), []
    for step in profile.busy_steps:
        cycles = profile.tile_cycles(step.index)[target.tiles_of(step.chip)] // step.times
        figures = {key: getattr(step, key) for key in ("kind", "cycles", "bytes", "times", "chip")}
        steps.append({**figures, "tensors": step.tensors or [step.name], "row": rows.place(cycles)})
    return {"work": steps, "workRuns": packed_runs(rows.rows)}


class _DistinctRows:
    def __init__(self) -> None:
        self.rows: list[Ints] = []
        self._places: dict[bytes, int] = {}

    def place(self, row: Ints) -> int:
        place = self._places.setdefault(hashlib.sha256(row.tobytes()).digest(), len(self.rows))
        if place == len(self.rows):
            self.rows.append(row)
        return place


def _row(total: Total, profile: Profile) -> Json:
    columns = ("name", "ops", "copy_cycles", "copy_share", "peak_use", "exchange_bytes")
    row = {key: getattr(total, key) for key in columns}
    row.update(cycles=total.busy_cycles, share=total.busy_cycles / profile.busy_cycles)
    if profile.overlaps:
        row["run_share"] = total.cycles / profile.cycles
    return row


def _memory(profile: Profile, target: Target) -> Json:
    """Lifetimes and sizes, from which the page works out what is live at any step on any tile."""
    limit = target.bytes_per_tile
    sizes, variables = _DistinctRows(), []
    for variable, first, last in profile.memory.lifetimes():
        variables.append(
            {
                "name": variable.name,
                "kind": variable.kind,
                "steps": [first, last],
                "chip": variable.chip,
                "row": sizes.place(variable.bytes),
                "total": int(variable.bytes.sum()),
            }
        )
    return {
        "tiles": target.tiles,
        "chips": target.chips,
        "stepChips": [sorted({step.from_chip, step.chip}) for step in profile.steps],
        "limit": limit,
        "fullest": profile.memory.fullest_tile,
        "fullestOfChip": np.reshape(profile.tile_bytes, (target.chips, -1)).argmax(axis=1).tolist(),
        "headroom": HEADROOM,
        "limitMarks": [limit_marks(each, each) for each in (limit, limit * target.tiles)],
        "zoomed": profile_charts.memory_view(profile.max_tile_bytes, target),
        "kinds": {kind: style._asdict() for kind, style in KINDS.items()},
        "codeParts": list(CODE_PARTS),
        "variables": variables,
        "runs": packed_runs(sizes.rows),
    }


def _tensors(plan: Plan, copies: list[StepProfile]) -> Json:
    """Tensors and their pictures. Too many are cut to those of `copies`, and the largest."""
    copied = {name for step in copies for name in step.tensors}
    ranked = sorted(plan.tensors, key=lambda tensor: (tensor.name not in copied, -tensor.size))
    shown = set(ranked[:MOST_TENSORS])
    chosen = [tensor for tensor in plan.tensors if tensor in shown]
    layouts = {plan.layout(tensor).key: plan.layout(tensor) for tensor in chosen}
    places = {key: place for place, key in enumerate(layouts)}
    return {
        "tensors": [
            {
                "name": tensor.name,
                "type": f"{plan.dtype(tensor)} {tensor.shape}",
                "chip": plan.chip(tensor),
                "picture": places[plan.layout(tensor).key],
                "explanation": plan.explain(tensor),
            }
            for tensor in chosen
        ],
        "pictures": [_drawing(picture(layout)) for layout in layouts.values()],
        "palette": {"hues": HUES, "turn": GOLDEN},
    }


def _drawing(drawn: Picture) -> Json:
    return {
        "caption": drawn.caption,
        "down": [indices.tolist() for indices in drawn.indices[: drawn.split]],
        "across": [indices.tolist() for indices in drawn.indices[drawn.split :]],
        "tiles": packed(drawn.tiles),
    }
