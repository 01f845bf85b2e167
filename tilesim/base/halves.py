"""Turning float32 values into float16, for half precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.constants import distinct
from tilesim.base.dtypes import HALF, Array
from tilesim.base.errors import Error

LARGEST = float(np.finfo(HALF).max)
SMALLEST = float(np.finfo(HALF).smallest_normal)
# What stands for a mask's "minus infinity". Two masks can be added without an overflow.
MASK = LARGEST / 2


def to_half(values: Any, what: str, may_be_mask: bool = False) -> Array:
    """Nothing may overflow, but for the one huge negative number with which a mask is filled."""
    array = np.asarray(values)
    own = distinct(array)
    with np.errstate(all="ignore"):
        halves = own.astype(HALF)
    if np.isinf(halves).any():
        lost = np.isinf(halves) & np.isfinite(own)
        beyond = np.unique(own[lost])
        if may_be_mask and len(beyond) == 1 and beyond[0] < 0:
            halves = np.where(lost, np.float16(-MASK), halves)
        elif len(beyond):
            raise Error(
                f"{what} holds {beyond[np.abs(beyond).argmax()]:g}, and float16 holds sizes up to"
                f" {LARGEST:g}; rescale it, or keep precision 'model'"
            )
    return np.broadcast_to(halves, array.shape)
