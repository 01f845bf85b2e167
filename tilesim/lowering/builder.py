"""The builder with which an op writes its steps, and the fragment of program that results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilesim.dtypes import Array, DType, Ints
from tilesim.errors import Error
from tilesim.hardware import copy_costs, vertex_costs
from tilesim.hardware.copy_costs import CopyCost
from tilesim.kernels import copying
from tilesim.kernels.launching import Vertex
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes
from tilesim.layouts.sharing import Groups, find_groups
from tilesim.layouts.transfers import transfer
from tilesim.lowering.site import Site
from tilesim.program.program import (
    Compute,
    Copy,
    Delivery,
    Params,
    Preload,
    Value,
    Variable,
    VertexCall,
    Whole,
    aligned,
)


@dataclass(eq=False)
class Fragment:
    """One op's steps, for one way in which its inputs lie.

    The first `borrowed` slots are the inputs' variables, and `variables` fill the rest.
    """

    borrowed: int
    variables: list[Variable] = field(default_factory=list)
    actions: list[Copy | Compute] = field(default_factory=list)
    preloads: list[Preload] = field(default_factory=list)
    outputs: tuple[Value, ...] = ()
    demands: dict[int, Layout] = field(default_factory=dict)  # how the op needed each input
    copies: dict[int, int | None] = field(default_factory=dict)  # the input that a slot copies
    notes: list[str] = field(default_factory=list)  # for `explain`
    overwritable: tuple[Value, ...] = ()  # the last step's operands, if its output may replace one

    @cached_property
    def cycles(self) -> int:
        return sum(action.cost.cycles for action in self.actions)

    @cached_property
    def preloaded_bytes(self) -> Any:
        return sum(each.bytes for each in self.variables if each.kind == "always_live")

    @cached_property
    def code_bytes(self) -> Any:
        return sum(each.total("code_bytes") for each in self.actions if isinstance(each, Copy))

    @cached_property
    def results(self) -> list[int]:
        """The slots of its own variables that outlive it."""
        return sorted({slot for out in self.outputs for slot in out.slots if slot >= self.borrowed})

    @cached_property
    def uses(self) -> dict[int, tuple[int, int]]:
        """The first and the last action that touches each slot."""
        uses: dict[int, tuple[int, int]] = {}
        for index, action in enumerate(self.actions):
            for slot in (*action.reads, *action.writes):
                uses[slot] = uses.get(slot, (index,))[0], index
        return uses

    @cached_property
    def live_bytes(self) -> Ints:
        """What its own variables take, `[action, tile]`."""
        live = np.zeros((len(self.actions), self.actions[0].target.tiles), np.int64)
        for slot, (first, last) in self.uses.items():
            if slot >= self.borrowed and self.variables[slot - self.borrowed].kind != "always_live":
                end = None if slot in self.results else last + 1
                live[first:end] += self.variables[slot - self.borrowed].bytes
        return live


class Builder:
    """Fetches in a row share one exchange, which ends at the next `compute`."""

    def __init__(
        self, site: Site, inputs: Sequence[Value], output_layouts: Sequence[Layout], inplace: bool
    ) -> None:
        self.site, self.target, self.inplace = site, site.target, inplace
        self.output_layouts = output_layouts  # the strategy's, where the op leaves them free
        self._inputs = inputs
        self._fragment = Fragment(len({slot for value in inputs for slot in value.slots}))
        self._moves: list[Delivery] = []

    def allocate(
        self, layout: Layout, dtype: Any, name: str = "", follows: Value | None = None
    ) -> Value:
        """A new variable. `follows` is the input whose layout it takes after, for `explain`."""
        layout, dtype = layout.on(self.target.tiles).packed(), np.dtype(dtype)
        key = "bytes", layout.key, dtype.itemsize
        sizes = self.site.memo(key, lambda: aligned(layout.tile_elements * dtype.itemsize))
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
            shift, _ = self._route(value, layout)
            if shift is not None:
                there = layout.shifted(shift) if shift.any() else layout
                return Value(there, value.dtype, value.slots, value.origin)
        made = self._preload(value, layout) if stays else self.copy(value, layout, "copy")
        self._fragment.copies[made.slots[0]] = value.origin
        return made

    def copy(self, value: Value, layout: Layout, name: str = "") -> Value:
        """A copy of `value` in a new variable."""
        made = self.allocate(layout, value.dtype, name, follows=value)
        if any(move.destination.slots[0] in value.slots for move in self._moves):
            self._end_exchange()
        if made.layout.elements:
            self._moves.append(Delivery(value, made, self._route(value, made.layout)[1]))
        return made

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
        a row for each. `rules[i]` words what input `i` must obey, for when the vertex faults.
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
        call = VertexCall(
            vertex, tuple(inputs), tuple(outputs), self._params(params), active, rules or {}
        )
        self.launch([call], cycles)

    def launch(self, calls: Sequence[VertexCall], cycles: Any) -> None:
        """Several vertices as one step."""
        self._end_exchange()
        active = functools.reduce(np.logical_or, [call.active for call in calls])
        if np.shape(cycles) not in ((), active.shape):
            raise Error(f"compute: cycles must be one number or {len(active)}, one for each tile")
        tile_cycles = np.where(active, cycles, 0)
        if not 0 <= tile_cycles.min() <= tile_cycles.max() < np.inf:
            raise Error("compute: cycles must be finite and not negative")
        if active.any():
            self._fragment.actions.append(Compute(tuple(calls), tile_cycles, self.target))

    def filled(self, layout: Layout, dtype: DType, value: float, name: str = "") -> Value:
        """A new variable with `value` in every element."""
        made = self.allocate(layout, dtype, name)
        cycles = vertex_costs.fill(self.target, dtype, made.layout.tile_elements)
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
        return self.site.memo(("groups", layout.key), lambda: find_groups(layout))

    def finish(self, outputs: Sequence[Value]) -> Fragment:
        self._end_exchange()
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

    def _route(self, value: Value, layout: Layout) -> tuple[Ints | None, CopyCost]:
        def work_out() -> tuple[Ints | None, CopyCost]:
            moves = transfer(value.layout, layout, self.groups(layout))
            return moves.shift(), copy_costs.price(moves, value.layout, size, self.target)

        size = value.dtype.itemsize
        return self.site.memo(("route", value.layout.key, layout.key, size), work_out)

    def _end_exchange(self) -> None:
        if not self._moves:
            return
        moves, self._moves = tuple(self._moves), []
        sizes = aligned(np.sum([move.cost.buffer_bytes for move in moves], axis=0))
        buffer = Variable("exchange buffer", sizes, "exchange_buffer")
        slot = self._new_slot(buffer) if sizes.any() else None
        self._fragment.actions.append(Copy(moves, slot, self.target))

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


def _is_one_run(value: Value) -> bool:
    layout = value.layout
    return len(value.slots) == 1 and (
        layout.dense or np.array_equal(layout.extents[1], layout.tile_elements)
    )
