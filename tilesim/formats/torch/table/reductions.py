"""Sums, extremes, moments, running totals and ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilesim import ops
from tilesim.base.dtypes import BOOL, FLOAT
from tilesim.formats.torch.call import Call, Dims, axes_of, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor

PLAIN: dict[str, Callable[..., Tensor]] = {
    "sum": ops.sum,
    "prims.sum": ops.sum,
    "mean": ops.mean,
    "prod": ops.prod,
    "amax": ops.max,
    "amin": ops.min,
    "any": ops.max,
    "all": ops.min,
    "logsumexp": ops.logsumexp,
}


@converts(*PLAIN)
def _reduce(c: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    x = c.tensor(x, BOOL if c.name in ("any", "all") else None)
    return PLAIN[c.name](x, axes_of(x, dims), keepdim)


@converts("argmax", "argmin")
def _place_of_extreme(c: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    function = ops.argmax if "max" in c.name else ops.argmin
    return function(x, dim if x.ndim else None, keepdim)


@converts("max", "min")
def _extreme(c: Call, x: Tensor, dim: Tensor | int | None = None, keepdim: bool = False) -> Any:
    is_max = c.name == "max"
    if isinstance(dim, Tensor):
        return (ops.maximum if is_max else ops.minimum)(c.tensor(x), c.tensor(dim))
    values = (ops.max if is_max else ops.min)(x, axes_of(x, dim), keepdim)
    return values if dim is None else [values, _place_of_extreme(c, x, dim, keepdim)]


@converts("var", "std", "var_mean", "std_mean")
def _moments(
    c: Call,
    x: Tensor,
    dims: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Any:
    if isinstance(dims, bool):  # the form that takes no dims
        return _moments(c, x, None, dims)
    x, axes = ops.cast(x, FLOAT), axes_of(x, dims)
    count = math.prod(x.shape[axis] for axis in axes)
    mean = ops.mean(x, axes, keepdims=True)
    freedom = max(count - (unbiased if correction is None else correction), 0)
    spread = ops.sum(ops.square(x - mean), axes, keepdim) / float(freedom)
    spread = ops.sqrt(spread) if c.name.startswith("std") else spread
    return [spread, ops.reshape(mean, spread.shape)] if c.name.endswith("mean") else spread


@converts("linalg_vector_norm", "norm")
def vector_norm(
    c: Call, x: Tensor, order: float | None = 2, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    x, axes = ops.cast(x, FLOAT), axes_of(x, dims)
    if order is None or order == 2:
        return ops.sqrt(ops.sum(ops.square(x), axes, keepdim))
    if math.isinf(order):
        return (ops.max if order > 0 else ops.min)(ops.abs(x), axes, keepdim)
    if order == 0:
        return ops.sum(ops.not_equal(x, 0), axes, keepdim)
    if order == 1:
        return ops.sum(ops.abs(x), axes, keepdim)
    return ops.sum(ops.abs(x) ** float(order), axes, keepdim) ** (1 / order)


@converts("cumsum", "cumprod")
def _running_total(c: Call, x: Tensor, dim: int) -> Tensor:
    function = ops.cumsum if c.name == "cumsum" else ops.cumprod
    return function(c.tensor(x), dim) if x.ndim else x


@converts("topk")
def _top_k(
    c: Call, x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, ...]:
    if not x.ndim:
        raise Unsupported("it needs an axis")
    return ops.top_k(x, k, dim, largest)


@converts("sort", "argsort")
def _sort(c: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    values, places = _top_k(c, x, x.shape[dim] if x.ndim else 0, dim, descending)
    return [values, places] if c.name == "sort" else places
