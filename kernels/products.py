"""A block of a matrix product: rows of sums that stay in the host's vector registers."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from tilesim.kernels import codegen
from tilesim.kernels.codegen import I64, VectorAccess
from tilesim.kernels.half import F32
from tilesim.kernels.intrinsics import INDEX, Vector, intrinsic


class Block(types.Type):  # type: ignore[misc]
    """`cells` has the row and the first column of each register, in the order of the work on them.

    So either a line of weights or the rows' factors wait in registers, whichever are fewer.
    """

    def __init__(self, rows: int, columns: int, lanes: int) -> None:
        lanes = min(lanes, columns)
        self.rows, self.columns, self.lanes = rows, columns, lanes
        self.cells = [(row, first) for row in range(rows) for first in range(0, columns, lanes)]
        if columns // lanes > rows:
            self.cells.sort(key=lambda cell: cell[1])
        super().__init__(f"block{rows}x{columns}_in{lanes}")

    def places(self, builder: Any, at: Any, pitch: Any) -> list[Any]:
        """Where each cell is, in an array whose rows are `pitch` apart."""
        return [
            builder.add(builder.add(at, I64(first)), builder.mul(pitch, I64(row)))
            for row, first in self.cells
        ]


@register_model(Block)
class _BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, block: Block) -> None:
        cells = ir.ArrayType(ir.VectorType(F32, block.lanes), len(block.cells))
        super().__init__(manager, block, cells)


@intrinsic
def zero_block(typing: Any, rows: Any, columns: Any, lanes: Any) -> Any:
    sizes = rows, columns, lanes
    if not all(hasattr(size, "literal_value") for size in sizes):
        return None
    block = Block(*(size.literal_value for size in sizes))
    return block(*sizes), lambda context, *_: context.get_value_type(block)(None)


@intrinsic
def rows_of(typing: Any, block: Any) -> Any:
    return INDEX(block), lambda *_: I64(block.rows)


@intrinsic
def zero_row(typing: Any, block: Any) -> Any:
    return Vector(block.columns)(block), lambda *_: ir.VectorType(F32, block.columns)(None)


@intrinsic
def row_starts(typing: Any, block: Any, x: Any, rows: Any, pitch: Any, offset: Any) -> Any:
    """The address of `x[rows[i] * pitch + offset]`, for each row `i` of the block.

    Given indices, LLVM would count each of them up in the inner loop.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, x, args[1])
        numbers = VectorAccess(context, builder, rows, args[2])
        pitch = builder.mul(args[3], I64(memory.itemsize))
        first = builder.add(memory.address, builder.mul(args[4], I64(memory.itemsize)))
        starts = [
            builder.add(first, builder.mul(numbers.load_one(I64(i)), pitch))
            for i in range(block.rows)
        ]
        return cgutils.pack_array(builder, starts)

    return types.UniTuple(INDEX, block.rows)(block, x, rows, INDEX, INDEX), emit


@intrinsic
def add_products(
    typing: Any, block: Any, weight: Any, at: Any, count: Any, x: Any, starts: Any, k: Any
) -> Any:
    """To each row, add `count` weights from `at`, times the element of `x` `k` after its start."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        weights = VectorAccess(context, builder, weight, args[1])
        inputs = VectorAccess(context, builder, x, args[4])
        totals = cgutils.unpack_tuple(builder, args[0], len(block.cells))
        addresses = cgutils.unpack_tuple(builder, args[5])

        @functools.cache
        def factors(row: int) -> Any:
            raw = codegen.splat(builder, inputs.load_after(addresses[row], args[6]), 1)
            factor = inputs.as_floats(raw)
            return codegen.shuffle(builder, factor, factor, [0] * block.lanes)

        @functools.cache
        def line(first: int) -> Any:
            place, left = builder.add(args[2], I64(first)), builder.sub(args[3], I64(first))
            return weights.as_floats(weights.load_some(place, left, block.lanes))

        sums = [
            codegen.multiply_add(builder, line(first), factors(row), total)
            for (row, first), total in zip(block.cells, totals)
        ]
        return cgutils.pack_array(builder, sums)

    return block(block, weight, INDEX, INDEX, x, starts, INDEX), emit


@intrinsic
def load_block(typing: Any, like: Any, array: Any, at: Any, pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        places = like.places(builder, args[2], args[3])
        cells = [memory.as_floats(memory.load(place, like.lanes)) for place in places]
        return cgutils.pack_array(builder, cells)

    return like(like, array, INDEX, INDEX), emit


@intrinsic
def store_block(typing: Any, array: Any, at: Any, pitch: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, array, args[0])
        cells = cgutils.unpack_tuple(builder, args[3], len(block.cells))
        for place, cell in zip(block.places(builder, args[1], args[2]), cells):
            memory.store(place, memory.from_floats(cell))

    return types.none(array, INDEX, INDEX, block), emit


@intrinsic
def rounded_block(typing: Any, block: Any, array: Any) -> Any:
    """The block as it would be after storing it in `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        cells = cgutils.unpack_tuple(builder, args[0], len(block.cells))
        rounded = [memory.as_floats(memory.from_floats(cell)) for cell in cells]
        return cgutils.pack_array(builder, rounded)

    return block(block, array), emit
