"""Work on one slice of an axis after another, in a loop, where all at once would not fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.hardware.vertex_costs import ceil_div
from tilesim.layouts import Layout
from tilesim.layouts.table import HOME, OFFSET, START
from tilesim.lowering.builder import Builder
from tilesim.program.variables import Value

MOST_PASSES = 512
# Each slice is a message on each tile, so twice the passes must gain this share of the cycles.
DOUBLING_PRICE = 0.05

# An operand, and what gives the layout in which a slice of it waits for its pass.
Sliced = tuple[Value, Callable[[], Layout]]
# It takes the pass's number, which is None if there is only one, and a slice of each operand.
Work = Callable[..., Value | None]


def pass_counts(size: int) -> list[int]:
    """About the powers of two, from 1. None leaves a pass with nothing to do."""
    lengths = {ceil_div(size, 2**power) for power in range(MOST_PASSES.bit_length())}
    return sorted(ceil_div(size, length) for length in lengths)


def code_of_passes(cycles: Array, passes: Ints) -> Array:
    """What the code of each way's passes is worth, in cycles."""
    return np.asarray(DOUBLING_PRICE * cycles * np.log2(passes))


def in_passes(
    b: Builder, count: int, axis: int, size: int, operands: Sequence[Sliced], work: Work
) -> Value | None:
    """The results of `work`, if it has any, joined along the axis.

    All slices are equally long, so the last may be padded with zeros.
    """
    if count == 1:
        return work(None, *(value for value, _ in operands))
    stacks, entries = [], [layout().packed() for _, layout in operands]
    for (value, _), entry in zip(operands, entries):
        stacks.append(b.allocate(_in_turn(entry, axis, count), value.dtype, "copy", follows=value))
        if size % count:
            b.fill(stacks[-1], 0)
        b.overwrite(_cut(stacks[-1], axis, size), value)
    with b.repeat(count) as position:
        slices = []
        for stack, entry in zip(stacks, entries):
            slices.append(b.allocate(entry, stack.dtype, "slice", follows=stack))
            b.take_entry(stack, position, slices[-1])
        if (result := work(position, *slices)) is None:
            return None
        joined = b.allocate(_in_turn(result.layout, axis, count), result.dtype)
        b.put_entry(result, position, joined)
    return _cut(joined, axis, size)


def _in_turn(entry: Layout, axis: int, count: int) -> Layout:
    """`count` slices along an axis. Each tile holds its part of one after another."""
    axis %= len(entry.shape)
    rows = np.tile(entry.rows, (count, 1, 1))
    number = np.repeat(np.arange(count), len(entry.rows))
    rows[:, axis, START] += number * entry.shape[axis]
    rows[:, HOME, OFFSET] += number * np.tile(entry.tile_elements[entry.row_tiles], count)
    shape = tuple(size * count if a == axis else size for a, size in enumerate(entry.shape))
    return Layout(shape, rows, entry.tiles, dense=True)


def _cut(stack: Value, axis: int, size: int) -> Value:
    return stack.view(stack.layout.slice([slice(None)] * (axis % len(stack.shape)) + [slice(size)]))
