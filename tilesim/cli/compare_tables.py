"""The tables of `tilesim compare`: one for each model and target."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim.cli import terminal
from tilesim.display import studies
from tilesim.display.studies import Axis, Result
from tilesim.display.text import dims_text, visible
from tilesim.display.verdicts import verdict, winning_cycles
from tilesim.display.vocabulary import rate, seconds_text, unused_text

HEADERS = {
    "cycles": "cycles",
    "seconds": "time",
    "items_per_second": "items/s",
    "exchange_bytes": "exchanged B",
    "max_tile_bytes": "fullest tile B",
    "total_bytes": "total B",
}
DECODER_HEADERS = {
    "cycles": "cycles",
    "first_token_seconds": "first token",
    "tokens_per_second": "tokens/s",
    "max_tile_bytes": "fullest tile B",
}
STYLES = {"winner": "bold green", "fits": "", "misfit": "yellow", "failed": "red"}
REMARKS = {"winner": "* winner", "failed": "failed"}


def show_standings(results: Sequence[Result]) -> None:
    for study in studies.studies(results):
        _show_study(study)
        terminal.say()
    if any(winning_cycles(contest) is not None for contest in studies.contests(results)):
        terminal.say("* fewest cycles among the plans that fit. Cycles are estimates.", "dim")
    elif any("cycles" in result for result in results):
        terminal.say("Cycles are estimates.", "dim")


def _show_study(study: Sequence[Result]) -> None:
    axes = studies.varying(study)
    # A sweep trades a column for its rate, to stay as narrow as it can.
    left_out = "total_bytes" if axes else "items_per_second"
    fields = [field for field in HEADERS if field != left_out]
    if is_decoder := any("tokens_per_second" in result for result in study):
        fields = list(DECODER_HEADERS)
    scales = Axis("replicas") in axes
    rows, styles = [], []
    for contest in studies.contests(study):
        for result in contest:
            case = [str(axis.value(result)) for axis in axes]
            figures = [_figure(result, field) for field in fields]
            if scales:
                share = studies.scaling(result, study)
                figures.append("" if share is None else f"{share:.0%}")
            rows.append((*case, result["strategy"], *figures, _remark(result, contest)))
            styles.append(STYLES[verdict(result, contest)])
    headers = [
        *(axis.name for axis in axes),
        "strategy",
        *map((HEADERS | DECODER_HEADERS).__getitem__, fields),
        *(["scaling"] if scales else []),
        "result",
    ]
    numbers = [column for column in range(len(headers)) if column != len(axes)]
    terminal.heading(studies.title(study[0], without=axes))
    terminal.table(headers, rows, numbers, styles)
    if axes and not is_decoder:
        terminal.say(_item_note(study), "dim")
    if scales:
        terminal.say(
            "Scaling compares the items a second of each replica with the fewest's.", "dim"
        )
    for contest in studies.contests(study):
        _show_problems(contest, axes)


def _item_note(study: Sequence[Result]) -> str:
    unit = "micro-batch" if any(result.get("micro_batches") for result in study) else "run"
    batch = studies.batch_dim(study[0])
    return f"A {unit} counts as {batch!r} items." if batch else f"An item is a {unit}."


def _figure(result: Result, field: str) -> str:
    value = result.get(field)
    if value is None:
        return ""
    if field.endswith("seconds"):
        return seconds_text(value)
    return rate(value) if field.endswith("per_second") else f"{value:,}"


def _remark(result: Result, contest: Sequence[Result]) -> str:
    """A plan that fits but did not win is told how far behind it is."""
    if verdict(result, contest) == "misfit":
        return misfit_remark(result)
    if remark := REMARKS.get(verdict(result, contest)):
        return remark
    best = winning_cycles(contest)
    if best is None:
        return "fits"
    return f"{result['cycles'] / best - 1:+,.1%}" if best else "slower"


def _show_problems(contest: Sequence[Result], axes: Sequence[Axis]) -> None:
    """Strategies with the same problem share a line."""
    case = dims_text({axis.name: axis.value(contest[0]) for axis in axes})
    where = f" at {visible(case)}" if axes else ""
    troubled = [result for result in contest if not result.get("fits")]
    spare = [result for result in contest if result.get("unused_chips")]
    problems = studies.grouped(troubled, problem_of)
    problems |= studies.grouped(spare, lambda result: unused_text(result["unused_chips"]))
    for problem, results in problems.items():
        strategies = ", ".join(visible(result["strategy"]) for result in results)
        terminal.say(f"{strategies}{where}: {problem}")


def misfit_remark(result: Result) -> str:
    proportion = result.get("fits_at_proportion")
    return f"no fit; fits at {proportion:g}" if proportion else "no fit"


def problem_of(result: Result) -> str:
    if "error" in result:
        return str(result["error"])
    limit = result["bytes_per_tile"]
    over = result["max_tile_bytes"] - limit
    text = "with these options the plan does not fit its fullest tile"
    text += f", by {over:,} B over {limit:,} B"
    proportion = result.get("fits_at_proportion")
    return f"{text}; it fits with --memory-proportion {proportion:g}" if proportion else text
