"""A multiply-add whose result is rounded to half at random, so that it is right on average."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.dropout import splitmix
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in
from tilesim.kernels.records import line_count, line_offset, record_length
from tilesim.layouts.records import FIRST_STRIDE, LOOP_COUNT, loop_at

OPERANDS = 2
OUT, ELEMENT = range(OPERANDS)
HEADER = 1
EXPONENT_MASK = 0x7F800000
SMALLEST_NORMAL, SPACING = 2.0**-14, 2.0**-10
RANDOM_BITS = 24


@helper
def _rounded(value: np.float32, chance: float) -> np.float32:
    """The half below or the half above, with the greater chance for the nearer."""
    power = np.uint32(np.float32(value).view(np.uint32) & EXPONENT_MASK).view(np.float32)
    spacing = max(float(power), SMALLEST_NORMAL) * SPACING
    return np.float32(np.floor(value / spacing + chance) * spacing)


@built_in
def rounded_multiply_add(
    x: Array, factor: Array, plus: Array, key: Array, out: Array, params: Ints
) -> None:
    """`x`, `plus` and `out` lie alike.

    `params` is a seed, and then loop records over `out` and the elements' flat indices.
    """
    state, position = splitmix(splitmix(np.uint64(params[0]), 0), key[0]), HEADER
    while position < len(params):
        record = params[position:]
        inner = record[loop_at(OPERANDS, 0) :]
        stride, element_stride = inner[FIRST_STRIDE + OUT], inner[FIRST_STRIDE + ELEMENT]
        for line in range(line_count(record, OPERANDS)):
            start = line_offset(record, OPERANDS, line, OUT)
            element = line_offset(record, OPERANDS, line, ELEMENT)
            for i in range(inner[LOOP_COUNT]):
                bits = splitmix(state, element + i * element_stride) >> np.uint64(64 - RANDOM_BITS)
                at = start + i * stride
                exact = read(x, at) * factor[0] + read(plus, at)
                write(out, at, _rounded(exact, np.int64(bits) / 2.0**RANDOM_BITS))
        position += record_length(record, OPERANDS)
