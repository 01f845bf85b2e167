"""The HTML report of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilesim.display import studies, verdicts
from tilesim.display.settings import chips_of, options_of
from tilesim.display.studies import Axis, Result
from tilesim.display.text import dims_text
from tilesim.program.profile import SCALARS
from tilesim.reports import compare_charts, render

BESIDE = ("cycles", "max_tile_bytes", "exchange_bytes")
FIGURES = (*SCALARS, "bytes_per_tile")


class Sweep(NamedTuple):
    """Cases that differ only in their strategy and along one axis."""

    label: str
    title: str
    axis: Axis
    cases: list[Result]


def compare_html(results: list[dict[str, Any]]) -> str:
    """One offline page, from the results of `tilesim compare --json`."""
    cases = [_case(result) for result in results]
    groups = studies.studies(cases)
    contests = [contest for study in groups for contest in studies.contests(study)]
    sweeps = [sweep for study in groups for sweep in _sweeps(study)]
    strategies = list(dict.fromkeys(case["strategy"] for case in cases))
    figures = {"trade-off": [compare_charts.trade_off(each, strategies) for each in contests]}
    for field in BESIDE:
        figures[f"beside-{field}"] = [compare_charts.side_by_side(each, field) for each in contests]
    for field in compare_charts.MEASURES:
        figures[f"across-{field}"] = [
            compare_charts.across(sweep.cases, sweep.axis, field, strategies) for sweep in sweeps
        ]
    outcomes = [(verdicts.verdict(case, each), case) for each in contests for case in each]
    return render.page(
        "compare.html",
        title="Strategies compared",
        cases=cases,
        groups=groups,
        choices=[
            (_label(each[0], study), studies.title(each[0]))
            for study in groups
            for each in studies.contests(study)
        ],
        contests=contests,
        sweeps=sweeps,
        strategies=strategies,
        counts=Counter(outcome for outcome, _ in outcomes),
        wins=Counter(case["strategy"] for outcome, case in outcomes if outcome == "winner"),
        beside=BESIDE,
        measures=compare_charts.MEASURES,
        overshoot=compare_charts.overshoot,
        studies=studies,
        verdicts=verdicts,
        data={"figures": figures},
    )


def _case(result: Result) -> Result:
    """A result with every key present. What failed, or is too old to have a figure, has None."""
    error = result.get("error") or None
    if error is None and result.get("cycles") is None:
        error = "no result"
    case = {
        **{name: None if error else result.get(name) for name in FIGURES},
        **options_of(result),
        "model": result["model"],
        "dims": result.get("dims") or {},
        "fixed": result.get("fixed") or {},
        "target": result["target"],
        "tiles": result.get("tiles"),
        "chips": chips_of(result),
        "unused_chips": result.get("unused_chips", []),
        "savings": result.get("savings"),
        "set": result.get("set") or {},
        "fits_at_proportion": result.get("fits_at_proportion"),
        "strategy": str(result["strategy"]),
        "error": error,
    }
    return {**case, "items_per_second": studies.items_per_second(case)}


def _label(case: Result, study: Sequence[Result], swept: Axis | None = None) -> str:
    """Only what tells the case from the others, as a select has little room."""
    values = {axis.name: axis.value(case) for axis in studies.varying(study) if axis != swept}
    return f"{case['model']} {dims_text(values)} on {case['target']}"


def _sweeps(study: Sequence[Result]) -> Iterator[Sweep]:
    priced = [case for case in study if case["error"] is None]
    for axis in studies.varying(study):
        rests: dict[str, list[Result]] = {}
        for case in priced:
            rests.setdefault(studies.title(case, without=[axis]), []).append(case)
        for rest, cases in rests.items():
            if axis in studies.varying(cases):
                yield Sweep(
                    f"across {axis.name}: {_label(cases[0], study, axis)}",
                    f"{rest}: across {axis.name}",
                    axis,
                    cases,
                )
