"""Running sums and products.

Where the axis is split, each tile first totals its block, and then starts from the totals of the
blocks before its own.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT64, Array, DType
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.hardware.prices import INTEGER_RATE, RUNNING_TOTAL
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels.running_totals import accumulate
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import Axis, Grid, Splits
from tilesim.ops.operands import tensor
from tilesim.ops.views.axes import reshape
from tilesim.ops.views.slices import along
from tilesim.program.variables import Value

__all__ = ["cumprod", "cumsum"]


def _pass_cycles(target: Target, dtype: DType, outer: Any, length: Any, inner: Any) -> Any:
    """A line is one worker's, for each step needs the last."""
    price = RUNNING_TOTAL if dtype.kind == "f" else RUNNING_TOTAL._replace(item=INTEGER_RATE[0])
    lines = outer * ceil_div(inner, 2 if dtype.kind == "f" else 1)  # the totals are float32
    return price.cycles(target, ceil_div(lines, target.workers) * price.work(1, length))


def _wide(dtype: DType) -> DType:
    return FLOAT if dtype.kind == "f" else dtype


@dataclass(frozen=True)
class Cumulative(Op):
    multiplies: bool
    axis: int
    exclusive: bool
    reverse: bool

    @property
    def name(self) -> str:
        return "cumprod" if self.multiplies else "cumsum"

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        return self._grid(site).blocks(self._form(site), "oni").reshape(site.inputs[0].shape)

    def lower(self, b: Builder, x: Value) -> Value:
        form, grid = self._form(b.site), self._grid(b.site)
        local = b.fetch(x.reshape(form), grid.blocks(form, "oni"))
        outer, length, inner = map(grid.length, "oni")
        settings = self.multiplies, self.exclusive, self.reverse
        params = grid.params(grid.span("o")[1], grid.span("i")[1], *settings)
        starts, place = np.unique(grid.span("n")[0], return_inverse=True)
        shape, later = (form[0], len(starts), form[2]), len(starts) - 1 - place
        # No tile needs the total of the block that comes last.
        needed, earlier = (
            (place > 0, (place + 1, later)) if self.reverse else (later > 0, (0, place))
        )
        totals = b.allocate(
            grid.blocks(shape, ["o", (place, needed), "i"]), _wide(x.dtype), "partials"
        )
        cycles = _pass_cycles(b.target, x.dtype, outer, length, inner)
        is_float = x.dtype.kind == "f"
        before = totals
        if len(starts) > 1:
            b.compute(accumulate(is_float, True), [local, local], [totals], cycles, params)
            before = b.fetch(totals, grid.blocks(shape, ["o", earlier, "i"]))
        out = b.allocate(local.layout, x.dtype)
        cycles = _pass_cycles(
            b.target, x.dtype, outer, length + grid.on_all_tiles(earlier[1]), inner
        )
        b.compute(accumulate(is_float, False), [local, before], [out], cycles, params)
        b.may_overwrite([local])
        return out.reshape(x.shape)

    def evaluate(self, x: Array) -> Array:
        order = along(self.axis, slice(None, None, -1 if self.reverse else 1))
        operation = np.multiply if self.multiplies else np.add
        totals = operation.accumulate(
            x[order], self.axis, np.float64 if x.dtype.kind == "f" else x.dtype
        )
        if self.exclusive:
            totals = np.roll(totals, 1, self.axis)
            totals[along(self.axis, slice(1))] = operation.identity
        return np.asarray(totals[order])

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        sums_back = replace(self, multiplies=False, reverse=not self.reverse)
        if not self.multiplies:
            return sums_back(grad)
        # A zero cannot be divided out of the products. Only a line's first has a gradient.
        (x,), is_zero = node.inputs, equal(node.inputs[0], 0)
        zeros = cast(is_zero, x.dtype)
        is_first = replace(self, multiplies=False, exclusive=True)(zeros) < zeros
        at_first = sums_back(grad * self(where(is_first, 1, x)))
        return where(is_first, at_first, sums_back(grad * node.outputs[0]) / where(is_zero, 1, x))

    def _form(self, site: Site) -> Shape:
        shape = site.inputs[0].shape
        return math.prod(shape[: self.axis]), shape[self.axis], math.prod(shape[self.axis + 1 :])

    def _grid(self, site: Site) -> Grid:
        return site.once(_fastest_grid, self._form(site), site)


def _fastest_grid(form: Shape, site: Site) -> Grid:
    target, dtype = site.target, site.inputs[0].dtype
    grain = vertex_costs.vector_width(dtype)
    axes = Axis(form[0]), Axis(form[1], grain if form[2] == 1 else 1), Axis(form[2], grain)
    splits = Splits(dict(zip("oni", axes)), target.tiles)
    (outer, length, inner), blocks = splits.block.values(), splits.parts["n"]
    held = outer * length * inner * dtype.itemsize
    received = outer * (blocks - 1) * inner * _wide(dtype).itemsize
    exchange = (held + received) / target.exchange_bytes_per_cycle
    starting = target.sync_cycles + target.exchange_setup_cycles + target.launch_cycles
    totalling = np.where(
        blocks > 1, starting + _pass_cycles(target, dtype, outer, length, inner), 0
    )
    cycles = exchange + totalling + _pass_cycles(target, dtype, outer, length + blocks - 1, inner)
    return splits.grid(Estimates(cycles, exchange, 2 * held + received, Room.at(site)).best())


def _running(op: str, x: Tensor, axis: int | None, exclusive: bool, reverse: bool) -> Tensor:
    if tensor(op, x).dtype.kind != "f":
        x = cast(x, np.uint64 if x.dtype.kind == "u" else INT64)
    if axis is None or not x.ndim:
        x = reshape(x, (x.size,))
    axis = limits.checked_axis(0 if axis is None else axis, x.ndim, op)
    return Cumulative(op == "cumprod", axis, bool(exclusive), bool(reverse))(x)


def cumsum(
    x: Tensor, axis: int | None = None, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """`exclusive` leaves each element out of its own sum, and `reverse` starts from the end."""
    return _running("cumsum", x, axis, exclusive, reverse)


def cumprod(
    x: Tensor, axis: int | None = None, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """As `cumsum`, with products."""
    return _running("cumprod", x, axis, exclusive, reverse)
