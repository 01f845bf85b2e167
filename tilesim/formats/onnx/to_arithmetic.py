"""Elementwise ops and reductions as standard nodes, in dtypes that runtimes have kernels for."""

from __future__ import annotations

import numpy as np

from tilesim.dtypes import BOOL, INT32, INT64, DType
from tilesim.errors import Error
from tilesim.formats.onnx.from_arithmetic import BINARY, COMPARISONS, OF_FLOATS, UNARY
from tilesim.formats.onnx.writer import Writer, element_type
from tilesim.graph.tensor import Node
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.reductions.reduce import Reduce

UINT64 = np.dtype(np.uint64)
OP_TYPES = {
    **{formula: op for op, formula in (UNARY | OF_FLOATS | BINARY | COMPARISONS).items()},
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "gelu": "Gelu",
}
# These would see a large uint64 as negative, were it held in an int64.
ORDERED = ("divide", "maximum", "minimum", "less", "less_equal", "greater", "greater_equal")


def common(dtype: DType) -> DType:
    """A type that every op takes, and from which a cast gives the same result back."""
    return dtype if dtype.kind == "f" or dtype == INT32 else INT32 if dtype.itemsize < 4 else INT64


def write_elementwise(w: Writer, op: Elementwise, node: Node, xs: list[str]) -> None:
    formula, dtype = op.name, node.inputs[-1].dtype
    if formula == "cast":
        w.node("Cast", *xs, to=element_type(op.dtype))
    elif formula in ("abs", "relu") and dtype.kind in "ub":
        w.node("Identity", *xs)
    else:
        wide = dtype if dtype == UINT64 and formula in ORDERED else common(dtype)
        conditions = int(formula == "where")
        xs[conditions:] = [w.cast(x, dtype, wide) for x in xs[conditions:]]
        compares = formula == "not_equal" or formula in COMPARISONS.values()
        w.cast(_formula(w, formula, wide, xs), BOOL if compares else wide, op.dtype)


def _formula(w: Writer, formula: str, dtype: DType, xs: list[str]) -> str:
    match formula:
        case "square":
            return w.node("Mul", *xs, *xs)
        case "multiply_add":
            return w.node("Add", w.node("Mul", *xs[:2]), xs[2])
        case "not_equal":
            return w.node("Not", w.node("Equal", *xs))
        case "where":
            return w.node("Where", *xs)
        case "gelu_tanh":
            return w.node("Gelu", *xs, approximate="tanh")
        case "relu" if dtype.kind != "f":
            return w.node("Max", *xs, w.constant(0, dtype))
        case "relu_gradient":
            zero = w.constant(0, dtype)
            return w.node("Where", w.node("Greater", xs[1], zero), xs[0], zero)
    if formula not in OP_TYPES:
        raise Error(f"the formula {formula!r} has no ONNX form")
    return w.node(OP_TYPES[formula], *xs)


def write_reduction(w: Writer, op: Reduce, node: Node, x: str) -> None:
    dtype, result = node.inputs[0].dtype, node.outputs[0].dtype
    wide = common(result)
    # Adding 2^63 puts uint64 in the order of int64, and adding it again undoes that.
    shift = w.constant(2**63, UINT64) if op.kind == "max" and dtype == UINT64 else None
    x = w.cast(w.node("Add", x, shift) if shift else x, dtype, wide)
    if op.axes:
        op_type = f"Reduce{op.kind.title()}"
        reduced = w.node(op_type, x, w.constant(op.axes), keepdims=int(op.keepdims))
    else:
        reduced = w.node("Identity", x)
    reduced = w.cast(reduced, wide, result)
    if shift:
        w.node("Add", reduced, shift)
