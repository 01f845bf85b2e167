"""LLVM IR for moving vectors in and out of one-dimensional arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilesim.kernels import half
from tilesim.kernels.half import F32, I32

I8, I64, F64 = ir.IntType(8), ir.IntType(64), ir.DoubleType()


def spelling(vector: Any) -> str:
    """How an LLVM intrinsic's name spells a vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def prefetch(builder: Any, address: Any) -> None:
    """Ask for a line of the host's cache. It changes no value, and any address is allowed."""
    pointer = builder.inttoptr(address, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


def joined(builder: Any, parts: Sequence[Any]) -> Any:
    """Vectors of one type as one vector, made up to a power of two of them with the last."""
    while len(parts) > 1:
        if len(parts) % 2:
            parts = [*parts, parts[-1]]
        both = range(2 * parts[0].type.count)
        parts = [
            shuffle(builder, left, right, both) for left, right in zip(parts[::2], parts[1::2])
        ]
    return parts[0]


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{spelling(total.type)}", total.type, left, right, total)


def either(builder: Any, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Branch, and give the value of the side that ran."""
    results = []
    with builder.if_else(test, likely=True) as sides:
        for side, emit in zip(sides, (then, otherwise)):
            with side:
                results.append((emit(), builder.block))
    if results[0][0] is None:
        return None
    merged = builder.phi(results[0][0].type)
    for value, block in results:
        merged.add_incoming(value, block)
    return merged


def in_vectors(builder: Any, count: Any, width: int, emit: Callable[[Any, Any], Any]) -> None:
    """`emit(done, length)` for each whole vector of `count` elements, and then for any rest."""
    whole = builder.and_(count, I64(-width))
    with cgutils.for_range_slice(builder, I64(0), whole, I64(width)) as (done, _):
        emit(done, I64(width))
    with builder.if_then(builder.icmp_signed("<", whole, count)):
        emit(whole, builder.and_(count, I64(width - 1)))


class VectorAccess:
    """Vector access to an array, with bounds checks when Numba's are on."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, array_type.dtype
        self.element = context.get_data_type(self.dtype)
        self.itemsize = context.get_abi_sizeof(self.element)
        self._array = context.make_array(array_type)(context, builder, array)

    def pointer(self, at: Any, count: Any, kind: Any) -> Any:
        """A pointer of `kind` to `count` elements from `at`."""
        builder = self.builder
        if self.context.enable_boundscheck:
            with builder.if_then(builder.icmp_signed(">", count, I64(0))):
                for index in (at, builder.add(at, builder.sub(count, I64(1)))):
                    cgutils.do_boundscheck(self.context, builder, index, self._array.nitems)
        return builder.bitcast(builder.gep(self._array.data, [at]), kind.as_pointer())

    def load(self, at: Any, lanes: int) -> Any:
        vector = ir.VectorType(self.element, lanes)
        return self.builder.load(self.pointer(at, I64(lanes), vector), align=1, typ=vector)

    def load_one(self, at: Any) -> Any:
        return self.builder.load(self.pointer(at, I64(1), self.element), typ=self.element)

    @property
    def address(self) -> Any:
        return self.builder.ptrtoint(self._array.data, I64)

    def load_after(self, address: Any, at: Any) -> Any:
        """The element that is `at` after the one at an address within the array."""
        builder = self.builder
        if self.context.enable_boundscheck:
            first = builder.sdiv(builder.sub(address, self.address), I64(self.itemsize))
            return self.load_one(builder.add(first, at))
        return builder.load(builder.gep(builder.inttoptr(address, self.element.as_pointer()), [at]))

    def store(self, at: Any, value: Any) -> None:
        self.builder.store(value, self.pointer(at, I64(value.type.count), value.type), align=1)

    def load_some(self, at: Any, count: Any, lanes: int) -> Any:
        """Up to `count` elements; the other lanes are zero."""
        vector = ir.VectorType(self.element, lanes)

        def masked() -> Any:
            name, pointer = (
                f"llvm.masked.load.{spelling(vector)}.p0",
                self.pointer(at, count, vector),
            )
            mask = self._mask(count, lanes)
            return call(self.builder, name, vector, pointer, I32(1), mask, vector(None))

        return either(self.builder, self._fills(count, lanes), lambda: self.load(at, lanes), masked)

    def store_some(self, at: Any, count: Any, value: Any) -> None:
        lanes = value.type.count

        def masked() -> None:
            name = f"llvm.masked.store.{spelling(value.type)}.p0"
            pointer, mask = self.pointer(at, count, value.type), self._mask(count, lanes)
            call(self.builder, name, ir.VoidType(), value, pointer, I32(1), mask)

        either(self.builder, self._fills(count, lanes), lambda: self.store(at, value), masked)

    def load_or_repeat(self, at: Any, stride: Any, lanes: int) -> Any:
        """For a stride of 1 or 0."""
        return either(
            self.builder,
            self.builder.trunc(stride, cgutils.bool_t),
            lambda: self.load(at, lanes),
            lambda: splat(self.builder, self.load_one(at), lanes),
        )

    def gather(self, at: Any, stride: Any, count: Any, lanes: int) -> Any:
        builder = self.builder

        def repeated() -> Any:
            return splat(builder, self.load_one(at), lanes)

        def one_by_one() -> Any:
            staged = cgutils.alloca_once_value(builder, ir.VectorType(self.element, lanes)(None))
            with cgutils.for_range(builder, count) as loop:
                value = self.load(builder.add(at, builder.mul(loop.index, stride)), 1)
                value = builder.extract_element(value, I32(0))
                builder.store(
                    builder.insert_element(builder.load(staged), value, loop.index), staged
                )
            return builder.load(staged)

        def scattered() -> Any:
            return either(builder, builder.icmp_signed("==", stride, I64(0)), repeated, one_by_one)

        contiguous = builder.icmp_signed("==", stride, I64(1))
        return either(builder, contiguous, lambda: self.load_some(at, count, lanes), scattered)

    def scatter(self, at: Any, stride: Any, count: Any, value: Any) -> None:
        builder = self.builder

        def one_by_one() -> None:
            with cgutils.for_range(builder, count) as loop:
                lane = splat(builder, builder.extract_element(value, loop.index), 1)
                self.store(builder.add(at, builder.mul(loop.index, stride)), lane)

        contiguous = builder.icmp_signed("==", stride, I64(1))
        either(builder, contiguous, lambda: self.store_some(at, count, value), one_by_one)

    def as_floats(self, raw: Any) -> Any:
        if self.dtype == half.half:
            return half.to_float(self.context, self.builder, raw)
        if self.dtype == types.float32:
            return raw
        convert = self.builder.sitofp if getattr(self.dtype, "signed", 0) else self.builder.uitofp
        return convert(raw, ir.VectorType(F32, raw.type.count))

    def from_floats(self, floats: Any) -> Any:
        """For a float16 or float32 array."""
        is_half = self.dtype == half.half
        return half.from_float(self.context, self.builder, floats) if is_half else floats

    def _fills(self, count: Any, lanes: int) -> Any:
        return self.builder.icmp_signed(">=", count, I64(lanes))

    def _mask(self, count: Any, lanes: int) -> Any:
        limit = splat(self.builder, self.builder.trunc(count, I32), lanes)
        return self.builder.icmp_signed("<", limit.type(list(range(lanes))), limit)
