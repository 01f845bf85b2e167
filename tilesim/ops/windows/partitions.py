"""Choose a problem's partition, by estimates of what each way to split it would cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import Ints
from tilesim.base.errors import Error
from tilesim.hardware import vertex_costs
from tilesim.hardware.target import Target
from tilesim.layouts.shared_blocks import pieces_of
from tilesim.lowering.site import Site
from tilesim.ops import partials
from tilesim.ops.estimates import AS_FAST, Estimates, Room, receive_cycles
from tilesim.ops.grid import Splits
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


class Split(NamedTuple):
    """The parts of each of a problem's axes. Each is an array over the ways."""

    kernel_height: Ints
    kernel_width: Ints
    groups: Ints
    rows: Ints
    height: Ints
    width: Ints
    channels: Ints
    columns: Ints

    @property
    def pixels(self) -> Ints:
        return self.rows * self.height * self.width

    @property
    def summed(self) -> Ints:
        return self.channels * self.kernel_height * self.kernel_width


@dataclass(frozen=True)
class Ways:
    """All splits of a problem for one number of passes, with their estimates."""

    split: Split
    shares_x: Any
    estimates: Estimates
    block_bytes: tuple[Any, Any]  # of the input and of the weights
    pass_axis: str
    passes: int

    def partition(self, way: int) -> Partition:
        order = SHARING_X if self.shares_x[way] else SHARING_WEIGHT
        height, width, *parts = (int(each[way]) for each in self.split)
        return Partition(tuple(parts), order, self.pass_axis, self.passes, (height, width))

    def only(self, chosen: Ints) -> Ways:
        x_bytes, weight_bytes = self.block_bytes
        return replace(
            self,
            split=Split(*(parts[chosen] for parts in self.split)),
            shares_x=self.shares_x[chosen],
            estimates=self.estimates.only(chosen),
            block_bytes=(x_bytes[chosen], weight_bytes[chosen]),
        )


def _extent(window: Window, outputs: Any, taps: Any) -> costs.Extent:
    inputs, pairs = window.inputs_for(outputs, taps), window.likely_pairs(outputs, taps)
    return costs.Extent(outputs, inputs, np.minimum(taps, len(window.live_taps)), pairs)


def ways(
    whole: Problem,
    site: Site,
    pass_axis: str = "n",
    passes: int = 1,
    travel: tuple[Travel, Travel] = (Travel.ALL, Travel.ALL),
) -> Ways:
    """By default, like PopLibs' planner, this expects both operands to arrive by exchange."""
    target = site.target
    in_turn = whole.passes(target, Partition((), "", pass_axis, passes))
    problem, passes = in_turn[(len(in_turn) - 1) // 2].problem, len(in_turn)
    axes = problem.axes(target)
    splits = Splits(axes, target.tiles, even="bxn")
    split, (h, w, g, b, y, x, k, n) = Split(*splits.parts.values()), splits.block.values()
    block = costs.Block(g, b, _extent(problem.y, y, h), _extent(problem.x, x, w), k, n)
    size, wide = problem.dtype.itemsize, problem.partial_dtype(is_summed=True)
    x_bytes = size * g * b * block.y.inputs * block.x.inputs * k
    weight_bytes = size * g * h * w * k * n * problem.has_weights
    outputs, is_summed = g * block.pixels * n, split.summed > 1

    shares_x, exchange = _exchange(target, split, x_bytes, weight_bytes, travel)
    computing, scratch = costs.price(problem, target, block)
    if any(axis.size > axis.grain and axis.size % axis.grain for axis in (axes["k"], axes["n"])):
        # The last block falls short, and pays for its padding.
        channels, columns = axes["k"].last(split.channels), axes["n"].last(split.columns)
        last = costs.price(problem, target, block._replace(channels=channels, columns=columns))
        computing, scratch = np.maximum(computing, last.cycles), np.maximum(scratch, last.scratch)
    each_pass = exchange + computing + target.sync_cycles + 2 * target.launch_cycles
    adding, adding_exchange = partials.estimate(target, wide, outputs, split.summed)
    is_cast = problem.partial_dtype(is_summed=False) != problem.result_dtype
    if is_cast:
        casting = vertex_costs.cast(target, wide, problem.result_dtype, outputs)
        adding = np.where(is_summed, adding, target.launch_cycles + casting)
    additions = 1 if pass_axis == "k" else passes

    code = LINE_PRICE * _lines(block, split)
    if problem.saves_code:  # each block is divided among the tiles that share it
        sizes = x_bytes, weight_bytes, outputs * wide.itemsize
        sharers = split.columns, split.pixels, split.summed
        code = code + MESSAGE_PRICE * sum(map(pieces_of, sizes, sharers))

    # With no sharers and no cast, the partials are the result itself.
    partial_bytes = outputs * wide.itemsize * (is_summed | is_cast)
    working = x_bytes + weight_bytes + partial_bytes + scratch
    memory = np.maximum(working, 2 * partial_bytes * is_summed)
    memory += outputs / split.summed * problem.result_dtype.itemsize
    if passes > 1:
        sliced = _sliced_bytes(problem, pass_axis) / splits.used
        starts = 2 * vertex_costs.start_cycles(target) + 3 * target.launch_cycles
        each_pass += starts + sliced / target.copy_bytes_per_cycle
        memory += (passes + 1) * sliced  # the stacks are copies, or the arguments of a Call
    estimates = Estimates(
        cycles=passes * each_pass + additions * adding,
        exchange=passes * exchange + additions * adding_exchange,
        memory=memory,
        room=_room(whole, site),
        code=passes * code,
    )
    return Ways(split, shares_x, estimates, (x_bytes, weight_bytes), pass_axis, passes)


def leading_ways(problem: Problem, site: Site, pass_axis: str = "n", passes: int = 1) -> Ways:
    """Those that no smaller way beats. They are few, and the same for any memory proportion."""
    key, known = (leading_ways, problem, pass_axis, passes), site.remembered.lasting
    if key not in known:
        every = ways(problem, site, pass_axis, passes)
        known[key] = every.only(every.estimates.unbeaten())
    found: Ways = known[key]
    return replace(found, estimates=replace(found.estimates, room=_room(problem, site)))


def _room(problem: Problem, site: Site) -> Room:
    return Room(site.target, site.memory_proportion, problem.total_bytes / site.target.tiles)


def _exchange(
    target: Target, split: Split, x_bytes: Any, weight_bytes: Any, travel: tuple[Travel, Travel]
) -> tuple[Any, Any]:
    """Whether neighbouring tiles had better share the input, and the cycles to fetch both."""
    x_sharers, weight_sharers = split.columns, split.pixels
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


def _lines(block: costs.Block, split: Split) -> Any:
    """Into how many pieces a tile's pixels fall, each of which takes messages of its own."""
    by_image = np.where(split.height > 1, block.batch, 1)
    return np.where(split.width > 1, block.batch * block.y.inputs, by_image)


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
    parts, taps = (
        tuple(limits.integer(each, "a part of a split", 1) for each in counts)
        for counts in (fields["parts"], fields.get("taps", (1, 1)))
    )
    passes = limits.integer(fields["passes"], "the passes of a split", 1)
    order, axis = str(fields["order"]), fields["pass_axis"]
    if len(taps) != 2:
        raise Error(f"a split's taps have parts for the kernel's height and width, not {taps}")
    if len(parts) != len(AXES) or math.prod(parts + taps) > target.tiles:
        raise Error(f"a split has {len(AXES)} parts on at most {target.tiles} tiles, not {parts}")
    if sorted(order) != sorted(AXES):
        raise Error(f"the order of a split has each of the axes {AXES!r} once, unlike {order!r}")
    if passes > 1 and axis not in pass_axes(problem, target, passes):
        raise Error(f"it cannot run in {passes} passes along {axis!r}")
    return Partition(parts, order, axis if axis in tuple(AXES) else "n", passes, taps)


def plan(problem: Problem, site: Site) -> Partition:
    """The fastest split that fits, in any number of passes."""
    tried = [leading_ways(problem, site)]
    room = tried[0].estimates.room
    for passes in PASS_COUNTS:
        # More passes only add work, so they cannot win once even their fastest split loses.
        fitting = min(each.estimates.within(room.bytes()).min() for each in tried)
        if fitting <= AS_FAST * min(each.estimates.scores.min() for each in tried[-3:]):
            break
        axes = pass_axes(problem, site.target, passes)
        tried += [leading_ways(problem, site, axis, passes) for axis in axes]
    limit = room.stretched(min(each.estimates.memory.min() for each in tried))
    best = min(tried, key=lambda each: each.estimates.within(limit).min())
    return best.partition(int(best.estimates.within(limit).argmin()))
