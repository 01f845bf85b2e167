"""Run a program on the host: as fast as it can be, or strictly as the tiles would."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilesim.base import progress
from tilesim.base.dtypes import Array, DType
from tilesim.base.limits import Shape
from tilesim.base.members import of_members
from tilesim.engine.aliases import Aliases, SafeAliases
from tilesim.engine.host import changing_variables
from tilesim.engine.launches import Addresses, Host, Launch, work
from tilesim.engine.memory import Memory, PackedMemory, TileMemory
from tilesim.engine.phases import Phase, phases
from tilesim.engine.streaming_memory import StreamingMemory, stored_by
from tilesim.engine.tasks import Task, Tasks
from tilesim.jit.dispatchers import interrupts_deferred
from tilesim.program import tree
from tilesim.program.actions import Stream
from tilesim.program.program import Program, Step, joined

# Python takes over after about so much work, to show progress and to notice Ctrl-C.
CYCLES_PER_LAUNCH = 100_000_000

Arrays = Mapping[str, Array]


@dataclass(eq=False)
class _Stretch:
    """The phases of one launch."""

    phases: list[Phase]


class _Loop(NamedTuple):
    times: int
    body: list[_Part]


class _Stages(NamedTuple):
    pipeline: tree.Pipeline[Step]
    bodies: list[list[_Part]]


_Part = _Stretch | _Loop | _Stages


class Engine:
    """Holds the tiles' data for some programs, with the constants loaded.

    Its caller lets one run use it at a time. It notes the largest half that each of the `watched`
    steps writes.
    """

    def __init__(
        self, programs: Sequence[Program], watched: Mapping[Program, Sequence[Step]]
    ) -> None:
        self.program = program = joined(programs)
        tiles = program.target.tiles
        self.peaks = {
            key: np.zeros((len(x), tiles), np.uint16) for key, x in watched.items()
        }  # bits
        self._rows = {x: y for key in watched for x, y in zip(watched[key], self.peaks[key])}
        self._has_micro_batches = any(
            isinstance(step.action, Stream) and times > 1
            for step, times in zip(program.steps, program.times)
        )
        self.aliases = SafeAliases(program)
        preloads = _preloads(program, self.aliases)
        self._maker, self._prepared = Tasks(program, self.aliases), 0
        self._stretches: list[_Stretch] = []
        self._bodies = {each: self._prepare(each.body) for each in programs}
        in_order = [phase for stretch in self._stretches for phase in stretch.phases]
        self.memory = PackedMemory(program, self.aliases, in_order)
        _load(program, self.aliases, self.memory, preloads)
        self.streaming = StreamingMemory(program)
        self._hosts = {each: _Hosts(each, self.streaming) for each in programs}
        self._states = [self.memory.stretch(each) for each in changing_variables(program)]
        self._spares = [np.empty_like(each) for each in self._states]
        addresses = Addresses(self.memory, program.target.tiles)
        self._launches = {}
        for stretch in self._stretches:
            self._launches[stretch] = Launch([phase.tasks for phase in stretch.phases], addresses)
            stretch.phases.clear()  # their tasks hold a row for each operand

    def _prepare(self, body: tree.Sequence[Step]) -> list[_Part]:
        """No phase reaches across the edge of a loop."""
        prepared: list[_Part] = []
        steps: list[Step] = []
        for part in tree.inlined(body):
            if isinstance(part, tree.Repeat):
                prepared += self._in_phases(steps)
                prepared.append(_Loop(part.count, self._prepare(part.body)))
                steps = []
            elif isinstance(part, tree.Pipeline):
                prepared += self._in_phases(steps)
                prepared.append(_Stages(part, [self._prepare(each) for each in part.bodies]))
                steps = []
            else:
                steps.append(part)
        return [*prepared, *self._in_phases(steps)]

    def _in_phases(self, steps: Sequence[Step]) -> list[_Stretch]:
        made: list[_Stretch] = []
        cycles = math.inf
        for phase in phases(self._tasks(steps), self.aliases):
            # All members must have come to a step of a ring before any takes it, or goes on.
            if cycles > CYCLES_PER_LAUNCH or phase.is_ring:
                made.append(_Stretch([]))
                cycles = 0
            made[-1].phases.append(phase)
            cycles += math.inf if phase.is_ring else work(phase.tasks)
        self._stretches += made
        return made

    def _tasks(self, steps: Iterable[Step]) -> Iterator[Task]:
        for step in steps:
            progress.report("Preparing steps", self._prepared, len(self.program.steps))
            self._prepared += 1
            yield from self._maker.of(step)
            if step in self._rows:
                yield from self._maker.watching(step, self._rows[step])

    def run(self, program: Program, inputs: Sequence[Arrays]) -> list[Arrays]:
        """Each member's `inputs` are C-ordered, of the right shapes and dtypes.

        A run that is refused or interrupted leaves the states as they were.
        """
        hosts, body = self._hosts[program].of_run(inputs), self._bodies[program]
        if program in self.peaks:
            self.peaks[program].fill(0)
        for state, spare in zip(self._states, self._spares):
            spare[:] = state
        try:
            for done, part in enumerate(body):
                progress.report("Running", done, len(body))
                self._run_part(part, hosts, None)
        except BaseException:
            self.swap_states(program)
            raise
        return [host["stream_out"] for host in hosts]

    def swap_states(self, program: Program) -> None:
        """From those after the last run to those before it, or back again."""
        with interrupts_deferred():
            self.streaming.swap(self._hosts[program].stored)
            for state, spare in zip(self._states, self._spares):
                state[:], spare[:] = spare, state.copy()

    def stream(self, step: Step, array: Array, member: int) -> None:
        """Run a stream that is no part of the program, between runs."""
        assert isinstance(step.action, Stream)
        tasks = Tasks(self.program, self.aliases).of(step)
        _one_by_one(tasks, self.memory, [(member, {step.action.kind: {step.action.name: array}})])

    def _run_part(self, part: _Part, hosts: Sequence[Host], micro_batch: int | None) -> None:
        """Only an outermost loop can hold streams, and then its iterations are micro-batches."""
        if isinstance(part, _Stretch):
            micro_batch = micro_batch if self._has_micro_batches else None
            for member, host in enumerate(hosts):
                self._launches[part].run(host, member, micro_batch)
            return
        if isinstance(part, _Stages):
            for body, entry in part.pipeline.order():
                for inner in part.bodies[body]:
                    self._run_part(inner, hosts, entry)
            return
        for iteration in range(part.times):
            for inner in part.body:
                self._run_part(inner, hosts, iteration if micro_batch is None else micro_batch)


class StrictEngine:
    """For tests: it makes every copy, one step at a time, at the tiles' real addresses."""

    def __init__(self, program: Program) -> None:
        self.program, self.memory, aliases = program, TileMemory(program), Aliases()
        self._maker = Tasks(program, aliases)
        _load(program, aliases, self.memory, _preloads(program, aliases))
        self._hosts = _Hosts(program, StreamingMemory(program))

    def run(self, inputs: Sequence[Arrays], before_step: Callable[[int], None]) -> list[Arrays]:
        """`before_step` is called with each step's index."""
        hosts = self._hosts.of_run(inputs)
        numbers, runs = itertools.count(), Counter[int]()
        for index in tree.executed(tree.mapped(self.program.body, lambda _: next(numbers))):
            before_step(index)
            tasks = self._maker.of(self.program.steps[index])
            _one_by_one(tasks, self.memory, enumerate(hosts), runs[index])
            runs[index] += 1
        return [host["stream_out"] for host in hosts]


class _Hosts:
    """The host's arrays that a program's streams go between."""

    def __init__(self, program: Program, streaming: StreamingMemory) -> None:
        self._remote, self._streaming = program.remote, streaming
        self._outputs, self.stored = _outputs(program), stored_by(program)

    def of_run(self, inputs: Sequence[Arrays]) -> list[Host]:
        """For each member. Streaming Memory is then as it will be once the run has ended."""
        memory, named = self._streaming, self._remote.items()
        earlier = {name: memory.present[each] for name, each in named}
        memory.swap(self.stored)
        return [
            {
                "stream_in": own,
                "stream_out": {name: np.empty(*spec) for name, spec in self._outputs.items()},
                "fetch": {name: arrays[member] for name, arrays in earlier.items()},
                "store": {name: memory.present[each][member] for name, each in named},
            }
            for member, own in enumerate(inputs)
        ]


def _outputs(program: Program) -> dict[str, tuple[Shape, DType]]:
    return {
        out.name: (out.value.shape if times == 1 else (times, *out.value.shape), out.value.dtype)
        for step, times in zip(program.steps, program.times)
        if isinstance(out := step.action, Stream) and out.kind == "stream_out"
    }


def _preloads(program: Program, aliases: Aliases) -> list[Task]:
    maker = Tasks(program, aliases)
    return [task for preload, step in program.preloads for task in maker.deliver(step, preload)]


def _load(program: Program, aliases: Aliases, memory: Memory, preloads: Iterable[Task]) -> None:
    for done, (step, values) in enumerate(program.constants):
        progress.report("Loading constants", done, len(program.constants))
        arrays = of_members(values, program.members)
        hosts = ({"stream_in": {step.purpose.name: array}} for array in arrays)
        _one_by_one(Tasks(program, aliases).of(step), memory, enumerate(hosts))
    _one_by_one(preloads, memory, [(member, {}) for member in range(program.members)])


def _one_by_one(
    tasks: Iterable[Task],
    memory: Memory,
    hosts: Iterable[tuple[int, Host]],
    micro_batch: int | None = None,
) -> None:
    launches = [Launch([[task]], Addresses(memory, len(task.active))) for task in tasks]
    for member, host in hosts:
        for launch in launches:
            launch.run(host, member, micro_batch)
