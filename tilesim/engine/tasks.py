"""Turn steps into tasks: a vertex's address, and the host address of its arrays on each tile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilesim.dtypes import Array, DType, Ints
from tilesim.kernels import copying
from tilesim.layouts.loops import Loops
from tilesim.layouts.sharing import Groups
from tilesim.layouts.transfers import FROM, TO, host_moves, transfer
from tilesim.program.program import (
    Compute,
    Delivery,
    Params,
    Preload,
    Program,
    Step,
    Stream,
    Value,
    VertexCall,
    Whole,
)

CACHE_LINE = 64

# An array on each tile: its dtype, its host address and its length.
Span = tuple[DType, Any, Any]


@dataclass(eq=False)
class Task:
    step: Step
    address: int
    spans: list[Span]
    active: Array
    writes: list[int] = field(default_factory=list)
    remote_reads: list[int] = field(default_factory=list)  # variables read on other tiles
    host_span: int | None = None  # the span that is a stream's host array
    call: VertexCall | None = None


class TileMemory:
    """One slab for each tile, as large as its high-water mark, and the tasks that work on them."""

    def __init__(self, program: Program) -> None:
        self.program = program
        sizes = (program.tile_bytes + CACHE_LINE - 1) & -CACHE_LINE
        spare = np.empty(int(sizes.sum()) + CACHE_LINE, np.uint8)
        self.bytes = spare[-spare.ctypes.data % CACHE_LINE :][: sizes.sum()]
        self.slabs = np.cumsum(sizes) - sizes
        self._tables: list[Array] = []  # tasks hold only the addresses of these
        self._params: dict[VertexCall, Params] = {}
        self._transfers: dict[Any, tuple[Loops, Ints, Groups]] = {}

    def start(self, variable: int) -> Ints:
        """Where a variable starts in `bytes`, for each tile."""
        starts: Ints = self.slabs + self.program.addresses[variable]
        return starts

    def forget_tables(self) -> None:
        """Free what the tasks made so far point to. They must not run again."""
        self._tables.clear()
        self._transfers.clear()

    def tasks(self, step: Step) -> list[Task]:
        action = step.action
        if isinstance(action, Stream):
            return [self._stream(step, action)]
        if isinstance(action, Compute):
            return [self._call(step, call) for call in action.calls]
        # All leaders first, so that the multicasts can run on into the next step.
        tasks = [task for move in action.moves for task in self.move(step, move)]
        return sorted(tasks, key=lambda task: len(task.spans) == 2)

    def _call(self, step: Step, call: VertexCall) -> Task:
        spans = [self._operand(step, operand) for operand in (*call.inputs, *call.outputs)]
        if call.params is not None:
            if call not in self._params:
                self._params[call] = call.params()
            spans.append(self._table(self._params[call]))
        writes = [step.variables[slot] for slot in step.action.writes]
        return self._task(step, call.vertex, spans, call.active, writes=writes, call=call)

    def _stream(self, step: Step, stream: Stream) -> Task:
        value, tiles = stream.value.bits(), self.program.target.tiles
        host: Span = (value.dtype, 0, value.layout.elements)
        to_host = stream.kind == "stream_out"
        moves = host_moves(value.layout, to_host)
        starts = moves.tile_starts(tiles, FROM if to_host else TO)
        records = self._table(Params.ragged(moves.records, starts))
        active = starts[1:] > starts[:-1]
        if to_host:
            spans = [self._everything(value.dtype), self._bases(step, value, False), records, host]
            return self._task(step, copying.strided_copy, spans, active, host_span=3)
        whole = self._operand(step, Whole(value.slots[0], value.dtype))
        spans = [host, self._shared(np.array([1, 1, 0])), records, whole]
        writes = [step.variables[value.slots[0]]]
        return self._task(step, copying.strided_copy, spans, active, writes=writes, host_span=0)

    def move(self, step: Step, move: Delivery | Preload) -> Iterator[Task]:
        source, destination = move.source.bits(), move.destination.bits()
        key = source.layout.key, destination.layout.key
        if key not in self._transfers:
            made = transfer(source.layout, destination.layout)
            self._transfers[key] = made.moves, made.moves.tile_starts(len(self.slabs)), made.groups
        moves, starts, groups = self._transfers[key]
        to = self._operand(step, Whole(destination.slots[0], destination.dtype))
        records = self._table(Params.ragged(moves.records, starts))
        spans = [self._everything(source.dtype), self._bases(step, source, True), records, to]
        writes = [step.variables[destination.slots[0]]]
        is_local = isinstance(move, Delivery) and not move.cost.exchange_bytes
        remote = [] if is_local else [step.variables[slot] for slot in source.slots]
        active = starts[1:] > starts[:-1]
        yield self._task(
            step, copying.strided_copy, spans, active, writes=writes, remote_reads=remote
        )
        if groups.shared:
            spans = [(to[0], to[1][groups.leader], to[2]), to]
            active = groups.position > 0
            yield self._task(
                step, copying.mirror, spans, active, writes=writes, remote_reads=writes
            )

    def _task(self, step: Step, vertex: Any, spans: list[Span], active: Array, **rest: Any) -> Task:
        return Task(step, vertex.address([span[0] for span in spans]), spans, active, **rest)

    def _operand(self, step: Step, operand: Value | Whole) -> Span:
        itemsize = operand.dtype.itemsize
        if isinstance(operand, Whole):
            variable = step.variables[operand.slot]
            first, length = np.int64(0), self.program.variables[variable].bytes // itemsize
        else:
            variable = step.variables[operand.slots[0]]
            first, length = operand.layout.extents  # type: ignore[assignment]
        address = self.bytes.ctypes.data + self.start(variable) + first * itemsize
        return operand.dtype, address, length

    def _everything(self, dtype: DType) -> Span:
        return dtype, self.bytes.ctypes.data, len(self.bytes) // dtype.itemsize

    def _bases(self, step: Step, source: Value, own: bool) -> Span:
        starts = np.stack([self.start(step.variables[slot]) for slot in source.slots], axis=1)
        header = [int(own), len(source.slots)]
        return self._shared(np.concatenate([header, starts.reshape(-1) // source.dtype.itemsize]))

    def _shared(self, data: Array) -> Span:
        self._tables.append(data)
        return data.dtype, data.ctypes.data, len(data)

    def _table(self, params: Params) -> Span:
        dtype, address, _ = self._shared(params.data)
        return dtype, address + params.starts * dtype.itemsize, params.ends - params.starts
