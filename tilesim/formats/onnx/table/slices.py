"""Ops that cut tensors up, or join and pad them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    filled,
    same_dtype,
)
from tilesim.formats.onnx.writer import Writer, common, flat_pads
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.views.axes import Reverse, distinct_axes
from tilesim.ops.views.slices import Concat, Pad, Slice, along

BEFORE_THE_FIRST = np.iinfo(np.int64).min


@converts("Concat")
def _concat(node: OnnxNode) -> Tensor:
    xs = node.variadic()
    same_dtype(*xs)
    return ops.concat(xs, node.axis(xs[0].ndim))


@exports(Concat)
def _write_concat(w: Writer, op: Concat, node: Node, xs: list[str]) -> Entry:
    w.node("Concat", *xs, axis=op.axis)
    return "concat", {"axis": op.axis}


restores("concat")(lambda *xs, axis: ops.concat(xs, axis))


def _listed_axes(axes: list[int], rank: int) -> list[int]:
    """Checked and counted from 0, in the order given."""
    distinct_axes("axes", axes, rank)
    return [axis % rank for axis in axes]


@converts("Slice")
def sliced(node: OnnxNode) -> Tensor:
    x = node[0]
    starts, ends = node.known_ints(1, "starts", since=10), node.known_ints(2, "ends", since=10)
    axes = _listed_axes(node.known_ints(3, "axes", list(range(len(starts))), since=10), x.ndim)
    steps = node.known_ints(4, "steps", [1] * len(starts))
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise Error(
            f"starts {starts}, ends {ends}, axes {axes} and steps {steps}"
            " must have one length, and no step may be 0"
        )
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps):
        # Unlike Python, ONNX clamps a backward start to the first element.
        size = x.shape[axis]
        key[axis] = slice(max(start, -size), end, max(-size - 1, min(step, size + 1)))
    return x[tuple(key)]


def _slice_node(w: Writer, x: str, slices: Sequence[Sequence[int]], axes: Sequence[int]) -> None:
    starts, ends, steps = zip(*slices)
    w.node("Slice", x, *map(w.constant, (starts, ends, list(axes), steps)))


@exports(Slice)
def _write_slice(w: Writer, op: Slice, node: Node, xs: list[str]) -> Entry:
    def bounds(part: range) -> tuple[int, int, int]:
        if len(part) < 2:
            return (part[0], part[0] + 1, 1) if part else (0, 0, 1)
        return part.start, part.stop if part.stop >= 0 else BEFORE_THE_FIRST, part.step

    slices = [bounds(part) for part in op.ranges]
    _slice_node(w, xs[0], slices, range(len(slices)))
    return "slice", {"slices": slices}


restores("slice")(lambda x, slices: x[tuple(slice(*part) for part in slices)])


@exports(Reverse)
def _write_reverse(w: Writer, op: Reverse, node: Node, xs: list[str]) -> Entry:
    _slice_node(w, xs[0], [(-1, BEFORE_THE_FIRST, -1)] * len(op.dims), op.dims)
    return "reverse", {"dims": op.dims}


@converts("Split")
def _split(node: OnnxNode) -> list[Tensor]:
    x, count = node[0], len(node.outputs)
    axis = node.axis(x.ndim, 0)
    size, sizes = x.shape[axis], node.known_ints(1, "split", [], since=13)
    if node.opset >= 18 and node.integer("num_outputs", count) != count:
        raise Error(f"attribute 'num_outputs' differs from its {count} outputs")
    if not sizes:
        each = -(-size // count)
        sizes = [each] * (count - 1) + [size - each * (count - 1) if node.opset >= 18 else each]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise Error(f"axis {axis} of {x.shape} does not split into {count} parts of sizes {sizes}")
    cuts = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[along(axis, slice(*ends))] for ends in cuts]


@converts("Pad")
def _pad(node: OnnxNode) -> Tensor:
    x, pads = node[0], node.known_ints(1, "pads", since=11)
    mode = node.choice("mode", ("constant", "reflect", "edge", "wrap"))
    axes = _listed_axes(node.known_ints(3, "axes", list(range(x.ndim))), x.ndim)
    fill = filled(x, node.number("value", 0)) if node.opset < 11 else node.optional(2)
    fill = filled(x, 0) if fill is None else ops.reshape(fill, ())
    same_dtype(x, fill)
    if len(pads) != 2 * len(axes):
        raise Error(f"pads {pads} needs two entries for each of {len(axes)} axes")
    kept, widths = [slice(None)] * x.ndim, [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        size = x.shape[axis]
        if (length := before + size + after) < 0:
            raise Error(f"pads {pads} cut more than axis {axis} of {x.shape} has")
        kept[axis] = slice(max(-before, 0), max(size + after, 0))
        head = min(max(before, 0), length)
        widths[axis] = head, length - head - len(range(size)[kept[axis]])
    x = x[tuple(kept)]
    if mode != "constant":
        return ops.pad(x, widths, mode)
    if (value := node.values_of(fill)) is None:
        return _padded_by_tensor(x, widths, fill)
    return ops.pad(x, widths, mode, value.item())


def _padded_by_tensor(x: Tensor, widths: list[tuple[int, int]], fill: Tensor) -> Tensor:
    for axis, width in enumerate(widths):
        if any(width):
            head, tail = (
                ops.broadcast_to(fill, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
                for count in width
            )
            x = ops.concat([head, x, tail], axis)
    return x


@exports(Pad)
def _write_pad(w: Writer, op: Pad, node: Node, xs: list[str]) -> Entry:
    dtype = node.inputs[0].dtype
    wide, fill = common(dtype), np.frombuffer(op.bits, dtype)[0]
    operands = w.constant(flat_pads(op.widths)), w.constant(fill.astype(wide), wide)
    w.cast(w.node("Pad", w.cast(xs[0], dtype, wide), *operands), wide, dtype)
    bits = np.array(fill, dtype.newbyteorder("<")).tobytes().hex()
    return "pad", {"widths": op.widths, "bits": bits}


@restores("pad")
def _restore_pad(x: Tensor, widths: list[list[int]], bits: str) -> Tensor:
    fill = np.frombuffer(bytes.fromhex(bits), x.dtype.newbyteorder("<"))
    return ops.pad(x, widths, constant_values=fill[0])
