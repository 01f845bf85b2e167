"""Seeded, valid data for inputs that the user did not give."""

from __future__ import annotations

import math

import numpy as np

from tilesim.base import dtypes
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.graph.tensor import Tensor


def sample(tensor: Tensor, seed: int) -> Array:
    """Each input has its own stream, so giving one from a file does not change the others."""
    rng = np.random.default_rng([seed, *tensor.name.encode(errors="replace")])
    bounds, dtype = tensor.graph.bounds.get(tensor.name), tensor.dtype
    if dtype.kind != "f":
        return np.asarray(rng.integers(*_whole_range(tensor), tensor.shape, dtype))
    if bounds is None:
        return rng.standard_normal(tensor.shape, np.float32).astype(dtype, copy=False)
    least, most = _float_range(tensor)
    values = rng.random(tensor.shape, np.float32)
    # Half the span, twice: the whole of it may be more than a float32 holds.
    values *= most / 2 - least / 2
    values += least / 2
    values *= 2
    return np.clip(values, least, most, out=values).astype(dtype, copy=False)


def only_value(tensor: Tensor) -> int | None:
    """What every sample holds, if its range leaves no choice."""
    if tensor.dtype.kind == "f":
        return None
    low, high = _whole_range(tensor)
    return low if high == low + 1 else None


def sample_bytes(tensor: Tensor) -> int:
    """The most host memory that `sample` needs. Halves are drawn as floats first."""
    drawn = dtypes.FLOAT.itemsize if tensor.dtype == dtypes.HALF else 0
    return tensor.size * (tensor.dtype.itemsize + drawn)


def _whole_range(tensor: Tensor) -> tuple[int, int]:
    usual = (0, 256 if tensor.dtype == dtypes.UINT8 else 2)
    low, high = tensor.graph.bounds.get(tensor.name, usual)
    if tensor.dtype == dtypes.BOOL:
        least, most = 0, 1
    else:
        least, most = np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
    low, high = math.ceil(max(low, least)), math.ceil(min(high, most + 1))
    if low >= high:
        raise _empty_range(tensor)
    return low, high


def _float_range(tensor: Tensor) -> tuple[float, float]:
    """The least and the greatest value of the dtype within the bounds."""
    low, high = tensor.graph.bounds[tensor.name]
    number, largest = tensor.dtype.type, float(np.finfo(tensor.dtype).max)
    least, most = (number(min(max(bound, -largest), largest)) for bound in (low, high))
    if float(least) < low:
        least = np.nextafter(least, number(np.inf))
    if float(most) >= high:
        most = np.nextafter(most, number(-np.inf))
    if least > most:
        raise _empty_range(tensor)
    return float(least), float(most)


def _empty_range(tensor: Tensor) -> Error:
    low, high = tensor.graph.bounds[tensor.name]
    return Error(f"input {tensor.name!r}: no {tensor.dtype} value lies in [{low}, {high})")
