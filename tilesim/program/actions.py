"""What a step does, and its price.

An action names its variables by slot, and a step binds the slots. So equal ops on equal layouts
share their actions, which are planned and priced once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.base.members import Ring
from tilesim.hardware import footprints, vertex_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.hardware.target import Target
from tilesim.kernels.launching import Vertex
from tilesim.program.variables import Params, Value, Whole


@dataclass(frozen=True)
class Cost:
    compute_cycles: int = 0
    exchange_cycles: int = 0
    sync_cycles: int = 0
    host_cycles: int = 0
    exchange_bytes: int = 0
    copy_bytes: int = 0
    host_bytes: int = 0
    link_cycles: int = 0  # a part of `exchange_cycles`
    link_bytes: int = 0
    streaming_cycles: int = 0  # another part of `exchange_cycles`
    streaming_bytes: int = 0

    @property
    def cycles(self) -> int:
        return self.compute_cycles + self.exchange_cycles + self.sync_cycles

    @property
    def moved_bytes(self) -> int:
        on_chip = self.exchange_bytes + self.copy_bytes
        return on_chip + self.host_bytes + self.link_bytes + self.streaming_bytes

    def repeated(self, times: int) -> Cost:
        return self if times == 1 else Cost(*(times * each for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class VertexCall:
    """A vertex on the `active` tiles. `rules[i]` says what input `i` must obey, if it can fault."""

    vertex: Vertex
    inputs: tuple[Value | Whole, ...]
    outputs: tuple[Value | Whole, ...]
    params: Callable[[], Params] | None  # made only for a run
    active: Array
    rules: Mapping[int, str] = field(default_factory=dict)
    code_bytes: int = footprints.COPY_VERTEX_BYTES

    @property
    def vertex_type(self) -> Hashable:
        """What has code of its own."""
        return self.vertex, tuple(operand.dtype for operand in (*self.inputs, *self.outputs))


@dataclass(frozen=True, eq=False)
class Delivery:
    """One value copied into one variable."""

    source: Value
    destination: Value
    cost: CopyCost
    table_bytes: int  # what the host needs to hold its blocks, in a run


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
    io_tiles: int = 0  # that hold it on its way

    @cached_property
    def reads(self) -> list[int]:
        return _slots([self.value]) if self.kind == "stream_out" else []

    @cached_property
    def writes(self) -> list[int]:
        return _slots([self.value]) if self.kind == "stream_in" else []

    @cached_property
    def cost(self) -> Cost:
        size, target = self.value.layout.elements * self.value.dtype.itemsize, self.target
        cycles = target.cycles_for(size, target.host_gb_per_second)
        cost = Cost(host_cycles=cycles, host_bytes=size)
        if not self.io_tiles or not size:
            return cost
        # The host has put it in order, so each tile's part is one message.
        on_one_tile = int(self.value.layout.tile_elements.max()) * self.value.dtype.itemsize
        wire = math.ceil(max(size / self.io_tiles, on_one_tile) / target.exchange_bytes_per_cycle)
        return replace(
            cost,
            exchange_cycles=target.exchange_setup_cycles + wire,
            sync_cycles=target.sync_cycles,
        )


@dataclass(frozen=True, eq=False)
class Copy:
    """Deliveries that share one exchange, with the on-tile copies before and after it."""

    deliveries: tuple[Delivery, ...]
    buffer: int | None
    target: Target
    kind: Literal["copy"] = "copy"

    @cached_property
    def reads(self) -> list[int]:
        return _slots([each.source for each in self.deliveries])

    @cached_property
    def writes(self) -> list[int]:
        buffers = [] if self.buffer is None else [self.buffer]
        return _slots([each.destination for each in self.deliveries]) + buffers

    def total(self, name: str) -> Array:
        """One of the deliveries' per-tile costs, added up."""
        parts = [getattr(each.cost, name) for each in self.deliveries]
        return functools.reduce(np.add, parts) if parts else np.zeros((), np.int64)

    @cached_property
    def cost(self) -> Cost:
        target = self.target
        on_tile = [math.ceil(self.total(name).max()) for name in ("cycles_before", "cycles_after")]
        wire = math.ceil(max(self.total("send_cycles").max(), self.total("receive_cycles").max()))
        start = target.launch_cycles + vertex_costs.start_cycles(target)
        return Cost(
            compute_cycles=sum(start + cycles for cycles in on_tile if cycles),
            exchange_cycles=target.exchange_setup_cycles + wire if wire else 0,
            sync_cycles=target.sync_cycles if wire else 0,
            exchange_bytes=sum(each.cost.exchange_bytes for each in self.deliveries),
            copy_bytes=sum(each.cost.copy_bytes for each in self.deliveries),
        )


@dataclass(frozen=True, eq=False)
class Compute:
    """Vertices launched together. The step lasts as long as its slowest tile."""

    calls: tuple[VertexCall, ...]
    tile_cycles: Array
    target: Target
    state_bytes: Ints
    scratch: int | None = None  # a slot
    copy_bytes: int = 0  # if all that it does is copy within tiles
    macs: int = 0  # the multiply-accumulates that the result needs
    peak_macs: int = 1  # those that a tile could do in a cycle

    @property
    def kind(self) -> Literal["copy", "compute"]:
        return "copy" if self.copy_bytes else "compute"

    @cached_property
    def reads(self) -> list[int]:
        return _slots([operand for call in self.calls for operand in call.inputs])

    @cached_property
    def writes(self) -> list[int]:
        outputs = _slots([operand for call in self.calls for operand in call.outputs])
        return outputs if self.scratch is None else [*outputs, self.scratch]

    @cached_property
    def cost(self) -> Cost:
        cycles = self.target.launch_cycles + math.ceil(self.tile_cycles.max())
        return Cost(compute_cycles=cycles, copy_bytes=self.copy_bytes)


class _BetweenChips:
    """From each tile to the same tile of another chip."""

    source: Value
    destination: Value
    target: Target

    @cached_property
    def reads(self) -> list[int]:
        return _slots([self.source])

    @cached_property
    def writes(self) -> list[int]:
        return _slots([self.destination])

    @cached_property
    def tile_bytes(self) -> Ints:
        return self.source.layout.tile_elements * self.source.dtype.itemsize

    def _sending(self, wire: int) -> int:
        """No tile sends faster than its own exchange."""
        return max(wire, math.ceil(self.tile_bytes.max() / self.target.exchange_bytes_per_cycle))


@dataclass(frozen=True, eq=False)
class Link(_BetweenChips):
    """From each tile of one chip to the same tile of another, over every link between the two."""

    sender: int
    receiver: int
    source: Value  # one run on each tile
    destination: Value
    target: Target
    syncs: bool = True  # false for one that follows another of the same transfer
    kind: Literal["link"] = "link"

    @cached_property
    def cost(self) -> Cost:
        target, links = self.target, abs(self.receiver - self.sender)
        size = links * int(self.tile_bytes.sum())
        wire = target.cycles_for(size, target.link_gb_per_second)
        return Cost(
            exchange_cycles=self.syncs * target.exchange_setup_cycles + self._sending(wire),
            sync_cycles=self.syncs * target.link_sync_cycles,
            link_cycles=wire,
            link_bytes=size,
        )


def ways_round(tiles: int) -> Ints:
    """For each tile, which neighbour in a ring it sends to: 1 or -1."""
    return 1 - 2 * (np.arange(tiles) % 2)


@dataclass(frozen=True, eq=False)
class RingStep(_BetweenChips):
    """From each tile of every member to the same tile of a neighbour, all at once."""

    ring: Ring
    source: Value  # one run on each tile
    destination: Value
    target: Target
    kind: Literal["collective"] = "collective"

    @cached_property
    def cost(self) -> Cost:
        target, size = self.target, int(self.tile_bytes.sum())
        onward = int(self.tile_bytes[ways_round(target.tiles) > 0].sum())
        on_one_link = max(onward, size - onward) if self.ring.size > 2 else size
        wire = target.cycles_for(on_one_link, target.link_gb_per_second)
        return Cost(
            exchange_cycles=target.exchange_setup_cycles + self._sending(wire),
            sync_cycles=target.ring_sync_cycles,
            link_cycles=wire,
            link_bytes=size,
        )


@dataclass(frozen=True, eq=False)
class Streaming:
    """Between Streaming Memory and the tiles.

    A prefetch brings the start of the next fetch as far as the IO tiles, while the chip works.
    """

    kind: Literal["prefetch", "fetch", "store"]
    name: str
    value: Value  # some or all of the tensor
    target: Target
    prefetched: int = 0  # bytes
    io_tiles: int = 0

    @cached_property
    def reads(self) -> list[int]:
        return _slots([self.value]) if self.kind == "store" else []

    @cached_property
    def writes(self) -> list[int]:
        return _slots([self.value]) if self.kind == "fetch" else []

    @cached_property
    def tile_bytes(self) -> Ints:
        sizes = self.value.layout.tile_elements * self.value.dtype.itemsize
        return sizes * (self.kind != "prefetch")

    @cached_property
    def cost(self) -> Cost:
        target, is_ahead = self.target, self.kind == "prefetch"
        size = self.prefetched if is_ahead else int(self.tile_bytes.sum()) - self.prefetched
        line = target.cycles_for(size, target.streaming_gb_per_second)
        line += target.streaming_setup_cycles * (is_ahead or not self.prefetched)
        if is_ahead:
            return Cost(exchange_cycles=line, streaming_cycles=line, streaming_bytes=size)
        busiest = max(self.tile_bytes.max(), self.prefetched / max(self.io_tiles, 1))
        wire = math.ceil(busiest / target.exchange_bytes_per_cycle)
        return Cost(
            exchange_cycles=target.exchange_setup_cycles + max(line, wire),
            sync_cycles=target.sync_cycles,
            streaming_cycles=line,
            streaming_bytes=size,
        )


Action = Stream | Copy | Compute | Link | RingStep | Streaming
