"""Writes to a cache of keys or values, at a place of its own for each sample."""

from __future__ import annotations

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import INTEGERS, of_kind, same_dtype
from tilesim.graph.tensor import Tensor
from tilesim.ops.views.slices import along


def written(
    node: OnnxNode, cache: Tensor, new: Tensor, starts: Tensor, axis: int, wraps: bool = False
) -> Tensor:
    """`cache` with `new` in it along `axis`, from each sample's entry of `starts` on."""
    length, size = cache.shape[axis], new.shape[axis]
    if not new.size:
        return cache
    known = node.values_of(starts)
    if known is not None and not wraps:
        for extreme in (known.min(), known.max()):
            limits.integer(extreme, f"the place of {size} in a cache of {length}", 0, length - size)
        if known.min() == known.max():
            return _written_at(cache, new, int(known.min()), axis)
    if starts.size == 1 and (size == 1 or not wraps):
        start = ops.mod(starts, length) if wraps else starts
        return ops.dynamic_update_slice(cache, new, start, axis)
    places = ops.reshape(starts, (-1, *[1] * (cache.ndim - 1)))
    if size > 1:
        steps = np.arange(size, dtype=starts.dtype)
        places = places + steps.reshape(size, *[1] * (cache.ndim - 1 - axis))
    # Unsigned, a negative place is refused, where the scatter would count it from the end.
    places = ops.mod(places, length) if wraps else ops.cast(places, f"u{places.dtype.itemsize}")
    return ops.scatter_elements(cache, ops.broadcast_to(places, new.shape), new, axis)


def _written_at(cache: Tensor, new: Tensor, start: int, axis: int) -> Tensor:
    before, after = slice(start), slice(start + new.shape[axis], None)
    return ops.concat([cache[along(axis, before)], new, cache[along(axis, after)]], axis)


@converts("TensorScatter")
def _tensor_scatter(node: OnnxNode) -> Tensor:
    cache, new = node.first(2)
    same_dtype(cache, new)
    axis, wraps = node.axis(cache.ndim, -2), node.choice("mode", ("linear", "circular")) != "linear"
    if not axis:
        raise Error("its axis is 0, which is the batch")
    others = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in (cache, new)]
    if new.ndim != cache.ndim or others[0] != others[1] or new.shape[axis] > cache.shape[axis]:
        raise Error(
            f"its update {new.shape} must have the shape of its cache {cache.shape},"
            f" but may be shorter on axis {axis}"
        )
    if not node.given(2):
        return _written_at(cache, new, 0, axis)
    if of_kind(node[2], INTEGERS).shape != cache.shape[:1]:
        raise Error(f"its write_indices have shape {node[2].shape}, and not {cache.shape[:1]}")
    return written(node, cache, new, node[2], axis, wraps)
