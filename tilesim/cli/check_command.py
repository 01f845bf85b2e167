"""`tilesim check`."""

from __future__ import annotations

import shlex
from pathlib import Path

from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.options import require_writable
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.display.studies import title
from tilesim.display.text import counted, visible
from tilesim.lab.baselines import locate, read_results, write_baseline
from tilesim.lab.cases import Case
from tilesim.lab.drift import checked_tolerance, drift, drift_rows, op_changes
from tilesim.lab.revisions import revision_notice
from tilesim.lab.sweeps import sweep


def check(baseline: Path, update: bool, tolerance: float, jobs: int) -> Status:
    tolerance = checked_tolerance(tolerance)
    cases, olds = zip(*read_results(baseline))
    require_writable(baseline if update else None)
    located = [locate(case, baseline) for case in cases]
    with working() as activity:
        done = sweep(located, jobs, on_progress=activity.on_cases)
    if done.error is not None:
        raise done.error
    if done.interrupted:
        return Status.INTERRUPTED
    news = [outcome for _, outcome in done.rows]
    failed = [f"{_title(case)}: {new['error']}" for case, new in zip(cases, news) if "error" in new]
    if failed:
        head = f"{counted(len(failed), 'case')} of {baseline} failed; the file is unchanged."
        raise Error("\n".join([head, *failed]))
    if update:
        results = [case.result(new) for case, new in zip(cases, news)]
        write_baseline(baseline, results, results=results)

    drifted = []
    for case, old, new in zip(cases, olds, news):
        if changes := drift(old, new, tolerance):
            drifted.append((case, old, new, changes))
    accept = f"run: tilesim check {shlex.quote(str(baseline))} --update"
    if notice := revision_notice((old for _, old, *_ in drifted), accept):
        terminal.say(notice.partition("\n")[0] if update else notice)
        terminal.say()
    for case, old, new, changes in drifted:
        terminal.heading(_title(case))
        headers = ("figure, by op", "old", "new", "change", "%")
        terminal.table(headers, drift_rows(changes), numbers=range(1, 5))
        for line in op_changes(old, new):
            terminal.say(visible(line))
        terminal.say()
    total = counted(len(cases), "case")
    if drifted:
        terminal.say(f"Drift beyond {tolerance:g}% in {len(drifted):,} of {total}.")
    else:
        terminal.say(f"{total} within {tolerance:g}% of {baseline}.")
    if update:
        terminal.say(f"Updated {baseline}")
    elif drifted:
        terminal.say(f"To accept this, {accept}")
        return Status.NOT_MET
    return Status.FINE


def _title(case: Case) -> str:
    return f"{title(case.result({}))}, {case.strategy}"
