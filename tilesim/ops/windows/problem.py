"""The one form that matmul, convolution and pooling share, and how it is cut into parts.

x [g, b, y, x, k] and weight [g, ky, kx, k, n] give out [g, b, y, x, n].
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.dtypes import FLOAT, DType, Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.copy_costs import LEAST_RUN_BYTES
from tilesim.hardware.target import Target
from tilesim.limits import Shape
from tilesim.ops.grid import Axis, Grid

AXES = "gbyxkn"
# Tile orders, slowest axis first. In each, neighbouring tiles share a block of one operand.
SHARING_X, SHARING_WEIGHT = "gkbyxn", "gknbyx"


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def skips(self) -> bool:
        """A strided kernel of one element needs only every so many inputs."""
        return self.kernel == 1 and self.before == self.after == 0

    def inputs_for(self, outputs: Any) -> Any:
        return (
            outputs
            if self.skips
            else np.minimum((outputs - 1) * self.stride + self.reach, self.size)
        )

    def needs(self, start: Ints, count: Ints) -> tuple[Any, ...]:
        """The (start, count, step) of the inputs that some outputs read."""
        if self.skips:
            return start * self.stride, count, self.stride
        first = start * self.stride - self.before
        low = np.clip(first, 0, self.size)
        return low, np.clip(first + (count - 1) * self.stride + self.reach, 0, self.size) - low, 1

    def owns(self, start: Ints, count: Ints) -> tuple[Any, ...]:
        """As `needs`, but such that consecutive outputs' inputs cover the axis once."""

        def edge(output: Ints) -> Any:
            middle = np.clip(output * self.stride - self.before + self.reach // 2, 0, self.size)
            return np.where(output == 0, 0, np.where(output == self.outputs, self.size, middle))

        return edge(start), edge(start + count) - edge(start)

    def params(self, start: Ints, count: Ints) -> tuple[Any, ...]:
        """This axis's part of a window vertex's `sizes`."""
        low, extent, _ = self.needs(start, count)
        if self.skips:
            return extent, count, 1, 1, 1, 0
        first = start * self.stride - self.before - low
        return extent, count, self.kernel, self.stride, self.dilation, first


@dataclass(frozen=True)
class Partition:
    """The parts of each axis over tiles, the order of the tiles, and the passes over time."""

    parts: tuple[int, ...]
    order: str
    pass_axis: str = "n"
    passes: int = 1

    def __str__(self) -> str:
        names = dict(zip(AXES, ("groups", "rows", "height", "width", "summed", "columns")))
        cuts = [f"{names[axis]} {parts}" for axis, parts in zip(AXES, self.parts) if parts > 1]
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

    @property
    def input_shape(self) -> Shape:
        return self.groups, self.batch, self.y.size, self.x.size, self.channels

    @property
    def weight_shape(self) -> Shape:
        return self.groups, self.y.kernel, self.x.kernel, self.channels, self.columns

    @property
    def output_shape(self) -> Shape:
        return self.groups, self.batch, self.y.outputs, self.x.outputs, self.columns

    @property
    def has_weights(self) -> bool:
        return self.kind in ("convolve", "weighted")

    @property
    def total_bytes(self) -> int:
        shapes = self.input_shape, self.output_shape, *[self.weight_shape] * self.has_weights
        return sum(map(math.prod, shapes)) * self.dtype.itemsize

    @property
    def partial_dtype(self) -> DType:
        return FLOAT if self.kind == "convolve" else self.dtype

    def axes(self, target: Target) -> list[Axis]:
        inputs, outputs, _ = vertex_costs.matrix_pass(target, self.dtype)
        group_grain = 1 if self.kind == "convolve" else LEAST_RUN_BYTES // self.dtype.itemsize
        pixels = (Axis(size) for size in self.output_shape[1:4])
        return [
            Axis(self.groups, group_grain),
            *pixels,
            Axis(self.channels, inputs),
            Axis(self.columns, outputs),
        ]

    def vertex_cycles(self, target: Target, g: Any, pixels: Any, k: Any, n: Any) -> Any:
        taps = self.y.kernel * self.x.kernel
        setup = vertex_costs.CONVOLUTION_SETUP_CYCLES * self.has_weights
        if self.kind != "convolve":
            return setup + vertex_costs.per_channel(target, self.dtype, g, pixels, taps)
        # With channels last, the taps along the width are one run of inputs.
        joined = self.x.kernel if self.x.dilation == 1 else 1
        lines, depth = taps // joined, joined * k
        return setup + vertex_costs.convolve(target, self.dtype, g, pixels, lines, depth, n)

    def grids(self, target: Target, partition: Partition) -> Iterator[Grid]:
        """The grid of each pass."""
        axes, parts = dict(zip(AXES, self.axes(target))), dict(zip(AXES, partition.parts))
        edges = {name: axes[name].edges(parts[name]) for name in partition.order}
        cut = parts[partition.pass_axis]
        overall = axes[partition.pass_axis].edges(cut * partition.passes)
        for first in range(0, cut * partition.passes, cut):
            yield Grid(
                {**edges, partition.pass_axis: overall[first : first + cut + 1]}, target.tiles
            )
