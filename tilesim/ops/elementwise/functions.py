"""Elementwise functions, with NumPy's names, broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim import dtypes
from tilesim.dtypes import BOOL, FLOAT, HALF, DType
from tilesim.errors import Error
from tilesim.graph.graph import Tensor
from tilesim.lowering.op import graph_of
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.operands import as_tensor, common_dtype, on_tile, tensor


def cast(x: Tensor, dtype: Any) -> Tensor:
    wanted = dtypes.checked_dtype(dtype, "cast")
    return x if tensor("cast", x).dtype == wanted else Elementwise("cast", wanted)(x)


def promoted(op: str, *operands: Any, dtype: DType | None = None) -> list[Tensor]:
    """The operands as tensors of one dtype."""
    graph, dtype = graph_of(op, *operands), dtype or common_dtype(op, *operands)
    return [cast(as_tensor(graph, op, operand, dtype), dtype) for operand in operands]


def apply(formula: str, *operands: Any, dtype: DType | None = None) -> Tensor:
    tensors = promoted(formula, *operands, dtype=dtype)
    if tensors[0].dtype == BOOL and formula in ("subtract", "negative", "power", "multiply_add"):
        raise Error(f"{formula}: {tensors[0].name!r} is bool; cast it to a number type first")
    return Elementwise(formula, tensors[0].dtype)(*tensors)


def _unary(formula: str, floats: bool = False) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor) -> Tensor:
        dtype = tensor(formula, x).dtype
        return apply(formula, x, dtype=on_tile(np.result_type(dtype, HALF)) if floats else dtype)

    function.__name__ = function.__qualname__ = formula
    return function


def _binary(formula: str, compares: bool = False) -> Callable[[Any, Any], Tensor]:
    def function(a: Any, b: Any) -> Tensor:
        return (
            Elementwise(formula, BOOL)(*promoted(formula, a, b))
            if compares
            else apply(formula, a, b)
        )

    function.__name__ = function.__qualname__ = formula
    return function


negative, abs, square, relu = map(_unary, ("negative", "abs", "square", "relu"))
sqrt, exp, log = (_unary(name, floats=True) for name in ("sqrt", "exp", "log"))
erf, tanh, sigmoid = (_unary(name, floats=True) for name in ("erf", "tanh", "sigmoid"))
add, subtract, multiply, power = map(_binary, ("add", "subtract", "multiply", "power"))
maximum, minimum = map(_binary, ("maximum", "minimum"))
equal, not_equal = (_binary(name, compares=True) for name in ("equal", "not_equal"))
less, less_equal = (_binary(name, compares=True) for name in ("less", "less_equal"))
greater, greater_equal = (_binary(name, compares=True) for name in ("greater", "greater_equal"))


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """With `approximate`, by tanh in place of erf."""
    return _unary("gelu_tanh" if approximate else "gelu", floats=True)(x)


def divide(a: Any, b: Any) -> Tensor:
    """True division: integers give float32."""
    dtype = common_dtype("divide", a, b)
    return apply("divide", a, b, dtype=dtype if dtype.kind == "f" else FLOAT)


def multiply_add(a: Any, b: Any, c: Any) -> Tensor:
    """`a * b + c` in one vertex."""
    return apply("multiply_add", a, b, c)


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = tensor("clip", x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    graph, dtype = graph_of("where", condition, a, b), common_dtype("where", a, b)
    choices = (cast(as_tensor(graph, "where", each, dtype), dtype) for each in (a, b))
    return Elementwise("where", dtype)(cast(as_tensor(graph, "where", condition), BOOL), *choices)
