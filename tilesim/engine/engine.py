"""Run a program on simulated tile memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import psutil

from tilesim import progress
from tilesim.dtypes import Array, Ints
from tilesim.engine.phases import Phase, phases
from tilesim.engine.tasks import Task, TileMemory
from tilesim.errors import Error, OutOfMemoryError
from tilesim.kernels.launching import RAISED, launch, read_fault
from tilesim.program.program import Program, Step, Stream, Value

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_host_memory(needed: int) -> None:
    """Refuse a run that needs more bytes than the host has free."""
    free = psutil.virtual_memory().available
    for path in map(Path, CGROUP_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    if needed > free:
        raise OutOfMemoryError(
            f"running this plan needs {needed:,} B of host memory, and {free:,} B are free."
            " It can still be profiled, which needs no data"
        )


class Engine:
    """Holds the tiles' memory with the constants loaded. One run uses it at a time."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.memory = TileMemory(program)
        streams = (step.action for step in program.steps if isinstance(step.action, Stream))
        self._outputs = [stream for stream in streams if stream.kind == "stream_out"]
        self._lock = threading.Lock()
        self._faults = np.zeros((program.target.tiles, 2), np.int64)
        for done, (step, values) in enumerate(program.constants):
            progress.report("Loading constants", done, len(program.constants))
            self._run_alone(step, {step.name: np.ascontiguousarray(values)}, {})
        for preload, step in program.preloads:
            for phase in phases(program, self.memory.move(step, preload)):
                self._launch(phase, {}, {})
        self.memory.forget_tables()
        self._phases = list(phases(program, self._tasks()))

    def _tasks(self) -> Iterator[Task]:
        for done, step in enumerate(self.program.steps):
            progress.report("Preparing steps", done, len(self.program.steps))
            yield from self.memory.tasks(step)

    def run(
        self, inputs: Mapping[str, Array], before_step: Callable[[int], None] | None = None
    ) -> dict[str, Array]:
        """`inputs` are C-ordered, of the right shapes and dtypes.

        With `before_step` the steps run strictly one by one, and it is called with each index.
        """
        outputs = {out.name: np.empty(out.value.shape, out.value.dtype) for out in self._outputs}
        with self._lock:
            if before_step is None:
                for done, phase in enumerate(self._phases):
                    progress.report("Running", done, len(self._phases))
                    self._launch(phase, inputs, outputs)
            else:
                for index, step in enumerate(self.program.steps):
                    before_step(index)
                    self._run_alone(step, inputs, outputs)
        return outputs

    def _run_alone(
        self, step: Step, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> None:
        for phase in phases(self.program, self.memory.tasks(step)):
            self._launch(phase, inputs, outputs)

    def _launch(
        self, phase: Phase, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> None:
        phase.connect(inputs, outputs)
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
