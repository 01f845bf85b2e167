"""Turning float32 values into float16, for half precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.constants import distinct
from tilesim.base.dtypes import HALF, Array
from tilesim.base.errors import Error

LARGEST = float(np.finfo(HALF).max)
SMALLEST = float(np.finfo(HALF).smallest_normal)
# Without its sign, a half's bits rise with its size.
SIZE_BITS, LARGEST_BITS, SMALLEST_BITS = 0x7FFF, 0x7BFF, 0x0400
COARSE_BITS = 64  # a smaller half may be a hundredth off
MOST_COARSE = 0.01  # of an array's elements


def way_out(name: str) -> str:
    return (
        f"keep it in float32 with keep_float=[{name!r}] or --keep-float, or use precision 'model'"
    )


def half_holds(values: Any) -> bool:
    """Whether the largest of these finite values keeps its digits. Zeros and infinities do."""
    own = distinct(np.asarray(values))
    peak = np.abs(own).max(initial=0, where=np.isfinite(own))
    return bool(peak == 0 or SMALLEST <= peak <= LARGEST)


def to_half(values: Any, kind: str, name: str, may_vanish: bool = True) -> Array:
    """Nothing may overflow. Unless it `may_vanish`, not all may be too small either."""
    array = np.asarray(values)
    own = distinct(array)
    with np.errstate(all="ignore"):
        halves = own.astype(HALF)
    peak = (halves.view(np.uint16) & SIZE_BITS).max(initial=0)
    is_doubtful = peak > LARGEST_BITS or (peak < SMALLEST_BITS and not may_vanish)
    if is_doubtful and not half_holds(own):
        size = np.abs(own).max(initial=0, where=np.isfinite(own))
        if size > LARGEST or not may_vanish:
            raise Error(
                f"{kind} {name!r} holds sizes up to {size:g}, and float16 holds those from"
                f" {SMALLEST:.2g} to {LARGEST:g}; {way_out(name)}"
            )
    return np.broadcast_to(halves, array.shape)


def loses_digits(values: Array, halves: Array) -> bool:
    """Whether many of the values are so small that their halves are coarse, or zero."""
    fine = np.count_nonzero(halves.view(np.uint16) & SIZE_BITS >= COARSE_BITS)
    if fine >= (1 - MOST_COARSE) * halves.size:
        return False
    return bool(fine < (1 - MOST_COARSE) * np.count_nonzero(values))
