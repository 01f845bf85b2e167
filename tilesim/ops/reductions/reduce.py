"""Sum, mean and max: each tile reduces what it holds, then split axes are reduced across tiles."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim.dtypes import FLOAT, INT64, Array, DType, Ints
from tilesim.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import vertex_costs
from tilesim.kernels.reducing import reduce_lines
from tilesim.layouts import Layout, linear, packing, sharing, table
from tilesim.layouts.loops import Loops, nest, walk
from tilesim.layouts.overlap import restrict
from tilesim.layouts.table import COUNT, HOME, START, STRIDE, TILE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.defining import cast
from tilesim.ops.operands import tensor
from tilesim.ops.partials import stage_count
from tilesim.ops.views.axes import broadcast_to, distinct_axes, reshape
from tilesim.program.variables import Params, Value

__all__ = ["max", "mean", "sum"]


@dataclass(frozen=True)
class Reduce(Op):
    kind: str
    axes: tuple[int, ...]
    keepdims: bool
    wide: bool = False  # whether a sum of halves is given as float32

    @property
    def name(self) -> str:
        return self.kind

    @property
    def has_gradient(self) -> bool:
        return self.kind != "max"

    def infer(self, x: Tensor) -> Spec:
        if self.kind == "max" and not self._count(x.shape):
            raise Error(f"max: {x.name!r} {x.shape} has no elements along axes {self.axes}")
        shape = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        if not self.keepdims:
            shape = [size for axis, size in enumerate(shape) if axis not in self.axes]
        if self.wide and x.dtype.kind == "f":
            return Spec(tuple(shape), FLOAT)
        if self.kind == "max" or x.dtype.kind == "f":
            return Spec(tuple(shape), x.dtype)
        return Spec(tuple(shape), np.dtype(np.uint64) if x.dtype.kind == "u" else INT64)

    def in_float(self) -> Reduce:
        return self if self.kind == "max" else replace(self, wide=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        """All the terms of a result on one tile. It is a dead end, so only a search asks."""
        shape = site.inputs[0].shape
        order = [*(axis for axis in range(len(shape)) if axis not in self.axes), *self.axes]
        layout = linear([shape[axis] for axis in order], site.target.tiles, self._count(shape))
        return layout.transpose(np.argsort(order).tolist())

    def lower(self, b: Builder, x: Value) -> Value:
        spec = b.site.outputs[0]
        if not x.layout.elements:
            return b.filled(b.site.linear(spec), spec.dtype, np.nan if self.kind == "mean" else 0)
        if len(x.slots) > 1:
            x = b.fetch(x, x.layout)
        wide = FLOAT if spec.dtype.kind == "f" and self.kind != "max" else spec.dtype
        held, view = sharing.project(x.layout, self.axes)
        if held.elements == spec.size:
            out = b.allocate(held, spec.dtype, follows=x)
        else:
            out = b.allocate(held, wide, "partials")
        inner = np.abs(x.layout.rows[x.layout.row_elements.argmax(), :HOME, STRIDE])
        along_rows = bool(inner.any()) and np.where(inner, inner, np.inf).argmin() in self.axes
        self._reduce(b, x, out, lambda: walk(x.layout.rows, [view], [True]), along_rows)

        final = linear(held.shape, b.target.tiles, vertex_costs.vector_width(spec.dtype))
        used = int(np.count_nonzero(final.tile_elements))
        while out.layout.elements > spec.size:
            # Spare tiles take a first stage, so that no tile has to receive every partial.
            partials = out.layout.elements // spec.size
            teams = round(partials ** (1 - 1 / stage_count(partials)))
            teams = builtins.max(1, min(teams, b.target.tiles // used))
            out = self._across_tiles(b, out, final, used, teams, spec.dtype if teams == 1 else wide)
        return out.reshape(spec.shape)

    def evaluate(self, x: Array) -> Array:
        if self.kind == "max":
            return np.asarray(x.max(self.axes, keepdims=self.keepdims))
        total = x.sum(
            self.axes, np.float64 if x.dtype.kind == "f" else None, keepdims=self.keepdims
        )
        return np.asarray(total / self._count(x.shape) if self.kind == "mean" else total)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        shape = node.inputs[0].shape
        if self.kind == "mean":
            share = 1 / builtins.max(self._count(shape), 1)
            # As a subnormal half, the share would lose most of its digits.
            wide = FLOAT if share < float(np.finfo(grad.dtype).smallest_normal) else grad.dtype
            grad = cast(cast(grad, wide) * share, grad.dtype)
        kept = [1 if axis in self.axes else size for axis, size in enumerate(shape)]
        return broadcast_to(reshape(cast(grad, node.inputs[0].dtype), kept), shape)

    def _count(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes)

    def _across_tiles(
        self, b: Builder, partials: Value, final: Layout, used: int, teams: int, dtype: DType
    ) -> Value:
        """Reduce overlapping partials into `teams` copies of `final`, on bands of `used` tiles."""
        rows = partials.layout.rows
        rows = rows[np.lexsort((rows[:, HOME, TILE], *rows[:, :HOME, START].T))]
        owners = np.concatenate([final.rotated(team * used).rows for team in range(teams)])
        pairs = np.ascontiguousarray(final.tree.pairs(rows)[:, ::-1])
        pairs[:, 0] += pairs[:, 1] % teams * len(final.rows)
        pairs = pairs[np.argsort(owners[pairs[:, 0], HOME, TILE], kind="stable")]
        pieces = restrict(rows, owners, pairs)
        pieces[:, HOME, TILE] = owners[pairs[:, 0], HOME, TILE]
        packing.pack_in_place(pieces)
        # An extra axis that numbers the partials makes them one tensor, which can be copied.
        shape, tiles = (len(rows), *final.shape), final.tiles
        source = partials.view(Layout(shape, _numbered(rows, np.arange(len(rows))), tiles, True))
        inbox = b.fetch(source, Layout(shape, _numbered(pieces, pairs[:, 1]), tiles, True))
        out = b.allocate(
            Layout(final.shape, owners, tiles, True), dtype, "partials" if teams > 1 else ""
        )
        index = np.stack([np.arange(len(pieces)), pairs[:, 0]], axis=1)
        self._reduce(
            b, inbox, out, lambda: nest([pieces, owners], index), final.elements == 1, True
        )
        return out

    def _reduce(
        self,
        b: Builder,
        x: Value,
        out: Value,
        loops: Callable[[], Loops],
        along_rows: bool,
        fetched: bool = False,
    ) -> None:
        is_last = out.layout.elements == b.site.outputs[0].size
        divisor = self._count(b.site.inputs[0].shape) if self.kind == "mean" and is_last else 1

        def params() -> Params:
            made = loops()
            starts = made.tile_starts(b.target.tiles)
            data = np.insert(made.records, starts[:-1], divisor)
            return Params.ragged(data, starts + np.arange(len(starts)))

        outputs = out.layout.tile_elements
        each = vertex_costs.ceil_div(x.layout.tile_elements, np.maximum(outputs, 1))
        estimate = vertex_costs.reduce_rows if along_rows else vertex_costs.reduce_columns
        vertex = reduce_lines(self.kind == "max", x.dtype)
        cycles = estimate(b.target, x.dtype, outputs, each)
        b.compute(vertex, [x if fetched else x.whole()], [out], cycles, params)


def _numbered(rows: Ints, numbers: Ints) -> Ints:
    axis = table.blank(len(rows), 1)[:, :1]
    axis[:, 0, START], axis[:, 0, COUNT] = numbers, 1
    return np.concatenate([axis, rows], axis=1)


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
