"""Truth values and bits."""

from __future__ import annotations

import functools

from tilesim import ops
from tilesim.base.dtypes import BOOL, DType
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.formulas import plain, writes
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import BOOLS, INTEGERS, apply, floats, of_kind
from tilesim.formats.onnx.writer import UINT64, Writer
from tilesim.graph.tensor import Tensor

plain("BitwiseAnd", "bitwise_and", INTEGERS)
plain("BitwiseNot", "bitwise_not", INTEGERS)
plain("BitwiseOr", "bitwise_or", INTEGERS)
plain("BitwiseXor", "bitwise_xor", INTEGERS)
plain("IsNaN", "isnan", gives=BOOL)
writes("isnan")(lambda w, dtype, xs: w.node("Not", w.node("Equal", *xs, *xs)))


def _write_logical(op_type: str, w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node(op_type, *(w.cast(x, dtype, BOOL) for x in xs))


for _op_type in ("And", "Not", "Or", "Xor"):
    plain(_op_type, f"logical_{_op_type.lower()}", BOOLS)
    writes(f"logical_{_op_type.lower()}")(functools.partial(_write_logical, _op_type))


@converts("IsInf")
def _is_inf(node: OnnxNode) -> Tensor:
    x = floats(node[0])
    negative, positive = node.flag("detect_negative", True), node.flag("detect_positive", True)
    if negative and positive:
        return ops.isinf(x)
    return ops.equal(x, float("-inf" if negative else "inf" if positive else "nan"))


writes("isinf")(lambda w, dtype, xs: w.node("IsInf", *xs))


@converts("BitShift")
def _bit_shift(node: OnnxNode) -> Tensor:
    direction = node.choice("direction", ("LEFT", "RIGHT")).lower()
    return apply(f"{direction}_shift", of_kind(node[0], INTEGERS), node[1])


def _shifted(w: Writer, dtype: DType, x: str, count: str, direction: str) -> str:
    """As uint64, for runtimes shift no signed type. They also leave long shifts undefined."""
    x, count = w.cast(x, dtype, UINT64), w.cast(count, dtype, UINT64)
    is_short = w.cast(w.node("Less", count, w.constant(64, UINT64)), BOOL, dtype)
    moved = w.cast(w.node("BitShift", x, count, direction=direction), UINT64, dtype)
    return w.node("Mul", moved, is_short)


writes("left_shift")(lambda w, dtype, xs: _shifted(w, dtype, xs[0], xs[1], "LEFT"))


@writes("right_shift")
def _write_right_shift(w: Writer, dtype: DType, xs: list[str]) -> str:
    """A negative number is inverted before and after, so that ones are shifted in."""
    zero = w.constant(0, dtype)
    ones = w.node("Sub", zero, w.cast(w.node("Less", xs[0], zero), BOOL, dtype))
    moved = _shifted(w, dtype, w.node("BitwiseXor", xs[0], ones), xs[1], "RIGHT")
    return w.node("BitwiseXor", moved, ones)
