"""Lanes: arithmetic on LLVM vectors, in which a formula is written once for every dtype."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilesim.kernels import codegen
from tilesim.kernels.codegen import I64, VectorAccess
from tilesim.kernels.half import F32, I32, half


class Lanes:
    """A vector with NumPy's operators. `kind` is NumPy's too: f, i, u or b."""

    def __init__(self, builder: Any, value: Any, kind: str) -> None:
        self.builder, self.value, self.kind = builder, value, kind

    @classmethod
    def loaded(cls, memory: VectorAccess, raw: Any) -> Lanes:
        kind = _kind(memory.dtype)
        return cls(memory.builder, memory.as_floats(raw) if kind == "f" else raw, kind)

    def stored(self, memory: VectorAccess) -> Any:
        """The bits that an array of another dtype holds for these values."""
        builder, kind, value = self.builder, _kind(memory.dtype), self.value
        wanted = ir.VectorType(memory.element, value.type.count)
        if kind == "b":
            return builder.zext(self.compare("!=", 0).value, wanted)
        if kind == "f":
            return memory.from_floats(self.as_floats().value)
        if self.kind == "f":  # saturating, because a plain cast out of range is undefined
            wide = ir.VectorType(I64, wanted.count)
            name = "llvm.fptoui.sat" if memory.dtype == types.uint64 else "llvm.fptosi.sat"
            name += f".{codegen.spelling(wide)}.{codegen.spelling(value.type)}"
            value = codegen.call(builder, name, wide, value)
        if value.type.element.width >= wanted.element.width:
            return builder.trunc(value, wanted)
        return (builder.sext if self.kind == "i" else builder.zext)(value, wanted)

    def as_floats(self) -> Lanes:
        if self.kind == "f":
            return self
        convert = self.builder.sitofp if self.kind == "i" else self.builder.uitofp
        floats = convert(self.value, ir.VectorType(F32, self.value.type.count))
        return Lanes(self.builder, floats, "f")

    @property
    def bits(self) -> int:
        """The width of an integer."""
        return int(self.value.type.element.width)

    def _like(self, other: Lanes | float) -> Any:
        if isinstance(other, Lanes):
            return other.value
        return self.value.type(
            [(float if self.kind == "f" else int)(other)] * self.value.type.count
        )

    def _new(self, value: Any) -> Lanes:
        return Lanes(self.builder, value, self.kind)

    def _apply(self, name: str, other: Lanes | float) -> Lanes:
        emit = getattr(self.builder, ("f" if self.kind == "f" else "") + name)
        return self._new(emit(self.value, self._like(other)))

    def constant(self, number: float) -> Lanes:
        return self._new(self._like(number))

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._apply("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._apply("sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._apply("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        """Integers are cut toward zero, and give 0 when divided by 0."""
        if self.kind == "f":
            return self._apply("div", other)
        divisor = self._new(self._like(other))
        by_zero = divisor.compare("==", 0)
        if self.kind != "i":
            return by_zero.pick(
                self.constant(0), self._apply("udiv", by_zero.pick(divisor + 1, divisor))
            )
        negates = divisor.compare("==", -1)  # the lowest integer over -1 would trap
        safe = by_zero.pick(self.constant(1), negates.pick(self.constant(1), divisor))
        return by_zero.pick(self.constant(0), negates.pick(-self, self._apply("sdiv", safe)))

    def __neg__(self) -> Lanes:
        return (
            self._new(self.builder.fneg(self.value))
            if self.kind == "f"
            else self.constant(0) - self
        )

    def __and__(self, other: Lanes | float) -> Lanes:
        return self._apply("and_", other)

    def __or__(self, other: Lanes | float) -> Lanes:
        return self._apply("or_", other)

    def __xor__(self, other: Lanes | float) -> Lanes:
        return self._apply("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.kind == "b" else -1)

    def compare(self, relation: str, other: Lanes | float) -> Lanes:
        builder = self.builder
        if self.kind == "f":
            emit = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            emit = builder.icmp_signed if self.kind == "i" else builder.icmp_unsigned
        return Lanes(builder, emit(relation, self.value, self._like(other)), "b")

    def pick(self, then: Lanes, otherwise: Lanes) -> Lanes:
        test = self.compare("!=", 0).value
        return then._new(self.builder.select(test, then.value, otherwise.value))

    def extreme(self, relation: str, other: Lanes) -> Lanes:
        """The larger or the smaller, where a NaN wins."""
        return self.compare("!=", self).pick(self, self.compare(relation, other).pick(self, other))

    def llvm(self, name: str, *others: Lanes) -> Lanes:
        kind, values = self.value.type, [each.value for each in (self, *others)]
        return self._new(
            codegen.call(self.builder, f"llvm.{name}.{codegen.spelling(kind)}", kind, *values)
        )

    def libm(self, name: str, *others: Lanes) -> Lanes:
        builder, result = self.builder, self.value
        for lane in map(I32, range(result.type.count)):
            arguments = [builder.extract_element(each.value, lane) for each in (self, *others)]
            result = builder.insert_element(
                result, codegen.call(builder, name, F32, *arguments), lane
            )
        return self._new(result)


def _kind(dtype: Any) -> str:
    if dtype in (half, types.float32):
        return "f"
    return "b" if dtype == types.boolean else "i" if dtype.signed else "u"


def power(base: Lanes, exponent: Lanes) -> Lanes:
    if base.kind == "f":
        return base.libm("powf", exponent)
    builder = base.builder
    cells = [
        cgutils.alloca_once_value(builder, x.value) for x in (base.constant(1), base, exponent)
    ]
    with cgutils.for_range(builder, I64(base.bits)):
        result, square, bits = (base._new(builder.load(cell)) for cell in cells)
        result = (bits & 1).pick(result * square, result)
        for cell, value in zip(cells, (result, square * square, bits._apply("lshr", 1))):
            builder.store(value.value, cell)
    result = base._new(builder.load(cells[0]))
    return exponent.compare("<", 0).pick(
        absolute(base).compare("==", 1).pick(result, base * 0), result
    )


def absolute(x: Lanes) -> Lanes:
    return x.llvm("fabs") if x.kind == "f" else x.compare("<", 0).pick(-x, x)


def truncated_remainder(a: Lanes, b: Lanes) -> Lanes:
    """It has the sign of `a`. Integers give 0 when divided by 0."""
    if a.kind == "f":
        return a.libm("fmodf", b)
    return b.pick(a - a / b * b, b)


def floored_remainder(a: Lanes, b: Lanes) -> Lanes:
    """It has the sign of `b`."""
    rest = truncated_remainder(a, b)
    signs_differ = rest.compare("<", 0) ^ b.compare("<", 0)
    return (rest.compare("!=", 0) & signs_differ).pick(rest + b, rest)


def left_shift(x: Lanes, count: Lanes) -> Lanes:
    return _is_within_width(count).pick(x._apply("shl", count), x.constant(0))


def right_shift(x: Lanes, count: Lanes) -> Lanes:
    shifted = x._apply("ashr" if x.kind == "i" else "lshr", count)
    return _is_within_width(count).pick(shifted, x.compare("<", 0).pick(x.constant(-1), x * 0))


def _is_within_width(count: Lanes) -> Lanes:
    """LLVM leaves other shifts undefined. In NumPy they shift every bit out."""
    return count.compare(">=", 0) & count.compare("<", count.bits)
