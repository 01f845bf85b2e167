"""The elementwise vertex: one formula over loop records whose first operand is the output."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import types
from numba.core import cgutils

from tilesim.dtypes import Array, Ints
from tilesim.jit_cache import source_stamp
from tilesim.kernels.codegen import I64, VectorAccess, either
from tilesim.kernels.intrinsics import intrinsic
from tilesim.kernels.lanes import Lanes
from tilesim.kernels.launching import Vertex, built_in
from tilesim.kernels.records import line_count, line_offset, record_length

WIDTH = 8
# Jitted code can be given a name, but no Python function.
_formulas: dict[str, Callable[..., Lanes]] = {}


@intrinsic
def _apply(typing: Any, name: Any, arrays: Any, offsets: Any, strides: Any, count: Any) -> Any:
    """One line of `count` elements. Explicit vectors stay fast when the output is an input too."""
    if not hasattr(name, "literal_value"):
        return None
    formula = _formulas[name.literal_value]
    used = range(1 + formula.__code__.co_argcount)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, starts, steps = (cgutils.unpack_tuple(builder, part) for part in args[1:4])
        memories = [VectorAccess(context, builder, arrays[k], values[k]) for k in used]

        def vector(done: Any, length: Any) -> None:
            at = [builder.add(starts[k], builder.mul(done, steps[k])) for k in used]
            inputs = [
                Lanes.loaded(memories[k], memories[k].gather(at[k], steps[k], length, WIDTH))
                for k in used[1:]
            ]
            memories[0].scatter(at[0], steps[0], length, formula(*inputs).stored(memories[0]))

        whole = builder.and_(args[4], I64(-WIDTH))
        with cgutils.for_range_slice(builder, I64(0), whole, I64(WIDTH)) as (done, _):
            vector(done, I64(WIDTH))
        rest = builder.sub(args[4], whole)
        either(
            builder,
            builder.icmp_signed("==", rest, I64(0)),
            lambda: None,
            lambda: vector(whole, rest),
        )

    return types.none(name, arrays, offsets, strides, count), emit


@functools.cache
def elementwise(name: str, formula: Callable[..., Lanes]) -> Vertex:
    """The vertex for a formula. It takes three inputs, and ignores those that it has no use for."""
    _formulas[name] = formula
    operands = 1 + formula.__code__.co_argcount
    second, third = min(2, operands - 1), operands - 1

    def apply_formula(a: Array, b: Array, c: Array, out: Array, records: Ints) -> None:
        position = 0
        while position < len(records):
            record = records[position:]
            loop = record[1 + 3 * operands :]
            strides = loop[1], loop[2], loop[1 + second], loop[1 + third]
            for line in range(line_count(record, operands)):
                offsets = (
                    line_offset(record, operands, line, 0),
                    line_offset(record, operands, line, 1),
                    line_offset(record, operands, line, second),
                    line_offset(record, operands, line, third),
                )
                _apply(name, (out, a, b, c), offsets, strides, loop[0])
            position += record_length(record, operands)

    return built_in(apply_formula, f"{name}_{source_stamp(Path(formula.__code__.co_filename))}")
