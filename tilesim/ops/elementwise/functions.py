"""Make a formula a function of `tilesim.ops`, with NumPy's broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from tilesim.base import dtypes
from tilesim.base.dtypes import BOOL, FLOAT, HALF, DType
from tilesim.base.errors import Error
from tilesim.graph.tensor import Tensor
from tilesim.kernels.lanes import Lanes
from tilesim.lowering.op import graph_of
from tilesim.ops.elementwise.op import Elementwise, Formula
from tilesim.ops.operands import as_tensor, common_dtype, on_tile, tensor


class Takes(Enum):
    """The dtypes that a formula is worked out in."""

    ANY = auto()
    NUMBERS = auto()  # bool is refused
    FLOATS = auto()  # other dtypes become the smallest float that holds them
    QUOTIENTS = auto()  # other dtypes than floats become float32
    BITS = auto()  # floats are refused
    INTEGERS = auto()  # floats and bool are refused
    TRUTHS = auto()  # each operand becomes bool


CAST = Formula("cast", lambda x: x, lambda x: x, [lambda g, y, x: cast(g, x.dtype)])


def cast(x: Tensor, dtype: Any) -> Tensor:
    wanted = dtypes.checked_dtype(dtype, "cast")
    return x if tensor("cast", x).dtype == wanted else Elementwise(CAST, wanted)(x)


def promoted(op: str, *operands: Any, takes: Takes = Takes.ANY) -> list[Tensor]:
    """The operands as tensors of one dtype."""
    graph, dtype = graph_of(op, *operands), common_dtype(op, *operands)
    if takes is Takes.TRUTHS:
        return [cast(as_tensor(graph, op, operand), BOOL) for operand in operands]
    if takes is Takes.FLOATS:
        dtype = on_tile(np.result_type(dtype, HALF))
    elif takes is Takes.QUOTIENTS and dtype.kind != "f":
        dtype = FLOAT
    tensors = [cast(as_tensor(graph, op, operand, dtype), dtype) for operand in operands]
    if takes in (Takes.NUMBERS, Takes.INTEGERS) and dtype == BOOL:
        raise Error(f"{op}: {tensors[0].name!r} is bool; cast it to a number type first")
    if takes in (Takes.BITS, Takes.INTEGERS) and dtype.kind == "f":
        found = " and ".join(repr(each) for each in operands)
        raise Error(f"{op}: {found} would be worked on as {dtype}; cast to one integer type first")
    return tensors


def applied(
    formula: Formula, *operands: Any, takes: Takes = Takes.ANY, gives: DType | None = None
) -> Tensor:
    tensors = promoted(formula.name, *operands, takes=takes)
    return Elementwise(formula, gives or tensors[0].dtype)(*tensors)


def unary(
    name: str,
    on_tile: Callable[[Lanes], Lanes],
    on_host: Callable[..., Any],
    *gradients: Callable[[Tensor, Tensor, Tensor], Tensor],
    takes: Takes = Takes.ANY,
    gives: DType | None = None,
) -> Callable[[Tensor], Tensor]:
    formula = Formula(name, on_tile, on_host, gradients)

    def function(x: Tensor) -> Tensor:
        return applied(formula, x, takes=takes, gives=gives)

    function.__name__ = function.__qualname__ = name
    return function


def binary(
    name: str,
    on_tile: Callable[[Lanes, Lanes], Lanes],
    on_host: Callable[..., Any],
    *gradients: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    takes: Takes = Takes.ANY,
    gives: DType | None = None,
) -> Callable[[Any, Any], Tensor]:
    formula = Formula(name, on_tile, on_host, gradients)

    def function(a: Any, b: Any) -> Tensor:
        return applied(formula, a, b, takes=takes, gives=gives)

    function.__name__ = function.__qualname__ = name
    return function
