"""ONNX's rules for operands, which are stricter than those of `tilesim.ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import FLOAT, DType
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.operands import as_tensor


class Kinds(NamedTuple):
    letters: str  # NumPy's
    words: str


ANY = Kinds("biuf", "of any type")
BOOLS = Kinds("b", "bool")
INTEGERS = Kinds("iu", "an integer")
FLOATS = Kinds("f", "float16 or float32")
NUMBERS = Kinds("iuf", "of an integer or float type")


def of_kind(x: Tensor, kinds: Kinds) -> Tensor:
    if x.dtype.kind not in kinds.letters:
        raise Error(f"its operand {x.name!r} is {x.dtype}; it must be {kinds.words}")
    return x


def floats(x: Tensor) -> Tensor:
    return of_kind(x, FLOATS)


def numbers(x: Tensor) -> Tensor:
    return of_kind(x, NUMBERS)


def widened(x: Tensor) -> Tensor:
    return ops.cast(floats(x), FLOAT)


def same_dtype(*xs: Tensor | Spec) -> DType:
    """ONNX promotes no types."""
    if len(found := dict.fromkeys(x.dtype for x in xs)) > 1:
        raise Error(f"its operands must share one dtype, found {' and '.join(map(str, found))}")
    return xs[0].dtype


def fitting(x: Tensor, role: str, shape: Sequence[int]) -> Tensor:
    """An operand that broadcasts to `shape`, and never the other way."""
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        raise Error(f"{role} {x.name!r} {x.shape} does not broadcast to {shape}")
    return x


def filled(like: Tensor, number: Any, shape: Sequence[int] = ()) -> Tensor:
    values = np.broadcast_to(np.array(number).astype(like.dtype), shape)
    return as_tensor(like.graph, "constant", values)


def apply(
    formula: str, first: Tensor, *others: Tensor | float, gives: DType | None = None
) -> Tensor:
    """An elementwise formula, with no promotion. Plain numbers take the first operand's dtype."""
    xs = [first, *(x if isinstance(x, Tensor) else filled(first, x) for x in others)]
    dtype = same_dtype(*xs)
    return Elementwise(formula_named(formula), gives or dtype)(*xs)


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else apply("add", x, fitting(addend, "the addend", x.shape))


def scaled(x: Tensor, factor: float, dtype: DType) -> Tensor:
    """`x * factor` as `dtype`. The factor stays in float32, since float16 may not hold it."""
    if factor == 1:
        return ops.cast(x, dtype)
    wide = x.graph.constant(x.graph.fresh_name("constant"), np.float32(factor))
    return Elementwise(formula_named("multiply"), dtype)(floats(x), wide)
