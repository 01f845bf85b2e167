"""The HTML report of a sweep: strategies side by side, and across tile counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from tilesim import verdicts
from tilesim.program.profile import SCALARS
from tilesim.reports import charts, rendering
from tilesim.reports.charts import BYTES_AXIS, CYCLES_AXIS, Json, axis, figure, literal
from tilesim.settings import setting_of
from tilesim.text import counted
from tilesim.vocabulary import ALARM, KINDS, PHASES

LINE_COLOURS = ("#66758a", "#ee8a2b", "#3572c6", "#1f9488", "#8f62c9", "#c9518f", "#8a9a1f")
# Strategies often tie, and a solid line would hide the one beneath it.
LINE_DASHES = ("solid", "dash", "dot", "dashdot")


class Measure(NamedTuple):
    title: str
    unit: str
    axis: Json


MEASURES = {
    "cycles": Measure("Cycles", "cycles", CYCLES_AXIS),
    "max_tile_bytes": Measure("Fullest tile", "B", BYTES_AXIS),
    "exchange_bytes": Measure("Exchanged", "B", BYTES_AXIS),
}


@dataclass(frozen=True)
class Contest:
    """The cases that differ in nothing but their strategy."""

    label: str
    cases: list[Json]

    @property
    def best(self) -> int | None:
        return verdicts.winning_cycles(self.cases)

    def verdict(self, case: Json) -> str:
        return verdicts.verdict(case, self.cases)


def compare_html(results: list[dict[str, Any]]) -> str:
    """One offline page, from the results of `tilesim compare --json`."""
    cases = [_case(result) for result in results]
    studies = _grouped(cases, lambda case: case["study"])
    contests = [
        Contest(*group)
        for study in studies.values()
        for group in _grouped(study, _contest_label).items()
    ]
    priced = _grouped((c for c in cases if c["error"] is None), lambda case: case["study"])
    sweeps = {
        label: study for label, study in priced.items() if len({c["tiles"] for c in study}) > 1
    }
    strategies = list(dict.fromkeys(case["strategy"] for case in cases))
    figures = {}
    for field in MEASURES:
        figures[f"beside-{field}"] = [_side_by_side(contest, field) for contest in contests]
        figures[f"across-{field}"] = [_across(each, field, strategies) for each in sweeps.values()]
    by_verdict: dict[str, list[str]] = {name: [] for name in get_args(verdicts.Verdict)}
    for contest in contests:
        for case in contest.cases:
            by_verdict[contest.verdict(case)].append(case["strategy"])
    return rendering.page(
        "compare.html",
        title="Strategies compared",
        measures=MEASURES,
        contests=contests,
        sweeps=list(sweeps),
        strategies=strategies,
        by_verdict=by_verdict,
        count=len(cases),
        data={"figures": figures},
    )


def _case(result: Json) -> Json:
    """A result with every key present, and no figures if it failed."""
    error = result.get("error") or None
    if error is None and result.get("cycles") is None:
        error = "no result"
    dims = dict(sorted((result.get("dims") or {}).items()))
    return {
        **{name: None if error else result.get(name) for name in SCALARS},
        "study": setting_of({**result, "dims": dims, "tiles": None}),
        "tiles": result.get("tiles"),
        "strategy": str(result["strategy"]),
        "error": error,
    }


def _grouped(cases: Iterable[Json], key: Callable[[Json], str]) -> dict[str, list[Json]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return groups


def _contest_label(case: Json) -> str:
    return str(case["study"]) + (f", {counted(case['tiles'], 'tile')}" if case["tiles"] else "")


def _side_by_side(contest: Contest, field: str) -> Json:
    measure, cases = MEASURES[field], contest.cases
    if field == "cycles":
        traces = charts.phase_bars(cases)
    else:
        style = PHASES["exchange"] if field == "exchange_bytes" else KINDS["always_live"]
        values = [case[field] for case in cases]
        traces = [charts.row_bars(measure.title, style.colour, values, measure.unit)]
    marks = {
        "winner": "<b>{} ★</b>",
        "fits": "{}",
        "misfit": f'{{}}<br><span style="color:{ALARM}">does not fit</span>',
        "failed": f'{{}}<br><span style="color:{ALARM}">failed</span>',
    }
    labels = [marks[contest.verdict(case)].format(literal(case["strategy"])) for case in cases]
    return figure(
        traces,
        barmode="stack",
        hovermode="y unified",
        margin={"t": 32},
        xaxis={**measure.axis, "nticks": 5},
        yaxis=charts.named_rows(labels),
    )


def _across(cases: list[Json], field: str, strategies: list[str]) -> Json:
    measure, traces = MEASURES[field], []
    for strategy, own in _grouped(cases, lambda case: case["strategy"]).items():
        own.sort(key=lambda case: case["tiles"])
        place = strategies.index(strategy)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "cliponaxis": False,
                "name": literal(strategy),
                "x": [case["tiles"] for case in own],
                "y": [case[field] for case in own],
                "line": {
                    "color": LINE_COLOURS[place % len(LINE_COLOURS)],
                    "dash": LINE_DASHES[place % len(LINE_DASHES)],
                },
                "marker": {"size": 9, "symbol": ["circle" if c["fits"] else "x" for c in own]},
                "text": ["" if case["fits"] else ", does not fit" for case in own],
                "hovertemplate": f"%{{y:,}} {measure.unit}%{{text}}",
            }
        )
    tiles = sorted({case["tiles"] for case in cases})
    return figure(
        traces,
        hovermode="x unified",
        showlegend=True,
        xaxis=axis("Tiles", type="log", tickvals=tiles, tickformat=",d"),
        yaxis=measure.axis,
    )
