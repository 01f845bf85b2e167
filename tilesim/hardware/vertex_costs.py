"""How the common vertices share their work among workers. Sizes are arrays over tiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, UINT8, DType
from tilesim.hardware import prices
from tilesim.hardware.target import Target

PATH_BYTES = 8


def ceil_div(a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) and a.dtype.kind == "f":
        return np.ceil(a / b)  # `//` is slow on floats
    return -(-a // b)


def vector_width(dtype: DType) -> int:
    return max(PATH_BYTES // dtype.itemsize, 1)


def elementwise(target: Target, loop: prices.Rate, inputs: int, elements: Any) -> Any:
    """Over one run."""
    cycles, width = loop
    work = cycles * ceil_div(ceil_div(elements, target.workers), width)
    return (prices.UNARY if inputs == 1 else prices.BINARY).cycles(target, work)


def _cast_price(old: DType, new: DType) -> prices.Price:
    if {old, new} == {FLOAT, HALF}:
        return prices.FLOAT_CAST
    return prices.PIXEL_CAST if (old, new) == (UINT8, HALF) else prices.OTHER_CAST


def cast_loop(old: DType, new: DType) -> prices.Rate:
    return float(_cast_price(old, new).item).as_integer_ratio()


def cast(target: Target, old: DType, new: DType, elements: Any) -> Any:
    price = _cast_price(old, new)
    return price.cycles(target, np.ceil(price.work(items=ceil_div(elements, target.workers))))


def start_cycles(target: Target) -> int:
    """Of a vertex that copies or fills."""
    return int(prices.COPY.cycles(target))


def block_copy(target: Target, dtype: DType, elements: Any) -> Any:
    """Copying or filling one run."""
    return start_cycles(target) + elements * dtype.itemsize / target.copy_bytes_per_cycle


def reduce_rows(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """Each output's partials are contiguous. With few outputs the workers share each row."""
    workers = target.workers
    sharing = np.maximum(workers // np.maximum(outputs, 1), 1)
    each = prices.ROW_SUM.work(1, partials // sharing // vector_width(dtype) + (sharing - 1))
    return prices.ROW_SUM.cycles(target, ceil_div(outputs, workers) * each)


def reduce_columns(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """The partials are whole rows of outputs, and the workers share the columns."""
    vectors = ceil_div(ceil_div(outputs, vector_width(dtype)), target.workers)
    return prices.COLUMN_SUM.cycles(target, vectors * prices.COLUMN_SUM.work(1, partials))
