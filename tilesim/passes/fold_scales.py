"""Leave out a multiplication by one number, and multiply constants beside it by that instead.

`(x @ w + b) * c` is `x @ (w * c) + b * c`. The results differ in their last bits.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilesim.base.constants import distinct
from tilesim.base.dtypes import FLOAT, HALF, Array
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.member_values import deferred
from tilesim.lowering.owners import is_alias
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.changes import Change, Uses, form_of, formula_of
from tilesim.passes.rewriter import Rewriter, Rewritten

# No weights are read, so only a factor that keeps any sensible ones in range is folded.
FACTORS = {HALF: (2**-4, 1), FLOAT: (2**-20, 2**20)}
FARTHEST = 12  # ops from the multiplication
# Each way to scale an op's result: the inputs that must then be scaled.
WAYS: dict[str, list[tuple[int, ...]]] = {
    "add": [(0, 1)],
    "subtract": [(0, 1)],
    "multiply": [(1,), (0,)],
    "multiply_add": [(1, 2), (0, 2)],
    "negative": [(0,)],
}


class Fold(NamedTuple):
    operand: Tensor  # which stands for the result
    factor: float
    scaled: list[Tensor]  # all tensors whose values change, the constants among them


def find(graph: Graph) -> list[Change]:
    uses, changes, touched = Uses(graph), [], set[Tensor]()
    for node in uses.nodes:
        if (scaling := _scaling(node)) and uses.may_stand_for(scaling[0], node):
            operand, factor = scaling
            scaled = _scalable(operand, uses) or _scalable_later(node.outputs[0], uses)
            if not scaled or not touched.isdisjoint([*scaled, *node.inputs]):
                continue
            if all(FACTORS[x.dtype][0] <= abs(factor) <= FACTORS[x.dtype][1] for x in scaled):
                touched.update(scaled, node.outputs)
                changes.append(Change((node,), form_of(node), Fold(operand, factor, scaled)))
    return changes


def _scaling(node: Node) -> tuple[Tensor, float] | None:
    """The operand and the factor, if the node multiplies by a number that is at hand."""
    formula, constants = formula_of(node), node.outputs[0].graph.constants
    for index in {"multiply": (1, 0), "divide": (1,)}.get(formula, ()):
        values = constants.held.get(node.inputs[index])
        if isinstance(values, np.ndarray) and values.size == 1 and (number := float(values.item())):
            return node.inputs[1 - index], number if formula == "multiply" else 1 / number
    return None


def _scalable(tensor: Tensor, uses: Uses, reach: int = FARTHEST) -> list[Tensor]:
    """What changes if constants are scaled so that this tensor is, or nothing if it cannot be."""
    node = tensor.producer
    if not uses.only_taker(tensor) or tensor.dtype not in FACTORS or not reach:
        return []
    if node is None:
        # Another program may share a pinned one.
        is_own = tensor in tensor.graph.constants and tensor not in tensor.graph.pinned
        return [tensor] if is_own else []
    ways = WAYS.get(formula_of(node), [])
    if is_alias(node):
        ways = [tuple(range(len(node.inputs)))]
    elif type(node.op) in (Matmul, Conv):
        ways = [(1,), (0,)]
    for way in ways:
        if all(found := [_scalable(node.inputs[index], uses, reach - 1) for index in way]):
            return [tensor, *(each for part in found for each in part)]
    return []


def _scalable_later(tensor: Tensor, uses: Uses) -> list[Tensor]:
    """The same for the other operand of the one product that takes this tensor."""
    between = []
    while (taker := uses.only_taker(tensor)) and is_alias(taker) and len(taker.inputs) == 1:
        between.append(tensor := taker.outputs[0])
    if taker is None or type(taker.op) not in (Matmul, Conv):
        return []
    other = _scalable(taker.inputs[1 - taker.inputs.index(tensor)], uses)
    return other and between + other


def apply(graph: Graph, changes: Sequence[Change]) -> Rewritten:
    rewriter = Rewriter(graph)
    folds = {change.nodes[0]: change.detail for change in changes}
    factors = {tensor: fold.factor for fold in folds.values() for tensor in fold.scaled}
    for entry in rewriter.entries():
        if isinstance(entry, Node) and entry in folds:
            rewriter.tensors[entry.outputs[0]] = rewriter.tensors[folds[entry].operand]
            continue
        rewriter.keep(entry)
        if isinstance(entry, Tensor) and entry in factors:
            times = functools.partial(_times, factors[entry])
            values = deferred(times, [graph.constants.held[entry]])
            rewriter.graph.constants.held[rewriter.tensors[entry]] = values
    return rewriter.finish()


def _times(factor: float, array: Array) -> Array:
    scaled = distinct(array).astype(FLOAT) * np.float32(factor)
    return np.broadcast_to(scaled.astype(array.dtype), array.shape)
