"""Sequences whose lengths and positions are known while loading. They cost the tiles nothing."""

from __future__ import annotations

import itertools

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import INT64, Array
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Operand
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.graph_builder import Listed
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import same_dtype
from tilesim.formats.onnx.table.gathers import known_integer
from tilesim.ops.views.slices import along


@converts("SequenceEmpty")
def _empty(node: OnnxNode) -> Listed:
    node.integer("dtype", 0)  # the first entry tells it
    return Listed(())


@converts("SequenceConstruct")
def _construct(node: OnnxNode) -> Listed:
    count = next(position for position in itertools.count(1) if not node.given(position))
    return Listed(tuple(map(node.operand, range(count))))


@converts("SplitToSequence")
def _split(node: OnnxNode) -> Listed:
    x, keeps_axis = node[0], node.flag("keepdims", True)
    axis = node.axis(x.ndim, 0)
    size = x.shape[axis]
    if not node.given(1) and not keeps_axis:
        return Listed(tuple(x[along(axis, place)] for place in range(size)))
    split = node.known(1, "split") if node.given(1) else np.array(1)
    if split.ndim:
        sizes = limits.integers(split.tolist(), "its split", least=0)
        if sum(sizes) != size:
            raise Error(f"axis {axis} of {x.shape} does not split into parts of sizes {sizes}")
        cuts = [0, *itertools.accumulate(sizes)]
    else:
        cuts = [*range(0, size, limits.integer(split.item(), "its split", 1)), size]
    return Listed(tuple(x[along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)))


def _position(node: OnnxNode, operand: int, last: int) -> int:
    """From 0. It is `last` if none is given."""
    count = len(node.sequence(0))
    position = known_integer(node, operand, "position") if node.given(operand) else last
    if not -count <= position <= last or last < 0:
        raise Error(f"its position {position} is outside a sequence of {count}")
    return position + count if position < 0 else position


@converts("SequenceAt")
def _at(node: OnnxNode) -> Operand:
    entries = node.sequence(0)
    node.operand(1)  # it is not optional
    return entries[_position(node, 1, len(entries) - 1)]


@converts("SequenceInsert")
def _insert(node: OnnxNode) -> Listed:
    entries = node.sequence(0)
    position = _position(node, 2, len(entries))
    return Listed((*entries[:position], node.operand(1), *entries[position:]))


@converts("SequenceErase")
def _erase(node: OnnxNode) -> Listed:
    entries = node.sequence(0)
    position = _position(node, 1, len(entries) - 1)
    return Listed(entries[:position] + entries[position + 1 :])


@converts("SequenceLength")
def _length(node: OnnxNode) -> Array:
    return np.array(len(node.sequence(0)), INT64)


@converts("ConcatFromSequence")
def _concat(node: OnnxNode) -> Operand:
    xs = [node.around.building.tensor(each) for each in node.sequence(0)]
    if not xs:
        raise Error("its sequence is empty")
    same_dtype(*xs)
    stacks = node.flag("new_axis")
    axis = node.axis(xs[0].ndim + stacks)
    return ops.concat([ops.expand_dims(x, axis) for x in xs] if stacks else xs, axis)
