"""`tilesim bottleneck`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.compare_command import show_json, write_csv
from tilesim.cli.compare_tables import misfit_remark, problem_of
from tilesim.cli.one_plan import Request
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.display.studies import title
from tilesim.display.vocabulary import seconds_text
from tilesim.lab.bottlenecks import AS_IT_IS, RESOURCES, ranked, variants
from tilesim.lab.figures import Result
from tilesim.lab.sweeps import sweep

HEADERS = ("resource", "change", "with streams", "speed-up", "cycles", "speed-up", "result")
# A smaller gain may come from the planners' rounding alone.
LEAST_SPEEDUP = 1.01


def bottleneck(request: Request, jobs: int, as_json: bool, csv: Path | None) -> Status:
    require_writable(csv)
    with working() as activity:
        request.compiler()
        dims = request.resolved_model(to_build=False).completed(request.dims)
        cases = variants(request.case(dims))
        done = sweep(list(cases.values()), jobs, on_progress=activity.on_cases)
    if done.error is not None:
        raise done.error
    if done.interrupted:
        return Status.INTERRUPTED
    results = {name: case.result(outcome) for name, (case, outcome) in zip(cases, done.rows)}
    if "error" in results[AS_IT_IS]:
        raise Error(results[AS_IT_IS]["error"])
    rows = ranked(results)
    write_csv(rows, csv, ("resource", "speedup", "cycles_speedup"))
    if as_json:
        show_json([(cases[row["resource"]], row) for row in rows])
    else:
        _show(rows)
    return Status.FINE


def _show(rows: Sequence[Result]) -> None:
    base, *others = rows
    terminal.heading(f"{title(base)}, {base['strategy']}")
    terminal.table(HEADERS, map(_cells, rows), numbers=range(2, 6))
    for row in rows:
        if not row.get("fits"):
            terminal.say(f"{row['resource'].capitalize()}: {problem_of(row)}")
    terminal.say(_conclusion(base, [row for row in others if row.get("fits")]))
    terminal.say("Each row is planned afresh. Cycles are estimates.", "dim")


def _cells(row: Result) -> list[str]:
    name = row["resource"]
    head = [name, RESOURCES[name].meaning if name in RESOURCES else ""]
    if "error" in row:
        return [*head, "", "", "", "", "failed"]
    timed = [seconds_text(row["total_seconds"]), f"{row['speedup']:.2f}"]
    counted = [f"{row['cycles']:,}", f"{row['cycles_speedup']:.2f}"]
    return [*head, *timed, *counted, "fits" if row["fits"] else misfit_remark(row)]


def _conclusion(base: Result, fitting: Sequence[Result]) -> str:
    if not base["fits"]:
        names = " or ".join(row["resource"] for row in fitting)
        return f"It fits with more of: {names}." if fitting else "No one change makes it fit."
    sentences = []
    for field, what in (
        ("speedup", "A run with its streams"),
        ("cycles_speedup", "On the chip it"),
    ):
        best = max(fitting, key=lambda row: row[field], default=base)
        gains = best[field] >= LEAST_SPEEDUP
        sentences.append(
            f"{what} gains most from: {best['resource']}." if gains else f"{what} gains from none."
        )
    return " ".join(sentences)
