"""Which float32 tensors half precision cannot serve. One rule decides: what a value is used for.

Some uses need float32's range: a statistic, a scale, what a logarithm takes, a sum that is carried
on. Some need its digits: an id, a position on its way to an angle. A need goes back through the
ops that hand a value on, as far as half would change it by more than a layer's rounding does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum

from tilesim.base.dtypes import FLOAT
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Op, ViewOp
from tilesim.ops.contractions import Einsum
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.loops.entries import Carry, EndIteration, PutEntry, Stack, TakeEntry
from tilesim.ops.normalization.softmax import Softmax
from tilesim.ops.splines.weighting import SplineWeighting
from tilesim.ops.transformers.attention import FIRST_MASK, Attention
from tilesim.ops.views.remap import Remap
from tilesim.ops.windows.backward import ConvWeightGradient
from tilesim.ops.windows.convolution import BiasedConv, Conv, VolumeConv
from tilesim.ops.windows.matrices import Matmul
from tilesim.ops.windows.transposed import ConvTranspose

CONVOLUTIONS = Conv, BiasedConv, VolumeConv, ConvTranspose, ConvWeightGradient
LAYERS = Matmul, Einsum, Attention, SplineWeighting, *CONVOLUTIONS
MOVES = ViewOp, Remap, Carry, Stack, TakeEntry, PutEntry, EndIteration
# Their results jump, or come round again, when an operand's last digits change.
NEED_DIGITS = {"floor", "ceil", "round", "trunc", "mod", "fmod", "sin", "cos", "tan"}
NEED_EQUALITY = {"equal", "not_equal"}
NEED_RANGE = {"log", "log1p"}
# What they take is of an ordinary size, whatever the range of their results.
SQUASHING = {"exp", "expm1", "sigmoid", "tanh", "softmax"}
ADDING = {"add", "subtract", "multiply_add"}


class Need(IntEnum):
    NONE = 0
    RANGE = 1
    DIGITS = 2


class FloatNeeds:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.takers: dict[Tensor, list[tuple[Node, int]]] = defaultdict(list)
        self._layers: dict[Tensor, int] = defaultdict(int)  # the most on a path to each tensor
        self._from_integers: set[Tensor] = set()
        for node in graph.nodes:
            self._look_forward(node)
        self._needs: dict[Tensor, Need] = defaultdict(lambda: Need.NONE)
        self._following = dict(_fed_back(graph))
        for variable, following in self._following.items():
            if _is_sum_onto(following, variable):
                self._needs[variable] = Need.RANGE
        while self._look_back():
            pass

    def __contains__(self, tensor: Tensor) -> bool:
        return bool(self._needs[tensor])

    def works_in_float(self, node: Node) -> bool:
        """Whether the op hands on a need of its results."""
        need = max(self._needs[each] for each in node.outputs)
        if need == Need.RANGE:
            return isinstance(node.op, (*MOVES, Elementwise, Softmax))
        return need == Need.DIGITS

    def _look_forward(self, node: Node) -> None:
        for index, tensor in enumerate(node.inputs):
            self.takers[tensor].append((node, index))
        layers = max(self._layers[each] for each in node.inputs) + isinstance(node.op, LAYERS)
        self._layers.update(dict.fromkeys(node.outputs, layers))
        is_counted = node.op.name == "cast" and node.inputs[0].dtype.kind in "iu"
        goes_on = isinstance(node.op, (*MOVES, Elementwise))
        if is_counted or (goes_on and not self._from_integers.isdisjoint(node.inputs)):
            self._from_integers.update(node.outputs)

    def _look_back(self) -> bool:
        """True if it must be done again, since a need has come round a loop."""
        for node in reversed(self._graph.nodes):
            for index, tensor in enumerate(node.inputs):
                if tensor.dtype == FLOAT:
                    self._needs[tensor] = max(self._needs[tensor], self._need(node, index))
        unmet = [new for x, new in self._following.items() if self._needs[x] > self._needs[new]]
        for variable, new in self._following.items():
            self._needs[new] = max(self._needs[new], self._needs[variable])
        return bool(unmet)

    def _need(self, node: Node, index: int) -> Need:
        op, tensor = node.op, node.inputs[index]
        results = node.outputs
        if isinstance(op, EndIteration):
            results = (results[index if index < op.carried else index - op.carried],)
        passed = max(self._needs[each] for each in results)
        # Digits that a second layer has rounded away cannot be had back.
        has_digits = self._layers[tensor] <= 1 or tensor in self._from_integers
        if has_digits and (passed == Need.DIGITS or self._needs_digits(node, tensor)):
            return Need.DIGITS
        if op.keeps_float(index) or op.name in NEED_RANGE:
            return Need.RANGE
        if passed == Need.RANGE and self.works_in_float(node) and op.name not in SQUASHING:
            return Need.RANGE
        return Need.NONE

    def _needs_digits(self, node: Node, tensor: Tensor) -> bool:
        name = node.op.name
        if name == "cast":
            return node.outputs[0].dtype.kind in "iu"
        is_forward = not node.context.placing.backward
        return name in NEED_DIGITS or (
            name in NEED_EQUALITY and is_forward and not self._layers[tensor]
        )


def only_used_by(
    graph: Graph, ends: Callable[[Op, int], bool], passes: Callable[[Op, int], bool]
) -> set[Tensor]:
    """The tensors whose every use is one that `ends`, or one that `passes` on to such a tensor."""
    found: set[Tensor] = set()
    others = {*graph.outputs.values(), *graph.updates.values()}
    for node in reversed(graph.nodes):
        goes_on = found.issuperset(node.outputs)
        for index, tensor in enumerate(node.inputs):
            if ends(node.op, index) or (goes_on and passes(node.op, index)):
                if tensor not in others:
                    found.add(tensor)
            else:
                others.add(tensor)
                found.discard(tensor)
    return found


def masked_scores(graph: Graph) -> set[Tensor]:
    """What goes only into a softmax, to which all very low numbers are alike."""

    def ends(op: Op, index: int) -> bool:
        return isinstance(op, Softmax) or (isinstance(op, Attention) and index >= FIRST_MASK)

    def passes(op: Op, index: int) -> bool:
        return isinstance(op, ViewOp) or op.name in ("add", "where", "maximum")

    return only_used_by(graph, ends, passes)


def _fed_back(graph: Graph) -> Iterator[tuple[Tensor, Tensor]]:
    """Each float32 state or carried variable, with its next value."""
    pairs = list(graph.updates.items())
    for node in graph.nodes:
        if isinstance(node.op, EndIteration):
            pairs += zip(node.inputs[: node.op.carried], node.inputs[node.op.carried :])
    return (pair for pair in pairs if pair[0].dtype == FLOAT)


def _is_sum_onto(following: Tensor, variable: Tensor) -> bool:
    """Whether its next value is itself, perhaps scaled, plus something."""
    node = following.producer
    if node is None or node.op.name not in ADDING:
        return False
    waiting, seen = list(node.inputs), set(node.inputs)
    while waiting:
        tensor = waiting.pop()
        if tensor is variable:
            return True
        maker = tensor.producer
        if tensor.order > variable.order and maker and maker.op.name in (*ADDING, "multiply"):
            waiting += set(maker.inputs) - seen
            seen.update(maker.inputs)
    return False
