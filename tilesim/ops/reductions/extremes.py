"""The largest or smallest values along an axis, and where they are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT64, Array
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.indexing.elements import scatter_elements
from tilesim.ops.indexing.masks import one_hot
from tilesim.ops.operands import require_float, tensor
from tilesim.ops.reductions.row_selection import Order, Select
from tilesim.ops.views.axes import reshape, transpose, zeros_like

__all__ = ["argmax", "argmin", "hardmax", "top_k"]


def _best(x: Tensor, axis: int, count: int, order: Order) -> list[Tensor]:
    others = [each for each in range(x.ndim) if each != axis]
    sizes, perm = [x.shape[each] for each in others], [*others, axis]
    rows = reshape(transpose(x, perm), (math.prod(sizes), x.shape[axis]))
    values, positions = Select(count, order).apply(rows)
    return [
        transpose(reshape(each, (*sizes, count)), np.argsort(perm).tolist())
        for each in (values, cast(positions, INT64))
    ]


@dataclass(frozen=True)
class TopK(Composite):
    count: int
    axis: int
    largest: bool

    def expand(self, x: Tensor) -> list[Tensor]:
        if self.count > x.shape[self.axis]:
            raise Error(
                f"top_k: k is {self.count}, but axis {self.axis} of {x.name!r} {x.shape} is shorter"
            )
        return _best(x, self.axis, self.count, Order(self.largest, self.largest, later_wins=False))

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterator[Tensor | None]:
        zeros, positions = zeros_like(node.inputs[0]), node.outputs[1]
        yield scatter_elements(zeros, positions, grads[0], self.axis, "add")


def top_k(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values in order, and their positions. NaN counts as largest."""
    axis = limits.checked_axis(axis, tensor("top_k", x).ndim, "top_k")
    values, positions = TopK(limits.integer(k, "top_k: k", 0), axis, bool(largest)).apply(x)
    return values, positions


@dataclass(frozen=True)
class ArgExtreme(Composite):
    largest: bool
    axis: int
    keepdims: bool
    last: bool

    @property
    def name(self) -> str:
        return "argmax" if self.largest else "argmin"

    def infer(self, x: Tensor) -> Spec:
        if not x.shape[self.axis]:
            raise Error(f"{self.name}: {x.name!r} {x.shape} has no elements along axis {self.axis}")
        kept = (1,) if self.keepdims else ()
        return Spec((*x.shape[: self.axis], *kept, *x.shape[self.axis + 1 :]), INT64)

    def expand(self, x: Tensor) -> Tensor:
        _, positions = _best(
            x, self.axis, 1, Order(self.largest, nan_wins=True, later_wins=self.last)
        )
        return reshape(positions, self.infer(x).shape)

    def evaluate(self, x: Array) -> Array:
        ordered = np.flip(x, self.axis) if self.last else x
        found = np.asarray(getattr(np, self.name)(ordered, self.axis, keepdims=self.keepdims))
        return x.shape[self.axis] - 1 - found if self.last else found


def _position(op: str, x: Tensor, axis: int | None, keepdims: bool, last: bool) -> Tensor:
    rank = tensor(op, x).ndim
    if axis is None:
        found = _position(op, reshape(x, (x.size,)), 0, False, last)
        return reshape(found, (1,) * rank) if keepdims else found
    return ArgExtreme(
        op == "argmax", limits.checked_axis(axis, rank, op), bool(keepdims), bool(last)
    )(x)


def argmax(
    x: Tensor, axis: int | None = None, keepdims: bool = False, last: bool = False
) -> Tensor:
    """A NaN wins. Of equals it gives the first, or with `last` the last."""
    return _position("argmax", x, axis, keepdims, last)


def argmin(
    x: Tensor, axis: int | None = None, keepdims: bool = False, last: bool = False
) -> Tensor:
    """A NaN wins. Of equals it gives the first, or with `last` the last."""
    return _position("argmin", x, axis, keepdims, last)


@dataclass(frozen=True)
class Hardmax(Composite):
    axis: int

    def expand(self, x: Tensor) -> Tensor:
        return one_hot(
            argmax(x, self.axis), x.shape[self.axis], self.axis, np.array([0, 1], x.dtype)
        )


def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    """1 at the first maximum along the axis, and 0 elsewhere."""
    require_float("hardmax", x=tensor("hardmax", x))
    axis = limits.checked_axis(axis, x.ndim, "hardmax")
    return Hardmax(axis)(x) if x.size else x
