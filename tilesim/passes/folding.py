"""Work out on the host the nodes that were made under `graph.folding()` and take only constants.

Their results become constants of the same names. A view stays a view, so that a constant which is
seen in two ways is stored once. No deferred values are read.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilesim.constants import Values, derived
from tilesim.dtypes import Array
from tilesim.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Op, ViewOp
from tilesim.passes.rewriting import Rewriter, Rewritten

# A larger result is folded only if it takes no more of the tiles than an operand did.
FOLDED_ELEMENTS = 2**20


class _Known(NamedTuple):
    values: Values
    stored: int  # the elements that the tiles would hold for it


class Folder:
    """Finds the values of tensors that do not depend on a run. It keeps up as the graph grows."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[Tensor, _Known | None] = {}

    def values(self, tensor: Tensor) -> Values | None:
        waiting = [tensor]
        while waiting:
            node = waiting[-1].producer
            operands = node.inputs if node is not None and _may_fold(node) else ()
            missing = [operand for operand in operands if operand not in self._known]
            if missing:
                waiting.extend(missing)
            elif (ready := waiting.pop()) not in self._known:
                self._known[ready] = self._work_out(ready)
        known = self._known[tensor]
        return None if known is None else known.values

    def _work_out(self, tensor: Tensor) -> _Known | None:
        node = tensor.producer
        if tensor in self._graph.constants:
            return _Known(self._graph.constants.held[tensor], tensor.size)
        if node is None or not _may_fold(node):
            return None
        operands = [known for x in node.inputs if (known := self._known[x]) is not None]
        if len(operands) < len(node.inputs):
            return None
        if isinstance(node.op, ViewOp):
            stored = min(tensor.size, sum(operand.stored for operand in operands))
        elif tensor.size <= max(FOLDED_ELEMENTS, *(operand.stored for operand in operands)):
            stored = tensor.size
        else:
            return None
        evaluate = functools.partial(_evaluate, node.op, node.label, tensor.spec)
        return _Known(derived(evaluate, *(operand.values for operand in operands)), stored)


def _may_fold(node: Node) -> bool:
    if len(node.outputs) > 1 or not node.op.can_evaluate:
        return False
    return node.context.folds or isinstance(node.op, ViewOp)


def _evaluate(op: Op, label: str, spec: Spec, *arrays: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate(*arrays)).astype(spec.dtype, copy=False)
    except Error as cause:
        raise Error(f"{label}: {cause}") from None


def fold_constants(graph: Graph) -> Rewritten:
    folder, folded = Folder(graph), {}
    for node in graph.nodes:
        if node.context.folds and not isinstance(node.op, ViewOp):
            values = folder.values(node.outputs[0])
            if values is not None:
                folded[node] = values
    if not folded:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    for entry in graph.in_order():
        if isinstance(entry, Node) and entry in folded:
            (output,) = entry.outputs
            rewriter.replace(entry, [rewriter.graph.hold(output.name, output.spec, folded[entry])])
        else:
            rewriter.keep(entry)
    return rewriter.finish()
