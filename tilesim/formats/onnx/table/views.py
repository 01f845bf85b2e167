"""Ops that rearrange axes."""

from __future__ import annotations

import math

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.graph_builder import Bound
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.views.axes import Broadcast, Reshape, Transpose, distinct_axes


@converts("Identity")
def _identity(node: OnnxNode) -> Bound:
    return node.value(0)


@converts("Transpose")
def _transpose(node: OnnxNode) -> Tensor:
    return ops.transpose(node[0], node.ints("perm", None))


@exports(Transpose)
def _write_transpose(w: Writer, op: Transpose, node: Node, xs: list[str]) -> Entry:
    w.node("Transpose", *xs, perm=op.perm)
    return "transpose", {"perm": op.perm}


@converts("Reshape")
def reshape(node: OnnxNode) -> Tensor:
    x, shape = node[0], node.known_ints(1, "shape", since=5)
    if not node.flag("allowzero"):
        if 0 in shape[x.ndim :]:
            raise Error(f"a 0 in the shape {shape} copies an axis that {x.shape} does not have")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return ops.reshape(x, limits.integers(shape, "the shape", least=-1))


@exports(Reshape)
def _write_reshape(w: Writer, op: Reshape, node: Node, xs: list[str]) -> Entry:
    w.node("Reshape", *xs, w.constant(op.shape), allowzero=int(0 in op.shape))
    return "reshape", {"shape": op.shape}


@converts("Flatten")
def _flatten(node: OnnxNode) -> Tensor:
    x = node[0]
    axis = limits.integer(node.integer("axis", 1), "attribute 'axis'", -x.ndim, x.ndim)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> Tensor:
    x = node[0]
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = distinct_axes("axes", node.known_ints(1, "axes", [], since=13) or ones, x.ndim)
    if not set(axes) <= set(ones):
        raise Error(f"axes {list(axes)} of {x.name!r} {x.shape} must have size 1")
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Tensor:
    x, given = node[0], node.known_ints(1, "axes", since=13)
    rank, sizes = x.ndim + len(given), iter(x.shape)
    axes = distinct_axes("axes", given, rank)
    return ops.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Expand")
def _expand(node: OnnxNode) -> Tensor:
    shape = limits.checked_shape(node.known_ints(1, "shape"))
    return ops.broadcast_to(node[0], np.broadcast_shapes(node[0].shape, shape))


@exports(Broadcast)
def _write_broadcast(w: Writer, op: Broadcast, node: Node, xs: list[str]) -> Entry:
    w.node("Expand", *xs, w.constant(op.shape))
    return "broadcast", {"shape": op.shape}


restores("broadcast")(ops.broadcast_to)


@converts("Tile")
def _tile(node: OnnxNode) -> Tensor:
    x, repeats = node[0], limits.integers(node.known_ints(1, "repeats"), "repeats", 0)
    if len(repeats) != x.ndim:
        raise Error(f"repeats {repeats} needs one entry for each axis of {x.shape}")
    for axis, count in enumerate(repeats):
        if count != 1:
            outer, (size, *inner) = x.shape[:axis], x.shape[axis:]
            x = ops.reshape(x, (*outer, 1, size, *inner))
            x = ops.broadcast_to(x, (*outer, count, size, *inner))
            x = ops.reshape(x, (*outer, count * size, *inner))
    return x
