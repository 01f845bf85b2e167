"""Group tasks into phases, within which each tile runs on without waiting for the others.

A tile's data then stays in the host's cache from one step to the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tilesim.dtypes import Array
from tilesim.engine.tasks import Task
from tilesim.kernels.launching import BASE
from tilesim.program.actions import Compute, Stream
from tilesim.program.program import Program

MOST_TASKS = 24
# Less work than this is done sooner than a second thread wakes up.
PARALLEL_FROM_CYCLES = 50_000


class Phase:
    """Tasks in the form that `kernels.launching.launch` takes."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.calls = [(task.step, task.call) for task in tasks]
        self.parallel = sum(map(_work, tasks)) >= PARALLEL_FROM_CYCLES
        self._streams: list[tuple[int, Stream]] = []
        table: list[tuple[int, ...]] = []
        arrays: list[tuple[int, ...]] = []
        for task in tasks:
            if task.host_argument is not None and isinstance(task.step.action, Stream):
                self._streams.append((len(arrays) + task.host_argument, task.step.action))
            table.append((task.address, len(arrays), len(task.arguments), task.active.ctypes.data))
            for dtype, base, offsets, lengths in task.arguments:
                arrays.append((base, offsets.ctypes.data, lengths.ctypes.data, dtype.itemsize))
        self.table, self.arrays = np.array(table, np.int64), np.array(arrays, np.int64)

    def connect(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array], micro_batch: int
    ) -> None:
        """Point the streams at this run's host arrays, which hold the micro-batches in turn."""
        for position, stream in self._streams:
            host = inputs if stream.kind == "stream_in" else outputs
            offset = micro_batch * stream.cost.host_bytes
            self.arrays[position, BASE] = host[stream.name].ctypes.data + offset


def _work(task: Task) -> float:
    """Roughly, the cycles of all tiles together."""
    action = task.step.action
    if isinstance(action, Compute):
        return float(action.tile_cycles.sum())
    cost = action.cost
    return (cost.exchange_bytes + cost.copy_bytes + cost.host_bytes + cost.link_bytes) / 4


def phases(program: Program, tasks: Iterable[Task]) -> Iterator[Phase]:
    """A phase ends before a task that reads, or overwrites, bytes that another tile still uses."""
    group: list[Task] = []
    writes: set[int] = set()
    remote_reads: set[int] = set()
    for task in tasks:
        if (
            len(group) == MOST_TASKS
            or _overlap(program, task.remote_reads, writes)
            or _overlap(program, task.writes, remote_reads)
        ):
            yield Phase(group)
            group, writes, remote_reads = [], set(), set()
        group.append(task)
        writes.update(task.writes)
        remote_reads.update(task.remote_reads)
    if group:
        yield Phase(group)


def _overlap(program: Program, some: Iterable[int], others: set[int]) -> bool:
    for a in some:
        if a in others:
            return True
        start, size = program.addresses[a], program.variables[a].bytes
        for b in others:
            other, other_size = program.addresses[b], program.variables[b].bytes
            if (np.maximum(start, other) < np.minimum(start + size, other + other_size)).any():
                return True
    return False
