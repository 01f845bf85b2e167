"""A block of a matrix product in registers: a tuple of vectors, one for each row."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilesim.kernels import codegen
from tilesim.kernels.codegen import I64, VectorAccess
from tilesim.kernels.half import F32
from tilesim.kernels.intrinsics import INDEX, intrinsic


@intrinsic
def zero_block(typing: Any, like: Any, rows: Any) -> Any:
    if not hasattr(rows, "literal_value"):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, [ir.VectorType(F32, like.width)(None)] * rows.literal_value
        )

    return types.UniTuple(like, rows.literal_value)(like, rows), emit


@intrinsic
def row_starts(typing: Any, block: Any, rows: Any, first: Any, pitch: Any, offset: Any) -> Any:
    """`rows[first + i] * pitch + offset`, for each row `i` of the block."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory, starts = VectorAccess(context, builder, rows, args[1]), []
        for i in range(len(block)):
            row = memory.load_one(builder.add(args[2], I64(i)))
            starts.append(builder.add(builder.mul(row, args[3]), args[4]))
        return cgutils.pack_array(builder, starts)

    return types.UniTuple(INDEX, len(block))(block, rows, INDEX, INDEX, INDEX), emit


@intrinsic
def add_products(typing: Any, block: Any, line: Any, x: Any, starts: Any, k: Any) -> Any:
    """Row `i` of the block plus `line * x[starts[i] + k]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory, sums = VectorAccess(context, builder, x, args[2]), []
        for total, start in zip(*(cgutils.unpack_tuple(builder, args[i]) for i in (0, 3))):
            factor = memory.as_floats(memory.load(builder.add(start, args[4]), 1))
            factors = codegen.shuffle(builder, factor, factor, [0] * line.width)
            sums.append(codegen.multiply_add(builder, args[1], factors, total))
        return cgutils.pack_array(builder, sums)

    return block(block, line, x, starts, INDEX), emit


@intrinsic
def load_block(typing: Any, like: Any, array: Any, at: Any, pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        places = [builder.add(args[2], builder.mul(args[3], I64(i))) for i in range(len(like))]
        rows = [memory.as_floats(memory.load(place, like.dtype.width)) for place in places]
        return cgutils.pack_array(builder, rows)

    return like(like, array, INDEX, INDEX), emit


@intrinsic
def store_block(typing: Any, array: Any, at: Any, pitch: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, array, args[0])
        for i, row in enumerate(cgutils.unpack_tuple(builder, args[3])):
            place = builder.add(args[1], builder.mul(args[2], I64(i)))
            memory.store(place, memory.from_floats(row))

    return types.none(array, INDEX, INDEX, block), emit


@intrinsic
def rounded_block(typing: Any, block: Any, array: Any) -> Any:
    """The block as it would be after storing it in `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        rows = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [memory.as_floats(memory.from_floats(r)) for r in rows])

    return block(block, array), emit
