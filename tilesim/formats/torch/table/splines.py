"""The two ops of torch-spline-conv and pyg-lib, as `substitutes` has them traced."""

from __future__ import annotations

from tilesim import ops
from tilesim.base.dtypes import INT32, UINT8
from tilesim.formats.torch.call import Call, converts
from tilesim.graph.tensor import Tensor


@converts("tilesim.spline_basis")
def _basis(
    c: Call, pseudo: Tensor, kernel_size: Tensor, is_open: Tensor, degree: int
) -> tuple[Tensor, ...]:
    return ops.spline_basis(pseudo, ops.cast(kernel_size, INT32), ops.cast(is_open, UINT8), degree)


@converts("tilesim.spline_weighting")
def _weighting(c: Call, x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Tensor:
    if index.producer is not None and index.producer.op.name == "cast":
        index = index.producer.inputs[0]  # the basis gave int32, and torch's is int64
    return ops.spline_weighting(x, weight, basis, ops.cast(index, INT32))
