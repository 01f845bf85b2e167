"""`tilesim compare`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.base.files import writing
from tilesim.base.options import Options
from tilesim.cli import terminal
from tilesim.cli.compare_tables import show_standings
from tilesim.cli.one_plan import note_followers, note_imagined_chip
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.display.text import counted
from tilesim.lab.cases import Case, expand
from tilesim.lab.figures import Result
from tilesim.lab.results import baseline_text, csv_text
from tilesim.lab.sweeps import sweep


class Grid(NamedTuple):
    models: Sequence[str]
    dims: Mapping[str, Sequence[int]]
    targets: Sequence[str]
    tiles: Sequence[int]
    strategies: Sequence[str]
    options: Sequence[Options]
    chips: Sequence[int]
    keys: Mapping[str, Sequence[object]]
    fixed: Mapping[str, Sequence[object]]


def compare(
    grid: Grid, jobs: int, scheduler: str | None, as_json: bool, csv: Path | None, html: Path | None
) -> Status:
    if jobs > 1 and scheduler is not None:
        raise Error("--jobs is for local processes and --scheduler for a cluster; give one")
    require_writable(csv, html)
    with working() as activity:
        cases = expand(*grid)
        for chip in dict.fromkeys((case.target, case.tiles) for case in cases):
            note_imagined_chip(*chip)
        note_followers(grid.keys)
        done = sweep(cases, jobs, scheduler, activity.on_cases)
    results = [case.result(outcome) for case, outcome in done.rows]
    try:
        _write_files(results, csv, html)
    finally:  # a full disk must not cost the results of a long sweep
        if as_json:
            show_json(done.rows, done.interrupted)
        else:
            show_standings(results)
    if done.interrupted:
        terminal.note(f"Interrupted after {len(results):,} of {counted(len(cases), 'case')}.")
        if done.error:
            raise done.error
        return Status.INTERRUPTED
    errors = [result["error"] for result in results if "error" in result]
    if len(errors) == len(results):
        raise Error(f"every case failed. The first: {errors[0]}")
    if errors:
        terminal.note(f"{len(errors):,} of {counted(len(results), 'case')} failed.")
    return Status.FINE


def write_csv(results: Sequence[Result], csv: Path | None, more: Sequence[str] = ()) -> None:
    if csv:
        with writing(csv) as file:
            file.write(csv_text(results, more).encode())
        terminal.note(f"Wrote {csv}")


def _write_files(results: list[Result], csv: Path | None, html: Path | None) -> None:
    write_csv(results, csv)
    if html and results:
        with working():
            progress.report("Drawing the report")
            from tilesim.reports import compare_html

            page = compare_html(results)
        with writing(html) as file:
            file.write(page.encode(errors="backslashreplace"))
        terminal.note(f"Wrote {html}")


def show_json(rows: Sequence[tuple[Case, Result]], interrupted: bool = False) -> None:
    results = [case.result(outcome) for case, outcome in rows]
    if folder := _baseline_folder():
        for result, (case, _) in zip(results, rows):
            result.update(case.seen_from(folder).result({}))
    partial = {"interrupted": True} if interrupted else {}
    terminal.write(baseline_text(results, **partial, results=results))


def _baseline_folder() -> Path | None:
    """Where standard output is a .json file, its folder, from which `check` will read paths."""
    with suppress(OSError, psutil.Error):
        stdout = os.fstat(sys.stdout.fileno())
        for file in psutil.Process().open_files():
            if file.path.lower().endswith(".json") and os.path.samestat(stdout, os.stat(file.path)):
                return Path(file.path).parent
    return None
