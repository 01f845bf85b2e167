"""Choose a problem's partition, by estimates of what each way to split it would cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from tilesim.dtypes import Ints
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.ops import partials
from tilesim.ops.grid import Estimates, receive_cycles, room_for_temporaries, splits
from tilesim.ops.windows.problem import AXES, SHARING_WEIGHT, SHARING_X, Partition, Problem

PASS_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)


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
