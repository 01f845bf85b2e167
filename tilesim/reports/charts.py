"""Parts of Plotly figures, as plain dicts. The theme is in `templates/page.js`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilesim.display.vocabulary import ALARM, PHASES
from tilesim.reports.labels import whole

Json: TypeAlias = dict[str, Any]

HEADROOM = 1.1
BYTES_AXIS = {"tickformat": "~s", "ticksuffix": "B", "hoverformat": ",", "rangemode": "tozero"}
CYCLES_AXIS = {"tickformat": "~s", "hoverformat": ",", "rangemode": "tozero"}


def figure(traces: Sequence[Json], **layout: Any) -> Json:
    return {"data": list(traces), "layout": layout}


def axis(title: str, base: Json | None = None, **options: Any) -> Json:
    return {"title": {"text": title}, **(base or {}), **options}


def true_to_width(colour: str) -> str:
    """Plotly widens each bar of an opaque colour to a pixel, so short syncs would fill a chart."""
    return f"rgba({', '.join(map(str, bytes.fromhex(colour[1:])))}, 0.99)"


def named_rows(labels: Sequence[str], least: int = 1) -> Json:
    """A y axis with a label for each row. Plotly's own categories would merge equal labels."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [max(len(labels), least) - 0.5, -0.5],
        "showgrid": False,
        "fixedrange": True,
    }


def row_bars(
    name: str, colour: str, values: Sequence[int | None], unit: str, rows: Sequence[str]
) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "x": list(values),
        "y": list(range(len(values))),
        "width": 0.62,
        "marker": {"color": colour},
        "hovertext": [
            f"<b>{whole(row)}</b><br>{name}: {value or 0:,} {unit}"
            for row, value in zip(rows, values)
        ],
        "hoverinfo": "text",
    }


def phase_bars(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[Json]:
    """Bars to stack, from rows that hold `compute_cycles` and its kin."""
    return [
        row_bars(label, colour, [row.get(f"{phase}_cycles") for row in rows], "cycles", names)
        for phase, (label, colour) in PHASES.items()
    ]


def limit_marks(limit: int, top: float, along: str = "y") -> Json:
    """The limit's line and label, on an axis that ends at `top`. Beyond that, only the label."""
    other = "x" if along == "y" else "y"
    label = {
        "text": f"Limit: {limit:,} B",
        "showarrow": False,
        # On a ground of its own, as the data may lie behind it.
        "bgcolor": "#b3202f",
        "font": {"color": "#fff"},
        "borderpad": 2,
        f"{other}ref": "paper",
        other: 1,
        along: min(limit, top),
        "xanchor": "right" if along == "y" or 2 * limit > top else "left",
        "yanchor": "bottom",
    }
    if limit > top:
        label.update(text=f"Limit: {limit:,} B, off the chart", bgcolor="#5d6b80")
        label["yanchor"] = "top" if along == "y" else "bottom"
        return {"shapes": [], "annotations": [label]}
    ends = {f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    line = {"type": "line", **ends, f"{along}0": limit, f"{along}1": limit}
    shapes = [
        {**line, "line": {"color": "#fff", "width": 4}},
        {**line, "line": {"color": ALARM, "width": 2}},
    ]
    return {"shapes": shapes, "annotations": [label]}
