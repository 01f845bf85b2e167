"""Operations that fold when their operands are constants, and otherwise add ops to the graph.

A constant is a NumPy array whose repeated axes have stride 0, so a weight of one value costs the
host nothing. Where folding would blow the stored data up, the op is left to the tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilesim import limits, ops
from tilesim.dtypes import BOOL, Array, DType
from tilesim.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named

FOLDED_ELEMENTS = 2**20
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class Constant:
    """A value known while loading. It joins the graph only once an op reads it."""

    def __init__(self, graph: Graph, array: Any, name: str = "") -> None:
        self.graph, self.name = graph, name
        self.array: Array = np.asarray(array)
        self.shape, self.dtype = limits.checked_shape(self.array.shape), self.array.dtype
        self.ndim, self.size = self.array.ndim, self.array.size

    @property
    def distinct(self) -> Array:
        return distinct(self.array)

    @cached_property
    def tensor(self) -> Tensor:
        self.name = self.name or self.graph.fresh_name("constant")
        return self.graph.constant(self.name, self.array)


Value = Tensor | Constant


def distinct(array: Array) -> Array:
    """The array with each axis that only repeats cut to size 1."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


def tensor(x: Value) -> Tensor:
    return x.tensor if isinstance(x, Constant) else x


def filled(like: Value, number: Any, shape: Sequence[int] = ()) -> Constant:
    sizes = limits.checked_shape(shape)
    return Constant(like.graph, np.broadcast_to(np.array(number).astype(like.dtype), sizes))


def foldable(xs: Sequence[Value], elements: int) -> list[Array]:
    """The operands' arrays, if all are constants and the host should hold `elements` for them."""
    known = [x for x in xs if isinstance(x, Constant)]
    if len(known) < len(xs) or elements > max(FOLDED_ELEMENTS, *(x.distinct.size for x in known)):
        return []
    return [x.array for x in known]


def same_dtype(*xs: Value) -> DType:
    """ONNX promotes no types."""
    if len(found := dict.fromkeys(str(x.dtype) for x in xs)) > 1:
        raise Error(f"its operands must share one dtype, found {' and '.join(found)}")
    return xs[0].dtype


def _pointwise(formula: str, dtype: DType, *xs: Value) -> Value:
    known = [x.distinct for x in xs if isinstance(x, Constant)]
    if len(known) == len(xs) and foldable(xs, np.broadcast(*known).size):
        function = formula_named(formula).on_host
        result = np.asarray(function(*known)).astype(dtype, copy=False)
        shape = np.broadcast_shapes(*(x.shape for x in xs))
        return Constant(xs[0].graph, np.broadcast_to(result, shape))
    return Elementwise(formula_named(formula), dtype)(*map(tensor, xs))


def apply(formula: str, first: Value, *others: Value | float) -> Value:
    """An elementwise formula. Plain numbers take the first operand's dtype."""
    xs = [first, *(x if isinstance(x, Value) else filled(first, x) for x in others)]
    dtype = same_dtype(*xs)
    return _pointwise(formula, BOOL if formula in COMPARISONS else dtype, *xs)


def where(condition: Value, a: Value, b: Value) -> Value:
    return _pointwise("where", same_dtype(a, b), cast(condition, BOOL), a, b)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else _pointwise("cast", dtype, x)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if tuple(shape) == x.shape:
        return x
    if isinstance(x, Constant) and (x.distinct.size == 1 or foldable([x], x.size)):
        return Constant(x.graph, x.array.reshape(shape))
    return ops.reshape(tensor(x), shape)


def transpose(x: Value, perm: Sequence[int] | None) -> Value:
    if isinstance(x, Constant):
        return Constant(x.graph, x.array.transpose(limits.checked_permutation(perm, x.ndim)))
    return ops.transpose(x, perm)


def index(x: Value, key: tuple[slice | int, ...]) -> Value:
    return Constant(x.graph, x.array[key]) if isinstance(x, Constant) else x[key]


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    if tuple(shape) == x.shape:
        return x
    if arrays := foldable([x], math.prod(shape)):
        return Constant(x.graph, np.broadcast_to(arrays[0], shape))
    return ops.broadcast_to(tensor(x), shape)


def concat(xs: Sequence[Value], axis: int) -> Value:
    same_dtype(*xs)
    if arrays := foldable(xs, sum(x.size for x in xs)):
        return Constant(xs[0].graph, np.concatenate(arrays, axis))
    return ops.concat([tensor(x) for x in xs], axis)


def reduce(kind: str, x: Value, axes: tuple[int, ...], keepdims: bool) -> Value:
    """The "sum", "mean" or "max", in the dtype of `x`."""
    if not axes:
        return x
    if kind == "mean" and x.dtype.kind != "f":
        count = math.prod(x.shape[axis] for axis in axes)
        total = reduce("sum", cast(x, np.dtype(f"{x.dtype.kind}8")), axes, keepdims)
        return cast(apply("divide", total, count), x.dtype)
    if x.size and (arrays := foldable([x], x.size)):
        wide = {"dtype": np.float64} if x.dtype.kind == "f" and kind != "max" else {}
        result = getattr(np, kind)(arrays[0], axes, keepdims=keepdims, **wide)
        return cast(Constant(x.graph, result), x.dtype)
    return cast(getattr(ops, kind)(tensor(x), axes, keepdims), x.dtype)


def matmul(a: Value, b: Value) -> Value:
    same_dtype(a, b)
    inner = a.shape[-1] if a.ndim else 0
    if inner and (arrays := foldable([a, b], max(a.size, b.size, a.size * b.size // inner**2))):
        return Constant(a.graph, np.matmul(*arrays))
    return ops.matmul(tensor(a), tensor(b))
