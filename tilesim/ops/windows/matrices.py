"""Matrix multiplication."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, Array
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Op
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.functions import Takes, cast, promoted
from tilesim.ops.grid import Arrangement, as_matrices
from tilesim.ops.quantization.integer_matmul import IntegerMatmul
from tilesim.ops.views.axes import expand_dims, reshape, squeeze, summed_to, transpose
from tilesim.ops.windows.op import WindowOp
from tilesim.ops.windows.problem import Problem


@dataclass(frozen=True)
class Matmul(WindowOp):
    """Both operands have rank 2 or more."""

    wide: bool = False  # whether the product of halves is float32
    shares_code = True

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Spec((*batch, a.shape[-2], b.shape[-1]), FLOAT if self.wide else a.dtype)

    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        matrices = as_matrices(*(spec.shape for spec in (*site.inputs, *site.outputs)))
        (groups, rows, depth), columns = matrices[0].form, matrices[1].form[-1]
        dtype = site.inputs[0].dtype
        problem = Problem("convolve", dtype, groups, rows, depth, columns, wide=self.wide)
        return problem, [replace(m, form=problem.shape(role)) for role, m in enumerate(matrices)]

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(a, b, dtype=FLOAT))

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        a, b = node.inputs
        grad = cast(grad, a.dtype)
        if index == 0:
            return summed_to(Matmul()(grad, _swapped(b)), a.shape)
        if b.ndim == 2:  # the batch joins the summed axis, with no product for each matrix
            a, grad = (reshape(x, _as_rows(x.shape)) for x in (a, grad))
        return summed_to(Matmul()(_swapped(a), grad), b.shape)


def _as_rows(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]


def _swapped(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def matmul(a: Any, b: Any) -> Tensor:
    """As NumPy's. Sums of floats are kept in float32, and those of integers are exact, or wrap."""
    left, right = promoted("matmul", a, b, takes=Takes.NUMBERS)
    return matrix_product(Matmul() if left.dtype.kind == "f" else IntegerMatmul(), left, right)


def matrix_product(op: Op, left: Tensor, right: Tensor) -> Tensor:
    """`op`, which takes matrices, under NumPy's rules for vectors and batches."""
    what = f"matmul: {left.name!r} {left.shape} and {right.name!r} {right.shape}"
    if not left.ndim or not right.ndim:
        raise Error(f"{what} must both have rank 1 or more")
    if left.shape[-1] != (inner := right.shape[-2:][0]):
        raise Error(f"{what} must agree on the summed axis, found {left.shape[-1]} and {inner}")
    if any(m != n and 1 not in (m, n) for m, n in zip(left.shape[-3::-1], right.shape[-3::-1])):
        raise Error(f"{what} have batch axes that do not broadcast together")
    product = op(
        left if left.ndim > 1 else expand_dims(left, 0),
        right if right.ndim > 1 else expand_dims(right, 1),
    )
    return squeeze(product, [axis for axis, x in ((-2, left), (-1, right)) if x.ndim == 1])
