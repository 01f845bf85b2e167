"""Hold float32 tensors as float16, except where that would lose a result.

Sums stay in float32, with the squares that go into them and whatever is worked out from them alone.
So a normalisation keeps its statistics in float even where an exporter has spelled it out. Lone
numbers that half cannot hold, such as epsilons, stay too, and so do quantisation scales and what
they are worked out from. Inputs keep their names, and `Plan.run` converts them.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from tilesim.base.constants import Deferred, derived
from tilesim.base.dtypes import FLOAT, HALF, DType
from tilesim.base.halves import LARGEST, MASK, SMALLEST, to_half
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.transformers.attention import Attention
from tilesim.passes.rewriter import Rewriter, Rewritten

# A lone number of this size stands for infinity, unless something is divided by it.
HUGE = 1e9
POWERS = ("square", "power", "multiply")


def halve(graph: Graph) -> Rewritten:
    return _Halver(graph).rewritten()


def _needed_in_float(graph: Graph) -> set[Tensor]:
    """What ops keep in float, and what views and elementwise ops make that from."""
    needed: set[Tensor] = set()
    for node in reversed(graph.nodes):
        passes_on = isinstance(node.op, ViewOp | Elementwise) and node.outputs[0] in needed
        for index, tensor in enumerate(node.inputs):
            if tensor.dtype == FLOAT and (passes_on or node.op.keeps_float(index)):
                needed.add(tensor)
    return needed


def _may_be_mask(node: Node, index: int) -> bool:
    if isinstance(node.op, Attention):
        return index > 2  # after the queries, keys and values
    return isinstance(node.op, Elementwise)


class _Halver:
    def __init__(self, graph: Graph) -> None:
        self._old, self._rewriter = graph, Rewriter(graph)
        self._wide = _needed_in_float(graph)
        self._casts: dict[tuple[object, ...], Tensor] = {}
        self._takers: dict[Tensor, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for index, tensor in enumerate(node.inputs):
                self._takers[tensor].append((node, index))

    def rewritten(self) -> Rewritten:
        rewriter = self._rewriter
        for entry in self._old.in_order():
            if isinstance(entry, Node):
                self._node(entry)
            elif entry.dtype != FLOAT or entry in self._wide:
                rewriter.keep(entry)
            elif entry in self._old.constants:
                self._constant(entry)
            elif entry in self._old.states:
                convert = functools.partial(to_half, what=f"state {entry.name!r}")
                values = derived(convert, self._old.states[entry])
                spec = Spec(entry.shape, HALF)
                rewriter.tensors[entry] = rewriter.graph.hold_state(entry.name, spec, values)
            else:
                rewriter.tensors[entry] = rewriter.graph.input(entry.name, entry.shape, HALF)
        for old, new in self._old.updates.items():
            state = rewriter.tensors[old]
            rewriter.graph.update(state, self._cast(rewriter.tensors[new], state.dtype))
        return rewriter.finish()

    def _constant(self, tensor: Tensor) -> None:
        values, uses = self._old.constants.held[tensor], self._uses(tensor)
        if not uses and tensor not in self._old.outputs.values():
            self._rewriter.keep(tensor)
            return
        is_weight = not all(_may_be_mask(*use) for use in uses)
        if tensor.size == 1 and not isinstance(values, Deferred) and not is_weight:
            size = abs(values.item())
            if HUGE <= size < np.inf and all(node.op.name != "divide" for node, _ in uses):
                values = np.copysign(np.float32(MASK), values)
            elif 0 < size < SMALLEST or LARGEST < size < np.inf:
                self._rewriter.keep(tensor)
                return
        convert = functools.partial(
            to_half, what=f"constant {tensor.name!r}", may_be_mask=not is_weight
        )
        spec = Spec(tensor.shape, HALF)
        made = self._rewriter.graph.hold(tensor.name, spec, derived(convert, values))
        self._rewriter.tensors[tensor] = made

    def _uses(self, tensor: Tensor) -> list[tuple[Node, int]]:
        """The nodes that take a tensor or a view of it, other than those views, and as what."""
        found, waiting, seen = [], [tensor], {tensor}
        while waiting:
            for node, index in self._takers[waiting.pop()]:
                if not isinstance(node.op, ViewOp):
                    found.append((node, index))
                elif node.outputs[0] not in seen:
                    seen.add(node.outputs[0])
                    waiting.append(node.outputs[0])
        return found

    def _node(self, node: Node) -> None:
        rewriter = self._rewriter
        if all(tensor.dtype != FLOAT for tensor in (*node.inputs, *node.outputs)):
            rewriter.keep(node)
            return
        with rewriter.graph.within(replace(node.context, prefix=f"{node.outputs[0].name}/")):
            if isinstance(node.op, Elementwise):
                results = [self._elementwise(node, node.op)]
            elif isinstance(node.op, Reduce):
                results = [node.op.in_float()(*rewriter.inputs_of(node))]
            else:
                results = self._other(node)
        rewriter.replace(node, results)

    def _elementwise(self, node: Node, op: Elementwise) -> Tensor:
        inputs = self._rewriter.inputs_of(node)
        dtype = self._result_dtype(node, inputs) if op.dtype == FLOAT else op.dtype
        if op.name == "cast" and inputs[0].dtype == dtype:
            return inputs[0]
        return replace(op, dtype=dtype)(*inputs)

    def _result_dtype(self, node: Node, inputs: list[Tensor]) -> DType:
        if node.outputs[0] in self._wide:
            return FLOAT
        floats = [each for each in inputs if each.dtype.kind == "f"]
        if not floats:  # from integers, of which half holds few
            return FLOAT if inputs[0].dtype.itemsize > 1 else HALF
        constants = {each for each in floats if each in self._rewriter.graph.constants}
        varying = set(floats) - constants
        if any(each.dtype == FLOAT and each.size == 1 for each in constants):
            return FLOAT
        if node.op.name in POWERS and len(varying) == 1 and self._is_only_reduced(node.outputs[0]):
            return FLOAT
        return FLOAT if varying and all(each.dtype == FLOAT for each in varying) else HALF

    def _is_only_reduced(self, tensor: Tensor) -> bool:
        uses = self._uses(tensor)
        return bool(uses) and all(isinstance(node.op, Reduce) for node, _ in uses)

    def _other(self, node: Node) -> list[Tensor]:
        inputs, op = self._rewriter.inputs_of(node), node.op.in_half()
        if isinstance(node.op, ViewOp):
            if node.outputs[0] in self._wide:
                inputs = [self._cast(each, FLOAT) for each in inputs]
            if all(each.dtype == FLOAT for each in inputs):
                return list(node.op.apply(*inputs))
        for index, old in enumerate(node.inputs):
            if old.dtype == FLOAT:
                narrow = inputs[index].dtype if node.op.mixes_precisions else HALF
                wanted = FLOAT if op is None or op.keeps_float(index) else narrow
                inputs[index] = self._cast(inputs[index], wanted)
        if op is not None:
            return list(op.apply(*inputs))
        specs = [output.spec for output in node.outputs]
        made = self._rewriter.graph.add_node(node.op, inputs, specs).outputs
        return [cast(each, HALF) if each.dtype == FLOAT else each for each in made]

    def _cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        key = tensor, dtype, self._rewriter.graph.context.loops
        if key not in self._casts:
            with self._rewriter.graph.folding():
                self._casts[key] = cast(tensor, dtype)
        return self._casts[key]
