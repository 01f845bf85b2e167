"""Plan many cases: here, on local processes, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from tilesim.base.errors import Error
from tilesim.base.stamps import Stamp
from tilesim.lab.cases import Case, Evaluator
from tilesim.lab.figures import Result


@dataclass(frozen=True)
class Sweep:
    """The finished cases with their outcomes, in the order in which the cases were given."""

    rows: list[tuple[Case, Result]]
    interrupted: bool
    error: Error | None = None  # what interrupted it, unless that was Ctrl-C


def sweep(
    cases: Sequence[Case],
    jobs: int = 1,
    scheduler: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Sweep:
    outcomes: dict[int, Result] = {}
    interrupted, error = False, None
    try:
        on_progress(0, len(cases))
        with closing(_outcomes(cases, jobs, scheduler)) as arriving:
            for index, outcome in arriving:
                outcomes[index] = outcome
                on_progress(len(outcomes), len(cases))
    except KeyboardInterrupt:
        interrupted = True
    except Error as cause:
        if not outcomes:
            raise
        interrupted, error = True, cause
    return Sweep(
        [(cases[index], outcomes[index]) for index in sorted(outcomes)], interrupted, error
    )


def _outcomes(
    cases: Sequence[Case], jobs: int, scheduler: str | None
) -> Generator[tuple[int, Result], None, None]:
    if scheduler is not None:
        try:
            from tilesim.lab.cluster import on_cluster
        except ImportError as cause:
            raise Error(
                f"a scheduler needs Dask; install tilesim with its 'dask' extra ({cause})"
            ) from None
        yield from on_cluster(cases, scheduler)
    elif jobs > 1:
        from tilesim.lab.processes import on_processes

        with closing(on_processes(cases, jobs)) as outcomes:
            yield from _of_unchanged_files(cases, outcomes)
    else:
        yield from _of_unchanged_files(cases, enumerate(map(Evaluator(), cases)))


def _of_unchanged_files(
    cases: Sequence[Case], outcomes: Iterable[tuple[int, Result]]
) -> Generator[tuple[int, Result], None, None]:
    """Each case reads its files anew, and rows of two models must not pass for those of one."""
    stamps = {path: Stamp(path) for case in cases for path, _ in case.files().values()}
    for index, outcome in outcomes:
        for path, _ in cases[index].files().values():
            stamps[path].require_unchanged("the sweep began", "run it again")
        yield index, outcome
