"""The elementwise op: one formula, run where the output lies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.constants import distinct
from tilesim.base.dtypes import FLOAT, HALF, Array, DType
from tilesim.base.errors import unknown
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices, run_costs, vertex_costs
from tilesim.hardware.footprints import POINTER_BYTES, Footprint
from tilesim.kernels.elementwise import elementwise
from tilesim.kernels.lanes import Lanes
from tilesim.layouts import Layout, shared_blocks
from tilesim.layouts.from_needs import each_once
from tilesim.layouts.loops import Loops, walk
from tilesim.layouts.table import COUNT, SOURCE, STEP, TILE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.operands import broadcast_shape
from tilesim.ops.views.axes import broadcast_axes, summed_to
from tilesim.program.variables import Params, Value, Whole

LINEAR = -1
VERTEX_BYTES = 200


@dataclass(frozen=True, eq=False)
class Formula:
    """One elementwise function. Its price is in `prices.LOOPS`, by its name."""

    name: str
    on_tile: Callable[..., Lanes]
    on_host: Callable[..., Any]
    # For each input, a function of the output's gradient, the output, and the inputs.
    gradients: Sequence[Callable[..., Tensor]] = ()

    def __post_init__(self) -> None:
        FORMULAS[self.name] = self

    def __repr__(self) -> str:
        return f"Formula({self.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return formula_named, (self.name,)

    @property
    def arity(self) -> int:
        return self.on_tile.__code__.co_argcount


FORMULAS: dict[str, Formula] = {}


def formula_named(name: str) -> Formula:
    if name not in FORMULAS:
        raise unknown("formula", name, FORMULAS)
    return FORMULAS[name]


@dataclass(frozen=True)
class Elementwise(Op):
    """The inputs may mix float16 and float32: the vertex works in float32 either way."""

    formula: Formula
    dtype: DType

    @property
    def name(self) -> str:
        return self.formula.name

    @property
    def has_gradient(self) -> bool:
        return bool(self.formula.gradients)

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(broadcast_shape(self.name, *inputs), self.dtype)

    def role(self, index: int, site: Site) -> Role:
        full = _full_sized(site)
        others = tuple(other for other in full if other != index)
        if index not in full:
            return Role()
        return Role(creates=bool(others), unwinds=True, waits_on=others[:1])

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        for other in known.values():
            if not other.is_broadcast:
                return other.packed().reshape(site.inputs[index].shape)
        return None

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.reshape(site.inputs[index].shape)

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        """Which input's layout the output takes, or the linear mapping."""
        leaders = _leaders(site, layouts)
        evenly = site.linear(site.outputs[0]).tile_elements.max()
        lopsided = leaders and layouts[leaders[0]].tile_elements.max() > 2 * evenly
        return [*leaders[1:], LINEAR] if lopsided else leaders[1:]

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        return limits.integer(saved, "its leading input", LINEAR, len(site.inputs) - 1)

    def lower(self, b: Builder, *inputs: Value) -> Value:
        out = self._result(b, inputs)
        operands = [_bring(b, value, out.layout) for value in inputs]
        self._compute(b, out, operands)
        b.may_overwrite([operand.value for operand in operands])
        return out

    def _result(self, b: Builder, inputs: Sequence[Value]) -> Value:
        site, spec = b.site, b.site.outputs[0]
        leaders = _leaders(site, [value.layout for value in inputs])
        if site.option == LINEAR or not leaders:
            return b.allocate(site.linear(spec), spec.dtype)
        leader = inputs[next((i for i in leaders if i == site.option), leaders[0])]
        return b.allocate(leader.layout.reshape(spec.shape), spec.dtype, follows=leader)

    def loop(self, site: Site) -> prices.Rate:
        if self.formula.name == "cast":
            return vertex_costs.cast_loop(site.inputs[0].dtype, self.dtype)
        return prices.LOOPS[self.formula.name].of(streamed_dtype(site))

    def least_cycles(self, site: Site) -> int:
        """With its result spread evenly, and no copy."""
        elements = vertex_costs.ceil_div(site.outputs[0].size, site.target.tiles)
        return site.target.launch_cycles + int(self._cycles(site, elements, None))

    def evaluate(self, *arrays: Array) -> Array:
        operands = [distinct(array) for array in arrays]
        widened = [each.astype(FLOAT) if each.dtype == HALF else each for each in operands]
        result = np.asarray(self.formula.on_host(*widened)).astype(self.dtype, copy=False)
        return np.broadcast_to(result, np.broadcast_shapes(*(array.shape for array in arrays)))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        x = node.inputs[index]
        full = self.formula.gradients[index](grad, node.outputs[0], *node.inputs)
        part = summed_to(full, x.shape)
        return part if part.dtype == x.dtype else Elementwise(FORMULAS["cast"], x.dtype)(part)

    def _compute(self, b: Builder, out: Value, operands: Sequence[_Operand]) -> None:
        """One vertex, or one for each mix of variables that an aliased concat brings."""
        vertex = elementwise(self.formula.name, self.formula.on_tile)
        views = [operand.view for operand in operands]
        parallel = [operand.parallel for operand in operands]
        elements = out.layout.tile_elements
        # The loops are large, so they are not kept. A run makes them again.
        loops = functools.partial(walk, out.layout.rows, views, parallel)

        def priced() -> tuple[Any, Any]:
            made = loops()
            return self._cycles(b.site, elements, made), run_costs.by_tile(made, b.target.tiles)

        if all(each.is_one_run for each in operands):
            cycles, runs = self._cycles(b.site, elements, None), 1
        else:
            key = self, b.site, out.layout, tuple(views), tuple(parallel)
            cycles, runs = b.site.memo(key, priced)
        footprint = Footprint(VERTEX_BYTES, state=POINTER_BYTES * (1 + len(operands)) * (runs - 1))

        def compute(
            buffers: Sequence[int], own: Callable[[], Loops], cycles: Any, size: Footprint
        ) -> None:
            def params() -> Params:
                made = own()
                return Params.ragged(made.records, made.tile_starts(out.layout.tiles))

            arrays = [operand.array(buffer) for operand, buffer in zip(operands, buffers)]
            while len(arrays) < 3:  # the vertex ignores these
                arrays.append(arrays[-1])
            b.compute(vertex, arrays, [out], cycles, params, footprint=size)

        if all(len(operand.value.slots) == 1 for operand in operands):
            compute([0] * len(operands), loops, cycles, footprint)
            return
        mixed = loops()
        buffers = np.stack([mixed.home(1 + k, SOURCE) for k in range(len(operands))], axis=1)
        with b.together():
            for mix in np.unique(buffers, axis=0).tolist():
                own = functools.partial(mixed.select, (buffers == mix).all(axis=1))
                compute(mix, own, cycles, footprint)
                cycles, footprint = 0, Footprint(VERTEX_BYTES, state=0)  # the first has them all

    def _cycles(self, site: Site, elements: Any, runs: Loops | None) -> Any:
        """`runs` is None where each tile's part is one run of every operand."""
        target, dtype, loop = site.target, streamed_dtype(site), self.loop(site)
        if self.formula.name == "cast":
            cycles = vertex_costs.cast(target, site.inputs[0].dtype, self.dtype, elements)
        else:
            cycles = vertex_costs.elementwise(target, loop, len(site.inputs), elements)
        if runs is None:
            return cycles
        return cycles + run_costs.elementwise_surplus(runs, dtype, loop, target.tiles)


@dataclass(frozen=True)
class ByChannel(Elementwise):
    """Its broadcast inputs, such as a bias, create: they lie on tiles that hold their channels."""

    def role(self, index: int, site: Site) -> Role:
        if index in _full_sized(site):
            return super().role(index, site)
        return Role(creates=True, waits_on=(0,))

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        if index in _full_sized(site):
            return super().wish(index, site, known)
        if known[0].is_broadcast or 0 not in _full_sized(site):
            return None
        return beside(known[0].reshape(site.outputs[0].shape), site.inputs[index], site)


@dataclass(frozen=True)
class Scaling(Elementwise):
    """Its second input is a constant number, which each tile keeps, as PopLibs' vertices do."""

    kept_inputs = frozenset([1])


def streamed_dtype(site: Site) -> DType:
    """The dtype that sets the pace. What is broadcast stays in a register, and does not."""
    streamed = [site.inputs[index].dtype for index in _full_sized(site)] + [site.outputs[0].dtype]
    if site.inputs[-1].dtype.kind != "f":
        return site.inputs[-1].dtype
    return FLOAT if FLOAT in streamed else HALF if HALF in streamed else site.inputs[-1].dtype


@dataclass(frozen=True)
class _Operand:
    """An input on the output's tiles. `view` places it for each element of the output."""

    value: Value
    view: Layout
    parallel: bool  # the view has the output's boxes, and counts from the value's first element

    @property
    def is_one_run(self) -> bool:
        """Whether a vertex can take each tile's part as one run, or as one number."""
        repeats = self.value.shape != self.view.shape
        return self.parallel and (not repeats or math.prod(self.value.shape) == 1)

    def array(self, buffer: int) -> Value | Whole:
        return self.value if self.parallel else self.value.whole(buffer)


def beside(result: Layout, spec: Spec, site: Site) -> Layout | None:
    """For an input that is broadcast: each element on a tile that needs it."""
    return each_once(_projected(result, spec.shape, site)[0], spec.dtype.itemsize)


def _projected(layout: Layout, shape: Shape, site: Site) -> tuple[Layout, Layout]:
    """What each tile needs of a tensor of `shape` that is broadcast, and its view from `layout`."""
    needed, view = site.once(shared_blocks.project, layout, broadcast_axes(shape, layout.shape))
    return site.once(Layout.reshape, needed, shape), view


def _bring(b: Builder, value: Value, layout: Layout) -> _Operand:
    if not broadcast_axes(value.shape, layout.shape):
        value = value if value.shape == layout.shape else value.reshape(layout.shape)
        if value.layout.key != layout.key and _runs_along(value.layout, layout):
            return _Operand(value, value.layout, False)
    return fetched(b, value, layout)


def fetched(b: Builder, value: Value, layout: Layout) -> _Operand:
    """With the boxes of the output's `layout`."""
    if broadcast_axes(value.shape, layout.shape):
        needed, view = _projected(layout, value.shape, b.site)
        return _Operand(b.fetch(value, needed), view, True)
    value = value if value.shape == layout.shape else value.reshape(layout.shape)
    return _Operand(b.fetch(value, layout), layout, True)


def _runs_along(own: Layout, layout: Layout) -> bool:
    """Whether each element is on the right tile already, in runs that a vertex can stream."""
    if own.is_broadcast or not np.array_equal(own.tile_elements, layout.tile_elements):
        return False
    loops = walk(layout.rows, [own])
    same_tiles = np.array_equal(loops.home(0, TILE), loops.home(1, TILE))
    return same_tiles and np.array_equal(loops.inner_strides(0), loops.inner_strides(1))


def _full_sized(site: Site) -> list[int]:
    return [index for index, spec in enumerate(site.inputs) if spec.size == site.outputs[0].size]


def _leaders(site: Site, layouts: Sequence[Layout]) -> list[int]:
    """The inputs whose layouts the output could take, the best first."""
    distinct = {
        layouts[i].key: i for i in reversed(_full_sized(site)) if not layouts[i].is_broadcast
    }

    def rank(index: int) -> tuple[int, ...]:
        elements = layouts[index].tile_elements
        return elements.max(), -int(np.count_nonzero(elements)), _runs(layouts[index]), index

    return sorted(distinct.values(), key=rank if len(distinct) > 1 else None)


def _runs(layout: Layout) -> int:
    """How many runs of consecutive flat indices the boxes make."""
    runs, whole = layout.row_elements, np.ones(len(layout.rows), bool)
    for axis in reversed(range(len(layout.shape))):
        count = layout.rows[:, axis, COUNT]
        whole &= layout.rows[:, axis, STEP] == 1
        runs = np.where(whole, runs // count, runs)
        whole &= count == layout.shape[axis]
    return int(runs.sum())
