"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.formats.torch.call import Call, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.formats.torch.table.reductions import vector_norm
from tilesim.graph.tensor import Tensor


@converts("matmul", "mm", "bmm", "mv", "dot", "linalg_matmul")
def _matmul(c: Call, a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(c.tensor(a), c.tensor(b))


@converts("linear")
def _linear(c: Call, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = _matmul(c, x, ops.transpose(weight))
    return y if bias is None else y + c.tensor(bias)


@converts("addmm", "baddbmm", "addmv")
def _add_product(
    c: Call, offset: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    # Scaling comes first, or a product could overflow float16 although its result does not.
    y = _matmul(c, a if alpha == 1 else c.tensor(a) * c.tensor(alpha), b)
    if beta == 0:  # the offset is not even read for its NaNs
        return y
    return y + (c.tensor(offset) if beta == 1 else c.tensor(offset) * c.tensor(beta))


@converts("einsum")
def _einsum(c: Call, equation: str, xs: Sequence[Tensor], path: object = None) -> Tensor:
    return ops.einsum(equation.replace(" ", ""), *map(c.tensor, xs))


@converts("bilinear")
def _bilinear(c: Call, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = ops.einsum("...i,oij,...j->...o", a, weight, b)
    return y if bias is None else y + bias


@converts("cdist", "_cdist_forward")
def _distances(c: Call, a: Tensor, b: Tensor, p: float = 2, mode: object = None) -> Tensor:
    return vector_norm(c, ops.expand_dims(a, -2) - ops.expand_dims(b, -3), p, -1)


@converts("_grouped_mm", "transformers.grouped_mm_fallback")
def _by_expert(c: Call, rows: Tensor, weights: Tensor, ends: Tensor | None = None) -> Tensor:
    """Each run of rows has a matrix of its own. The runs' lengths are known only in a run."""
    if ends is None or rows.ndim != 2 or weights.ndim != 3:
        raise Unsupported("only runs of a matrix's rows are supported")
    count, experts = rows.shape[0], weights.shape[0]
    own = ops.sum(ends[:-1] <= np.arange(count, dtype=ends.dtype)[:, None], 1)
    if count < experts:
        y = (rows[:, None] @ ops.gather(weights, own))[:, 0]
    else:  # every expert takes every row
        y = ops.take_along_axis(rows @ weights, own[None, :, None], 0)[0]
    return ops.where(np.arange(count, dtype=ends.dtype)[:, None] < ends[-1], y, 0)
