"""Sums, products and extremes: each tile reduces what it holds, and then the tiles' results."""

from __future__ import annotations

import builtins
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, INT64, Array, DType
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import run_costs, vertex_costs
from tilesim.hardware.footprints import POINTER_BYTES, Footprint
from tilesim.hardware.prices import ROW_SUM
from tilesim.hardware.target import Target
from tilesim.kernels.reductions import reduce_lines, total_dtype
from tilesim.layouts import Layout, linear, shared_blocks
from tilesim.layouts.loops import Loops, walk
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.operands import tensor
from tilesim.ops.partials import THREE_STAGES_FROM, by_teams, stage_count
from tilesim.ops.views.axes import broadcast_to, distinct_axes, reshape
from tilesim.program.variables import Params, Value, Whole

__all__ = ["max", "mean", "min", "prod", "sum"]

EXTREMES = ("max", "min")
OF_NOTHING = {"sum": 0, "prod": 1, "mean": np.nan}
VERTEX_BYTES = 400


@dataclass(frozen=True)
class Reduce(Op):
    kind: str
    axes: tuple[int, ...]
    keepdims: bool
    wide: bool = False  # whether a sum of halves is given as float32
    squares: bool = False  # whether the terms are the squares of the elements

    @property
    def name(self) -> str:
        return self.kind

    def infer(self, x: Tensor) -> Spec:
        if self.kind in EXTREMES and not self._count(x.shape):
            raise Error(f"{self.kind}: {x.name!r} {x.shape} has no elements along axes {self.axes}")
        shape = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        if not self.keepdims:
            shape = [size for axis, size in enumerate(shape) if axis not in self.axes]
        if self.wide and x.dtype.kind == "f":
            return Spec(tuple(shape), FLOAT)
        if self.kind in EXTREMES or x.dtype.kind == "f":
            return Spec(tuple(shape), x.dtype)
        return Spec(tuple(shape), np.dtype(np.uint64) if x.dtype.kind == "u" else INT64)

    def in_float(self) -> Reduce:
        return self if self.kind in EXTREMES else replace(self, wide=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        """All the terms of a result on one tile. It is a dead end, so only a search asks."""
        shape = site.inputs[0].shape
        order = [*(axis for axis in range(len(shape)) if axis not in self.axes), *self.axes]
        layout = linear([shape[axis] for axis in order], site.target.tiles, self._count(shape))
        return layout.transpose(np.argsort(order).tolist())

    def lower(self, b: Builder, x: Value) -> Value:
        spec = b.site.outputs[0]
        if not x.layout.elements:
            return b.filled(b.site.linear(spec), spec.dtype, OF_NOTHING[self.kind])
        if len(x.slots) > 1:
            x = b.fetch(x, x.layout)
        wide = FLOAT if spec.dtype.kind == "f" and self.kind not in EXTREMES else spec.dtype
        held, view = shared_blocks.project(x.layout, self.axes)
        if held.elements == spec.size:
            out = b.allocate(held, spec.dtype, follows=x)
        else:
            out = b.allocate(held, wide, "partials")
        nests = walk(x.layout.rows, [view], [True])
        self._reduce(
            b, x.whole(), out, nests, _first_stage_cycles(b.target, x, out, nests), self.squares
        )

        final = _owners(held.shape, spec.dtype, b.target.tiles, x.shape)
        while out.layout.elements > spec.size:
            teams, owners = _next_stage(final, out.layout.elements // spec.size, spec.dtype)
            inbox, owners, nests = by_teams(b, out, owners, teams)
            dtype, name = (spec.dtype, "") if teams == 1 else (wide, "partials")
            out = b.allocate(owners, dtype, name)
            self._reduce(b, inbox, out, nests, _later_stage_cycles(b.target, inbox, out))
        return out.reshape(spec.shape)

    def evaluate(self, x: Array) -> Array:
        if self.kind in EXTREMES:
            return np.asarray(getattr(x, self.kind)(self.axes, keepdims=self.keepdims))
        if self.squares:
            x = np.square(x, dtype=np.float64)
        total = (x.prod if self.kind == "prod" else x.sum)(
            self.axes, np.float64 if x.dtype.kind == "f" else None, keepdims=self.keepdims
        )
        return np.asarray(total / self._count(x.shape) if self.kind == "mean" else total)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        (x,), (y,) = node.inputs, node.outputs
        kept = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        if self.kind in EXTREMES:  # equal extremes share it
            is_extreme = equal(x, reshape(y, kept))
            count = Reduce("sum", self.axes, keepdims=True, wide=True)(cast(is_extreme, x.dtype))
            return where(is_extreme, cast(reshape(grad, kept) / count, x.dtype), 0)
        if self.kind == "prod":
            is_zero = equal(x, 0)
            factors, zeros = where(is_zero, 1, x), cast(is_zero, FLOAT)
            product = Reduce("prod", self.axes, keepdims=True, wide=True)(factors)
            others = where(zeros.sum(self.axes, keepdims=True) > zeros, 0, product / factors)
            return cast(reshape(grad, kept) * others, x.dtype)
        if self.kind == "mean":
            share = 1 / builtins.max(self._count(x.shape), 1)
            # As a subnormal half, the share would lose most of its digits.
            wide = FLOAT if share < float(np.finfo(grad.dtype).smallest_normal) else grad.dtype
            grad = cast(cast(grad, wide) * share, grad.dtype)
        if self.squares:
            return Elementwise(formula_named("multiply"), x.dtype)(x, reshape(grad, kept) * 2)
        return broadcast_to(reshape(cast(grad, x.dtype), kept), x.shape)

    def _count(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes)

    def _reduce(
        self,
        b: Builder,
        x: Value | Whole,
        out: Value,
        nests: Loops,
        cycles: Any,
        squares: bool = False,
    ) -> None:
        is_last = out.layout.elements == b.site.outputs[0].size
        divisor = self._count(b.site.inputs[0].shape) if self.kind == "mean" and is_last else 1

        def params() -> Params:
            starts = nests.tile_starts(b.target.tiles)
            data = np.insert(nests.records, starts[:-1], divisor)
            return Params.ragged(data, starts + np.arange(len(starts)))

        vertex = reduce_lines("sum" if self.kind == "mean" else self.kind, x.dtype, squares)
        totals = b.allocate(out.layout, total_dtype(x.dtype), "totals")
        footprint = Footprint(
            VERTEX_BYTES, POINTER_BYTES * run_costs.by_tile(nests, b.target.tiles)
        )
        b.compute(vertex, [x], [out, totals], cycles, params, footprint=footprint)


def _first_stage_cycles(target: Target, x: Value, out: Value, nests: Loops) -> Any:
    workers, work = target.workers, run_costs.reduction_work(nests, x.dtype, target.tiles)
    # With few outputs the workers share each, and must then combine their results.
    sharing = np.maximum(workers // np.maximum(out.layout.tile_elements, 1), 1)
    combining = np.where(sharing > 1, ROW_SUM.work(1, sharing - 1), 0)
    return ROW_SUM.cycles(target, combining + np.ceil(work / workers))


def _later_stage_cycles(target: Target, inbox: Value, out: Value) -> Any:
    outputs = out.layout.tile_elements
    each = vertex_costs.ceil_div(inbox.layout.tile_elements, np.maximum(outputs, 1))
    is_scalar = math.prod(out.shape) == 1
    estimate = vertex_costs.reduce_rows if is_scalar else vertex_costs.reduce_columns
    return estimate(target, inbox.dtype, outputs, each)


def _owners(shape: Shape, dtype: DType, tiles: int, source: Shape) -> Layout:
    """Where a result is summed, in pieces that are worth a message.

    As PopLibs does, it starts on a tile that a hash picks, or every small result and all their
    code would fall on the first tiles.
    """
    layout = linear(shape, tiles, shared_blocks.LEAST_SHARE_BYTES // dtype.itemsize)
    return layout.rotated(zlib.crc32(repr(source).encode()) % tiles)


def _next_stage(final: Layout, partials: int, dtype: DType) -> tuple[int, Layout]:
    """How many teams of tiles each reduce some of the partials, and how one team's result lies."""
    teams = round(partials ** (1 - 1 / stage_count(partials)))
    spare = final.tiles // int(np.count_nonzero(final.tile_elements))
    if teams <= spare or partials < THREE_STAGES_FROM:
        return builtins.max(1, builtins.min(teams, spare)), final
    # No tile may have to receive that many partials, so the teams get narrower bands.
    teams = builtins.min(teams, final.tiles)
    return teams, linear(final.shape, final.tiles // teams, vertex_costs.vector_width(dtype)).on(
        final.tiles
    )


def _reduction(kind: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    rank = tensor(kind, x).ndim
    axes = tuple(range(rank)) if axis is None else distinct_axes(kind, axis, rank)
    return Reduce(kind, axes, bool(keepdims))(x)


def sum(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Integers and bool sum to 64 bits, as in NumPy."""
    return _reduction("sum", x, axis, keepdims)


def mean(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Integers and bool give float32."""
    floats = x if tensor("mean", x).dtype.kind == "f" else cast(x, FLOAT)
    return _reduction("mean", floats, axis, keepdims)


def max(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    return _reduction("max", x, axis, keepdims)


def min(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    return _reduction("min", x, axis, keepdims)


def prod(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Integers and bool give 64 bits, as in NumPy."""
    return _reduction("prod", x, axis, keepdims)
