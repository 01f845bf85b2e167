"""Exact matrix products of whole numbers, over a grid of groups, rows, depth and columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, INT32, Array, DType
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.hardware.footprints import Footprint
from tilesim.hardware.prices import INTEGER_PRODUCTS
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels.integer_products import integer_matmul
from tilesim.layouts import Layout
from tilesim.layouts.shared_blocks import stored_once
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room, receive_cycles
from tilesim.ops.grid import Arrangement, Axis, Grid, Splits, as_matrices
from tilesim.ops.windows import costs
from tilesim.ops.windows.problem import Problem
from tilesim.program.variables import Value

# So many products of differences of 8-bit numbers are sure to have an exact sum in float32.
EXACT_TERMS = 256
OPERAND_AXES = ("gmk", "gkn", "gmn")


def _price(
    target: Target, dtype: DType, groups: Any, rows: Any, depth: Any, columns: Any
) -> costs.Price:
    outputs = groups * rows * columns
    if dtype != HALF:  # a scalar multiplication and addition for each term, with its two loads
        work = ceil_div(outputs, target.workers) * INTEGER_PRODUCTS.work(1, depth)
        return costs.Price(INTEGER_PRODUCTS.cycles(target, work), 0)
    # The float sums of each stretch are cast, and added to the integer ones.
    casting = vertex_costs.cast(target, FLOAT, INT32, outputs)
    adding = vertex_costs.reduce_columns(target, INT32, outputs, 2)
    point = costs.Extent(1, 1, 1, 1)
    block = costs.Block(groups, rows, point, point, depth, columns)
    multiplying = costs.price(Problem("convolve", HALF, 1, 1, 1, 1, wide=True), target, block)
    stretches = ceil_div(depth, EXACT_TERMS)
    summing = stretches * casting + (stretches - 1) * adding
    return multiplying + costs.Price(summing, np.where(stretches > 1, outputs * FLOAT.itemsize, 0))


@dataclass(frozen=True)
class IntegerMatmul(Op):
    """Operands have rank 2 or more. Halves must be whole, from -255 to 255, and give int32."""

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Spec((*batch, a.shape[-2], b.shape[-1]), INT32 if a.dtype == HALF else a.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        operand = _arrangements(site)[index]
        blocks = site.once(_fastest_grid, site).blocks(operand.form, OPERAND_AXES[index])
        return operand.backward(stored_once(blocks, site.inputs[index].dtype.itemsize))

    def lower(self, b: Builder, *inputs: Value) -> Value:
        spec = b.site.outputs[0]
        if not inputs[0].layout.elements:
            return b.filled(b.site.linear(spec), spec.dtype, 0)
        grid, arrangements = b.site.once(_fastest_grid, b.site), _arrangements(b.site)
        blocks = [grid.blocks(each.form, axes) for each, axes in zip(arrangements, OPERAND_AXES)]
        local = [
            b.fetch(value.view(each.forward(value.layout)), layout)
            for value, each, layout in zip(inputs, arrangements, blocks)
        ]
        cycles, scratch = _price(b.target, inputs[0].dtype, *map(grid.length, "gmkn"))
        sizes = grid.params(*(grid.span(axis)[1] for axis in "gmkn"))
        footprint = Footprint(scratch=scratch)
        out = partials.summed(
            b,
            blocks[-1],
            spec.dtype,
            spec.dtype,
            lambda sums: b.compute(
                integer_matmul, local, [sums], cycles, sizes, footprint=footprint
            ),
        )
        return out.view(arrangements[-1].backward(out.layout))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(a.astype(INT32) @ b.astype(INT32) if a.dtype == HALF else a @ b)


def _arrangements(site: Site) -> list[Arrangement]:
    return as_matrices(*(spec.shape for spec in (*site.inputs, *site.outputs)))


def _fastest_grid(site: Site) -> Grid:
    target, dtype, wide = site.target, site.inputs[0].dtype, site.outputs[0].dtype
    (g, m, k), (_, _, n), _ = (each.form for each in _arrangements(site))
    grain = vertex_costs.vector_width(dtype)
    axes = {"g": Axis(g), "m": Axis(m), "k": Axis(k, grain), "n": Axis(n, grain)}
    splits = Splits(axes, target.tiles)
    groups, rows, depth, columns = splits.block.values()
    left_bytes, right_bytes = (groups * side * depth * dtype.itemsize for side in (rows, columns))
    outputs, summed = groups * rows * columns, splits.parts["k"]
    exchange = receive_cycles(target, left_bytes, splits.parts["n"])
    exchange += right_bytes / target.exchange_bytes_per_cycle
    adding, adding_exchange = partials.estimate(target, wide, outputs, summed)
    computing, scratch = _price(target, dtype, groups, rows, depth, columns)
    memory = left_bytes + right_bytes + scratch + outputs * wide.itemsize * (1 + (summed > 1))
    cycles = exchange + computing + adding
    return splits.grid(Estimates(cycles, exchange + adding_exchange, memory, Room.at(site)).best())
