"""The losses. Each is one float32 number, since it is a statistic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.indexing.grouped import GatherRows
from tilesim.ops.indexing.indices import TakesIndices
from tilesim.ops.indexing.masks import one_hot
from tilesim.ops.indexing.tables import reshaped
from tilesim.ops.normalization.moments import mixed
from tilesim.ops.normalization.softmax import softmax
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.reductions.logarithms import log_softmax
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import reshape

__all__ = ["cross_entropy", "mse_loss"]


def _mean(x: Tensor, squares: bool = False) -> Tensor:
    return Reduce("mean", tuple(range(x.ndim)), keepdims=False, wide=True, squares=squares)(x)


@dataclass(frozen=True)
class MseLoss(Composite):
    def infer(self, x: Tensor, target: Tensor) -> Spec:
        require_float(self.name, x=x, target=target)
        if x.shape != target.shape:
            raise Error(
                f"{self.name}: target {target.name!r} has shape {target.shape};"
                f" it must have that of {x.name!r}, {x.shape}"
            )
        return Spec((), FLOAT)

    def expand(self, x: Tensor, target: Tensor) -> Tensor:
        return _mean(x - target, squares=True)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        own, other = node.inputs[index], node.inputs[1 - index]
        return mixed("multiply", own.dtype, own - other, grad * (2 / max(own.size, 1)))


def mse_loss(x: Tensor, target: Any) -> Tensor:
    """The mean of `(x - target)²` over all elements."""
    graph = graph_of("mse_loss", tensor("mse_loss", x), target)
    return MseLoss()(x, as_tensor(graph, "mse_loss", target, x.dtype))


@dataclass(frozen=True)
class GatherLabelled(GatherRows):
    from_end = False


@dataclass(frozen=True)
class CrossEntropy(Composite, TakesIndices):
    def infer(self, logits: Tensor, labels: Tensor) -> Spec:
        require_float(self.name, logits=logits)
        if not logits.ndim or not logits.shape[-1]:
            raise Error(
                f"{self.name}: logits {logits.name!r} have shape {logits.shape};"
                " they need a last axis of one class or more"
            )
        if labels.dtype.kind not in "iu" or labels.shape != logits.shape[:-1]:
            raise Error(
                f"{self.name}: labels {labels.name!r} are {labels.dtype} of shape {labels.shape};"
                f" for logits {logits.shape} they must be integers of shape {logits.shape[:-1]}"
            )
        return Spec((), FLOAT)

    def index_end(self, node: Node) -> int:
        return node.inputs[0].shape[-1]

    def expand(self, logits: Tensor, labels: Tensor) -> Tensor:
        rows, classes = labels.size, logits.shape[-1]
        table = reshape(log_softmax(logits), (rows, classes, 1))
        pick = GatherLabelled(reshaped(labels.shape, (rows, 1, 1)), (classes,))
        return -_mean(pick(table, labels))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        logits, labels = node.inputs
        wanted = one_hot(labels, logits.shape[-1], values=np.array([0, 1], logits.dtype))
        return mixed("multiply", logits.dtype, softmax(logits) - wanted, grad / max(labels.size, 1))


def cross_entropy(logits: Tensor, labels: Any) -> Tensor:
    """The mean over rows of minus `log_softmax(logits)` at the row's label. Classes come last."""
    graph = graph_of("cross_entropy", tensor("cross_entropy", logits), labels)
    return CrossEntropy()(logits, as_tensor(graph, "cross_entropy", labels, INT32))
