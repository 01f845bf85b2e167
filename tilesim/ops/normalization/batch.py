"""Batch normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilesim import dtypes, limits
from tilesim.dtypes import FLOAT
from tilesim.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.defining import cast
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.normalization.moments import affine
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import reshape

ROLES = ("scale", "bias", "mean", "variance")


@dataclass(frozen=True)
class BatchNorm(Composite):
    epsilon: float

    def infer(self, x: Tensor, *statistics: Tensor) -> Spec:
        for role, each in zip(ROLES, statistics):
            if x.ndim < 2 or each.shape != x.shape[1:2]:
                raise Error(
                    f"batch_norm: {role} has shape {each.shape}; it needs axis 1 of {x.shape}"
                )
        return x.spec

    def keeps_float(self, index: int) -> bool:
        return index > 0

    def expand(self, x: Tensor, *statistics: Tensor) -> Tensor:
        shape = x.shape[1:2] + (1,) * (x.ndim - 2)
        with x.graph.folding():
            scale, bias, mean, variance = (cast(reshape(each, shape), FLOAT) for each in statistics)
            factor = scale / sqrt(variance + self.epsilon)
            offset = bias - mean * factor
        # In float16 the product and the offset could each lose what their sum keeps.
        return affine(x, factor, offset, x.dtype)


def batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5
) -> Tensor:
    """The inference form, over axis 1. Constant statistics fold into one factor and one offset."""
    require_float("batch_norm", x=tensor("batch_norm", x))
    given = scale, bias, mean, variance
    graph = graph_of("batch_norm", x, *given)
    op = BatchNorm(limits.real(epsilon, "batch_norm: epsilon"))
    for role, each in zip(ROLES, given):
        if not isinstance(each, Tensor):
            dtypes.as_numbers(each, f"batch_norm: {role}")
    return op(x, *(as_tensor(graph, "batch_norm", each, FLOAT) for each in given))
