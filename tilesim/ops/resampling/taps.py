"""Resample: each output along one axis is a weighted sum of a few neighbouring inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32, Array, DType, Ints
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware.prices import RESAMPLING
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div, vector_width
from tilesim.kernels.taps import pick_taps, weigh_taps
from tilesim.layouts import Layout
from tilesim.layouts.table import HOME, STRIDE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.estimates import Estimates, Room
from tilesim.ops.grid import TAP_GRAIN, Axis, Grid, Splits
from tilesim.ops.operands import as_tensor
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Resample(Op):
    """It takes `x`, `first` as a constant, and weights [outputs, taps] unless it only picks."""

    axis: int
    first: tuple[int, ...]  # for each output, the first input that it reads

    def infer(self, x: Tensor, first: Tensor, *weights: Tensor) -> Spec:
        outputs, taps = len(self.first), weights[0].shape[-1] if weights else 1
        inside = all(0 <= start <= x.shape[self.axis] - taps for start in self.first)
        if not inside or any(each.shape != (outputs, taps) for each in weights):
            raise Error(f"resample: its table does not suit axis {self.axis} of {x.shape}")
        return Spec((*x.shape[: self.axis], outputs, *x.shape[self.axis + 1 :]), x.dtype)

    def keeps_float(self, index: int) -> bool:
        return index > 0

    def varies_with(self, index: int) -> bool:
        return index == 0

    def lower(self, b: Builder, x: Value, first: Value, *weights: Value) -> Value:
        shape, dtype = b.site.outputs[0]
        taps, order = weights[0].shape[1] if weights else 1, _memory_order(x.layout)
        grid = b.site.once(Resample._grid, self, b.site, taps, order)
        names, own = [str(axis) for axis in range(len(shape))], str(self.axis)
        first_tap, own_taps = grid.span("t")
        low, count = self._inputs_read(grid.span(own)[0], own_taps)
        spans = [(low + first_tap, count) if name == own else name for name in names]
        local = b.fetch(x, grid.blocks(x.shape, spans, order))
        table = [b.fetch(each, grid.blocks(each.shape, [own, "t"])) for each in (first, *weights)]

        lengths = [grid.span(name)[1] for name in names]
        outer, outputs, inner = self._as_lines(lengths, order)
        cycles = grid.on_all_tiles(_cycles(b.target, dtype, outer, outputs, inner, own_taps))
        sizes = grid.params(low, count, inner)
        rules = {1: "it must be the table that the op was planned for"}

        def work(out: Value) -> None:
            if weights:
                b.compute(weigh_taps, [local, *table], [out], cycles, sizes, rules)
            else:
                b.compute(pick_taps, [local.bits(), *table], [out.bits()], cycles, sizes, rules)

        wide = FLOAT if first_tap.any() else dtype
        return partials.summed(b, grid.blocks(shape, names, order), wide, dtype, work)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """A resampling by the transposed table."""
        x, _, *given = node.inputs
        weights = x.graph.constants[given[0]] if given else np.ones((len(self.first), 1))
        outputs, taps = np.nonzero(weights)
        inputs = np.array(self.first, np.int64)[outputs] + taps
        return weighted(
            grad, self.axis, x.shape[self.axis], inputs, outputs, weights[outputs, taps]
        )

    def _inputs_read(self, start: Ints, taps: Ints) -> tuple[Ints, Ints]:
        """The start and the length of the inputs that each tile reads, given its first output."""
        starts, run = np.unique(start, return_inverse=True)
        low = np.minimum.reduceat(self.first, starts)[run]
        return low, np.maximum.reduceat(self.first, starts)[run] + taps - low

    def _as_lines(self, lengths: Any, order: tuple[int, ...]) -> tuple[Any, Any, Any]:
        """A block's lengths as [outer, outputs, inner]."""
        at = order.index(self.axis)
        outer, inner = (
            math.prod(lengths[axis] for axis in axes) for axes in (order[:at], order[at + 1 :])
        )
        return outer, lengths[self.axis], inner

    def _grid(self, site: Site, taps: int, order: tuple[int, ...]) -> Grid:
        """Tiles are numbered as the input lies."""
        target, (shape, dtype) = site.target, site.outputs[0]
        step = (max(self.first) - min(self.first)) / max(len(self.first) - 1, 1)
        # A tile fetches all that lies between its outputs, so distant ones need not fill a vector.
        grain = 1 if order[-1] == self.axis and step > TAP_GRAIN else vector_width(dtype)
        axes = {str(a): Axis(size, grain if a == order[-1] else 1) for a, size in enumerate(shape)}
        splits = Splits({"t": Axis(taps, TAP_GRAIN), **axes}, target.tiles)
        own_taps, *lengths = splits.block.values()
        outer, outputs, inner = self._as_lines(lengths, order)
        received = outer * ((outputs - 1) * step + own_taps) * inner * dtype.itemsize
        received += outputs * (own_taps + 1) * FLOAT.itemsize
        sums, summed = outer * outputs * inner, splits.parts["t"]
        adding, adding_exchange = partials.estimate(target, FLOAT, sums, summed)
        exchange = received / target.exchange_bytes_per_cycle
        cycles = exchange + _cycles(target, dtype, outer, outputs, inner, own_taps) + adding
        memory = received + 2 * sums * FLOAT.itemsize * (summed > 1)
        best = Estimates(cycles, exchange + adding_exchange, memory, Room.at(site)).best()
        return splits.grid(best, [*map(str, order), "t"])


def _cycles(target: Target, dtype: DType, outer: Any, outputs: Any, inner: Any, taps: Any) -> Any:
    """The workers share the outputs. Each is a row, whose weights are loaded once."""
    vectors = outer * ceil_div(inner, vector_width(dtype))
    work = outputs * RESAMPLING.work(1, vectors * taps)
    return RESAMPLING.cycles(target, ceil_div(work, target.workers))


def _memory_order(layout: Layout) -> tuple[int, ...]:
    """The axes of the largest box from outermost to innermost, so that copies keep their runs."""
    strides = np.abs(layout.rows[layout.row_elements.argmax(), :HOME, STRIDE])
    return tuple(np.argsort(np.where(strides, -strides, -np.inf), kind="stable").tolist())


def resample(x: Tensor, axis: int, first: Ints, weights: Array | None = None) -> Tensor:
    table = [first.astype(INT32)]
    if weights is not None:
        table.append(weights.astype(FLOAT))
    op = Resample(axis, tuple(first.tolist()))
    return op(x, *(as_tensor(x.graph, op.name, each) for each in table))


def weighted(
    x: Tensor, axis: int, size: int, outputs: Ints, inputs: Ints, weights: Array
) -> Tensor:
    """`size` outputs along an axis, to each of which the entries add an input times a weight."""
    if not x.size or not size:
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return as_tensor(x.graph, "resample", np.broadcast_to(np.zeros((), x.dtype), shape))
    outputs, inputs, weights = (each[weights != 0] for each in (outputs, inputs, weights))
    first = np.full(size, x.shape[axis])
    np.minimum.at(first, outputs, inputs)
    taps = int((inputs - first[outputs]).max(initial=0)) + 1
    # An output that reads nothing looks where its neighbour does, so that tiles fetch no more.
    reads = first < x.shape[axis]
    first = first[np.maximum.accumulate(np.where(reads, np.arange(size), reads.argmax()))]
    first = np.minimum(first, x.shape[axis] - taps)
    table = np.zeros((size, taps))
    np.add.at(table, (outputs, inputs - first[outputs]), weights)
    return resample(x, axis, first, table)
