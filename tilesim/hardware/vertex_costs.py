"""Cycles of each vertex on one tile, after PopLibs' estimators. Sizes are arrays over tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base.dtypes import FLOAT, HALF, UINT8, DType
from tilesim.hardware.target import Target

PATH_BYTES = 8
INTEGER_LOOP = 7, 1


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def vector_width(dtype: DType) -> int:
    return max(PATH_BYTES // dtype.itemsize, 1)


@dataclass(frozen=True)
class InnerLoop:
    """A worker's loop in an elementwise vertex, as (cycles, elements) for float and for half."""

    of_floats: tuple[int, int]
    of_halves: tuple[int, int]

    def of(self, dtype: DType) -> tuple[int, int]:
        cycles, width = self.of_halves if dtype == HALF else self.of_floats
        return (cycles, width) if dtype.kind == "f" else max(INTEGER_LOOP, (cycles // width, 1))


def elementwise(target: Target, loop: tuple[int, int], inputs: int, elements: Any) -> Any:
    """Over one run."""
    cycles, width = loop
    work = cycles * ceil_div(ceil_div(elements, target.workers), width)
    return 20 + target.workers * (17 + work) if inputs == 1 else 11 + target.workers * (29 + work)


def cast_loop(old: DType, new: DType) -> tuple[int, int]:
    if {old, new} == {FLOAT, HALF}:
        return 1, 2
    return (9, 4) if (old, new) == (UINT8, HALF) else (2, 1)


def cast(target: Target, old: DType, new: DType, elements: Any) -> Any:
    cycles, width = cast_loop(old, new)
    start = 21 if {old, new} == {FLOAT, HALF} else 11 if (old, new) == (UINT8, HALF) else 19
    work = start + ceil_div(cycles * ceil_div(elements, target.workers), width)
    return 12 + target.workers * (18 + work)


def start_cycles(target: Target) -> int:
    """Of a vertex that copies or fills, as of a unary one."""
    return 20 + target.workers * 17


def block_copy(target: Target, dtype: DType, elements: Any) -> Any:
    """Copying or filling one run."""
    return start_cycles(target) + elements * dtype.itemsize / target.copy_bytes_per_cycle


def reduce_rows(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """Each output's partials are contiguous. With few outputs the workers share each row."""
    workers = target.workers
    sharing = np.maximum(workers // np.maximum(outputs, 1), 1)
    each = 12 + partials // sharing // vector_width(dtype) + (sharing - 1)
    return workers * (17 + ceil_div(outputs, workers) * each)


def reduce_columns(target: Target, dtype: DType, outputs: Any, partials: Any) -> Any:
    """The partials are whole rows of outputs, and the workers share the columns."""
    vectors = ceil_div(ceil_div(outputs, vector_width(dtype)), target.workers)
    return target.workers * (16 + vectors * (10 + partials))
