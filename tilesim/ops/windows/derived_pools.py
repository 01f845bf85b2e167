"""Pools that are built on the two plain ones: maxima with their places, and norms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, INT32, INT64
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.arithmetic import subtract
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.tables import gather
from tilesim.ops.normalization.norms import checked_order, raised, rooted, signed_power
from tilesim.ops.operands import as_tensor, require_float
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import expand_dims
from tilesim.ops.windows.arguments import Sizes, checked_windows, output_spec, rounded
from tilesim.ops.windows.pool_gradients import spread_over_windows
from tilesim.ops.windows.pools import average_pool, max_pool, sums_along
from tilesim.ops.windows.volumes import sliding, under_taps
from tilesim.ops.windows.window import Window

__all__ = ["lp_pool", "max_pool_with_indices"]

NOWHERE = np.iinfo(np.int32).min + 1


@dataclass(frozen=True)
class MaxPoolWithIndices(Composite):
    windows: tuple[Window, ...]
    column_major: bool

    def infer(self, x: Tensor) -> list[Spec]:
        spec = output_spec(x, x.shape[1], self.windows)
        return [spec, Spec(spec.shape, INT64)]

    def expand(self, x: Tensor) -> list[Tensor]:
        """One axis at a time, from the last. Places are negated, so a maximum finds the first."""
        plane, rank = x.shape[2:], len(self.windows)
        places = np.arange(math.prod(plane), dtype=INT32).reshape(1, 1, *plane)
        y, negated = x, as_tensor(x.graph, self.name, -places)
        for axis, window in reversed(list(enumerate(self.windows, 2))):
            values = under_taps(y, axis, window, x.ndim, -math.inf)
            offered = under_taps(negated, axis, window, x.ndim, NOWHERE)
            alone = [window if other == axis else Window() for other in range(2, x.ndim)]
            y = max_pool(y, [each.kernel for each in alone], **sliding(alone))
            negated = reduce.max(where(values < expand_dims(y, -1), NOWHERE, offered), -1)
        by_channel = np.arange(math.prod(x.shape[:2]), dtype=INT64) * places.size
        starts = by_channel.reshape(x.shape[:2] + (1,) * rank)
        if self.column_major:
            by_column = np.arange(places.size, dtype=INT32).reshape(plane[::-1]).T
            return [y, gather(by_column.ravel(), -negated) + starts]
        return [y, subtract(starts, negated)]


@dataclass(frozen=True)
class LpPool(Composite):
    windows: tuple[Window, ...]
    p: float

    def infer(self, x: Tensor) -> Spec:
        return output_spec(x, x.shape[1], self.windows)

    def expand(self, x: Tensor) -> Tensor:
        kernel = [window.kernel for window in self.windows]
        powers = raised(x, self.p)
        means = average_pool(powers, kernel, count_padding=True, **sliding(self.windows))
        return cast(rooted(means * math.prod(kernel), self.p), x.dtype)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        (x,), (y,) = node.inputs, node.outputs
        with x.graph.options(precision="model"):  # the powers of a small norm overflow a half
            shares = grad * signed_power(cast(y, FLOAT), 1 - self.p)
            for axis, window in enumerate(self.windows, 2):
                ones = np.ones(window.outputs)
                shares = spread_over_windows(shares, axis, window, ones, sums_along)
            return cast(shares * signed_power(x, self.p - 1), x.dtype)


def _always_meets_input(window: Window) -> bool:
    starts = np.arange(window.outputs) * window.stride - window.before
    first_inside = np.where(starts < 0, starts % window.dilation, starts)
    return bool((first_inside < np.minimum(window.size, starts + window.reach)).all())


def max_pool_with_indices(
    x: Tensor,
    kernel: Sizes,
    strides: Sizes | None = None,
    padding: Any = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
    column_major: bool = False,
) -> tuple[Tensor, ...]:
    """`max_pool`, and where in the flattened `x` each window's first maximum is."""
    name = "max_pool_with_indices"
    asked = checked_windows(name, x, kernel, strides, padding, dilations, ceil_mode)
    require_float(name, x=x)
    windows = rounded(asked, ceil_mode)
    if math.prod(x.shape[2:]) > -NOWHERE:
        raise Error(f"{name}: a channel of {x.name!r} {x.shape} must have under 2^31 elements")
    if not all(map(_always_meets_input, windows)):
        raise Error(f"{name}: with padding {padding!r}, a window holds nothing of {x.name!r}")
    return MaxPoolWithIndices(windows, bool(column_major)).apply(x)


def lp_pool(
    x: Tensor,
    kernel: Sizes,
    strides: Sizes | None = None,
    padding: Any = 0,
    dilations: Sizes = 1,
    ceil_mode: bool = False,
    p: float = 2,
) -> Tensor:
    """The p-norm of each window, worked out in float32."""
    asked = checked_windows("lp_pool", x, kernel, strides, padding, dilations, ceil_mode)
    require_float("lp_pool", x=x)
    return LpPool(rounded(asked, ceil_mode), checked_order("lp_pool", p))(x)
