"""`interpolate` and pixel shuffles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilesim import ops
from tilesim.formats.torch.call import Call, converts
from tilesim.graph.tensor import Tensor


def _resize(x: Tensor, sizes: Sequence[int] | None, scales: Sequence[Any], **rules: Any) -> Tensor:
    """The scales come as one list, or one by one. If they are given, they place the samples."""
    factors = scales[0] if scales and isinstance(scales[0], Sequence) else scales
    if factors and None not in factors:
        floored = [int(size * factor) for size, factor in zip(x.shape[2:], factors)]
        if sizes is None or list(sizes) == floored:
            return ops.resize(x, scales=list(factors), **rules)
    return ops.resize(x, sizes, **rules)


@converts(*(f"upsample_nearest{rank}d" for rank in (1, 2, 3)))
def _nearest(c: Call, x: Tensor, sizes: Sequence[int] | None, *scales: Any) -> Tensor:
    return _resize(x, sizes, scales, coordinates="asymmetric", rounding="floor")


@converts(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)))
def _nearest_exact(c: Call, x: Tensor, sizes: Sequence[int] | None, *scales: Any) -> Tensor:
    return _resize(x, sizes, scales, rounding="round_prefer_ceil")


@converts("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
@converts("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def _interpolate(
    c: Call, x: Tensor, sizes: Sequence[int] | None, align_corners: bool, *scales: Any
) -> Tensor:
    rules: dict[str, Any] = {
        "mode": "cubic" if "cubic" in c.name else "linear",
        "coordinates": "align_corners" if align_corners else "half_pixel",
    }
    if c.name.endswith("_aa"):
        rules |= {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
    return _resize(x, sizes, scales, **rules)


@converts("pixel_shuffle", "pixel_unshuffle")
def _shuffle(c: Call, x: Tensor, block: int) -> Tensor:
    function = ops.depth_to_space if c.name == "pixel_shuffle" else ops.space_to_depth
    y = function(ops.reshape(x, (-1, *x.shape[-3:])), block, "CRD")
    return ops.reshape(y, (*x.shape[:-3], *y.shape[1:]))
