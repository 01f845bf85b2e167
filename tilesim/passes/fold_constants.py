"""Work out on the host the nodes that were made under `graph.folding()` and take only constants.

Their results become constants of the same names. A view stays a view, so that a constant which is
seen in two ways is stored once. No deferred values are read.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from tilesim.base.constants import Deferred, Values, derived, distinct
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Op, ViewOp
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.parameters import Origin
from tilesim.passes.rewriter import Rewriter, Rewritten

# A larger result is folded only if it takes no more of the tiles than an operand did, and no more
# of the host than all of them.
FOLDED_ELEMENTS = 2**20


class _Extent(NamedTuple):
    """How large a known tensor is."""

    on_tiles: int  # the elements that the tiles would hold for it
    on_host: Shape  # with each axis that only repeats cut to size 1


class Folder:
    """Finds the values of tensors that do not depend on a run. It keeps up as the graph grows."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._extents: dict[Tensor, _Extent | None] = {}
        self._values: dict[Tensor, Values] = {}

    def knows(self, tensor: Tensor) -> bool:
        """It looks at no values."""
        for each in _missing(tensor, self._extents):
            self._extents[each] = self._extent(each)
        return self._extents[tensor] is not None

    def folds(self, node: Node) -> bool:
        """Whether a constant is to take the node's place."""
        is_marked = node.context.options.folds and not isinstance(node.op, ViewOp)
        return is_marked and self.knows(node.outputs[0])

    def values(self, tensor: Tensor) -> Values:
        """Of a tensor that it knows."""
        for each in _missing(tensor, self._values):
            self._values[each] = self._work_out(each)
        return self._values[tensor]

    def _extent(self, tensor: Tensor) -> _Extent | None:
        node = tensor.producer
        if tensor in self._graph.constants:
            held = self._graph.constants.held[tensor]
            shape = tensor.shape if isinstance(held, Deferred) else distinct(held).shape
            return _Extent(tensor.size, shape)
        if node is None or not _may_fold(node):
            return None
        if isinstance(node.op, Origin):
            return self._extents[node.inputs[0]]
        operands = [extent for x in node.inputs if (extent := self._extents[x]) is not None]
        if len(operands) < len(node.inputs):
            return None
        held_sizes = [math.prod(operand.on_host) for operand in operands]
        if isinstance(node.op, ViewOp):
            on_tiles = min(tensor.size, sum(operand.on_tiles for operand in operands))
            on_host = () if held_sizes == [1] else tensor.shape
            work = math.prod(on_host)
        elif tensor.size > max(FOLDED_ELEMENTS, *(operand.on_tiles for operand in operands)):
            return None
        elif isinstance(node.op, Elementwise):
            on_tiles = tensor.size
            on_host = np.broadcast_shapes(*(operand.on_host for operand in operands))
            work = math.prod(on_host)
        else:
            on_tiles, on_host = tensor.size, tensor.shape
            work = max(x.size for x in (tensor, *node.inputs))
        if work > max(FOLDED_ELEMENTS, sum(held_sizes)):
            return None
        return _Extent(on_tiles, on_host)

    def _work_out(self, tensor: Tensor) -> Values:
        node, extent = tensor.producer, self._extents[tensor]
        if node is None:
            return self._graph.constants.held[tensor]
        if isinstance(node.op, Origin):
            return self._values[node.inputs[0]]
        assert extent is not None
        evaluate = functools.partial(_evaluate, node.op, node.label, tensor.spec)
        operands = tuple(self._values[x] for x in node.inputs)
        if math.prod(extent.on_host) > FOLDED_ELEMENTS:  # a weight, which only a run needs
            return Deferred(evaluate, operands)
        return derived(evaluate, *operands)


def _missing(tensor: Tensor, done: Container[Tensor]) -> Iterator[Tensor]:
    """The tensor and what it could be folded from, operands first. The caller adds to `done`."""
    waiting = [tensor]
    while waiting:
        node = waiting[-1].producer
        operands = node.inputs if node is not None and _may_fold(node) else ()
        if node is not None and isinstance(node.op, Origin):
            operands = operands[:1]
        missing = [operand for operand in operands if operand not in done]
        if missing:
            waiting.extend(missing)
        elif (ready := waiting.pop()) not in done:
            yield ready


def _may_fold(node: Node) -> bool:
    if len(node.outputs) > 1 or not node.op.can_evaluate:
        return False
    return node.context.options.folds or isinstance(node.op, ViewOp)


def _evaluate(op: Op, label: str, spec: Spec, *arrays: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate(*arrays)).astype(spec.dtype, copy=False)
    except Error as cause:
        raise Error(f"{label}: {cause}") from None


def fold_constants(graph: Graph) -> Rewritten:
    folder = Folder(graph)
    folded = {node: folder.values(node.outputs[0]) for node in graph.nodes if folder.folds(node)}
    if not folded:
        return Rewritten.unchanged(graph)
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and entry in folded:
            (output,) = entry.outputs
            rewriter.graph.literals.add(output.name)
            rewriter.replace(entry, [rewriter.graph.hold(output.name, output.spec, folded[entry])])
        else:
            rewriter.keep(entry)
    return rewriter.finish()
