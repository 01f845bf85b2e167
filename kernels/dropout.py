"""The dropout vertex. Its random bits are a hash, so they do not depend on where data lies."""

from __future__ import annotations

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in
from tilesim.kernels.records import line_count, line_offset, record_length
from tilesim.layouts.records import FIRST_STRIDE, LOOP_COUNT, loop_at

OPERANDS = 2
OUT, ELEMENT = range(OPERANDS)
HEADER = 2
RATE_BITS = 53


@helper
def splitmix(state: np.uint64, number: int) -> np.uint64:
    """Output `number`, counted from 0, of the SplitMix64 generator that starts at `state`."""
    z = state + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@built_in
def dropout(x: Array, step: Array, out: Array, params: Ints) -> None:
    """`x` and `out` lie alike.

    `params` is the seed and the rate times 2 ** RATE_BITS, and then loop records over `out` and
    the elements' flat indices.
    """
    _drop(x, step, 0, out, params)


@built_in
def dropout_from(x: Array, step: Array, first: Ints, out: Array, params: Ints) -> None:
    """For a part of a tensor, whose flat indices count from `first`."""
    _drop(x, step, first[0], out, params)


@helper
def _drop(x: Array, step: Array, first: int, out: Array, params: Ints) -> None:
    seed, threshold = params[:HEADER]
    key = splitmix(splitmix(np.uint64(seed), 0), step[0])
    scale, position = np.float32(1 / (1 - threshold / 2.0**RATE_BITS)), HEADER
    while position < len(params):
        record = params[position:]
        inner = record[loop_at(OPERANDS, 0) :]
        stride, element_stride = inner[FIRST_STRIDE + OUT], inner[FIRST_STRIDE + ELEMENT]
        for line in range(line_count(record, OPERANDS)):
            start = line_offset(record, OPERANDS, line, OUT)
            element = first + line_offset(record, OPERANDS, line, ELEMENT)
            for i in range(inner[LOOP_COUNT]):
                bits = splitmix(key, element + i * element_stride) >> np.uint64(64 - RATE_BITS)
                at = start + i * stride
                scaled = read(x, at) * scale
                write(out, at, scaled if np.int64(bits) >= threshold else np.float32(0))
        position += record_length(record, OPERANDS)
