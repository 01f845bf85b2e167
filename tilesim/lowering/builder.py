"""The builder with which an op writes its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tilesim.base.dtypes import INT32, Array, DType, Ints
from tilesim.base.errors import Error
from tilesim.base.members import Ring
from tilesim.hardware import copy_costs, footprints, vertex_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.hardware.footprints import Footprint
from tilesim.hardware.prices import COUNTER
from tilesim.hardware.target import Target
from tilesim.kernels import copies, stacks
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout, blocked
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.shared_blocks import Groups, find_groups
from tilesim.layouts.transfers import TransfersTo
from tilesim.lowering.fragment import Fragment, Work
from tilesim.lowering.memo import Memo
from tilesim.lowering.site import Site
from tilesim.program import tree
from tilesim.program.actions import (
    Compute,
    Copy,
    Cost,
    Delivery,
    Link,
    Preload,
    RingStep,
    Streaming,
    VertexCall,
)
from tilesim.program.variables import Params, Value, Variable, Whole, aligned

COPYING = Footprint(footprints.COPY_VERTEX_BYTES)
PREFETCH_SHARE = 0.5  # of the IO tiles, which also hold the inputs and outputs


class _Launch(NamedTuple):
    call: VertexCall
    cycles: Array
    state_bytes: Ints
    scratch_bytes: Ints


class Builder:
    """Fetches in a row share one exchange, which ends at the next `compute`."""

    def __init__(
        self, site: Site, inputs: Sequence[Value], output_layouts: Sequence[Layout], inplace: bool
    ) -> None:
        self.site, self.target, self.inplace = site, site.target, inplace
        self.output_layouts = output_layouts  # the strategy's, where the op leaves them free
        self._inputs = inputs
        self._fragment = Fragment(len({slot for value in inputs for slot in value.slots}))
        self._parts: list[Work | tree.Repeat[Work]] = []
        self._deliveries: list[Delivery] = []
        self._joint: list[_Launch] | None = None

    def allocate(
        self, layout: Layout, dtype: Any, name: str = "", follows: Value | None = None
    ) -> Value:
        """A new variable. `follows` is the input whose layout it takes after, for `explain`."""
        layout, dtype = layout.on(self.target.tiles).packed(), np.dtype(dtype)
        sizes = self.site.once(variable_bytes, layout, dtype.itemsize)
        slot = self._new_slot(Variable(name, sizes))
        return Value(layout, dtype, (slot,), follows.origin if follows else None)

    def fetch(self, value: Value, layout: Layout) -> Value:
        """`value` lying as `layout` says, copied there unless it already does.

        The layout may leave elements out, or put them on several tiles.
        """
        layout = layout.on(self.target.tiles).packed()
        self.wants(value, layout)
        stays = value.origin in self.site.preloaded and max(value.slots) < self._fragment.borrowed
        if len(value.slots) == 1 and not (stays and self.groups(layout).shared):
            if value.layout.key == layout.key:
                return Value(layout, value.dtype, value.slots, value.origin)
            shift = self._route(value, layout).shift
            if shift is not None:
                there = layout.shifted(shift) if shift.any() else layout
                return Value(there, value.dtype, value.slots, value.origin)
        made = self._preload(value, layout) if stays else self.copy(value, layout, "copy")
        self._fragment.copies[made.slots[0]] = value.origin
        return made

    def copy(self, value: Value, layout: Layout, name: str = "") -> Value:
        """A copy of `value` in a new variable."""
        made = self.allocate(layout, value.dtype, name, follows=value)
        self._deliver(value, made)
        return made

    def copy_cost(self, value: Value, layout: Layout) -> Cost:
        """What a copy would cost as a step of its own."""
        layout = layout.on(self.target.tiles).packed()
        route = self._route(value, layout)
        delivery = Delivery(value, value.view(layout), route.cost, route.table_bytes)
        return Copy((delivery,), None, self.target).cost

    def overwrite(self, destination: Value, value: Value) -> None:
        """Copy `value` over a variable that the op takes, as a loop does with what it carries."""
        if any(destination.slots[0] in each.source.slots for each in self._deliveries):
            self.end_exchange()
        self._deliver(value, destination)

    def receive(self, value: Value, sender: int, receiver: int) -> Value:
        """A copy of another chip's value, which is one run on each tile, on the same tiles here."""
        made = self.allocate(value.layout, value.dtype, follows=value)
        self._parts.append(Link(sender, receiver, value, made, self.target))
        return made

    def pass_round(self, value: Value, ring: Ring) -> Value:
        """Each member sends its value, which is one run on each tile, and gets a neighbour's."""
        self.end_exchange()
        made = self.allocate(value.layout, value.dtype, "inbox")
        self._parts.append(RingStep(ring, value, made, self.target))
        return made

    def stream(self, kind: Literal["fetch", "store"], name: str, value: Value) -> None:
        """From or to a tensor in Streaming Memory."""
        self.end_exchange()
        io_tiles, ahead = self.site.io_tiles, 0
        if kind == "fetch" and io_tiles:
            room = int(PREFETCH_SHARE * io_tiles * self.target.bytes_per_tile)
            ahead = min(value.layout.elements * value.dtype.itemsize, room)
            self._parts.append(Streaming("prefetch", name, value, self.target, ahead, io_tiles))
        self._parts.append(Streaming(kind, name, value, self.target, ahead, io_tiles))

    def everywhere(self, value: Value, like: Value) -> Value:
        """All of `value`, in C order, on each tile that holds some of `like`."""
        working = np.flatnonzero(like.layout.tile_elements)
        whole = [(0, size) for size in value.shape]
        return self.fetch(value, from_boxes(value.shape, working, whole, self.target.tiles))

    def compute(
        self,
        vertex: Vertex,
        inputs: Sequence[Value | Whole],
        outputs: Sequence[Value],
        cycles: Any,
        params: Any = None,
        rules: Mapping[int, str] | None = None,
        footprint: Footprint | None = None,
    ) -> None:
        """Run `vertex(*inputs, *outputs[, params])` on each tile that holds some of an output.

        `cycles` is a number, or one for each tile. `params` is a row of numbers for all tiles, or
        a row for each, or a function that gives `Params` once a run needs them. `rules[i]` words
        what input `i` must obey, for when the vertex faults.
        """
        if not isinstance(vertex, Vertex):
            raise Error("compute: the vertex must be a function marked @vertex")
        if not outputs:
            raise Error("compute: a vertex needs at least one output")
        for operand in (*inputs, *outputs):
            if isinstance(operand, Value) and not _is_one_run(operand):
                raise Error("compute: an operand is not one run on each tile; fetch it first")
        kept = [preload.destination.slots[0] for preload in self._fragment.preloads]
        if any(
            slot < self._fragment.borrowed or slot in kept for out in outputs for slot in out.slots
        ):
            raise Error("compute: an output must be allocated by this op, not be one of its inputs")
        active = functools.reduce(np.logical_or, [out.layout.tile_elements > 0 for out in outputs])
        if np.shape(cycles) not in ((), active.shape):
            raise Error(f"compute: cycles must be one number or {len(active)}, one for each tile")
        tile_cycles = np.where(active, cycles, 0)
        if not 0 <= tile_cycles.min() <= tile_cycles.max() < np.inf:
            raise Error("compute: cycles must be finite and not negative")
        table, footprint = self._params(params), footprint or Footprint()
        call = VertexCall(
            vertex, tuple(inputs), tuple(outputs), table, active, rules or {}, footprint.code
        )
        launch = _Launch(
            call, tile_cycles, _state(call, footprint), _per_tile(footprint.scratch, active)
        )
        if self._joint is None:
            self._launch([launch])
        else:
            self._joint.append(launch)

    def count_macs(self, macs: int, peak: int) -> None:
        """The last step does so many multiply-accumulates, and a tile can do `peak` a cycle."""
        self._amend(macs=macs, peak_macs=peak)

    @contextmanager
    def repeat(self, count: int) -> Iterator[Value]:
        """The steps inside run `count` times. It gives the iteration's number, on every tile."""
        tiles = self.target.tiles
        position = self.filled(blocked((tiles,), (tiles,)), INT32, 0, "counter")
        outer, self._parts = self._parts, []
        yield position
        self.compute(stacks.advance, [], [position], COUNTER.supervisor, footprint=COPYING)
        outer.append(tree.Repeat(count, tree.Sequence(tuple(self._parts))))
        self._parts = outer

    def take_entry(self, stack: Value, position: Value, entry: Value) -> None:
        """On each tile, `stack` holds one run as long as `entry` after another. Copy one out."""
        self._copy_entry(stacks.take_entry, stack, position, entry, entry)

    def put_entry(self, entry: Value, position: Value, stack: Value) -> None:
        """The inverse of `take_entry`."""
        self._copy_entry(stacks.put_entry, entry, position, stack, entry)

    @contextmanager
    def together(self) -> Iterator[None]:
        """The vertices inside are launched as one step, after all fetches. Their cycles add up."""
        self._joint = []
        yield
        joint, self._joint = self._joint, None
        self._launch(joint)

    def filled(self, layout: Layout, dtype: DType, value: float, name: str = "") -> Value:
        """A new variable with `value` in every element."""
        made = self.allocate(layout, dtype, name)
        self.fill(made, value)
        return made

    def fill(self, out: Value, value: float) -> None:
        cycles = vertex_costs.block_copy(self.target, out.dtype, out.layout.tile_elements)
        bits = np.array([value]).astype(out.dtype).view(out.bits().dtype)
        self.compute(copies.fill, [], [out.bits()], cycles, bits, footprint=COPYING)

    def wants(self, value: Value, layout: Layout) -> None:
        """Note how an input is needed, for a search to try."""
        if value.origin is not None and value is self._inputs[value.origin]:
            self._fragment.demands.setdefault(value.origin, layout)

    def may_overwrite(self, operands: Sequence[Value]) -> None:
        """The latest step reads each element of these before it writes that of the op's output."""
        self._fragment.overwritable = tuple(operands)
        self._fragment.overwriting_step = (
            len(tree.Outline(tree.Sequence(tuple(self._parts))).leaves) - 1
        )

    def note(self, sentence: str) -> None:
        """Tell `explain` how the op does its work."""
        self._fragment.notes.append(sentence)

    def groups(self, layout: Layout) -> Groups:
        return self.site.once(find_groups, layout)

    def finish(self, outputs: Sequence[Value]) -> Fragment:
        self.end_exchange()
        self._fragment.body = tree.Sequence(tuple(self._parts))
        self._fragment.outputs = tuple(outputs)
        return self._fragment

    def _preload(self, value: Value, layout: Layout) -> Value:
        """A copy of a constant that is made once, when the constants are loaded."""
        for earlier in self._fragment.preloads:
            ends = earlier.source.slots, earlier.source.layout.key, earlier.destination.layout.key
            if ends == (value.slots, value.layout.key, layout.key):
                return earlier.destination
        made = self.allocate(layout, value.dtype, "copy", follows=value)
        self._fragment.variables[-1] = replace(self._fragment.variables[-1], kind="always_live")
        self._fragment.preloads.append(Preload(value, made))
        return made

    def _deliver(self, value: Value, destination: Value) -> None:
        if any(each.destination.slots[0] in value.slots for each in self._deliveries):
            self.end_exchange()
        if destination.layout.elements:
            route = self._route(value, destination.layout)
            self._deliveries.append(Delivery(value, destination, route.cost, route.table_bytes))

    def _route(self, value: Value, layout: Layout) -> _Route:
        itemsize, memo = value.dtype.itemsize, self.site.remembered
        return memo.call(_route, value.layout, layout, itemsize, self.target, memo)

    def _copy_entry(
        self, vertex: Vertex, source: Value, position: Value, to: Value, entry: Value
    ) -> None:
        cycles = vertex_costs.block_copy(self.target, entry.dtype, entry.layout.tile_elements)
        self.compute(vertex, [source.bits(), position], [to.bits()], cycles, footprint=COPYING)
        self._amend(copy_bytes=entry.layout.elements * entry.dtype.itemsize)

    def _amend(self, **fields: Any) -> None:
        last = self._parts[-1]
        assert isinstance(last, Compute)
        self._parts[-1] = replace(last, **fields)

    def _launch(self, launches: Sequence[_Launch]) -> None:
        self.end_exchange()
        running = [launch for launch in launches if launch.call.active.any()]
        if not running:
            return
        calls, *figures = zip(*running)
        cycles, state, scratch = (functools.reduce(np.add, each) for each in figures)
        slot = self._new_slot(Variable("scratch", aligned(scratch))) if scratch.any() else None
        self._parts.append(Compute(calls, cycles, self.target, state, slot))

    def end_exchange(self) -> None:
        """Later fetches are a step of their own."""
        if not self._deliveries:
            return
        deliveries, self._deliveries = tuple(self._deliveries), []
        sizes = aligned(functools.reduce(np.add, [each.cost.buffer_bytes for each in deliveries]))
        buffer = Variable("exchange buffer", sizes, "exchange_buffer")
        slot = self._new_slot(buffer) if sizes.any() else None
        self._parts.append(Copy(deliveries, slot, self.target))

    def _new_slot(self, variable: Variable) -> int:
        self._fragment.variables.append(variable)
        return self._fragment.borrowed + len(self._fragment.variables) - 1

    def _params(self, params: Any) -> Callable[[], Params] | None:
        if params is None or callable(params):
            return params  # type: ignore[no-any-return]
        may_change = not isinstance(params, np.ndarray) or params.flags.writeable
        rows: Array = np.array(params, order="C", ndmin=1, copy=may_change or None)
        tiles = self.target.tiles
        if rows.shape[:-1] not in ((), (tiles,)) or rows.dtype.kind not in "iuf":
            raise Error(
                f"compute: params must be a row of numbers or {tiles} rows, found {rows.shape}"
            )
        starts = np.arange(tiles) * (rows.shape[-1] if rows.ndim == 2 else 0)
        return lambda: Params(rows.reshape(-1), starts, starts + rows.shape[-1])


def variable_bytes(layout: Layout, itemsize: int) -> Ints:
    return aligned(layout.tile_elements * itemsize)


class _Route(NamedTuple):
    shift: Ints | None  # if the source already lies as wanted: how far along its buffer
    cost: CopyCost
    table_bytes: int


def _route(source: Layout, wanted: Layout, itemsize: int, target: Target, memo: Memo) -> _Route:
    made = memo.call(TransfersTo, wanted, memo.call(find_groups, wanted)).of(source)
    cost = copy_costs.price(made, source, itemsize, target)
    return _Route(made.shift(), cost, made.moves.records.nbytes)


def _per_tile(size: Any, active: Array) -> Ints:
    if type(size) is int and size >= 0:  # as most are
        return active * size
    if np.shape(size) not in ((), active.shape):
        raise Error(f"compute: a footprint's size must be one number or {len(active)}")
    sizes: Ints = np.ceil(np.where(active, size, 0)).astype(np.int64)
    if sizes.min() < 0:
        raise Error("compute: a footprint's size must not be negative")
    return sizes


def _state(call: VertexCall, footprint: Footprint) -> Ints:
    """A pointer to the vertex's code and to each operand, and then its own fields."""
    fields = footprint.state
    if fields is None and call.params is not None:
        params = call.params()
        size = (
            footprints.FIELD_BYTES
            if params.data.dtype.kind in "iu"
            else min(params.data.itemsize, 4)
        )
        fields = (params.ends - params.starts) * size
    operands = len({id(each) for each in (*call.inputs, *call.outputs)})
    pointers = footprints.POINTER_BYTES * (1 + operands) * call.active
    sizes: Ints = pointers + _per_tile(0 if fields is None else fields, call.active)
    return sizes


def _is_one_run(value: Value) -> bool:
    layout = value.layout
    return len(value.slots) == 1 and (
        layout.dense or np.array_equal(layout.extents[1], layout.tile_elements)
    )
