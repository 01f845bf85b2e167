"""How an elementwise formula is loaded from a node, and written as nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable

import numpy as np

from tilesim.base.dtypes import BOOL, FLOAT, HALF, DType
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    ANY,
    Kinds,
    apply,
    of_kind,
    same_dtype,
)
from tilesim.formats.onnx.writer import UINT64, Writer, common, element_type
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.elementwise.op import ByChannel, Elementwise, Scaling, formula_named

# Writes a formula of operands that all have the given dtype, and gives the name of its result.
FormulaWriter = Callable[[Writer, DType, list[str]], str]
_WRITERS: dict[str, FormulaWriter] = {}
# These would see a large uint64 as negative, were it held in an int64.
ORDERED = (
    "divide",
    "maximum",
    "minimum",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "clip",
    "mod",
    "fmod",
    "right_shift",
)


def plain(op_type: str, formula: str, takes: Kinds = ANY, gives: DType | None = None) -> None:
    """The entry of a node with no attributes that is one formula, for loading and for saving."""

    @converts(op_type)
    def convert(node: OnnxNode) -> Tensor:
        first, *others = node.first(formula_named(formula).arity)
        return apply(formula, of_kind(first, takes), *others, gives=gives)

    _WRITERS[formula] = lambda w, dtype, xs: w.node(op_type, *xs)


def writes(formula: str) -> Callable[[FormulaWriter], FormulaWriter]:
    """Say how a formula is saved that is no plain node."""

    def register(writer: FormulaWriter) -> FormulaWriter:
        _WRITERS[formula] = writer
        return writer

    return register


@exports(Elementwise, ByChannel, Scaling)
def _write_elementwise(w: Writer, op: Elementwise, node: Node, xs: list[str]) -> Entry:
    """In dtypes that runtimes have kernels for."""
    formula, conditions = op.name, int(op.name == "where")
    operands = node.inputs[conditions:]
    dtype = np.result_type(*(x.dtype for x in operands))
    if formula == "cast":
        w.node("Cast", *xs, to=element_type(op.dtype))
    elif formula in ("abs", "relu") and dtype.kind in "ub":
        w.node("Identity", *xs)
    elif formula not in _WRITERS:
        raise Error(f"the formula {formula!r} has no ONNX form")
    else:
        wide = dtype if dtype == UINT64 and formula in ORDERED else common(dtype)
        if dtype == HALF and op.dtype == FLOAT:
            wide = FLOAT
        cast = [w.cast(name, x.dtype, wide) for name, x in zip(xs[conditions:], operands)]
        result = _WRITERS[formula](w, wide, xs[:conditions] + cast)
        if op.dtype == BOOL and dtype == BOOL:  # a test gives bool, and other formulas `wide`
            w.node("Cast", result, to=element_type(BOOL))
        elif op.dtype != BOOL:
            w.cast(result, wide, op.dtype)
    return "elementwise", {"formula": formula, "dtype": op.dtype.name}


@restores("elementwise")
def _restore_elementwise(*xs: Tensor, formula: str, dtype: str) -> Tensor:
    inspect.signature(formula_named(formula).on_tile).bind(*xs)
    operands = xs[1:] if formula == "where" else xs
    if any(x.dtype.kind != "f" for x in operands):
        same_dtype(*operands)
    return Elementwise(formula_named(formula), np.dtype(dtype))(*xs)
