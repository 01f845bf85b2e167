"""Tasks with the host's addresses of their arrays, in the form that `kernels.launching` takes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.base.errors import Error
from tilesim.base.members import Ring
from tilesim.engine.memory import Memory
from tilesim.engine.tasks import Bases, HostArray, Operand, Part, Span, Table, Task
from tilesim.kernels.launching import BASE, NO_HOST_MEMORY, RAISED, launch, read_fault
from tilesim.program.actions import Compute, Stream, Streaming
from tilesim.program.rows import SharedRows
from tilesim.program.variables import Value

# A member's arrays for each kind of stream, by name. They hold the micro-batches in turn.
Host = Mapping[str, Mapping[str, Array]]
# Less work than this is done sooner than a second thread wakes up.
PARALLEL_FROM_CYCLES = 50_000
FAILURES = {
    RAISED: "raised, as for an index out of bounds",
    NO_HOST_MEMORY: "found too little free memory on the host",
}


class Addresses:
    """Works out the rows that say where an array is on each tile, and keeps them alive."""

    def __init__(self, memory: Memory, tiles: int) -> None:
        self.memory, self.tiles = memory, tiles
        self._start = memory.bytes.ctypes.data
        self._shared = SharedRows()
        self._tables: list[Array] = []
        self._constant_rows: dict[int, int] = {}

    def of(self, operand: Operand) -> tuple[int, int, int, int, int]:
        """A row of `launch`'s arrays."""
        itemsize, per_thread = operand.dtype.itemsize, 0
        if isinstance(operand, Part):
            base, starts, per_thread = self.memory.home(operand.variable)
            if operand.leaders is not None:
                starts = starts[operand.leaders]
            if operand.first is not None:
                starts = starts + operand.first * itemsize
            base, offsets, lengths = self._start + base, self.row(starts), self.row(operand.lengths)
        elif isinstance(operand, Span):
            homes = list(map(self.memory.home, operand.variables))
            lowest, per_thread = min(home.base for home in homes), homes[0].per_thread
            length = (self.memory.member_bytes - lowest) // itemsize
            base, offsets, lengths = self._start + lowest, self._all(0), self._all(length)
        elif isinstance(operand, Bases):
            words = self._bases(operand)
            base, offsets, lengths = self.row(words), self._all(0), self._all(len(words))
        elif isinstance(operand, Table):
            self._tables.append(operand.data)
            base = operand.data.ctypes.data
            offsets, lengths = self.row(operand.offsets), self.row(operand.lengths)
        else:
            length = math.prod(operand.stream.value.shape)
            base, offsets, lengths = 0, self._all(0), self._all(length)
        return base, offsets, lengths, itemsize, per_thread

    def row(self, words: Array) -> int:
        return int(self._shared(words).ctypes.data)

    def _all(self, word: int) -> int:
        if word not in self._constant_rows:
            self._constant_rows[word] = self.row(np.full(self.tiles, word))
        return self._constant_rows[word]

    def _bases(self, bases: Bases) -> Ints:
        homes = list(map(self.memory.home, bases.span.variables))
        lowest = min(home.base for home in homes)
        starts = np.stack([home.offsets + (home.base - lowest) for home in homes], axis=1)
        elements = starts.reshape(-1) // bases.span.dtype.itemsize
        return np.concatenate([[int(bases.to_tile), len(homes)], elements])


class Launch:
    """Phases that run in one call of compiled code."""

    def __init__(self, phases: Sequence[Sequence[Task]], addresses: Addresses) -> None:
        tasks = [task for phase in phases for task in phase]
        self.calls = [(task.step, task.call) for task in tasks]
        self._addresses = addresses
        edges = itertools.pairwise(itertools.accumulate(map(len, phases), initial=0))
        parallel = (work(phase) >= PARALLEL_FROM_CYCLES for phase in phases)
        self.phases = np.array([(*span, each) for span, each in zip(edges, parallel)], np.int64)
        self._streams: list[tuple[int, Stream | Streaming]] = []
        self._neighbours: list[tuple[int, Ring, int]] = []
        on_tiles: list[int] = []
        table: list[tuple[int, ...]] = []
        arrays: list[tuple[int, ...]] = []
        for task in tasks:
            code = task.vertex.address([operand.dtype for operand in task.operands])
            table.append((code, len(arrays), len(task.operands), addresses.row(task.active)))
            for operand in task.operands:
                if isinstance(operand, HostArray):
                    self._streams.append((len(arrays), operand.stream))
                elif isinstance(operand, Part) and operand.neighbour:
                    self._neighbours.append((len(arrays), *operand.neighbour))
                if isinstance(operand, Part | Span):
                    on_tiles.append(len(arrays))
                arrays.append(addresses.of(operand))
        self.table, self.arrays = np.array(table, np.int64), np.array(arrays, np.int64)
        self._on_tiles = np.array(on_tiles, np.int64)
        self._first_bases = self.arrays[self._on_tiles, BASE]  # in the first member's memory

    def run(self, host: Host, member: int, micro_batch: int | None = None) -> None:
        memory = self._addresses.memory
        if memory.member_bytes < len(memory.bytes):
            self.arrays[self._on_tiles, BASE] = self._first_bases + member * memory.member_bytes
        for position, ring, way in self._neighbours:
            ahead = ring.neighbour(member, way) - member
            self.arrays[position, BASE] += ahead * memory.member_bytes
        for position, stream in self._streams:
            offset = (micro_batch or 0) * stream.cost.host_bytes
            self.arrays[position, BASE] = host[stream.kind][stream.name].ctypes.data + offset
        faults = launch(self.phases, self.table, self.arrays, self._addresses.tiles)
        if faults is not None:
            raise self._refusal(faults, member, micro_batch)

    def _refusal(self, faults: Ints, member: int, micro_batch: int | None) -> Error:
        """Name the first bad value. A tile stops at its fault, so the value is still there."""
        tiles, memory = np.flatnonzero(faults[:, 1]), self._addresses.memory
        task = faults[tiles, 0].min()
        step, call = self.calls[task]
        found = []
        for tile in tiles[faults[tiles, 0] == task].tolist():
            code = int(faults[tile, 1])
            argument, index = read_fault(code)
            operand = call.inputs[argument] if call and argument in call.rules else None
            if code in FAILURES or call is None or not isinstance(operand, Value):
                return Error(
                    f"{step.label}: on tile {tile} its vertex {FAILURES.get(code, 'failed')}"
                )
            offset = int(operand.layout.extents[0][tile]) + index
            home = memory.home(step.variables[operand.slots[0]])
            start = member * memory.member_bytes + home.base + home.offsets[tile]
            value = memory.bytes[start:].view(operand.dtype)[offset]
            flat = operand.layout.element_at(tile, offset)
            found.append((argument, flat, value, operand, call.rules[argument]))
        _, flat, value, operand, rule = min(found, key=lambda fault: fault[:2])
        name, shape = step.tensor_behind(operand), step.shape_behind(operand)
        position = [int(i) for i in np.unravel_index(flat, shape)]
        where = f"{position}" if micro_batch is None else f"{position} of micro-batch {micro_batch}"
        return Error(f"{step.label}: {name!r} holds {value} at {where}, but {rule}")


def work(tasks: Sequence[Task]) -> float:
    """Roughly, the cycles of all tiles together."""
    return sum(map(_cycles, tasks))


def _cycles(task: Task) -> float:
    action = task.step.action
    if isinstance(action, Compute):
        return float(action.tile_cycles.sum())
    return action.cost.moved_bytes / 4
