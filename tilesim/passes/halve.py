"""Hold float32 tensors as float16, except where `FloatNeeds` or the user says otherwise.

A sum is given in float32, and what is worked out from such values alone stays so. A constant keeps
its value. One that half cannot hold, like the result of an op that the user keeps in float32, may
be of any size, and stays float32 until a layer or a normalisation takes it.

Inputs keep their names, and `Plan.run` converts them.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from tilesim.base.constants import Deferred, Values, derived
from tilesim.base.dtypes import FLOAT, HALF, DType
from tilesim.base.halves import half_holds, to_half
from tilesim.graph.context import Context
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.half_formulas import SATURATING
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.loops.entries import Carry, EndIteration
from tilesim.ops.normalization.batch import BatchNorm, BatchNormTraining
from tilesim.ops.normalization.group import GroupNorm
from tilesim.ops.normalization.layer import LayerNorm
from tilesim.ops.normalization.moments import Standardize
from tilesim.ops.normalization.norms import LpNormalize, RmsNorm
from tilesim.ops.normalization.softmax import Softmax
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.transformers.attention import FIRST_MASK, Attention
from tilesim.passes.float_needs import LAYERS, MOVES, FloatNeeds, masked_scores, only_used_by
from tilesim.passes.rewriter import Rewriter, Rewritten

# Their results are of an ordinary size, whatever they take.
NORMALIZATIONS = (
    *(LayerNorm, RmsNorm, Standardize, GroupNorm, LpNormalize, Softmax),
    *(BatchNorm, BatchNormTraining),
)
BOUNDED = {"sigmoid", "tanh", "erf", "sin", "cos", "sign"}
BOUNDS = {"clip", "minimum", "maximum"}
GROWING = {"square", "power", "multiply", "exp"}
# Looking at larger weights would slow a compile down. The first run checks them.
MOST_LOOKED_AT = 4096


def halve(graph: Graph) -> Rewritten:
    return _Halver(graph).rewritten()


class _Halver:
    def __init__(self, graph: Graph) -> None:
        self._old, self._rewriter = graph, Rewriter(graph)
        self._needs, self._scores = FloatNeeds(graph), masked_scores(graph)
        self._only_summed = only_used_by(graph, lambda op, _: isinstance(op, Reduce), _is_view)
        self._only_added = only_used_by(graph, lambda op, _: op.name == "add", _is_view)
        # These two hold tensors of the new graph.
        self._any_size: set[Tensor] = set()
        self._exact: set[Tensor] = set()  # epsilons and bounds, which half cannot hold
        self._casts: dict[tuple[object, ...], Tensor] = {}

    def rewritten(self) -> Rewritten:
        rewriter = self._rewriter
        for entry in rewriter.entries():
            if isinstance(entry, Node):
                self._node(entry)
            elif entry.dtype != FLOAT:
                rewriter.keep(entry)
            else:
                self._source(entry)
        for old, new in self._old.updates.items():
            state, value = rewriter.tensors[old], rewriter.tensors[new]
            context = new.producer.context if new.producer else Context()
            with rewriter.graph.within(replace(context, prefix=f"{new.name}/")):
                rewriter.graph.update(state, self._cast(value, state.dtype))
        return rewriter.finish()

    def _source(self, tensor: Tensor) -> None:
        old, rewriter, graph = self._old, self._rewriter, self._rewriter.graph
        values = old.constants.held.get(tensor, old.states.get(tensor))
        uses = self._uses(tensor)
        is_unused = not uses and tensor not in old.states and not self._is_shown(tensor)
        if tensor.name in old.kept_float or self._is_beyond_half(tensor, values, uses):
            rewriter.keep(tensor)
            is_exact = tensor.size == 1 and all(_keeps_size(node, values) for node, _ in uses)
            (self._exact if is_exact else self._any_size).add(rewriter.tensors[tensor])
        elif (
            tensor in self._needs
            or is_unused
            or any(x.context.options.keeps_float for x, _ in uses)
        ):
            rewriter.keep(tensor)
        elif values is None:
            rewriter.tensors[tensor] = graph.input(tensor.name, tensor.shape, HALF)
        else:
            is_state = tensor in old.states
            convert = functools.partial(
                to_half,
                kind="state" if is_state else "constant",
                name=tensor.name,
                may_vanish=is_state or tensor in self._only_added,
            )
            hold = graph.hold_state if is_state else graph.hold
            spec = Spec(tensor.shape, HALF)
            rewriter.tensors[tensor] = hold(tensor.name, spec, derived(convert, values))

    def _is_beyond_half(
        self, tensor: Tensor, values: Values | None, uses: list[tuple[Node, int]]
    ) -> bool:
        """A mask whose values are not at hand may be."""
        is_mask = tensor in self._scores and not any(isinstance(x.op, Softmax) for x, _ in uses)
        if tensor in self._old.states:
            return False
        if values is None or isinstance(values, Deferred):
            is_bias = self._old.is_parameter(tensor) and tensor.ndim == 1
            return is_mask and not is_bias
        is_large_weight = self._old.is_parameter(tensor) and tensor.size > MOST_LOOKED_AT
        return (is_mask or not is_large_weight) and not half_holds(values)

    def _is_shown(self, tensor: Tensor) -> bool:
        """Whether it is an output or a state's new value, or has a view that may be."""
        results = *self._old.outputs.values(), *self._old.updates.values()
        return tensor in results or bool(self._needs.takers[tensor])

    def _uses(self, tensor: Tensor) -> list[tuple[Node, int]]:
        """The nodes that take a tensor or a view of it, other than those views, and as what."""
        found, waiting, seen = [], [tensor], {tensor}
        while waiting:
            for node, index in self._needs.takers[waiting.pop()]:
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
        inputs = rewriter.inputs_of(node)
        any_size = node.context.options.keeps_float or not self._any_size.isdisjoint(inputs)
        with rewriter.graph.within(replace(node.context, prefix=f"{node.outputs[0].name}/")):
            if isinstance(node.op, Elementwise):
                results = [self._elementwise(node, node.op, inputs, any_size)]
                any_size &= node.op.name not in BOUNDED
            elif isinstance(node.op, Reduce):
                results = [node.op.in_float()(*inputs)]
            elif isinstance(node.op, EndIteration):
                results, any_size = self._end_of_loop(node.op, inputs), False
            elif self._stays_float(node, inputs, any_size):
                results = self._in_float(node, inputs)
                any_size = any_size or node.op.in_half() is None
                any_size &= not isinstance(node.op, NORMALIZATIONS)
            else:
                results, any_size = self._in_half(node, inputs), False
        if any_size:
            self._any_size.update(each for each in results if each.dtype == FLOAT)
        if isinstance(node.op, ViewOp) and inputs[0] in self._exact:
            self._exact.update(results)
        rewriter.replace(node, results)

    def _elementwise(
        self, node: Node, op: Elementwise, inputs: list[Tensor], any_size: bool
    ) -> Tensor:
        if op.dtype != FLOAT:
            dtype = op.dtype
        elif node.outputs[0] in self._needs or node.context.options.keeps_float:
            dtype = FLOAT
        elif any_size and self._masks_scores(node, inputs):
            return Elementwise(SATURATING[op.name], HALF)(*inputs)
        elif (any_size and op.name not in BOUNDED) or not self._exact.isdisjoint(inputs):
            dtype = FLOAT
        else:
            dtype = self._natural_dtype(node, inputs)
        if op.name == "cast" and inputs[0].dtype == dtype:
            return inputs[0]
        return replace(op, dtype=dtype)(*inputs)

    def _masks_scores(self, node: Node, inputs: list[Tensor]) -> bool:
        """Then nothing changes if its very low results all become half's lowest number."""
        if node.op.name not in SATURATING or node.outputs[0] not in self._scores:
            return False
        return any(
            x.dtype == HALF and x.producer and x.shape == node.outputs[0].shape for x in inputs
        )

    def _natural_dtype(self, node: Node, inputs: list[Tensor]) -> DType:
        floats = [each for each in inputs if each.dtype.kind == "f"]
        if not floats:  # from integers, of which half holds few
            return FLOAT if inputs[0].dtype.itemsize > 1 else HALF
        varying = {each for each in floats if each not in self._rewriter.graph.constants}
        if node.op.name in GROWING and len(varying) == 1 and node.outputs[0] in self._only_summed:
            return FLOAT
        return FLOAT if varying and all(each.dtype == FLOAT for each in varying) else HALF

    def _end_of_loop(self, op: EndIteration, inputs: list[Tensor]) -> list[Tensor]:
        for index, variable in enumerate(inputs[: op.carried], op.carried):
            inputs[index] = self._cast(inputs[index], variable.dtype)
        return list(op.apply(*inputs))

    def _stays_float(self, node: Node, inputs: list[Tensor], any_size: bool) -> bool:
        op = node.op
        if (
            node.context.options.keeps_float
            or op.in_half() is None
            or self._needs.works_in_float(node)
        ):
            return True
        if isinstance(op, LAYERS):
            own = inputs[:FIRST_MASK] if isinstance(op, Attention) else inputs
            return any(each in self._any_size and self._is_given(each) for each in own)
        if op.mixes_precisions or isinstance(op, Carry):
            return False
        if isinstance(op, MOVES) and all(each.dtype != HALF for each in inputs):
            return True
        return any(x in self._any_size and not op.keeps_float(i) for i, x in enumerate(inputs))

    def _is_given(self, tensor: Tensor) -> bool:
        """Whether it is an input or a constant, or a view of one."""
        while tensor.producer is not None and isinstance(tensor.producer.op, ViewOp):
            tensor = tensor.producer.inputs[0]
        return tensor.producer is None

    def _in_float(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        wide = [self._cast(new, old.dtype) for new, old in zip(inputs, node.inputs)]
        specs = [output.spec for output in node.outputs]
        made = list(self._rewriter.graph.add_node(node.op, wide, specs).outputs)
        is_kept = node.context.options.keeps_float or node.outputs[0] in self._needs
        if isinstance(node.op, NORMALIZATIONS) and made[0].dtype == FLOAT and not is_kept:
            made[0] = cast(made[0], HALF)
        return made

    def _in_half(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        op = node.op.in_half()
        assert op is not None
        for index, old in enumerate(node.inputs):
            is_mask = isinstance(op, Attention) and index >= FIRST_MASK
            if old.dtype == FLOAT and op.keeps_float(index):
                inputs[index] = self._cast(inputs[index], FLOAT)
            elif old.dtype == FLOAT and not op.mixes_precisions and not is_mask:
                inputs[index] = self._cast(inputs[index], HALF)
        return list(op.apply(*inputs))

    def _cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        key = tensor, dtype, self._rewriter.graph.block
        if key not in self._casts:
            with self._rewriter.graph.folding():
                self._casts[key] = cast(tensor, dtype)
        return self._casts[key]


def _is_view(op: object, index: int) -> bool:
    return isinstance(op, ViewOp)


def _keeps_size(node: Node, number: Values | None) -> bool:
    """Whether the op's result is about as large as its other operand, whatever this number is."""
    if number is None or isinstance(number, Deferred):
        return False
    return node.op.name in BOUNDS or (
        node.op.name in ("add", "subtract") and abs(number.item()) < 1
    )
