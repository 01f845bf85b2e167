"""Vectors of float32 that live in registers, and scalar access to arrays of any dtype.

A vector may be wider than the CPU's registers; LLVM then spreads it over several.
Functions that make a vector take another, `like`, for its width.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from tilesim.kernels import codegen
from tilesim.kernels.codegen import I8, I64, VectorAccess
from tilesim.kernels.half import F32, I32, half
from tilesim.kernels.host import WIDTH

INDEX = types.int64


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, with constant arguments seen as literals."""
    made: Callable[..., Any] = numba_intrinsic(prefer_literal=True)(definition)
    return made


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"floats{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(F32, vector.width))


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and left == right else None

    type_callable(operation)(lambda context: typer)
    lower_builtin(operation, Vector, Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


for _operation, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_operation, _name)


@intrinsic
def zeros(typing: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.VectorType(F32, width.literal_value)(None)

    return (Vector(width.literal_value)(width), emit) if hasattr(width, "literal_value") else None


@intrinsic
def width_of(typing: Any, like: Any) -> Any:
    return INDEX(like), lambda context, builder, signature, args: I64(like.width)


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.splat(builder, args[1], like.width)

    return like(like, types.float32), emit


@intrinsic
def load(typing: Any, like: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to `count` elements from `at`, as floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        return memory.as_floats(memory.load_some(args[2], args[3], like.width))

    return like(like, array, INDEX, INDEX), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, array, args[0])
        memory.store_some(args[1], args[2], memory.from_floats(args[3]))

    return types.none(array, INDEX, INDEX, vector), emit


@intrinsic
def rounded(typing: Any, vector: Any, array: Any) -> Any:
    """The vector as it would be after storing it in `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[1])
        return memory.as_floats(memory.from_floats(args[0]))

    return vector(vector, array), emit


@intrinsic
def fma(typing: Any, vector: Any, factor: Any, total: Any) -> Any:
    """`vector * factor + total`, for a scalar or a vector `factor`."""
    scalar = not isinstance(factor, Vector)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = codegen.splat(builder, args[1], vector.width) if scalar else args[1]
        return codegen.multiply_add(builder, args[0], wide, args[2])

    return vector(vector, types.float32 if scalar else factor, total), emit


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """As NumPy's: a NaN wins."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = args
        keep = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(keep, a, b)

    return left(left, right), emit


@intrinsic
def read(typing: Any, array: Any, at: Any) -> Any:
    """`array[at]` for `at >= 0`. A float16 arrives as a float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = VectorAccess(context, builder, array, args[0])
        raw = memory.load(args[1], 1)
        if array.dtype == half:
            return builder.extract_element(memory.as_floats(raw), I32(0))
        model = context.data_model_manager[array.dtype]
        return model.from_data(builder, builder.extract_element(raw, I32(0)))

    return (types.float32 if array.dtype == half else array.dtype)(array, INDEX), emit


@intrinsic
def write(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """`array[at] = value` for `at >= 0`, rounding to float16 where the array holds that."""
    held = types.float32 if array.dtype == half else array.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory = VectorAccess(context, builder, array, args[0])
        scalar = context.cast(builder, args[2], signature.args[2], held)
        one = codegen.splat(builder, context.data_model_manager[held].as_data(builder, scalar), 1)
        memory.store(args[1], memory.from_floats(one))

    return types.none(array, INDEX, types.unliteral(value)), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Hint that `array[at]` is needed soon. `at` may lie beyond the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        codegen.prefetch(builder, builder.ptrtoint(builder.gep(data, [args[1]]), I64))

    return types.none(array, INDEX), emit


@intrinsic
def registers(typing: Any, count: Any, dtype: Any) -> Any:
    """A small uninitialised array on the stack, for what a vertex holds while it works."""
    array = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(array.dtype)
        data = cgutils.alloca_once(builder, element, size=count.literal_value)
        data.align = 64
        size = I64(context.get_abi_sizeof(element))
        return make_array(context, builder, array, data, I64(count.literal_value), size)

    return (array(count, dtype), emit) if hasattr(count, "literal_value") else None


@intrinsic
def allocate(typing: Any, count: Any) -> Any:
    """More floats than `registers` can give. The array is empty if the heap is full."""
    array = types.Array(types.float32, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = codegen.call(builder, "malloc", I8.as_pointer(), builder.mul(args[0], I64(4)))
        length = builder.select(cgutils.is_null(builder, memory), I64(0), args[0])
        data = builder.bitcast(memory, F32.as_pointer())
        return make_array(context, builder, array, data, length, I64(4))

    return array(INDEX), emit


@intrinsic
def free(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        codegen.call(builder, "free", ir.VoidType(), builder.bitcast(data, I8.as_pointer()))

    return types.none(array), emit


@intrinsic
def viewed(typing: Any, array: Any, start: Any, dtype: Any) -> Any:
    """`array[start:].view(dtype)`, which compiles far sooner."""
    view = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        element = context.get_data_type(view.dtype)
        old, new = (
            I64(context.get_abi_sizeof(each)) for each in (whole.data.type.pointee, element)
        )
        data = builder.bitcast(builder.gep(whole.data, [args[1]]), element.as_pointer())
        length = builder.udiv(builder.mul(builder.sub(whole.nitems, args[1]), old), new)
        return make_array(context, builder, view, data, length, new)

    return view(array, INDEX, dtype), emit


@intrinsic
def item_size(typing: Any, array: Any) -> Any:
    """Unlike `array.itemsize`, this is known when the vertex is compiled."""
    return INDEX(array), lambda context, *_: I64(
        context.get_abi_sizeof(context.get_data_type(array.dtype))
    )


@intrinsic
def copy_floats(typing: Any, to: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """`count` elements as floats, and after them zeros up to a whole number of vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = VectorAccess(context, builder, to, args[0])
        origin = VectorAccess(context, builder, source, args[2])

        def move(done: Any, length: Any) -> None:
            raw = origin.load_some(builder.add(args[3], done), length, WIDTH)
            target.store(builder.add(args[1], done), origin.as_floats(raw))

        codegen.in_vectors(builder, args[4], WIDTH, move)

    return types.none(to, INDEX, source, INDEX, INDEX), emit


def make_array(context: Any, builder: Any, kind: Any, data: Any, length: Any, size: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
    )
    return array._getvalue()
