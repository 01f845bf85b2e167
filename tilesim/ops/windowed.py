"""The one form that matmul, convolution and pooling share, and the planner that splits it.

x [g, b, y, x, k] and weight [g, ky, kx, k, n] give out [g, b, y, x, n].
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from tilesim.device import vertex_costs
from tilesim.device.copy_costs import LEAST_RUN_BYTES
from tilesim.device.target import Target
from tilesim.dtypes import FLOAT, DType, Ints
from tilesim.limits import Shape
from tilesim.ops import partials
from tilesim.ops.grid import Axis, Estimates, Grid, receive_cycles, room_for_temporaries, splits

AXES = "gbyxkn"
PASS_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)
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


class Travel(Enum):
    """How much of a tile's block of an operand is expected to come from other tiles."""

    ALL = auto()
    SHARED = auto()  # it lies as created
    NONE = auto()

    def share(self, sharers: Any) -> Any:
        return 1 - 1 / sharers if self is Travel.SHARED else float(self is Travel.ALL)


@dataclass(frozen=True)
class Ways:
    """All splits of a problem for one number of passes, with their estimates."""

    parts: Ints
    shares_x: Any
    estimates: Estimates
    block_bytes: tuple[Any, Any]  # of the input and of the weights
    pass_axis: str
    passes: int

    def partition(self, way: int) -> Partition:
        order = SHARING_X if self.shares_x[way] else SHARING_WEIGHT
        return Partition(tuple(self.parts[:, way].tolist()), order, self.pass_axis, self.passes)


def ways(
    problem: Problem,
    target: Target,
    pass_axis: str = "n",
    passes: int = 1,
    travel: tuple[Travel, Travel] = (Travel.ALL, Travel.ALL),
) -> Ways:
    """By default, like PopLibs' planner, this expects both operands to arrive by exchange."""
    axes, timed = problem.axes(target), AXES.index(pass_axis)
    whole = axes[timed]
    axes[timed] = replace(whole, size=min(whole.size, whole.grains // passes * whole.grain))
    parts = splits(axes, target.tiles, even=(1, 3, 5))
    axes[timed] = whole
    g, b, y, x, k, n = (
        axis.largest(cut * passes if axis is whole else cut) for axis, cut in zip(axes, parts)
    )
    size, wide = float(problem.dtype.itemsize), problem.partial_dtype
    x_bytes = size * g * b * k * problem.y.inputs_for(y) * problem.x.inputs_for(x)
    taps = problem.y.kernel * problem.x.kernel * problem.has_weights
    weight_bytes, outputs = size * taps * g * k * n, 1.0 * g * b * y * x * n
    x_sharers, weight_sharers, summed = parts[5], parts[1] * parts[2] * parts[3], parts[4]

    x_moved = x_bytes * travel[0].share(x_sharers)
    weight_moved = weight_bytes * travel[1].share(weight_sharers)
    rate = target.exchange_bytes_per_cycle
    sharing_x = receive_cycles(target, x_moved, x_sharers) + weight_moved / rate
    sharing_weight = x_moved / rate + receive_cycles(target, weight_moved, weight_sharers)
    # The tiles that own a block must send it, however fast the others can receive.
    sending = (
        x_moved / np.maximum(x_sharers - 1, 1) + weight_moved / np.maximum(weight_sharers - 1, 1)
    ) / rate
    exchange = (
        np.maximum(np.minimum(sharing_x, sharing_weight), sending) + target.exchange_setup_cycles
    )

    adding, adding_exchange = partials.estimate(target, wide, outputs, summed)
    if wide != problem.dtype:
        casting = target.launch_cycles + vertex_costs.cast(target, wide, problem.dtype, outputs)
        adding = np.where(summed == 1, casting, adding)
    computing = problem.vertex_cycles(target, g, b * y * x, k, n)
    cycles = exchange + computing + adding + target.sync_cycles + 2 * target.launch_cycles
    # With no sharers and no cast, the partials are the result itself.
    partial_bytes = outputs * wide.itemsize * ((summed > 1) | (wide != problem.dtype))
    memory = np.maximum(x_bytes + weight_bytes + partial_bytes, 2 * partial_bytes * (summed > 1))
    room = room_for_temporaries(target, problem.total_bytes / target.tiles)
    estimates = Estimates(passes * cycles, passes * (exchange + adding_exchange), memory, room)
    blocks = x_bytes, weight_bytes
    return Ways(parts, sharing_x <= sharing_weight, estimates, blocks, pass_axis, passes)


def pass_axes(problem: Problem, target: Target, passes: int) -> list[str]:
    axes = dict(zip(AXES, problem.axes(target)))
    return [name for name in "nbyg" if axes[name].grains >= passes][: 4 if passes > 1 else 1]


def plan(problem: Problem, target: Target) -> Partition:
    """The fastest split, in as many passes as its temporaries need."""
    stored = problem.total_bytes / target.tiles
    hopeless = stored + target.reserved_bytes > target.bytes_per_tile
    tried: list[tuple[float, float, int, Partition]] = []
    for passes in (1, *PASS_COUNTS):
        unhindered = False
        for axis in pass_axes(problem, target, passes):
            each = ways(problem, target, axis, passes)
            cycles, memory = each.estimates.cycles, each.estimates.memory
            way, limit = each.estimates.best(), each.estimates.room
            # Sizes within a tenth count as equally far from fitting. If the operands alone do not
            # fit, passes cannot save the plan, and must at least halve its memory.
            over = max((stored + memory[way]) / (stored + limit), 1)
            excess = np.floor(np.log2(over)) if hopeless else np.ceil(10 * np.log(over))
            tried.append((excess, cycles[way], len(tried), each.partition(way)))
            unhindered |= bool(memory[way] <= limit and cycles[way] <= 1.02 * cycles.min())
        if unhindered:
            break
    return min(tried)[-1]
