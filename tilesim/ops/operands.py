"""Turn what users pass to ops into tensors, by NumPy's rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilesim.base import dtypes
from tilesim.base.dtypes import FLOAT, DType
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import graph_of


def tensor(op: str, operand: Any) -> Tensor:
    graph_of(op, operand)
    checked: Tensor = operand
    return checked


def as_tensor(graph: Graph, op: str, operand: Any, dtype: DType | None = None) -> Tensor:
    """Arrays become constants. `dtype` is for plain numbers and float64, which no tile holds."""
    if isinstance(operand, Tensor):
        return operand
    what = f"{op}: the constant operand"
    values = dtypes.as_numbers(operand, what)
    if values.dtype == np.float64 or not isinstance(operand, np.ndarray | np.generic):
        values = dtypes.converted(values, dtype or on_tile(values.dtype), what)
    literal = graph.constant(graph.fresh_name("constant"), values)
    graph.literals.add(literal.name)
    return literal


def on_tile(dtype: DType) -> DType:
    return FLOAT if dtype == np.float64 else dtype


def common_dtype(op: str, *operands: Any) -> DType:
    """NumPy's result type, with float32 in place of float64."""

    def kind(operand: Any) -> Any:
        if isinstance(operand, Tensor) or type(operand) in (bool, int, float):
            return getattr(operand, "dtype", operand)
        dtype = dtypes.as_numbers(operand, f"{op}: an operand").dtype
        return 0.0 if dtype == np.float64 else dtype

    return on_tile(np.result_type(*map(kind, operands)))


def broadcast_shape(op: str, *tensors: Tensor) -> Shape:
    try:
        return np.broadcast_shapes(*(each.shape for each in tensors))
    except ValueError:
        listed = " and ".join(f"{each.name!r} {each.shape}" for each in tensors)
        raise Error(f"{op}: the shapes of {listed} do not broadcast together") from None


def require_float(op: str, **tensors: Tensor) -> DType:
    """The one dtype, float16 or float32, that these tensors must share."""
    first_role, first = next(iter(tensors.items()))
    for role, each in tensors.items():
        if each.dtype.kind != "f":
            raise Error(
                f"{op}: {role} {each.name!r} is {each.dtype}; it must be float16 or float32"
            )
        if each.dtype != first.dtype:
            raise Error(
                f"{op}: {role} {each.name!r} is {each.dtype}, but {first_role} {first.name!r}"
                f" is {first.dtype}; they must share one dtype"
            )
    return first.dtype


def require_rank(op: str, role: str, operand: Tensor, axes: str) -> None:
    """`axes` names the expected axes, such as "E, in"."""
    if operand.ndim != (rank := len(axes.split(","))):
        raise Error(
            f"{op}: {role} {operand.name!r} has shape {operand.shape};"
            f" it must have rank {rank}: [{axes}]"
        )
