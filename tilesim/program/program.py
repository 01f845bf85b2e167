"""A program: one flat list of steps over variables with real addresses.

An action names its variables by slot, and a step binds the slots. So equal ops on equal layouts
share their actions, which are planned and priced once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from tilesim.dtypes import Array, DType, Ints
from tilesim.hardware.copy_costs import CopyCost
from tilesim.hardware.target import Target
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout

ALIGNMENT = 8
Kind = Literal["always_live", "temporary", "exchange_buffer"]


def aligned(sizes: Ints) -> Ints:
    return (sizes + (ALIGNMENT - 1)) & -ALIGNMENT


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    bytes: Ints  # on each tile
    kind: Kind = "temporary"


@dataclass(frozen=True)
class Cost:
    compute_cycles: int = 0
    exchange_cycles: int = 0
    sync_cycles: int = 0
    host_cycles: int = 0
    exchange_bytes: int = 0
    copy_bytes: int = 0
    host_bytes: int = 0

    @property
    def cycles(self) -> int:
        return self.compute_cycles + self.exchange_cycles + self.sync_cycles


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, or a part or a copy of one, as it lies in the variables at `slots`.

    The layout's buffer `k` is `slots[k]`. `origin` is the op's input that it stems from.
    """

    layout: Layout
    dtype: DType
    slots: tuple[int, ...]
    origin: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def view(self, layout: Layout) -> Value:
        """The same memory through another layout, which keeps only the variables that it uses."""
        slots = self.slots
        if len(slots) > 1:
            used = np.bincount(layout.row_sources, minlength=len(slots)) > 0
            used[0] |= not used.any()
            if not used.all():
                layout = layout.renumbered(np.cumsum(used) - 1)
                slots = tuple(slot for slot, keep in zip(slots, used) if keep)
        return Value(layout, self.dtype, slots, self.origin)

    def transpose(self, perm: Sequence[int]) -> Value:
        return self.view(self.layout.transpose(perm))

    def reshape(self, shape: Sequence[int]) -> Value:
        return self.view(self.layout.reshape(shape))

    def bits(self) -> Value:
        """The same memory as unsigned integers."""
        return Value(self.layout, np.dtype(f"u{self.dtype.itemsize}"), self.slots, self.origin)


@dataclass(frozen=True, eq=False)
class Whole:
    """A vertex operand that is all of a variable's bytes on the tile."""

    slot: int
    dtype: DType


@dataclass(frozen=True, eq=False)
class Params:
    """Numbers fixed at compile time: tile `t` gets `data[starts[t]:ends[t]]`."""

    data: Array
    starts: Ints
    ends: Ints

    @classmethod
    def ragged(cls, data: Array, starts: Ints) -> Params:
        return cls(data, starts[:-1], starts[1:])


@dataclass(frozen=True, eq=False)
class VertexCall:
    """A vertex on the `active` tiles. `rules[i]` says what input `i` must obey, if it can fault."""

    vertex: Vertex
    inputs: tuple[Value | Whole, ...]
    outputs: tuple[Value | Whole, ...]
    params: Callable[[], Params] | None  # made only for a run
    active: Array
    rules: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Delivery:
    source: Value
    destination: Value
    cost: CopyCost


@dataclass(frozen=True, eq=False)
class Preload:
    """A copy of a constant that stays live. Like the constant's own loading, no run pays for it."""

    source: Value
    destination: Value


def _slots(operands: Sequence[Value | Whole]) -> list[int]:
    return [
        slot
        for operand in operands
        for slot in (operand.slots if isinstance(operand, Value) else [operand.slot])
    ]


@dataclass(frozen=True, eq=False)
class Stream:
    """Between a host array and the tiles."""

    kind: Literal["stream_in", "stream_out"]
    name: str
    value: Value
    target: Target

    @property
    def reads(self) -> list[int]:
        return _slots([self.value] * (self.kind == "stream_out"))

    @property
    def writes(self) -> list[int]:
        return _slots([self.value] * (self.kind == "stream_in"))

    @cached_property
    def cost(self) -> Cost:
        size, target = self.value.layout.elements * self.value.dtype.itemsize, self.target
        cycles = math.ceil(size * target.clock_ghz / target.host_gb_per_second)
        return Cost(host_cycles=cycles, host_bytes=size)


@dataclass(frozen=True, eq=False)
class Copy:
    """Moves that share one exchange, with the on-tile copies before and after it."""

    moves: tuple[Delivery, ...]
    buffer: int | None
    target: Target
    kind: Literal["copy"] = "copy"

    @property
    def reads(self) -> list[int]:
        return _slots([move.source for move in self.moves])

    @property
    def writes(self) -> list[int]:
        buffers = [] if self.buffer is None else [self.buffer]
        return _slots([move.destination for move in self.moves]) + buffers

    def total(self, name: str) -> Array:
        """One of the moves' per-tile costs, added up."""
        return np.asarray(sum(getattr(move.cost, name) for move in self.moves))

    @cached_property
    def cost(self) -> Cost:
        target = self.target
        on_tile = [math.ceil(self.total(name).max()) for name in ("cycles_before", "cycles_after")]
        wire = math.ceil(max(self.total("send_cycles").max(), self.total("receive_cycles").max()))
        return Cost(
            compute_cycles=sum(target.launch_cycles + cycles for cycles in on_tile if cycles),
            exchange_cycles=target.exchange_setup_cycles + wire if wire else 0,
            sync_cycles=target.sync_cycles if wire else 0,
            exchange_bytes=sum(move.cost.exchange_bytes for move in self.moves),
            copy_bytes=sum(move.cost.copy_bytes for move in self.moves),
        )


@dataclass(frozen=True, eq=False)
class Compute:
    """Vertices launched together. The step lasts as long as its slowest tile."""

    calls: tuple[VertexCall, ...]
    tile_cycles: Array
    target: Target
    kind: Literal["compute"] = "compute"

    @property
    def reads(self) -> list[int]:
        return _slots([operand for call in self.calls for operand in call.inputs])

    @property
    def writes(self) -> list[int]:
        return _slots([operand for call in self.calls for operand in call.outputs])

    @cached_property
    def cost(self) -> Cost:
        return Cost(compute_cycles=self.target.launch_cycles + math.ceil(self.tile_cycles.max()))


Action = Stream | Copy | Compute


@dataclass(frozen=True, eq=False)
class Step:
    action: Action
    variables: list[int]  # the variable at each slot; an op's steps share the list
    op: str  # the op's type
    name: str  # the tensor that the op makes
    inputs: tuple[str, ...] = ()  # the tensors that it takes
    input_shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"

    def touched(self) -> list[int]:
        return [self.variables[slot] for slot in (*self.action.reads, *self.action.writes)]

    def tensor_behind(self, value: Value) -> str:
        return self.name if value.origin is None else self.inputs[value.origin]

    def shape_behind(self, value: Value) -> tuple[int, ...]:
        """The shape of the tensor that a value is a reshape of."""
        return value.shape if value.origin is None else self.input_shapes[value.origin]


@dataclass(frozen=True, eq=False)
class Program:
    target: Target
    variables: Sequence[Variable]
    steps: Sequence[Step]
    constants: Sequence[tuple[Step, Array]]  # streamed in once, before the first run
    preloads: Sequence[tuple[Preload, Step]]  # each with a step that binds its slots
    first_use: Ints
    last_use: Ints
    addresses: Ints  # [variable, tile]
    code_bytes: Ints  # stack, fixed code and exchange code, at the bottom of each tile
    tile_bytes: Ints
