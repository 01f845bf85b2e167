"""Parts of Plotly figures, as plain dicts. The theme is in `templates/page.js`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from tilesim.vocabulary import PHASES

Json: TypeAlias = dict[str, Any]

LONGEST_LABEL = 48
# Plotly reads tags and entities in any text, `%{...}` in templates, and `$...$` as TeX.
ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>%$"}
BYTES_AXIS = {"tickformat": "~s", "ticksuffix": "B", "hoverformat": ",", "rangemode": "tozero"}
CYCLES_AXIS = {"tickformat": "~s", "hoverformat": ",", "rangemode": "tozero"}


def literal(name: str) -> str:
    """A name as a label that Plotly shows to the letter. A long one loses its middle."""
    if len(name) > LONGEST_LABEL:
        name = f"{name[: LONGEST_LABEL // 2 - 1]}…{name[-LONGEST_LABEL // 2 :]}"
    return name.translate(ENTITIES)


def figure(traces: Sequence[Json], **layout: Any) -> Json:
    return {"data": list(traces), "layout": layout}


def axis(title: str, base: Json | None = None, **options: Any) -> Json:
    return {"title": {"text": title}, **(base or {}), **options}


def named_rows(labels: Sequence[str], least: int = 1) -> Json:
    """A y axis with a label for each row. Plotly's own categories would merge equal labels."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [max(len(labels), least) - 0.5, -0.5],
        "showgrid": False,
        "fixedrange": True,
    }


def row_bars(name: str, colour: str, values: Sequence[int | None], unit: str) -> Json:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "x": list(values),
        "y": list(range(len(values))),
        "width": 0.62,
        "marker": {"color": colour},
        "hovertemplate": f"{name}: %{{x:,}} {unit}<extra></extra>",
    }


def phase_bars(rows: Sequence[Json]) -> list[Json]:
    """Bars to stack, from rows that hold `compute_cycles` and its kin."""
    return [
        row_bars(label, colour, [row.get(f"{phase}_cycles") for row in rows], "cycles")
        for phase, (label, colour) in PHASES.items()
    ]
