"""Softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.dtypes import FLOAT
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.defining import cast
from tilesim.ops.elementwise.transcendental import exp
from tilesim.ops.operands import require_float, tensor
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import distinct_axes


@dataclass(frozen=True)
class Softmax(Composite):
    axes: tuple[int, ...]

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        dtype = x.dtype
        if math.prod(x.shape[axis] for axis in self.axes) > float(np.finfo(dtype).max):
            x = cast(x, FLOAT)  # the sum could overflow float16
        powers = exp(x - reduce.max(x, self.axes, keepdims=True))
        return cast(powers / reduce.sum(powers, self.axes, keepdims=True), dtype)


def softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    require_float("softmax", x=tensor("softmax", x))
    axes = distinct_axes("softmax", axis, x.ndim)
    return Softmax(axes)(x) if x.size else x
