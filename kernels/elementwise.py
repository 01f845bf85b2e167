"""The elementwise vertex: one formula over loop records whose first operand is the output."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.cache import source_stamp
from tilesim.kernels import codegen
from tilesim.kernels.codegen import I64, VectorAccess
from tilesim.kernels.host import WIDTH
from tilesim.kernels.intrinsics import INDEX, intrinsic, read, viewed
from tilesim.kernels.lanes import Lanes
from tilesim.kernels.launching import Vertex, built_in
from tilesim.kernels.records import line_count, line_offset, record_length
from tilesim.layouts.records import DEPTH, FIRST_STRIDE, LOOP_COUNT, loop_at

# Jitted code can be given a name, but no Python function.
_formulas: dict[str, Callable[..., Lanes]] = {}


@intrinsic
def _apply(typing: Any, name: Any, arrays: Any, offsets: Any, record: Any, lines: Any) -> Any:
    """So many lines of a record. Explicit vectors stay fast when the output is an input too."""
    if not hasattr(name, "literal_value"):
        return None
    formula = _formulas[name.literal_value]
    used = range(1 + formula.__code__.co_argcount)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, firsts = (cgutils.unpack_tuple(builder, part) for part in args[1:3])
        out, *inputs = (VectorAccess(context, builder, arrays[k], values[k]) for k in used)
        words = VectorAccess(context, builder, record, args[3])
        inner = I64(loop_at(len(used), 0))
        outer = builder.select(
            builder.icmp_signed(">", args[4], I64(1)), I64(loop_at(len(used), 1)), inner
        )
        count = words.load_one(builder.add(inner, I64(LOOP_COUNT)))
        steps, pitches = (
            [words.load_one(builder.add(loop, I64(FIRST_STRIDE + k))) for k in used]
            for loop in (inner, outer)
        )
        # The quick loop needs an adjacent output, and inputs that are adjacent or one value.
        is_plain = builder.icmp_signed("==", steps[0], I64(1))
        for step in steps[1:]:
            is_plain = builder.and_(is_plain, builder.icmp_unsigned("<=", step, I64(1)))
        plain = builder.select(is_plain, builder.and_(count, I64(-WIDTH)), I64(0))

        def moved(places: Any, strides: Any, times: Any) -> list[Any]:
            return [builder.add(at, builder.mul(by, times)) for at, by in zip(places, strides)]

        def result(raws: Any) -> Any:
            return formula(*map(Lanes.loaded, inputs, raws)).stored(out)

        with cgutils.for_range(builder, args[4]) as line:
            starts = moved(firsts, pitches, line.index)
            with cgutils.for_range_slice(builder, I64(0), plain, I64(WIDTH)) as (done, _):
                to, *at = moved(starts, steps, done)
                raws = [
                    x.load_or_repeat(place, step, WIDTH)
                    for x, place, step in zip(inputs, at, steps[1:])
                ]
                out.store(to, result(raws))
            with cgutils.for_range_slice(builder, plain, count, I64(WIDTH)) as (done, _):
                to, *at = moved(starts, steps, done)
                length = codegen.call(
                    builder, "llvm.smin.i64", I64, builder.sub(count, done), I64(WIDTH)
                )
                raws = [
                    x.gather(place, step, length, WIDTH)
                    for x, place, step in zip(inputs, at, steps[1:])
                ]
                out.scatter(to, steps[0], length, result(raws))

    return types.none(name, arrays, offsets, record, INDEX), emit


@functools.cache
def elementwise(name: str, formula: Callable[..., Lanes]) -> Vertex:
    """The vertex for a formula. It takes three inputs, and ignores those that it has no use for."""
    _formulas[name] = formula
    operands = 1 + formula.__code__.co_argcount
    second, third = min(2, operands - 1), operands - 1
    outer_count = loop_at(operands, 1) + LOOP_COUNT

    def apply_formula(a: Array, b: Array, c: Array, out: Array, records: Ints) -> None:
        position = 0
        while position < len(records):
            record = viewed(records, position, np.int64)
            lines = read(record, outer_count) if read(record, DEPTH) > 1 else 1
            line, end = 0, line_count(record, operands)
            while line < end:
                offsets = (
                    line_offset(record, operands, line, 0),
                    line_offset(record, operands, line, 1),
                    line_offset(record, operands, line, second),
                    line_offset(record, operands, line, third),
                )
                _apply(name, (out, a, b, c), offsets, record, lines)
                line += lines
            position += record_length(record, operands)

    return built_in(apply_formula, f"{name}_{source_stamp(Path(formula.__code__.co_filename))}")
