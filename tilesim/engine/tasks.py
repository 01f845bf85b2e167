"""Turn steps into tasks: a vertex's address, and the host address of its arrays on each tile."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilesim.dtypes import Array, DType, Ints
from tilesim.kernels import copying
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout
from tilesim.layouts.sharing import Groups
from tilesim.layouts.table import TILE
from tilesim.layouts.transfers import FROM, TO, host_moves, transfer
from tilesim.program.actions import Compute, Delivery, Link, Preload, Stream, VertexCall
from tilesim.program.program import Program, Step
from tilesim.program.rows import SharedRows
from tilesim.program.variables import Params, Value, Whole

CACHE_LINE = 64


class Argument(NamedTuple):
    """An array of a vertex. On each tile it starts that tile's offset, in bytes, after `base`."""

    dtype: DType
    base: int
    offsets: Ints
    lengths: Ints


@dataclass(eq=False)
class Task:
    step: Step
    address: int
    arguments: Sequence[Argument]
    active: Ints
    writes: list[int] = field(default_factory=list)
    remote_reads: list[int] = field(default_factory=list)  # variables read on other tiles
    host_argument: int | None = None  # the one that is a stream's host array
    call: VertexCall | None = None


class _Blocks(NamedTuple):
    """A transfer, ready to run."""

    records: Argument
    groups: Groups
    crosses_tiles: bool


class TileMemory:
    """One slab for each tile, as large as its high-water mark, and the tasks that work on them."""

    def __init__(self, program: Program) -> None:
        self.program = program
        sizes = (program.tile_bytes + CACHE_LINE - 1) & -CACHE_LINE
        spare = np.empty(int(sizes.sum()) + CACHE_LINE, np.uint8)
        self.bytes = spare[-spare.ctypes.data % CACHE_LINE :][: sizes.sum()]
        self.tiles = program.target.tiles
        self.slabs = (np.cumsum(sizes) - sizes).reshape(-1, self.tiles)  # [chip, tile]
        self.forget_tables()

    def forget_tables(self) -> None:
        """Free what the tasks made so far point to. They must not run again."""
        self._shared = SharedRows()
        self._tables: list[Array] = []
        self._params: dict[VertexCall, Argument] = {}
        self._transfers: dict[Hashable, _Blocks] = {}
        self._streams: dict[Hashable, Argument] = {}

    def start(self, variable: int) -> Ints:
        """Where a variable starts in `bytes`, for each tile of its chip."""
        chip = self.program.variables[variable].chip
        starts: Ints = self.slabs[chip] + self.program.addresses[variable]
        return starts

    def tasks(self, step: Step) -> list[Task]:
        action = step.action
        if isinstance(action, Stream):
            return [self._stream(step, action)]
        if isinstance(action, Compute):
            return [self._call(step, call) for call in action.calls]
        if isinstance(action, Link):
            return [self._link(step, *pair) for pair in zip(action.sources, action.destinations)]
        # All leaders first, so that the multicasts can run on into the next step.
        delivered = [self.deliver(step, delivery) for delivery in action.deliveries]
        return [tasks[0] for tasks in delivered] + [task for each in delivered for task in each[1:]]

    def deliver(self, step: Step, delivery: Delivery | Preload) -> list[Task]:
        """The copy into each group's leader, and then any multicast to the rest."""
        source, destination = delivery.source.bits(), delivery.destination.bits()
        records, groups, crosses_tiles = self._blocks(source.layout, destination.layout)
        to = self._operand(step, destination.whole())
        arguments = [self._everything(source.dtype), self._bases(step, source, True), records, to]
        copy = self._task(step, copying.strided_copy, arguments, records.lengths > 0)
        copy.writes = [step.variables[destination.slots[0]]]
        if crosses_tiles:
            copy.remote_reads = [step.variables[slot] for slot in source.slots]
        if not groups.shared:
            return [copy]
        leaders = to._replace(offsets=self._shared(to.offsets[groups.leader]))
        multicast = self._task(step, copying.mirror, [leaders, to], groups.position > 0)
        multicast.writes = multicast.remote_reads = copy.writes
        return [copy, multicast]

    def _blocks(self, source: Layout, destination: Layout) -> _Blocks:
        key = source.key, destination.key
        if key not in self._transfers:
            made = transfer(source, destination)
            loops = made.moves
            records = self._table(Params.ragged(loops.records, loops.tile_starts(self.tiles)))
            crosses = bool((loops.home(TO, TILE) != loops.home(FROM, TILE)).any())
            self._transfers[key] = _Blocks(records, made.groups, crosses)
        return self._transfers[key]

    def _call(self, step: Step, call: VertexCall) -> Task:
        arguments = [self._operand(step, operand) for operand in (*call.inputs, *call.outputs)]
        if call.params is not None:
            if call not in self._params:
                self._params[call] = self._table(call.params())
            arguments.append(self._params[call])
        task = self._task(step, call.vertex, arguments, call.active)
        task.writes, task.call = step.writes, call
        return task

    def _link(self, step: Step, source: Value, destination: Value) -> Task:
        arguments = [self._operand(step, each.bits()) for each in (source, destination)]
        task = self._task(step, copying.mirror, arguments, source.layout.tile_elements > 0)
        task.writes = [step.variables[destination.slots[0]]]
        return task

    def _stream(self, step: Step, stream: Stream) -> Task:
        value, to_host = stream.value.bits(), stream.kind == "stream_out"
        key = value.layout.key, to_host
        if key not in self._streams:
            loops = host_moves(value.layout, to_host)
            starts = loops.tile_starts(self.tiles, FROM if to_host else TO)
            self._streams[key] = self._table(Params.ragged(loops.records, starts))
        records = self._streams[key]
        host = self._argument(value.dtype, 0, 0, value.layout.elements)
        if to_host:
            source, bases = self._everything(value.dtype), self._bases(step, value, False)
            arguments = [source, bases, records, host]
        else:
            bases = self._for_all_tiles(np.array([1, 1, 0]))
            arguments = [host, bases, records, self._operand(step, value.whole())]
        task = self._task(step, copying.strided_copy, arguments, records.lengths > 0)
        task.writes, task.host_argument = step.writes, 3 if to_host else 0
        return task

    def _task(self, step: Step, vertex: Vertex, arguments: list[Argument], active: Array) -> Task:
        address = vertex.address([argument.dtype for argument in arguments])
        return Task(step, address, arguments, self._shared(active))

    def _operand(self, step: Step, operand: Value | Whole) -> Argument:
        itemsize = operand.dtype.itemsize
        if isinstance(operand, Whole):
            variable = step.variables[operand.slot]
            offsets, lengths = (
                self.start(variable),
                self.program.variables[variable].bytes // itemsize,
            )
        else:
            first, lengths = operand.layout.extents
            offsets = self.start(step.variables[operand.slots[0]]) + first * itemsize
        return self._argument(operand.dtype, self.bytes.ctypes.data, offsets, lengths)

    def _everything(self, dtype: DType) -> Argument:
        return self._argument(dtype, self.bytes.ctypes.data, 0, len(self.bytes) // dtype.itemsize)

    def _bases(self, step: Step, source: Value, own: bool) -> Argument:
        starts = np.stack([self.start(step.variables[slot]) for slot in source.slots], axis=1)
        header, elements = [int(own), len(source.slots)], starts // source.dtype.itemsize
        return self._for_all_tiles(np.concatenate([header, elements.reshape(-1)]))

    def _for_all_tiles(self, words: Ints) -> Argument:
        words = self._shared(words)
        return self._argument(words.dtype, words.ctypes.data, 0, len(words))

    def _table(self, params: Params) -> Argument:
        data = params.data
        self._tables.append(data)
        offsets, lengths = params.starts * data.itemsize, params.ends - params.starts
        return self._argument(data.dtype, data.ctypes.data, offsets, lengths)

    def _argument(self, dtype: DType, base: int, offsets: Any, lengths: Any) -> Argument:
        return Argument(dtype, base, self._row(offsets), self._row(lengths))

    def _row(self, words: Any) -> Ints:
        return self._shared(np.full(self.tiles, words) if isinstance(words, int) else words)
