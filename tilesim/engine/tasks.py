"""Turn steps into tasks: a vertex, and the variables and tables that are its arrays."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import HALF, INT64, Array, DType, Ints
from tilesim.base.members import Ring
from tilesim.engine.aliases import Aliases, may_write
from tilesim.kernels import copies
from tilesim.kernels.launching import Vertex
from tilesim.kernels.peaks import note_peak
from tilesim.layouts import Layout
from tilesim.layouts.shared_blocks import Groups
from tilesim.layouts.table import TILE
from tilesim.layouts.transfers import FROM, TO, host_moves, transfer
from tilesim.program.actions import (
    Compute,
    Delivery,
    Link,
    Preload,
    RingStep,
    Stream,
    Streaming,
    VertexCall,
    ways_round,
)
from tilesim.program.program import Program, Step
from tilesim.program.variables import Params, Value, Whole

# A host array is one buffer that starts at 0. See `copies.strided_copy`.
_HOST_BASES = np.array([1, 1, 0], INT64)


class Part(NamedTuple):
    """So many elements of a variable on each tile, or on the tile that `leaders` names for it."""

    dtype: DType
    variable: int
    first: Ints | None
    lengths: Ints
    leaders: Ints | None = None
    neighbour: tuple[Ring, int] | None = None  # the member whose it is, if not the own


class Span(NamedTuple):
    """Memory that holds these variables of all tiles, for a copy to take its blocks from."""

    dtype: DType
    variables: tuple[int, ...]


class Bases(NamedTuple):
    """Where a Span's variables start in it, tile by tile."""

    dtype: DType
    span: Span
    to_tile: bool


class Table(NamedTuple):
    """Numbers that the engine holds. A tile's start so many bytes into `data`."""

    dtype: DType
    data: Array
    offsets: Ints
    lengths: Ints


class HostArray(NamedTuple):
    dtype: DType
    stream: Stream | Streaming


Operand = Part | Span | Bases | Table | HostArray


@dataclass(eq=False)
class Task:
    step: Step
    vertex: Vertex
    operands: Sequence[Operand]
    active: Array
    writes: list[int] = field(default_factory=list)
    remote_reads: list[int] = field(default_factory=list)  # variables read on other tiles
    call: VertexCall | None = None


class _Blocks(NamedTuple):
    """A transfer, ready to run."""

    records: Table
    groups: Groups
    crosses_tiles: bool


class Tasks:
    """Makes each step's tasks, without the copies that `aliases` makes needless."""

    def __init__(self, program: Program, aliases: Aliases) -> None:
        self._program, self._aliases, self._tiles = program, aliases, program.target.tiles
        self._params: dict[VertexCall, Table] = {}
        self._transfers: dict[Hashable, _Blocks] = {}
        self._streams: dict[Hashable, Table] = {}

    def of(self, step: Step) -> list[Task]:
        action = step.action
        if isinstance(action, Stream | Streaming):
            return [] if action.kind == "prefetch" else [self._stream(step, action)]
        if isinstance(action, RingStep):
            return [self._round_ring(step, action, way) for way in (1, -1)]
        if isinstance(action, Compute):
            needed = [call for call in action.calls if not self._aliases.spares(step, call)]
            return [self._call(step, call) for call in needed]
        if isinstance(action, Link):
            return [self._link(step, action.source, action.destination)]
        # All leaders first, so that the multicasts can run on into the next step.
        delivered = [self.deliver(step, delivery) for delivery in action.deliveries]
        return [tasks[0] for tasks in delivered] + [task for each in delivered for task in each[1:]]

    def watching(self, step: Step, peaks: Array) -> list[Task]:
        """They raise each tile's entry of `peaks` to the largest half that the step has written."""
        calls = step.action.calls if isinstance(step.action, Compute) else ()
        results = {x: None for call in calls for x in call.outputs if x.dtype == HALF}
        table = _table(Params(peaks, np.arange(self._tiles), np.arange(self._tiles) + 1))
        return [
            Task(step, note_peak, (self._part(step, x.bits()), table), x.layout.tile_elements > 0)
            for x in results
            if isinstance(x, Value)
        ]

    def deliver(self, step: Step, delivery: Delivery | Preload) -> list[Task]:
        """The copy into each group's leader, and then any multicast to the rest."""
        source, destination = delivery.source.bits(), delivery.destination.bits()
        records, groups, crosses_tiles = self._blocks(source.layout, destination.layout)
        span, to = _span(step, source), self._part(step, destination.whole())
        operands = span, Bases(INT64, span, True), records, to
        copy = Task(step, copies.strided_copy, operands, records.lengths > 0, [to.variable])
        if crosses_tiles:
            copy.remote_reads = list(span.variables)
        if not groups.shared or self._aliases.keeps_on_leaders(to.variable, groups.leader):
            return [copy]
        ends = to._replace(leaders=groups.leader), to
        multicast = Task(step, copies.mirror, ends, groups.position > 0, copy.writes, copy.writes)
        return [copy, multicast]

    def _blocks(self, source: Layout, destination: Layout) -> _Blocks:
        key = source.key, destination.key
        if key not in self._transfers:
            made = transfer(source, destination)
            loops = made.moves
            records = _table(Params.ragged(loops.records, loops.tile_starts(self._tiles)))
            crosses = bool((loops.home(TO, TILE) != loops.home(FROM, TILE)).any())
            self._transfers[key] = _Blocks(records, made.groups, crosses)
        return self._transfers[key]

    def _call(self, step: Step, call: VertexCall) -> Task:
        operands: list[Operand] = [self._part(step, each) for each in (*call.inputs, *call.outputs)]
        if call.params is not None:
            if call not in self._params:
                self._params[call] = _table(call.params())
            operands.append(self._params[call])
        return Task(step, call.vertex, operands, call.active, may_write(step), call=call)

    def _link(self, step: Step, source: Value, destination: Value) -> Task:
        ends = self._part(step, source.bits()), self._part(step, destination.bits())
        return Task(step, copies.mirror, ends, source.layout.tile_elements > 0, [ends[1].variable])

    def _round_ring(self, step: Step, action: RingStep, way: int) -> Task:
        """The tiles that send this way round receive from the member behind."""
        source = self._part(step, action.source.bits())._replace(neighbour=(action.ring, -way))
        to = self._part(step, action.destination.bits())
        active = (action.tile_bytes > 0) & (ways_round(self._tiles) == way)
        return Task(step, copies.mirror, (source, to), active, [to.variable])

    def _stream(self, step: Step, stream: Stream | Streaming) -> Task:
        value, to_host = stream.value.bits(), bool(stream.reads)
        key = value.layout.key, to_host
        if key not in self._streams:
            loops = host_moves(value.layout, to_host)
            starts = loops.tile_starts(self._tiles, FROM if to_host else TO)
            self._streams[key] = _table(Params.ragged(loops.records, starts))
        records, host = self._streams[key], HostArray(value.dtype, stream)
        operands: Sequence[Operand]
        if to_host:
            span = _span(step, value)
            operands = span, Bases(INT64, span, False), records, host
        else:
            starts = np.zeros(self._tiles, INT64)
            bases = Table(INT64, _HOST_BASES, starts, starts + len(_HOST_BASES))
            operands = host, bases, records, self._part(step, value.whole())
        return Task(step, copies.strided_copy, operands, records.lengths > 0, step.writes)

    def _part(self, step: Step, operand: Value | Whole) -> Part:
        if isinstance(operand, Value):
            return Part(operand.dtype, step.variables[operand.slots[0]], *operand.layout.extents)
        variable = step.variables[operand.slot]
        lengths = self._program.variables[variable].bytes // operand.dtype.itemsize
        return Part(operand.dtype, variable, None, lengths)


def _span(step: Step, value: Value) -> Span:
    return Span(value.dtype, tuple(step.variables[slot] for slot in value.slots))


def _table(params: Params) -> Table:
    data = params.data
    return Table(data.dtype, data, params.starts * data.itemsize, params.ends - params.starts)
