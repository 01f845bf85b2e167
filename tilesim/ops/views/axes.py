"""Transpose, reverse, reshape and broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.op import ViewOp
from tilesim.lowering.site import Site
from tilesim.ops.operands import as_tensor, tensor

__all__ = ["broadcast_to", "expand_dims", "reshape", "reverse", "squeeze", "transpose"]


@dataclass(frozen=True)
class Transpose(ViewOp):
    perm: tuple[int, ...]

    @property
    def inverse(self) -> list[int]:
        return [self.perm.index(axis) for axis in range(len(self.perm))]

    def infer(self, x: Tensor) -> Spec:
        return Spec(tuple(x.shape[axis] for axis in self.perm), x.dtype)

    def forward(self, layout: Layout) -> Layout:
        return layout.transpose(self.perm)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.transpose(self.inverse)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return transpose(grad, self.inverse)


def transpose(x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    """Output axis `i` is input axis `perm[i]`. By default the axes are reversed."""
    axes = limits.checked_permutation(perm, tensor("transpose", x).ndim)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


@dataclass(frozen=True)
class Reverse(ViewOp):
    """It is its own inverse and its own gradient."""

    dims: tuple[int, ...]

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def forward(self, layout: Layout) -> Layout:
        return layout.reverse(self.dims)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.reverse(self.dims)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return self(grad)


def reverse(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Flip the given axes, which count from 0."""
    axes = limits.checked_flips(dims, tensor("reverse", x).ndim)
    return Reverse(axes)(x) if axes else x


@dataclass(frozen=True)
class Reshape(ViewOp):
    shape: Shape

    def infer(self, x: Tensor) -> Spec:
        return Spec(self.shape, x.dtype)

    def forward(self, layout: Layout) -> Layout:
        return layout.reshape(self.shape)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.reshape(site.inputs[0].shape)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return reshape(grad, node.inputs[0].shape)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in C order. One size may be -1."""
    size = tensor("reshape", x).size
    asked = sizes = limits.integers(shape, "reshape: the shape", least=-1)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes = tuple(size // known if each == -1 else each for each in sizes)
    if -1 in sizes or math.prod(sizes) != size:
        raise Error(f"reshape: {x.name!r} {x.shape} has {size} elements, which cannot fill {asked}")
    return x if sizes == x.shape else Reshape(sizes)(x)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    shape = tensor("squeeze", x).shape
    ones = [a for a, size in enumerate(shape) if size == 1]
    axes = ones if axis is None else distinct_axes("squeeze", axis, x.ndim)
    if not set(axes) <= set(ones):
        raise Error(f"squeeze: axes {list(axes)} of {x.name!r} {shape} must have size 1")
    return reshape(x, [size for a, size in enumerate(shape) if a not in axes])


def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    added = limits.integers(axis, "expand_dims: the axes")
    rank = tensor("expand_dims", x).ndim + len(added)
    axes, sizes = distinct_axes("expand_dims", added, rank), iter(x.shape)
    return reshape(x, [1 if a in axes else next(sizes) for a in range(rank)])


def distinct_axes(op: str, axis: int | Sequence[int], rank: int) -> tuple[int, ...]:
    axes = [limits.checked_axis(a, rank, op) for a in limits.integers(axis, f"{op}: the axes")]
    if len(set(axes)) < len(axes):
        raise Error(f"{op}: an axis is given twice in {axis}")
    return tuple(sorted(axes))


@dataclass(frozen=True)
class Broadcast(ViewOp):
    shape: Shape

    def infer(self, x: Tensor) -> Spec:
        aligned = zip(x.shape[::-1], self.shape[::-1])
        if x.ndim > len(self.shape) or any(own not in (1, size) for own, size in aligned):
            raise Error(f"broadcast_to: {x.name!r} {x.shape} does not broadcast to {self.shape}")
        return Spec(self.shape, x.dtype)

    def forward(self, layout: Layout) -> Layout:
        return layout.broadcast(self.shape)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        return layout.unbroadcast(site.inputs[0].shape)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return summed_to(grad, node.inputs[0].shape)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    sizes = limits.checked_shape(shape, "broadcast_to: the shape")
    return x if sizes == tensor("broadcast_to", x).shape else Broadcast(sizes)(x)


def zeros_like(x: Tensor) -> Tensor:
    """A view of one constant."""
    return broadcast_to(as_tensor(x.graph, "zeros", 0, x.dtype), x.shape)


def broadcast_axes(shape: Shape, to: Shape) -> tuple[int, ...]:
    """The axes of `to` along which a tensor of `shape` repeats."""
    own = (1,) * (len(to) - len(shape)) + shape
    return tuple(axis for axis in range(len(to)) if own[axis] != to[axis])


def summed_to(grad: Tensor, shape: Shape) -> Tensor:
    """The gradient of broadcasting a tensor of `shape`."""
    axes = broadcast_axes(shape, grad.shape)
    return reshape(grad.sum(axes) if axes else grad, shape)
