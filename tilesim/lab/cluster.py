"""Cases on a Dask cluster. Its scheduler and workers need tilesim, but none of the user's files."""

from __future__ import annotations

import copy
import importlib.metadata
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass

import dask
from distributed import Client, Future, KilledWorker, wait

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.lab.cases import Case, failure
from tilesim.lab.figures import Result
from tilesim.lab.parcels import Parcel, pack, packed

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
POLL_SECONDS = 0.5
# A worker may die through no fault of its case, as when its machine is taken back.
TRIES = 2
# Parcels go in the task graph, not by `scatter`, whose data is lost if a worker dies.
LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


@dataclass
class _Job:
    index: int
    case: Case
    parcel: Future[Parcel]
    tries: int = 0


def on_cluster(cases: Sequence[Case], address: str) -> Iterator[tuple[int, Result]]:
    """Each case's index and outcome, as they finish."""
    with dask.config.set(LARGE_GRAPHS), _connect(address) as client:
        _await_worker(client, f"no worker joined {address} in {WORKER_SECONDS} s")
        _require_our_version(client)
        progress.report("Sending files")
        waiting: deque[_Job] = deque()
        for _, group in itertools.groupby(enumerate(cases), lambda each: each[1].model):
            waiting.extend(_jobs(client, dict(group)))
        try:
            yield from _deal(client, waiting, address)
        except OSError as cause:
            raise Error(f"lost the Dask scheduler at {address}: {cause}") from None


def _deal(client: Client, waiting: deque[_Job], address: str) -> Iterator[tuple[int, Result]]:
    """One case a worker: Dask blames a death on all its tasks, and moves them on together."""
    busy: dict[str, tuple[_Job, Future[Result]]] = {}
    while waiting or busy:
        progress.report("Waiting for the cluster")
        alive = client.nthreads()
        for worker in alive:
            if waiting and worker not in busy:
                job = waiting.popleft()
                job.tries += 1
                arguments = Parcel.evaluate, job.parcel, job.case
                busy[worker] = job, client.submit(*arguments, workers=[worker], pure=False)
        if not busy:
            gone = f"the last worker of {address} died, and none joined in {WORKER_SECONDS} s"
            _await_worker(client, gone)
            continue
        with suppress(TimeoutError), client.as_current():
            wait([future for _, future in busy.values()], POLL_SECONDS, "FIRST_COMPLETED")
        for worker, (job, future) in list(busy.items()):
            if worker in alive and not future.done():
                continue
            del busy[worker]
            outcome = _outcome(future, worker in alive)
            future.cancel()
            if outcome is None and job.tries < TRIES:
                waiting.append(job)  # last, so that it costs the other cases no second worker
            else:
                yield job.index, outcome or {"error": "every worker that tried it died"}


def _connect(address: str) -> Client:
    progress.report(f"Connecting to {address}")
    if not address.strip():
        raise Error("the scheduler's address is empty; it looks like tcp://HOST:8786")
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as cause:
        raise Error(f"cannot reach a Dask scheduler at {address}: {cause}") from None


def _await_worker(client: Client, complaint: str) -> None:
    progress.report("Waiting for a worker")
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise Error(complaint) from None


def _require_our_version(client: Client) -> None:
    ours = importlib.metadata.version("tilesim")
    versions = client.run(importlib.metadata.version, "tilesim", on_error="return")
    for worker, theirs in versions.items():
        if theirs != ours:
            found = f"tilesim {theirs}" if isinstance(theirs, str) else "no tilesim"
            raise Error(f"worker {worker} has {found}; every worker needs tilesim {ours}")


def _jobs(client: Client, cases: dict[int, Case]) -> list[_Job]:
    """One model's cases share a parcel, which the cluster drops when the last is done."""
    parcel = client.submit(copy.copy, pack(cases.values()), pure=False)
    return [_Job(index, packed(case), parcel) for index, case in cases.items()]


def _outcome(future: Future[Result], is_alive: bool) -> Result | None:
    """None if the worker has died, with or without an answer."""
    if not is_alive:
        return None
    try:
        # An answer that is lost with its worker would be waited for without end.
        outcome: Result = future.result(WORKER_SECONDS)
    except (KilledWorker, TimeoutError):
        return None
    except (Exception, CancelledError) as cause:
        return failure(cause)
    return outcome
