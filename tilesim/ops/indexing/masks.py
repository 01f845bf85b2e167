"""Ops that choose by comparing positions: one-hot vectors, and triangles of matrices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32, INT64, Array
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.indices import TakesIndices, require_integers
from tilesim.ops.operands import as_tensor, tensor
from tilesim.ops.views.axes import expand_dims

__all__ = ["one_hot", "tril", "triu"]


def positions(like: Tensor, count: int, axes_after: int = 0, first: int = 0) -> Tensor:
    """A constant that counts along the axis which has `axes_after` others after it."""
    counting = np.arange(first, first + count, dtype=INT32 if count < 2**30 else INT64)
    return as_tensor(like.graph, "positions", counting.reshape(count, *[1] * axes_after))


@dataclass(frozen=True)
class OneHot(Composite, TakesIndices):
    depth: int
    axis: int
    index_input = 0

    def infer(self, index: Tensor, values: Tensor) -> Spec:
        require_integers("one_hot", index)
        if values.shape != (2,):
            raise Error(f"one_hot: values {values.name!r} {values.shape} must be a pair: off, on")
        return Spec(
            (*index.shape[: self.axis], self.depth, *index.shape[self.axis :]), values.dtype
        )

    def index_end(self, node: Node) -> int:
        return self.depth

    def expand(self, index: Tensor, values: Tensor) -> Tensor:
        places = positions(index, self.depth, index.ndim - self.axis)
        if index.dtype.kind == "i":
            index = cast(index, np.promote_types(index.dtype, places.dtype))
            index = where(index < 0, index + self.depth, index)
        elif index.dtype == np.uint64:  # with int32 it would be compared as a float
            places = cast(places, index.dtype)
        return where(equal(expand_dims(index, self.axis), places), values[1], values[0])

    def evaluate(self, index: Array, values: Array) -> Array:
        places = np.arange(self.depth).reshape(self.depth, *[1] * (index.ndim - self.axis))
        index = np.expand_dims(index, self.axis)
        hot = (index == places) | (index == places - self.depth)
        return np.asarray(np.where(hot, values[1], values[0]))


def one_hot(index: Tensor, depth: int, axis: int = -1, values: Any = (0.0, 1.0)) -> Tensor:
    """A new axis of `depth`, with `values[1]` at each index and `values[0]` elsewhere."""
    axis = limits.checked_axis(axis, tensor("one_hot", index).ndim + 1, "one_hot")
    op = OneHot(limits.integer(depth, "one_hot: depth", 0), axis)
    return op(index, as_tensor(index.graph, "one_hot", values))


@dataclass(frozen=True)
class Triangle(Composite):
    upper: bool
    diagonal: int

    @property
    def name(self) -> str:
        return "triu" if self.upper else "tril"

    def infer(self, x: Tensor) -> Spec:
        if x.ndim < 2:
            raise Error(f"{self.name}: {x.name!r} has shape {x.shape}; it must have rank 2 or more")
        return x.spec

    def expand(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        on_diagonal = positions(x, height, 1, first=min(max(self.diagonal, -height), width))
        columns = positions(x, width)
        kept = columns >= on_diagonal if self.upper else columns <= on_diagonal
        return where(kept, x, np.zeros((), x.dtype))

    def evaluate(self, x: Array) -> Array:
        diagonal = min(max(self.diagonal, -x.shape[-2]), x.shape[-1])
        return np.triu(x, diagonal) if self.upper else np.tril(x, diagonal)


def tril(x: Tensor, k: int = 0) -> Tensor:
    """`x` with zeros above diagonal `k` of its last two axes."""
    return Triangle(False, limits.integer(k, "tril: k"))(x)


def triu(x: Tensor, k: int = 0) -> Tensor:
    """`x` with zeros below diagonal `k` of its last two axes."""
    return Triangle(True, limits.integer(k, "triu: k"))(x)
