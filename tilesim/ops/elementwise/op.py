"""The elementwise op: one formula, run where the output lies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.dtypes import DType
from tilesim.graph.graph import Node, Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.kernels.elementwise import elementwise
from tilesim.layouts import Layout, sharing
from tilesim.layouts.loops import Loops, walk
from tilesim.layouts.table import COUNT, SOURCE, STEP, TILE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.operands import broadcast_shape
from tilesim.ops.views.axes import broadcast_axes, summed_to
from tilesim.program.program import Params, Value, VertexCall, Whole

LINEAR = -1

# The gradient of input `i`, from the output's gradient `g`, the output `y` and the inputs.
_GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "add": lambda i, g, y, a, b: g,
    "subtract": lambda i, g, y, a, b: -g if i else g,
    "multiply": lambda i, g, y, a, b: g * (a if i else b),
    "divide": lambda i, g, y, a, b: -g * y / b if i else g / b,
    "multiply_add": lambda i, g, y, a, b, c: g if i == 2 else g * (a if i else b),
    "negative": lambda i, g, y, x: -g,
    "square": lambda i, g, y, x: g * x * 2,
    "relu": lambda i, g, y, x: Elementwise("relu_gradient", g.dtype)(g, y),
    "cast": lambda i, g, y, x: Elementwise("cast", x.dtype)(g),
}


@dataclass(frozen=True)
class Elementwise(Op):
    formula: str
    dtype: DType

    @property
    def name(self) -> str:
        return self.formula

    @property
    def has_gradient(self) -> bool:
        return self.formula in _GRADIENTS

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(broadcast_shape(self.name, *inputs), self.dtype)

    def role(self, index: int, site: Site) -> Role:
        full = _full_sized(site)
        others = tuple(other for other in full if other != index)
        return Role(bool(others), True, waits_on=others[:1]) if index in full else Role()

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
        return [*leaders[1:], *[LINEAR] * bool(lopsided)]

    def lower(self, b: Builder, *inputs: Value) -> Value:
        site, spec = b.site, b.site.outputs[0]
        leaders = _leaders(site, [value.layout for value in inputs])
        if site.option == LINEAR or not leaders:
            out = b.allocate(site.linear(spec), spec.dtype)
        else:
            leader = inputs[next((i for i in leaders if i == site.option), leaders[0])]
            out = b.allocate(leader.layout.reshape(spec.shape), spec.dtype, follows=leader)
        operands = [_bring(b, value, out.layout) for value in inputs]
        elements = out.layout.tile_elements
        if self.formula == "cast":
            cycles = vertex_costs.cast(b.target, inputs[0].dtype, spec.dtype, elements)
        else:
            dtype = inputs[-1].dtype
            cycles = vertex_costs.elementwise(b.target, self.formula, len(inputs), dtype, elements)
        b.launch(self._calls(out, operands), cycles)
        b.may_overwrite([operand.value for operand in operands])
        return out

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        full = _GRADIENTS[self.formula](index, grad, node.outputs[0], *node.inputs)
        return summed_to(full, node.inputs[index].shape)

    def _calls(self, out: Value, operands: Sequence[_Operand]) -> list[VertexCall]:
        """One call, or one for each mix of variables that an aliased concat brings."""

        @functools.cache
        def loops() -> Loops:
            views = [operand.view for operand in operands]
            return walk(out.layout.rows, views, [operand.parallel for operand in operands])

        def call(sources: Sequence[int], own: Callable[[], Loops]) -> VertexCall:
            def params() -> Params:
                chosen = own()
                return Params.ragged(chosen.records, chosen.tile_starts(out.layout.tiles))

            arrays = [operand.array(source) for operand, source in zip(operands, sources)]
            arrays += arrays[-1:] * (3 - len(arrays))
            active = out.layout.tile_elements > 0
            return VertexCall(elementwise(self.formula), tuple(arrays), (out,), params, active)

        if all(len(operand.value.slots) == 1 for operand in operands):
            return [call([0] * len(operands), loops)]
        sources = np.stack([loops().home(1 + k, SOURCE) for k in range(len(operands))], axis=1)
        return [
            call(mix, lambda mix=mix: loops().select((sources == mix).all(axis=1)))  # type: ignore[misc]
            for mix in np.unique(sources, axis=0).tolist()
        ]


@dataclass(frozen=True)
class _Operand:
    """An input on the output's tiles. `view` places it for each element of the output."""

    value: Value
    view: Layout
    parallel: bool  # the view has the output's boxes, and counts from the value's first element

    def array(self, source: int) -> Value | Whole:
        return self.value if self.parallel else Whole(self.value.slots[source], self.value.dtype)


def _bring(b: Builder, value: Value, layout: Layout) -> _Operand:
    if axes := broadcast_axes(value.shape, layout.shape):
        key = "project", layout.key, axes
        needed, view = b.site.memo(key, lambda: sharing.project(layout, axes))
        needed = b.site.memo((key, value.shape), lambda: needed.reshape(value.shape))
        return _Operand(b.fetch(value, needed), view, True)
    if value.shape != layout.shape:
        value = value.reshape(layout.shape)
    if value.layout.key != layout.key and _runs_along(value.layout, layout):
        return _Operand(value, value.layout, False)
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
