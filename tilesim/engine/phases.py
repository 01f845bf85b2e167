"""Group tasks into phases, within which each tile runs on without waiting for the others.

A tile's data then stays in the host's cache from one step to the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilesim.engine.aliases import Aliases
from tilesim.engine.tasks import Part, Span, Task
from tilesim.program.actions import RingStep

MOST_TASKS = 24


class Phase:
    """Its sets hold the owners of variables."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.writes: set[int] = set()
        self.remote_reads: set[int] = set()

    @property
    def is_ring(self) -> bool:
        return isinstance(self.tasks[0].step.action, RingStep)


def phases(tasks: Iterable[Task], aliases: Aliases) -> Iterator[Phase]:
    """A phase ends before a task that reads, or overwrites, a variable that another tile uses.

    A step of a ring reads other members' memory, and has a phase to itself. Two variables of one
    phase must not share an address.
    """
    phase = Phase()
    for task in tasks:
        writes = set(map(aliases.owner, task.writes))
        remote_reads = set(map(aliases.owner, (*task.remote_reads, *_on_leaders(task, aliases))))
        if (
            len(phase.tasks) == MOST_TASKS
            or remote_reads & phase.writes
            or writes & phase.remote_reads
            or (phase.tasks and phase.is_ring != isinstance(task.step.action, RingStep))
        ):
            yield phase
            phase = Phase()
        phase.tasks.append(task)
        phase.writes |= writes
        phase.remote_reads |= remote_reads
    if phase.tasks:
        yield phase


def _on_leaders(task: Task, aliases: Aliases) -> list[int]:
    """The variables that a task reads from the leaders of a multicast."""
    used = [each.variable for each in task.operands if isinstance(each, Part)]
    used += [v for each in task.operands if isinstance(each, Span) for v in each.variables]
    return [v for v in used if v not in task.writes and aliases.leaders(v) is not None]
