"""Cases on a Dask cluster. Its scheduler and workers need tilesim, but none of the user's files."""

from __future__ import annotations

import copy
import importlib.metadata
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError

import dask
from distributed import Client, Future, KilledWorker, as_completed

from tilesim import progress
from tilesim.errors import Error
from tilesim.lab.cases import Case, failure
from tilesim.lab.figures import Result
from tilesim.lab.parcels import Parcel, pack, packed

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 60
# Parcels go in the task graph, not by `scatter`, whose data is lost if a worker dies.
LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


def on_cluster(cases: Sequence[Case], address: str) -> Iterator[tuple[int, Result]]:
    """Each case's index and outcome, as they finish."""
    with dask.config.set(LARGE_GRAPHS), _connect(address) as client:
        _require_workers(client, address)
        progress.report("Sending files")
        indices: dict[Future[Result], int] = {}
        for _, group in itertools.groupby(enumerate(cases), lambda each: each[1].model):
            indices.update(_submit(client, dict(group)))
        progress.report("Waiting for the cluster")
        for future in as_completed(indices, loop=client.loop):
            yield indices.pop(future), _outcome(future)


def _connect(address: str) -> Client:
    progress.report(f"Connecting to {address}")
    if not address.strip():
        raise Error("the scheduler's address is empty; it looks like tcp://HOST:8786")
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as cause:
        raise Error(f"cannot reach a Dask scheduler at {address}: {cause}") from None


def _require_workers(client: Client, address: str) -> None:
    progress.report("Waiting for a worker")
    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise Error(f"no worker joined {address} in {FIRST_WORKER_SECONDS} s") from None
    ours = importlib.metadata.version("tilesim")
    versions = client.run(importlib.metadata.version, "tilesim", on_error="return")
    for worker, theirs in versions.items():
        if theirs != ours:
            found = f"tilesim {theirs}" if isinstance(theirs, str) else "no tilesim"
            raise Error(f"worker {worker} has {found}; every worker needs tilesim {ours}")


def _submit(client: Client, cases: dict[int, Case]) -> dict[Future[Result], int]:
    """One model's cases share a parcel, which the cluster drops when the last is done."""
    parcel = client.submit(copy.copy, pack(cases.values()), pure=False)
    return {
        client.submit(Parcel.evaluate, parcel, packed(case), pure=False): index
        for index, case in cases.items()
    }


def _outcome(future: Future[Result]) -> Result:
    try:
        outcome: Result = future.result()
    except KilledWorker:
        return {"error": "every worker that tried it died"}
    except (Exception, CancelledError) as cause:
        return failure(cause)
    return outcome
