"""Exact matrix products of whole numbers, over a grid of groups, rows, depth and columns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, INT32, Array, DType
from tilesim.graph.tensor import Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.hardware.footprints import Footprint
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.kernels.integer_products import integer_matmul
from tilesim.layouts import Layout
from tilesim.layouts.shared_blocks import stored_once
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.grid import (
    Arrangement,
    Axis,
    Estimates,
    Grid,
    receive_cycles,
    room_for_temporaries,
    splits,
)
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
        each = 10.0 + depth * vertex_costs.INTEGER_LOOP[0]
        return costs.Price(target.workers * (17 + ceil_div(outputs, target.workers) * each), 0)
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
    """A batch axis that only one operand has joins its rows or columns, so nothing repeats."""
    out = site.outputs[0].shape
    a, b = ((1,) * (len(out) - len(spec.shape)) + spec.shape for spec in site.inputs)
    *batch, row, column = range(len(out))
    shared = [axis for axis in batch if a[axis] == b[axis]]
    rows = [axis for axis in batch if a[axis] > b[axis]] + [row]
    columns = [axis for axis in batch if a[axis] < b[axis]] + [column]
    return [
        Arrangement(
            spec.shape,
            split,
            (*shared, *rows, *columns),
            tuple(math.prod(split[axis] for axis in axes) for axes in (shared, rows, columns)),
        )
        for spec, split in zip((*site.inputs, *site.outputs), (a, b, out))
    ]


def _fastest_grid(site: Site) -> Grid:
    target, dtype, wide = site.target, site.inputs[0].dtype, site.outputs[0].dtype
    left, right, _ = _arrangements(site)
    grain = vertex_costs.vector_width(dtype)
    axes = [
        Axis(left.form[0]),
        Axis(left.form[1]),
        Axis(left.form[2], grain),
        Axis(right.form[2], grain),
    ]
    parts = splits(axes, target.tiles)
    groups, rows, depth, columns = (1.0 * axis.largest(cut) for axis, cut in zip(axes, parts))
    left_bytes, right_bytes = (groups * side * depth * dtype.itemsize for side in (rows, columns))
    outputs = groups * rows * columns
    exchange = receive_cycles(target, left_bytes, parts[3])
    exchange += right_bytes / target.exchange_bytes_per_cycle
    adding, adding_exchange = partials.estimate(target, wide, outputs, parts[2])
    stored = sum(spec.size * spec.dtype.itemsize for spec in (*site.inputs, *site.outputs))
    computing, scratch = _price(target, dtype, groups, rows, depth, columns)
    way = Estimates(
        exchange + computing + adding,
        exchange + adding_exchange,
        left_bytes + right_bytes + scratch + outputs * wide.itemsize * (1 + (parts[2] > 1)),
        room_for_temporaries(target, stored / target.tiles, site.memory_proportion),
    ).best()
    edges = {name: axis.edges(cut) for name, axis, cut in zip("gmkn", axes, parts[:, way])}
    return Grid(edges, target.tiles)
