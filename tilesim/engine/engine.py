"""Run a program on simulated tile memory."""

from __future__ import annotations

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilesim import progress
from tilesim.constants import resolved
from tilesim.dtypes import Array, Ints
from tilesim.engine.phases import Phase, phases
from tilesim.engine.tasks import Task, TileMemory
from tilesim.errors import Error
from tilesim.kernels.launching import RAISED, launch, read_fault
from tilesim.program import tree
from tilesim.program.actions import Stream
from tilesim.program.program import Program, Step
from tilesim.program.variables import Value


class _Loop(NamedTuple):
    times: int
    body: list[_Part]


class _Stages(NamedTuple):
    pipeline: tree.Pipeline[Step]
    bodies: list[list[_Part]]


_Part = Phase | _Loop | _Stages


class Engine:
    """Holds the tiles' memory with the constants loaded. One run uses it at a time."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.memory = TileMemory(program)
        self._outputs = {
            step.action: () if times == 1 else (times,)
            for step, times in zip(program.steps, program.times)
            if isinstance(step.action, Stream) and step.action.kind == "stream_out"
        }
        self._state_writers = {
            step
            for step in program.steps
            if any(program.variables[each].kind == "always_live" for each in step.writes)
        }
        self._is_half_updated = False
        self._lock = threading.Lock()
        self._faults = np.zeros((program.target.tiles, 2), np.int64)
        for done, (step, values) in enumerate(program.constants):
            progress.report("Loading constants", done, len(program.constants))
            array = np.require(resolved(values), requirements=["C", "A"])
            self._run_alone(step, {step.purpose.name: array}, {})
            self.memory.forget_tables()
        for preload, step in program.preloads:
            for phase in phases(program, self.memory.deliver(step, preload)):
                self._launch(phase, {}, {}, 0)
        self.memory.forget_tables()
        self._prepared = 0
        self._body = self._prepare(program.body)

    def _prepare(self, body: tree.Sequence[Step]) -> list[_Part]:
        """No phase reaches across the edge of a loop."""
        prepared: list[_Part] = []
        steps: list[Step] = []
        is_updating = False
        for part in tree.inlined(body):
            if isinstance(part, tree.Repeat):
                prepared += phases(self.program, self._tasks(steps))
                prepared.append(_Loop(part.count, self._prepare(part.body)))
                steps = []
            elif isinstance(part, tree.Pipeline):
                prepared += phases(self.program, self._tasks(steps))
                prepared.append(_Stages(part, [self._prepare(each) for each in part.bodies]))
                steps = []
            elif part in self._state_writers and not is_updating:
                # So that a refusal before the first update leaves every state as it was.
                prepared += phases(self.program, self._tasks(steps))
                steps, is_updating = [part], True
            else:
                steps.append(part)
        return [*prepared, *phases(self.program, self._tasks(steps))]

    def _tasks(self, steps: Iterable[Step]) -> Iterator[Task]:
        for step in steps:
            progress.report("Preparing steps", self._prepared, len(self.program.steps))
            self._prepared += 1
            yield from self.memory.tasks(step)

    def run(
        self, inputs: Mapping[str, Array], before_step: Callable[[int], None] | None = None
    ) -> dict[str, Array]:
        """`inputs` are C-ordered, of the right shapes and dtypes.

        With `before_step` the steps run strictly one by one, and it is called with each index.
        """
        outputs = {
            out.name: np.empty((*times, *out.value.shape), out.value.dtype)
            for out, times in self._outputs.items()
        }
        with self._lock:
            self._require_whole_states()
            if before_step is None:
                for done, part in enumerate(self._body):
                    progress.report("Running", done, len(self._body))
                    self._run_part(part, inputs, outputs, None)
            else:
                numbers, runs = itertools.count(), Counter[int]()
                for index in tree.executed(tree.mapped(self.program.body, lambda _: next(numbers))):
                    before_step(index)
                    self._run_alone(self.program.steps[index], inputs, outputs, runs[index])
                    runs[index] += 1
            self._is_half_updated = False
        return outputs

    def read(self, step: Step) -> Array:
        """What a stream that is no part of the program gives, between runs."""
        assert isinstance(step.action, Stream)
        array = np.empty(step.action.value.shape, step.action.value.dtype)
        with self._lock:
            self._require_whole_states()
            self._run_alone(step, {}, {step.action.name: array})
        return array

    def _require_whole_states(self) -> None:
        if self._is_half_updated:
            raise Error("the last run ended while it was updating the states; call plan.reset()")

    def _run_part(
        self,
        part: _Part,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        micro_batch: int | None,
    ) -> None:
        """Only an outermost loop can hold streams, and then its iterations are micro-batches."""
        if isinstance(part, Phase):
            self._launch(part, inputs, outputs, micro_batch or 0)
            return
        if isinstance(part, _Stages):
            for body, entry in part.pipeline.order():
                for inner in part.bodies[body]:
                    self._run_part(inner, inputs, outputs, entry)
            return
        for iteration in range(part.times):
            for inner in part.body:
                self._run_part(
                    inner, inputs, outputs, iteration if micro_batch is None else micro_batch
                )

    def _run_alone(
        self, step: Step, inputs: Mapping[str, Array], outputs: Mapping[str, Array], entry: int = 0
    ) -> None:
        for phase in phases(self.program, self.memory.tasks(step)):
            self._launch(phase, inputs, outputs, entry)

    def _launch(
        self, phase: Phase, inputs: Mapping[str, Array], outputs: Mapping[str, Array], entry: int
    ) -> None:
        phase.connect(inputs, outputs, entry)
        if self._state_writers and any(step in self._state_writers for step, _ in phase.calls):
            self._is_half_updated = True
        if launch(phase.table, phase.arrays, self._faults, phase.parallel):
            faults, self._faults = self._faults, np.zeros_like(self._faults)
            raise self._refusal(phase, faults)

    def _refusal(self, phase: Phase, faults: Ints) -> Error:
        """Name the first bad value. A tile stops at its fault, so the value is still there."""
        tiles = np.flatnonzero(faults[:, 1])
        task = faults[tiles, 0].min()
        step, call = phase.calls[task]
        found = []
        for tile in tiles[faults[tiles, 0] == task].tolist():
            code = int(faults[tile, 1])
            argument, index = read_fault(code)
            operand = call.inputs[argument] if call and argument in call.rules else None
            if code == RAISED or call is None or not isinstance(operand, Value):
                what = "raised, as for an index out of bounds" if code == RAISED else "failed"
                return Error(f"{step.label}: on tile {tile} its vertex {what}")
            offset = int(operand.layout.extents[0][tile]) + index
            start = self.memory.start(step.variables[operand.slots[0]])[tile]
            value = self.memory.bytes[start:].view(operand.dtype)[offset]
            flat = operand.layout.element_at(tile, offset)
            found.append((argument, flat, value, operand, call.rules[argument]))
        _, flat, value, operand, rule = min(found, key=lambda fault: fault[:2])
        name, shape = step.tensor_behind(operand), step.shape_behind(operand)
        position = [int(i) for i in np.unravel_index(flat, shape)]
        return Error(f"{step.label}: {name!r} holds {value} at {position}, but {rule}")
