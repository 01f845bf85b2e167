"""The losses. Each is one float32 number, since it is a statistic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices, vertex_costs
from tilesim.kernels.labels import IGNORED, checked_labels
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Composite, Op, Role, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.comparisons import maximum, not_equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.grouped import GatherRows
from tilesim.ops.indexing.indices import TakesIndices
from tilesim.ops.indexing.masks import one_hot
from tilesim.ops.indexing.tables import reshaped
from tilesim.ops.normalization.moments import mixed
from tilesim.ops.normalization.softmax import softmax
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.reductions.logarithms import log_softmax
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import broadcast_to, reshape, transpose
from tilesim.program.variables import Value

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
class CheckedLabels(Op):
    """Each label is a class, or is ignored and then becomes 0."""

    classes: int

    def infer(self, labels: Tensor) -> Spec:
        return labels.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, labels: Value) -> Value:
        layout = b.site.linear(b.site.outputs[0]) if labels.layout.is_broadcast else labels.layout
        out = b.allocate(layout, labels.dtype, follows=labels)
        loop = prices.LOOPS["equal"].of(labels.dtype)
        cycles = vertex_costs.elementwise(b.target, loop, 1, out.layout.tile_elements)
        rule = f"it must be a class in [0, {self.classes}), or {IGNORED} to be ignored"
        operands = [b.fetch(labels, out.layout)]
        b.compute(checked_labels, operands, [out], cycles, [self.classes], {0: rule})
        return out


def _counted(labels: Tensor) -> Tensor:
    """1 for each label that is not ignored, and else 0."""
    if labels.dtype.kind == "u":
        return broadcast_to(as_tensor(labels.graph, "cross_entropy", 1.0, FLOAT), labels.shape)
    return cast(not_equal(labels, IGNORED), FLOAT)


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
        pick = GatherRows(reshaped(labels.shape, (rows, 1, 1)), (classes,))
        picked = reshape(pick(table, CheckedLabels(classes)(labels)), labels.shape)
        counted = _counted(labels)
        return -where(counted, cast(picked, FLOAT), 0).sum() / counted.sum()

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        logits, labels = node.inputs
        wanted = one_hot(labels, logits.shape[-1], values=np.array([0, 1], logits.dtype))
        counted = _counted(labels)
        shares = reshape(counted * (grad / maximum(counted.sum(), 1)), (*labels.shape, 1))
        return mixed("multiply", logits.dtype, softmax(logits) - wanted, shares)


def cross_entropy(logits: Tensor, labels: Any, axis: int = -1) -> Tensor:
    """The mean of minus `log_softmax(logits, axis)` at the labels. Labels of -100 do not count."""
    name = "cross_entropy"
    graph = graph_of(name, tensor(name, logits), labels)
    if logits.ndim:
        axis = limits.checked_axis(axis, logits.ndim, name)
        logits = transpose(logits, [*(x for x in range(logits.ndim) if x != axis), axis])
    return CrossEntropy()(logits, as_tensor(graph, name, labels, INT32))
