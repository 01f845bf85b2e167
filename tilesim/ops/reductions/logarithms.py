"""Logarithms of sums of exponentials. They work in float32, where a sum near 1 keeps its digits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilesim.base.dtypes import FLOAT
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.logic import isinf
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.elementwise.transcendental import exp, log
from tilesim.ops.operands import require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import distinct_axes, reshape, squeeze

__all__ = ["log_softmax", "logsumexp"]


def _wide_difference(a: Tensor, b: Tensor) -> Tensor:
    return Elementwise(formula_named("subtract"), FLOAT)(a, b)


@dataclass(frozen=True)
class LogSumExp(Composite):
    axes: tuple[int, ...]
    keepdims: bool

    @property
    def name(self) -> str:
        return "logsumexp"

    def expand(self, x: Tensor) -> Tensor:
        if not x.size:
            return log(reduce.sum(x, self.axes, self.keepdims))
        peak = reduce.max(x, self.axes, keepdims=True)
        shift = where(isinf(peak), 0, peak)  # infinity minus itself would be NaN
        total = reduce.sum(exp(_wide_difference(x, shift)), self.axes, keepdims=True)
        result = cast(log(total) + shift, x.dtype)
        return result if self.keepdims else squeeze(result, self.axes)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        (x,) = node.inputs
        kept = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        return reshape(grad, kept) * exp(x - reshape(node.outputs[0], kept))


def logsumexp(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, with no overflow on the way."""
    require_float("logsumexp", x=tensor("logsumexp", x))
    axes = distinct_axes("logsumexp", range(x.ndim) if axis is None else axis, x.ndim)
    return LogSumExp(axes, bool(keepdims))(x)


@dataclass(frozen=True)
class LogSoftmax(Composite):
    axes: tuple[int, ...]

    def expand(self, x: Tensor) -> Tensor:
        shifted = _wide_difference(x, reduce.max(x, self.axes, keepdims=True))
        total = reduce.sum(exp(shifted), self.axes, keepdims=True)
        return Elementwise(formula_named("subtract"), x.dtype)(shifted, log(total))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return grad - exp(node.outputs[0]) * reduce.sum(grad, self.axes, keepdims=True)


def log_softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    require_float("log_softmax", x=tensor("log_softmax", x))
    axes = distinct_axes("log_softmax", axis, x.ndim)
    return LogSoftmax(axes)(x) if x.size else x
