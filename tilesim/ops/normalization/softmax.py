"""Softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.arithmetic import reciprocal
from tilesim.ops.elementwise.transcendental import exp
from tilesim.ops.normalization.moments import mixed
from tilesim.ops.operands import require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import distinct_axes


@dataclass(frozen=True)
class Softmax(Composite):
    axes: tuple[int, ...]
    shares_code = True

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        powers = exp(x - reduce.max(x, self.axes, keepdims=True))
        total = reduce.Reduce("sum", self.axes, keepdims=True, wide=True)(powers)
        return mixed("multiply", x.dtype, powers, reciprocal(total))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return SoftmaxGradient(self.axes)(grad, node.outputs[0])


@dataclass(frozen=True)
class SoftmaxGradient(Composite):
    axes: tuple[int, ...]
    shares_code = True

    def expand(self, grad: Tensor, y: Tensor) -> Tensor:
        total = reduce.Reduce("sum", self.axes, keepdims=True, wide=True)(grad * y)
        return mixed("subtract", y.dtype, grad, total) * y


def softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    require_float("softmax", x=tensor("softmax", x))
    axes = distinct_axes("softmax", axis, x.ndim)
    return Softmax(axes)(x) if x.size else x
