"""The eleven element types of a tile, and the conversion of host values to them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilesim.base.errors import Error

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
DType: TypeAlias = np.dtype[Any]

NAMES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
)
BOOL, UINT8, INT32, INT64 = (np.dtype(name) for name in ("bool", "uint8", "int32", "int64"))
HALF, FLOAT = np.dtype("float16"), np.dtype("float32")
_SUPPORTED = {np.dtype(name): np.dtype(name) for name in NAMES}


def checked_dtype(dtype: Any, what: str) -> DType:
    if isinstance(dtype, np.dtype) and dtype in _SUPPORTED:  # NumPy is slow to give a name
        return _SUPPORTED[dtype]
    try:
        name = str(dtype) if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = repr(dtype)
    if name not in NAMES:
        raise Error(f"{what}: dtype {name} is not supported; use one of {', '.join(NAMES)}")
    return np.dtype(name)


def as_numbers(values: Any, what: str) -> Array:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as cause:
        raise Error(f"{what} is not an array of numbers: {cause}") from None
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.astype(FLOAT)
    if array.dtype.kind not in "biuf":
        raise Error(f"{what} must hold real numbers of at most 64 bits, found dtype {array.dtype}")
    return array


def converted(values: Any, dtype: DType, what: str) -> Array:
    """`values` as `dtype`. Floats may round, but nothing may overflow, wrap or be cut off."""
    array = as_numbers(values, what)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if dtype.kind == "f":
            lost = np.isinf(result) & np.isfinite(array)
            holds = f"sizes up to {float(np.finfo(dtype).max):g}"
        else:
            low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            lost = result != array
            if array.dtype.kind == "f":  # a saturated cast can compare equal after rounding
                lost |= array >= np.float64(high + 1)
            holds = f"whole numbers from {low} to {high}"
    if lost.any():
        position = tuple(int(i) for i in np.unravel_index(int(lost.argmax()), array.shape))
        place = f" at {list(position)}" if position else ""
        raise Error(f"{what}: the value {array[position]}{place} does not fit {dtype} ({holds})")
    return result
