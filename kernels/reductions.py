"""Vertices that sum, multiply, or take an extreme of what lies on one tile."""

from __future__ import annotations

import functools

import numpy as np

from tilesim.base.dtypes import Array, DType, Ints
from tilesim.kernels.host import WIDTH
from tilesim.kernels.intrinsics import load, maximum, read, splat, store, write, zeros
from tilesim.kernels.launching import Vertex, built_in
from tilesim.kernels.records import line_count, line_offset, record_length


def total_dtype(dtype: DType) -> DType:
    return np.dtype({"f": np.float64, "u": np.uint64}.get(dtype.kind, np.int64))


@functools.cache
def reduce_lines(kind: str, dtype: DType, squares: bool = False) -> Vertex:
    """Reduce over two-operand records: the input, and the output with stride 0 where it reduces.

    The records follow one word, by which each result is divided. Floats are summed in float64, so
    that the order of the terms, which follows the layout, hardly ever shows.
    """
    total = total_dtype(dtype).type
    is_float = dtype.kind == "f"
    lowest, highest = span(dtype)
    start = total({"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind])
    adds, multiplies, maximum = kind == "sum", kind == "prod", kind == "max"

    def reduce(x: Array, out: Array, totals: Array, records: Ints) -> None:
        for i in range(len(out)):
            totals[i] = start
        position = 1
        while position < len(records):
            record = records[position:]
            count, step, gap = record[7], record[8], record[9]
            for line in range(line_count(record, 2)):
                first, at = line_offset(record, 2, line, 0), line_offset(record, 2, line, 1)
                held = totals[at]
                for i in range(count):
                    held = totals[at + i * gap] if gap else held
                    value = total(read(x, first + i * step))
                    if squares:
                        held += value * value
                    elif adds:
                        held += value
                    elif multiplies:
                        held *= value
                    elif (value > held if maximum else value < held) or value != value:
                        held = value
                    totals[at + i * gap] = held
            position += record_length(record, 2)
        for i in range(len(out)):
            if is_float:
                write(out, i, totals[i] / records[0])
            else:
                write(out, i, totals[i])

    return built_in(reduce, f"{'squares' if squares else kind}_{dtype}")


def span(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@functools.cache
def float_partials(largest: bool = False) -> Vertex:
    """The sum or the maximum of partials that lie one after another, each as long as `out`."""

    def combine(partials: Array, out: Array) -> None:
        length = len(out)
        for at in range(0, length, WIDTH):
            total, part = splat(zeros(WIDTH), -np.inf if largest else 0.0), at
            while part < len(partials):
                # Lanes past this partial are not stored, so only the end of them all needs a mask.
                value = load(total, partials, part, len(partials) - part)
                total = maximum(total, value) if largest else total + value
                part += length
            store(out, at, length - at, total)

    return built_in(combine, "largest_partials" if largest else "add_float_partials")


@built_in
def add_integer_partials(partials: Array, out: Array) -> None:
    length = len(out)
    for i in range(length):
        out[i] = partials[i]
    for start in range(length, len(partials), length):
        part = partials[start : start + length]
        for i in range(length):
            out[i] += part[i]
