"""Sums, extremes, moments, running totals and ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL, FLOAT
from tilesim.formats.torch.call import Call, Dims, axes_of, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor
from tilesim.ops.indexing.masks import positions
from tilesim.ops.views.slices import along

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


@converts("histc")
def _histogram(c: Call, x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high:
        raise Unsupported("give it a min and a max")
    values = ops.reshape(ops.cast(x, FLOAT), (-1, 1))
    places = ops.minimum(ops.floor((values - low) * bins / (high - low)), bins - 1)
    places = ops.where(values > high, -1, places)
    return ops.sum(ops.equal(places, np.arange(bins, dtype=FLOAT)), 0)


@converts("kthvalue")
def _kth_least(c: Call, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    last = along(dim % x.ndim, slice(-1, None) if keepdim else -1)
    return [each[last] for each in _top_k(c, x, k, dim, largest=False)]


@converts("median")
def _median(c: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two in the middle, or NaN if there is one."""
    if dim is None:
        return _median(c, ops.reshape(x, (-1,)), 0)[0]
    values, places = _kth_least(c, x, (x.shape[dim] + 1) // 2, dim, keepdim)
    if x.dtype.kind != "f":
        return [values, places]
    highest = ops.max(x, dim, keepdim)
    has_nan = ops.isnan(highest)
    return [
        ops.where(has_nan, highest, values),
        ops.where(has_nan, ops.argmax(x, dim, keepdim), places),
    ]


@converts("cummax", "cummin")
def _running_extreme(c: Call, x: Tensor, dim: int) -> list[Tensor]:
    """In rounds that look back twice as far each time. Of equals the last counts."""
    axis = dim % x.ndim
    size, reach = x.shape[axis], 1
    places = ops.broadcast_to(positions(x, size, x.ndim - 1 - axis), x.shape)
    while reach < size:
        widths = [(reach * (each == axis), 0) for each in range(x.ndim)]
        earlier, theirs = (
            ops.pad(y, widths, "edge")[along(axis, slice(size))] for y in (x, places)
        )
        stays = x >= earlier if c.name == "cummax" else x <= earlier
        stays = ops.logical_or(stays, ops.not_equal(x, x))
        x, places, reach = ops.where(stays, x, earlier), ops.where(stays, places, theirs), reach * 2
    return [x, places]
