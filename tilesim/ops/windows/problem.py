"""The one form that matmul, convolution and pooling share, and how it is cut into parts.

x [g, b, y, x, k] and weight [g, h, w, k, n] give out [g, b, y, x, n].
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilesim.base.dtypes import FLOAT, HALF, DType
from tilesim.base.limits import Shape
from tilesim.hardware.target import Target
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts.shared_blocks import LEAST_SHARE_BYTES
from tilesim.lowering.site import Site
from tilesim.ops.grid import TAP_GRAIN, Axis, Grid
from tilesim.ops.windows.window import Window

AXES = "gbyxkn"
INPUT, WEIGHT, OUTPUT = range(3)
OPERAND_AXES = ("gbyxk", "g..kn", "gbyxn")
# Tile orders, slowest axis first. In each, neighbouring tiles share a block of one operand.
SHARING_X, SHARING_WEIGHT = "gkbyxn", "gknbyx"


@dataclass(frozen=True)
class Partition:
    """The parts of each axis over tiles, the order of the tiles, and the passes over time."""

    parts: tuple[int, ...]
    order: str
    pass_axis: str = "n"
    passes: int = 1
    taps: tuple[int, ...] = (1, 1)  # the parts of the kernel's height and width

    @property
    def summed(self) -> int:
        """How many tiles have a partial of each output."""
        return self.parts[AXES.index("k")] * math.prod(self.taps)

    def __str__(self) -> str:
        names = "groups", "rows", "height", "width", "summed", "columns", "taps"
        counts = *self.parts, math.prod(self.taps)
        cuts = [f"{name} {parts}" for name, parts in zip(names, counts) if parts > 1]
        timing = f", in {self.passes} passes" if self.passes > 1 else ""
        shared = {SHARING_X: "input", SHARING_WEIGHT: "weights"}.get(self.order)
        tiles = f"neighbours sharing {shared}" if shared else "as its input lies"
        return f"a split by {' x '.join(cuts) or 'nothing'}{timing}, {tiles}"


@dataclass(frozen=True)
class Problem:
    kind: str  # "convolve", or a per-channel kind: "weighted", "max" or "sum"
    dtype: DType
    groups: int
    batch: int
    channels: int = 1
    columns: int = 1
    y: Window = Window()
    x: Window = Window()
    wide: bool = False  # whether the result of halves is float32
    half_partials: bool = False
    saves_code: bool = False  # whether the planner gives up some cycles for fewer messages

    def at(self, site: Site) -> Problem:
        """With the options that hold for one use of the op."""
        halves = self.has_weights and self.dtype == HALF and not self.wide
        return replace(self, half_partials=halves and site.partials == "half")

    @property
    def input_shape(self) -> Shape:
        return self.groups, self.batch, self.y.size, self.x.size, self.channels

    @property
    def weight_shape(self) -> Shape:
        return self.groups, self.y.kernel, self.x.kernel, self.channels, self.columns

    @property
    def output_shape(self) -> Shape:
        return self.groups, self.batch, self.y.outputs, self.x.outputs, self.columns

    def shape(self, role: int) -> Shape:
        return (self.input_shape, self.weight_shape, self.output_shape)[role]

    @property
    def has_weights(self) -> bool:
        return self.kind in ("convolve", "weighted")

    @property
    def result_dtype(self) -> DType:
        return FLOAT if self.wide else self.dtype

    def partial_dtype(self, is_summed: bool) -> DType:
        """Of what a vertex writes. A per-channel vertex has its own sums in registers."""
        if self.kind == "max" or (self.kind != "convolve" and not is_summed):
            return self.result_dtype
        return HALF if self.half_partials else FLOAT

    @property
    def total_bytes(self) -> int:
        operands = math.prod(self.input_shape)
        if self.has_weights:
            operands += math.prod(self.weight_shape)
        outputs = math.prod(self.output_shape)
        return operands * self.dtype.itemsize + outputs * self.result_dtype.itemsize

    def matrix_unit(self, target: Target) -> MatrixUnit:
        if self.dtype == FLOAT:
            inputs, cycles, macs = 8, 8, target.float_macs
        elif self.half_partials:
            inputs, cycles, macs = 16, 4, max(target.half_partial_macs, target.half_macs)
        else:
            inputs, cycles, macs = 16, 4, target.half_macs
        outputs = max(macs * cycles // inputs, 1)
        return MatrixUnit(inputs, outputs, ceil_div(inputs * outputs, macs), macs)

    def axes(self, target: Target) -> dict[str, Axis]:
        unit = self.matrix_unit(target)
        group_grain = 1 if self.kind == "convolve" else LEAST_SHARE_BYTES // self.dtype.itemsize
        return {
            "h": Axis(self.y.kernel, TAP_GRAIN),
            "w": Axis(self.x.kernel, TAP_GRAIN),
            "g": Axis(self.groups, group_grain),
            "b": Axis(self.batch),
            "y": Axis(self.y.outputs),
            "x": Axis(self.x.outputs),
            "k": Axis(self.channels, unit.inputs),
            "n": Axis(self.columns, unit.outputs),
        }

    def grid(self, target: Target, partition: Partition) -> Grid:
        """Of one pass, if this is that pass's own problem."""
        axes, order = self.axes(target), partition.order.replace("k", "khw")
        parts = dict(zip(axes, (*partition.taps, *partition.parts)))
        edges = {name: axes[name].edges(min(parts[name], axes[name].grains)) for name in order}
        return Grid(edges, target.tiles)

    def passes(self, target: Target, partition: Partition, halo: bool = True) -> list[Pass]:
        axis = self.axes(target)[partition.pass_axis]
        length = int(axis.largest(partition.passes))
        cuts = [
            range(start, min(start + length, axis.size)) for start in range(0, axis.size, length)
        ]
        return [self._pass(partition.pass_axis, cut, halo) for cut in cuts]

    def _pass(self, axis: str, cut: range, halo: bool) -> Pass:
        if axis == "y":
            window, inputs = self.y.part(cut, halo)
            return Pass(replace(self, y=window), axis, cut, inputs)
        field = {"g": "groups", "b": "batch", "k": "channels", "n": "columns"}[axis]
        changed: dict[str, Any] = {field: len(cut)}
        return Pass(replace(self, **changed), axis, cut, cut)


class MatrixUnit(NamedTuple):
    inputs: int  # the channels that one load of weights takes
    outputs: int  # and those that it gives
    row_cycles: int
    macs: int


class Pass(NamedTuple):
    """A slice of a problem along one axis, which is a problem of its own."""

    problem: Problem
    axis: str
    cut: range
    inputs: range  # differs from `cut` along the height

    def part(self, role: int) -> list[slice | range] | None:
        """The part of an operand, or of the output, that it has to do with. None is all of it."""
        axes = OPERAND_AXES[role]
        if self.axis not in axes:
            return None
        part = self.inputs if role == INPUT else self.cut
        return [part if axis == self.axis else slice(None) for axis in axes]
