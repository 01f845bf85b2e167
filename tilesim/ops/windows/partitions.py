"""Choose a problem's partition, by estimates of what each way to split it would cost."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.layouts.shared_blocks import pieces_of
from tilesim.ops import partials
from tilesim.ops.grid import Estimates, receive_cycles, room_for_temporaries, splits
from tilesim.ops.windows import costs
from tilesim.ops.windows.problem import (
    AXES,
    OPERAND_AXES,
    SHARING_WEIGHT,
    SHARING_X,
    Partition,
    Problem,
)
from tilesim.ops.windows.window import Window

PASS_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)
# In cycles, what the code of a line's messages is worth: it takes memory for the whole run.
LINE_PRICE = 100
# And that of one message. A network has dozens of different convolutions, each with its own code.
MESSAGE_PRICE = 12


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


def _blocks(problem: Problem, target: Target, parts: Ints) -> costs.Block:
    """The largest block of each way to split."""
    g, b, y, x, k, n = (
        axis.largest(cut) for axis, cut in zip(problem.axes(target).values(), parts)
    )

    def extent(window: Window, outputs: Ints) -> costs.Extent:
        pairs = window.likely_pairs(outputs)
        return costs.Extent(outputs, window.inputs_for(outputs), len(window.live_taps), pairs)

    return costs.Block(g, b, extent(problem.y, y), extent(problem.x, x), k, n)


def ways(
    whole: Problem,
    target: Target,
    pass_axis: str = "n",
    passes: int = 1,
    travel: tuple[Travel, Travel] = (Travel.ALL, Travel.ALL),
) -> Ways:
    """By default, like PopLibs' planner, this expects both operands to arrive by exchange."""
    in_turn = whole.passes(target, Partition((), "", pass_axis, passes))
    problem, passes = in_turn[(len(in_turn) - 1) // 2].problem, len(in_turn)
    parts = splits(list(problem.axes(target).values()), target.tiles, even=(1, 3, 5))
    block = _blocks(problem, target, parts)
    size, wide = float(problem.dtype.itemsize), problem.partial_dtype
    x_bytes = size * block.groups * block.batch * block.y.inputs * block.x.inputs * block.channels
    taps = problem.y.kernel * problem.x.kernel if problem.has_weights else 0
    weight_bytes = size * taps * block.groups * block.channels * block.columns
    outputs, summed = block.groups * block.pixels * block.columns, parts[4]

    shares_x, exchange = _exchange(target, parts, x_bytes, weight_bytes, travel)
    computing, scratch = costs.price(problem, target, block)
    exchange = exchange + LINE_PRICE * _lines(block, parts)
    if problem.saves_code:
        sizes = x_bytes, weight_bytes, outputs * wide.itemsize
        exchange = exchange + MESSAGE_PRICE * _pieces(parts, sizes)
    each_pass = exchange + computing + target.sync_cycles + 2 * target.launch_cycles
    adding, adding_exchange = partials.estimate(target, wide, outputs, summed)
    if wide != problem.result_dtype:
        casting = vertex_costs.cast(target, wide, problem.result_dtype, outputs)
        adding = np.where(summed == 1, target.launch_cycles + casting, adding)
    additions = 1 if pass_axis == "k" else passes

    # With no sharers and no cast, the partials are the result itself.
    partial_bytes = outputs * wide.itemsize * ((summed > 1) | (wide != problem.result_dtype))
    memory = np.maximum(
        x_bytes + weight_bytes + partial_bytes + scratch, 2 * partial_bytes * (summed > 1)
    )
    memory += outputs / summed * problem.result_dtype.itemsize
    if passes > 1:
        sliced = _sliced_bytes(problem, pass_axis) / parts.prod(axis=0)
        starts = 2 * vertex_costs.start_cycles(target) + 3 * target.launch_cycles
        each_pass += starts + sliced / target.copy_bytes_per_cycle
        memory += (passes + 1) * sliced  # the stacks are copies, or the arguments of a Call
    stored = whole.total_bytes / target.tiles
    estimates = Estimates(
        passes * each_pass + additions * adding,
        passes * exchange + additions * adding_exchange,
        memory,
        room_for_temporaries(target, stored, whole.memory_proportion),
    )
    return Ways(parts, shares_x, estimates, (x_bytes, weight_bytes), pass_axis, passes)


def _exchange(
    target: Target, parts: Ints, x_bytes: Any, weight_bytes: Any, travel: tuple[Travel, Travel]
) -> tuple[Any, Any]:
    """Whether neighbouring tiles had better share the input, and the cycles to fetch both."""
    x_sharers, weight_sharers = parts[5], parts[1] * parts[2] * parts[3]
    x_moved = x_bytes * travel[0].share(x_sharers)
    weight_moved = weight_bytes * travel[1].share(weight_sharers)
    rate = target.exchange_bytes_per_cycle
    sharing_x = receive_cycles(target, x_moved, x_sharers) + weight_moved / rate
    sharing_weight = x_moved / rate + receive_cycles(target, weight_moved, weight_sharers)
    # The tiles that own a block must send it, however fast the others can receive.
    sent = x_moved / np.maximum(x_sharers - 1, 1) + weight_moved / np.maximum(weight_sharers - 1, 1)
    cycles = np.maximum(np.minimum(sharing_x, sharing_weight), sent / rate)
    return sharing_x <= sharing_weight, cycles + target.exchange_setup_cycles


def _sliced_bytes(problem: Problem, axis: str) -> int:
    """What a pass takes from its operands' stacks, and puts on that of the result."""
    roles = [role for role, axes in enumerate(OPERAND_AXES) if axis in axes]
    return sum(math.prod(problem.shape(role)) for role in roles) * problem.dtype.itemsize


def _lines(block: costs.Block, parts: Ints) -> Any:
    """Into how many pieces a tile's pixels fall, each of which takes messages of its own."""
    by_image = np.where(parts[2] > 1, block.batch, 1)
    return np.where(parts[3] > 1, block.batch * block.y.inputs, by_image)


def _pieces(parts: Ints, block_bytes: Sequence[Any]) -> Any:
    """A tile's input, weights and outputs are each divided among the tiles that share them."""
    sharers = parts[5], parts[1] * parts[2] * parts[3], parts[4]
    return sum(map(pieces_of, block_bytes, sharers))


def pass_axes(problem: Problem, target: Target, passes: int) -> list[str]:
    if passes == 1:
        return ["n"]
    axes = problem.axes(target)
    found = [name for name in "nbyg" if axes[name].grains >= passes]
    # Passes that share their partials must be alike.
    if problem.channels % (axes["k"].grain * passes) == 0:
        found.append("k")
    return found


def checked_partition(fields: Mapping[str, Any], problem: Problem, target: Target) -> Partition:
    """One from a file."""
    parts = tuple(limits.integer(each, "a part of a split", 1) for each in fields["parts"])
    passes = limits.integer(fields["passes"], "the passes of a split", 1)
    order, axis = str(fields["order"]), fields["pass_axis"]
    if len(parts) != len(AXES) or math.prod(parts) > target.tiles:
        raise Error(f"a split has {len(AXES)} parts on at most {target.tiles} tiles, not {parts}")
    if sorted(order) != sorted(AXES):
        raise Error(f"the order of a split has each of the axes {AXES!r} once, unlike {order!r}")
    if passes > 1 and axis not in pass_axes(problem, target, passes):
        raise Error(f"it cannot run in {passes} passes along {axis!r}")
    return Partition(parts, order, axis if axis in tuple(AXES) else "n", passes)


def plan(problem: Problem, target: Target) -> Partition:
    """The fastest split whose temporaries keep to the limit, which is doubled if none does."""
    tried = [ways(problem, target)]
    limit = tried[0].estimates.room
    best = _fastest(tried, limit)
    for passes in PASS_COUNTS:
        # More passes only add work, so they cannot win once even their fastest split loses.
        if best is not None and best[0] <= 1.02 * min(
            each.estimates.cycles.min() for each in tried[-3:]
        ):
            break
        tried += [
            ways(problem, target, axis, passes) for axis in pass_axes(problem, target, passes)
        ]
        best = _fastest(tried, limit)
    stored = problem.total_bytes / target.tiles
    most = room_for_temporaries(target, stored, 1.0)
    while best is None and limit < most:
        limit = min(2 * limit, most)
        best = _fastest(tried, limit)
    if best is None:
        least = min(each.estimates.memory.min() for each in tried)
        # If the operands alone do not fit, passes cannot save the plan, and must halve its memory.
        hopeless = stored + target.reserved_bytes > target.bytes_per_tile
        best = _fastest(tried, (stored + least) * (2 if hopeless else 1.1) - stored)
    assert best is not None
    return best[1]


def _fastest(tried: Sequence[Ways], limit: float) -> tuple[float, Partition] | None:
    """The fewest cycles within the limit, and the partition that takes them."""
    allowed = [
        np.where(each.estimates.memory <= limit, each.estimates.cycles, np.inf) for each in tried
    ]
    chosen = int(np.argmin([cycles.min() for cycles in allowed]))
    way = int(allowed[chosen].argmin())
    if allowed[chosen][way] == np.inf:
        return None
    return float(allowed[chosen][way]), tried[chosen].partition(way)
