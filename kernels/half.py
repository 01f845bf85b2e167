"""float16, which Numba lacks on the CPU: a storage type, and conversions in LLVM IR."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

I16, I32, F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


class Half(types.Type):  # type: ignore[misc]
    """The element of a float16 array. It has no arithmetic: use `read` and `write`."""

    def __init__(self) -> None:
        super().__init__("half")


half = Half()


@register_model(Half)
class _HalfModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, I16)


def _has_instructions(context: Any) -> bool:
    """Without them LLVM calls a runtime library that the JIT does not link."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


def to_float(context: Any, builder: Any, bits: Any) -> Any:
    """A vector of half bit patterns as float32."""
    lanes = bits.type.count
    floats, words = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
    if _has_instructions(context):
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), lanes)), floats)
    wide = builder.zext(bits, words)
    size = builder.and_(wide, words([0x7FFF] * lanes))
    moved = builder.shl(size, words([13] * lanes))
    normal = builder.add(moved, words([112 << 23] * lanes))
    tiny = builder.fmul(builder.sitofp(size, floats), floats([2.0**-24] * lanes))
    special = builder.or_(moved, words([0xFF << 23] * lanes))
    is_tiny = builder.icmp_signed("<", size, words([0x0400] * lanes))
    is_special = builder.icmp_signed(">=", size, words([0x7C00] * lanes))
    value = builder.select(is_tiny, builder.bitcast(tiny, words), normal)
    value = builder.select(is_special, special, value)
    sign = builder.shl(builder.xor(wide, size), words([16] * lanes))
    return builder.bitcast(builder.or_(value, sign), floats)


def from_float(context: Any, builder: Any, values: Any) -> Any:
    """A vector of float32 as half bit patterns, rounded to the nearest even."""
    lanes = values.type.count
    words, halves = ir.VectorType(I32, lanes), ir.VectorType(I16, lanes)
    if _has_instructions(context):
        return builder.bitcast(builder.fptrunc(values, ir.VectorType(ir.HalfType(), lanes)), halves)

    def each(number: int) -> Any:
        return words([number] * lanes)

    bits = builder.bitcast(values, words)
    size = builder.and_(bits, each(0x7FFFFFFF))
    odd = builder.and_(builder.lshr(size, each(13)), each(1))
    normal = builder.add(builder.add(size, odd), each(0xFFF - (112 << 23)))
    # Adding 0.5 makes the float adder round at a subnormal half's last bit.
    tiny = builder.fadd(builder.bitcast(size, values.type), values.type([0.5] * lanes))
    tiny = builder.sub(builder.bitcast(tiny, words), each(126 << 23))
    is_tiny = builder.icmp_signed("<", size, each(113 << 23))
    result = builder.select(is_tiny, tiny, builder.lshr(normal, each(13)))
    result = builder.select(builder.icmp_signed(">=", size, each(143 << 23)), each(0x7C00), result)
    result = builder.select(builder.icmp_signed(">", size, each(255 << 23)), each(0x7E00), result)
    sign = builder.lshr(builder.xor(bits, size), each(16))
    return builder.trunc(builder.or_(result, sign), halves)
