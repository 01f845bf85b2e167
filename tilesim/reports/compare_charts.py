"""The charts of a comparison: strategies side by side, against each other, and across a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilesim.display.studies import Axis, Result, grouped
from tilesim.display.verdicts import verdict
from tilesim.display.vocabulary import ALARM, KINDS, PHASES, size
from tilesim.reports import charts
from tilesim.reports.charts import BYTES_AXIS, CYCLES_AXIS, HEADROOM, Json, axis, figure
from tilesim.reports.labels import labels, whole

LINE_COLOURS = ("#7d8ca3", "#ee8a2b", "#3f7fd6", "#1f9488", "#8f62c9", "#c9518f", "#8a9a1f")
# Strategies often tie, and a solid line or a filled mark would hide the one beneath it.
LINE_DASHES = ("solid", "dash", "dot", "dashdot")
SYMBOLS = ("circle-open", "square-open", "diamond-open", "triangle-up-open", "triangle-down-open")


class Measure(NamedTuple):
    title: str
    unit: str
    axis: Json


MEASURES = {
    "cycles": Measure("Cycles", "cycles", CYCLES_AXIS),
    "max_tile_bytes": Measure("Fullest tile", "B", BYTES_AXIS),
    "exchange_bytes": Measure("Exchanged", "B", BYTES_AXIS),
    "items_per_second": Measure("Items a second", "a second", CYCLES_AXIS),
}


def overshoot(case: Result) -> int | None:
    """Old results do not record the limit."""
    if case["fits"] is False and case["bytes_per_tile"]:
        return int(case["max_tile_bytes"] - case["bytes_per_tile"])
    return None


def side_by_side(contest: Sequence[Result], field: str) -> Json:
    measure, names = MEASURES[field], [case["strategy"] for case in contest]
    if field == "cycles":
        traces = charts.phase_bars(contest, names)
    else:
        style = PHASES["exchange"] if field == "exchange_bytes" else KINDS["always_live"]
        values = [case[field] for case in contest]
        traces = [charts.row_bars(measure.title, style.colour, values, measure.unit, names)]
    rows = [_marked(label, case, contest, field) for label, case in zip(labels(names), contest)]
    chart = figure(
        traces,
        barmode="stack",
        margin={"t": 32},
        xaxis={**measure.axis, "nticks": 5},
        yaxis=charts.named_rows(rows),
    )
    if field == "max_tile_bytes":
        _add_overshoots(chart, contest)
        _add_limit(chart, contest, "x")
    return chart


def _marked(label: str, case: Result, contest: Sequence[Result], field: str) -> str:
    outcome = verdict(case, contest)
    if outcome == "winner" and field == "cycles":
        return f"<b>{label} ★</b>"
    if outcome in ("winner", "fits"):
        return label
    problem = "failed" if outcome == "failed" else "does not fit"
    if field == "max_tile_bytes" and (over := overshoot(case)):
        problem = f"{size(over)} over"
    return f'{label}<br><span style="color:{ALARM}">{problem}</span>'


def _add_overshoots(chart: Json, contest: Sequence[Result]) -> None:
    """Paints over the end of each bar that passes the limit."""
    overs = [overshoot(case) for case in contest]
    if any(overs):
        names = [case["strategy"] for case in contest]
        bars = charts.row_bars("Over the limit", ALARM, overs, "B", names)
        chart["data"].append({**bars, "base": [case["bytes_per_tile"] for case in contest]})
        chart["layout"].update(barmode="overlay", showlegend=False)


def _add_limit(chart: Json, cases: Sequence[Result], along: str) -> None:
    """A limit far beyond every plan would flatten the chart, so it is only named."""
    limit = max(case["bytes_per_tile"] or 0 for case in cases)
    if limit:
        fullest = max(case["max_tile_bytes"] or 0 for case in cases)
        top = HEADROOM * (max(limit, fullest) if 10 * fullest > limit else fullest)
        chart["layout"][f"{along}axis"]["range"] = [0, top]
        chart["layout"].update(charts.limit_marks(limit, top, along))


def trade_off(contest: Sequence[Result], strategies: Sequence[str]) -> Json:
    traces = []
    for case in contest:
        if case["error"] is None:
            place = strategies.index(case["strategy"])
            marker = {"size": 12, "symbol": SYMBOLS[place % len(SYMBOLS)], "line": {"width": 2}}
            traces.append(
                {
                    **_trace(place, strategies, [case], "%{y:,} cycles, %{x:,} B"),
                    "mode": "markers",
                    "x": [case["max_tile_bytes"]],
                    "y": [case["cycles"]],
                    "marker": {**marker, "color": LINE_COLOURS[place % len(LINE_COLOURS)]},
                }
            )
    slowest = max(case["cycles"] or 1 for case in contest)
    chart = figure(
        traces,
        showlegend=True,
        legend={"y": -0.3, "yanchor": "top"},
        margin={"t": 32},
        xaxis=axis("Fullest tile", BYTES_AXIS, nticks=5),
        yaxis=axis("Cycles", CYCLES_AXIS, range=[0, HEADROOM * slowest]),
    )
    _add_limit(chart, contest, "x")
    return chart


def across(cases: Sequence[Result], swept: Axis, field: str, strategies: Sequence[str]) -> Json:
    measure, traces = MEASURES[field], []
    values = list(dict.fromkeys(map(swept.value, cases)))
    if all(isinstance(value, int | float) for value in values):
        values.sort()
        is_wide = values[0] > 0 and values[-1] >= 8 * values[0]
        scale = {"type": "log" if is_wide else "linear", "tickvals": values, "tickformat": ","}
    else:
        scale = {"type": "category"}
    for strategy, own in grouped(cases, lambda case: case["strategy"]).items():
        own.sort(key=lambda case: values.index(swept.value(case)))
        place = strategies.index(strategy)
        traces.append(
            {
                **_trace(place, strategies, own, f"%{{y:,.0f}} {measure.unit}"),
                "mode": "lines+markers",
                "x": [swept.value(case) for case in own],
                "y": [case[field] for case in own],
                "line": {
                    "color": LINE_COLOURS[place % len(LINE_COLOURS)],
                    "dash": LINE_DASHES[place % len(LINE_DASHES)],
                },
                "marker": {"size": 9, "symbol": ["circle" if c["fits"] else "x" for c in own]},
            }
        )
    chart = figure(
        traces,
        hovermode="x unified",
        showlegend=True,
        xaxis=axis(whole(swept.name), scale),
        yaxis=dict(measure.axis),
    )
    if field == "max_tile_bytes":
        _add_limit(chart, cases, "y")
    return chart


def _trace(place: int, strategies: Sequence[str], cases: Sequence[Result], figures: str) -> Json:
    return {
        "type": "scatter",
        "cliponaxis": False,
        "name": labels(strategies)[place],
        "text": ["" if case["fits"] else ", does not fit" for case in cases],
        "hovertemplate": f"{whole(strategies[place])}: {figures}%{{text}}<extra></extra>",
    }
