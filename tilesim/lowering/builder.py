"""The builder with which an op writes its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilesim.dtypes import Array, DType, Ints
from tilesim.errors import Error
from tilesim.hardware import copy_costs, vertex_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.hardware.target import Target
from tilesim.kernels import copying
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.sharing import Groups, find_groups
from tilesim.layouts.transfers import transfer
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.memo import Memo
from tilesim.lowering.site import Site
from tilesim.program import tree
from tilesim.program.actions import Compute, Copy, Delivery, Preload, VertexCall
from tilesim.program.variables import Params, Value, Variable, Whole, aligned


class Builder:
    """Fetches in a row share one exchange, which ends at the next `compute`."""

    def __init__(
        self, site: Site, inputs: Sequence[Value], output_layouts: Sequence[Layout], inplace: bool
    ) -> None:
        self.site, self.target, self.inplace = site, site.target, inplace
        self.output_layouts = output_layouts  # the strategy's, where the op leaves them free
        self._inputs = inputs
        self._fragment = Fragment(len({slot for value in inputs for slot in value.slots}))
        self._parts: list[Copy | Compute | tree.Repeat[Copy | Compute]] = []
        self._deliveries: list[Delivery] = []
        self._joint: list[tuple[VertexCall, Array]] | None = None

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

    def overwrite(self, destination: Value, value: Value) -> None:
        """Copy `value` over a variable that the op takes, as a loop does with what it carries."""
        if any(destination.slots[0] in each.source.slots for each in self._deliveries):
            self._end_exchange()
        self._deliver(value, destination)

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
        call = VertexCall(
            vertex, tuple(inputs), tuple(outputs), self._params(params), active, rules or {}
        )
        if self._joint is None:
            self._launch([(call, tile_cycles)])
        else:
            self._joint.append((call, tile_cycles))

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
        cycles = vertex_costs.block_copy(self.target, dtype, made.layout.tile_elements)
        bits = np.array([value]).astype(dtype).view(made.bits().dtype)
        self.compute(copying.fill, [], [made.bits()], cycles, bits)
        return made

    def wants(self, value: Value, layout: Layout) -> None:
        """Note how an input is needed, for a search to try."""
        if value.origin is not None and value is self._inputs[value.origin]:
            self._fragment.demands.setdefault(value.origin, layout)

    def may_overwrite(self, operands: Sequence[Value]) -> None:
        """The last step reads each element of these before it writes that of the op's output."""
        self._fragment.overwritable = tuple(operands)

    def note(self, sentence: str) -> None:
        """Tell `explain` how the op does its work."""
        self._fragment.notes.append(sentence)

    def groups(self, layout: Layout) -> Groups:
        return self.site.once(find_groups, layout)

    def finish(self, outputs: Sequence[Value]) -> Fragment:
        self._end_exchange()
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
            self._end_exchange()
        if destination.layout.elements:
            route = self._route(value, destination.layout)
            self._deliveries.append(Delivery(value, destination, route.cost, route.table_bytes))

    def _route(self, value: Value, layout: Layout) -> _Route:
        itemsize, memo = value.dtype.itemsize, self.site.remembered
        return memo.call(_route, value.layout, layout, itemsize, self.target, memo)

    def _launch(self, priced: Sequence[tuple[VertexCall, Array]]) -> None:
        self._end_exchange()
        calls = tuple(call for call, _ in priced if call.active.any())
        if calls:
            tile_cycles = functools.reduce(np.add, (cycles for _, cycles in priced))
            self._parts.append(Compute(calls, tile_cycles, self.target))

    def _end_exchange(self) -> None:
        if not self._deliveries:
            return
        deliveries, self._deliveries = tuple(self._deliveries), []
        sizes = aligned(np.sum([each.cost.buffer_bytes for each in deliveries], axis=0))
        buffer = Variable("exchange buffer", sizes, "exchange_buffer")
        slot = self._new_slot(buffer) if sizes.any() else None
        self._parts.append(Copy(deliveries, slot, self.target))

    def _new_slot(self, variable: Variable) -> int:
        self._fragment.variables.append(variable)
        return self._fragment.borrowed + len(self._fragment.variables) - 1

    def _params(self, params: Any) -> Callable[[], Params] | None:
        if params is None or callable(params):
            return params  # type: ignore[no-any-return]
        rows: Array = np.array(params, order="C", ndmin=1)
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
    made = transfer(source, wanted, memo.call(find_groups, wanted))
    cost = copy_costs.price(made, source, itemsize, target)
    return _Route(made.shift(), cost, made.moves.records.nbytes)


def _is_one_run(value: Value) -> bool:
    layout = value.layout
    return len(value.slots) == 1 and (
        layout.dense or np.array_equal(layout.extents[1], layout.tile_elements)
    )
