"""Converters of the ops that make constants, or move elements without changing them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tilesim import limits, ops
from tilesim.dtypes import FLOAT, INT64
from tilesim.errors import Error
from tilesim.formats.onnx import values
from tilesim.formats.onnx.node import OnnxNode, converts
from tilesim.formats.onnx.values import Constant, Value
from tilesim.ops.views.axes import distinct_axes
from tilesim.ops.views.slicing import along

LONGEST_RANGE = 2**24


@converts("Constant")
def _constant(node: OnnxNode) -> Value:
    for kind, dtype in (("FLOAT", FLOAT), ("FLOATS", FLOAT), ("INT", INT64), ("INTS", INT64)):
        if node.has(name := f"value_{kind.lower()}"):
            return Constant(node.graph, np.array(node.attribute(name, kind), dtype))
    if not node.has("value"):
        node.refuse_unread()
    return Constant(node.graph, node.array("value"))


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Value:
    value = node.array("value").reshape(()) if node.has("value") else np.zeros((), FLOAT)
    shape = limits.checked_shape(node.known_ints(0, "shape"))
    return Constant(node.graph, np.broadcast_to(value, shape))


@converts("Shape")
def _shape(node: OnnxNode) -> Value:
    part = slice(node.integer("start", 0), node.integer("end", node[0].ndim))
    return Constant(node.graph, np.array(node[0].shape[part], INT64))


@converts("Size")
def _size(node: OnnxNode) -> Value:
    return Constant(node.graph, np.array(node[0].size, INT64))


@converts("Range")
def _range(node: OnnxNode) -> Value:
    roles = enumerate(("start", "limit", "delta"))
    start, limit, delta = (node.known(position, role).item() for position, role in roles)
    dtype = values.same_dtype(node[0], node[1], node[2])
    node.integer("stash_type", 1)  # the steps below are at least as precise as it can ask
    if not delta:
        raise Error("its delta is 0")
    count = (
        -((start - limit) // delta) if dtype.kind in "iu" else math.ceil((limit - start) / delta)
    )
    limits.integer(count, "the length of a range", most=LONGEST_RANGE)
    return Constant(node.graph, (start + np.arange(max(count, 0)) * delta).astype(dtype))


@converts("Identity")
def _identity(node: OnnxNode) -> Value:
    return node[0]


@converts("Transpose")
def _transpose(node: OnnxNode) -> Value:
    return values.transpose(node[0], node.ints("perm", None))


@converts("Reshape")
def _reshape(node: OnnxNode) -> Value:
    x, shape = node[0], node.known_ints(1, "shape")
    if not node.flag("allowzero"):
        if 0 in shape[x.ndim :]:
            raise Error(f"a 0 in the shape {shape} copies an axis that {x.shape} does not have")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return values.reshape(x, limits.integers(shape, "the shape", least=-1))


@converts("Flatten")
def _flatten(node: OnnxNode) -> Value:
    x = node[0]
    axis = limits.integer(node.integer("axis", 1), "attribute 'axis'", -x.ndim, x.ndim)
    return values.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> Value:
    x = node[0]
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = distinct_axes("axes", node.known_ints(1, "axes", [], since=13) or ones, x.ndim)
    if not set(axes) <= set(ones):
        raise Error(f"axes {list(axes)} of {x.name!r} {x.shape} must have size 1")
    return values.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Value:
    x, given = node[0], node.known_ints(1, "axes", since=13)
    rank, sizes = x.ndim + len(given), iter(x.shape)
    axes = distinct_axes("axes", given, rank)
    return values.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Expand")
def _expand(node: OnnxNode) -> Value:
    shape = limits.checked_shape(node.known_ints(1, "shape"))
    return values.broadcast(node[0], np.broadcast_shapes(node[0].shape, shape))


@converts("Tile")
def _tile(node: OnnxNode) -> Value:
    x, repeats = node[0], limits.integers(node.known_ints(1, "repeats"), "repeats", 0)
    if len(repeats) != x.ndim:
        raise Error(f"repeats {repeats} needs one entry for each axis of {x.shape}")
    for axis, count in enumerate(repeats):
        if count != 1:
            outer, (size, *inner) = x.shape[:axis], x.shape[axis:]
            x = values.reshape(x, (*outer, 1, size, *inner))
            x = values.broadcast(x, (*outer, count, size, *inner))
            x = values.reshape(x, (*outer, count * size, *inner))
    return x


@converts("Concat")
def _concat(node: OnnxNode) -> Value:
    return values.concat(node.variadic(), node.axis(node[0].ndim))


def _listed_axes(axes: list[int], rank: int) -> list[int]:
    """Checked and counted from 0, in the order given."""
    distinct_axes("axes", axes, rank)
    return [axis % rank for axis in axes]


@converts("Slice")
def _slice(node: OnnxNode) -> Value:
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
    return values.index(x, tuple(key))


@converts("Split")
def _split(node: OnnxNode) -> list[Value]:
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
    return [values.index(x, along(axis, slice(*ends))) for ends in cuts]


@converts("Gather")
def _gather(node: OnnxNode) -> Value:
    x, index = node[0], node[1]
    axis = node.axis(x.ndim, 0)
    rows, shape = x.shape[axis], (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if isinstance(index, Constant) and index.size and index.dtype.kind in "iu":
        for extreme in (index.distinct.min(), index.distinct.max()):
            limits.integer(extreme, f"an index into axis {axis} of {x.shape}", -rows, rows - 1)
        if index.size == 1:  # a view, which costs nothing
            return values.reshape(values.index(x, along(axis, index.array.item())), shape)
    if arrays := values.foldable([x, index], max(math.prod(shape), index.size)):
        # `numpy.take` would first expand a table that only repeats.
        return Constant(node.graph, arrays[0][along(axis, arrays[1])])
    return ops.gather(node.tensor(0), node.tensor(1), axis)


@converts("ScatterND")
def _scatter_nd(node: OnnxNode) -> Value:
    x, index, updates = node[0], node[1], node[2]
    if node.attribute("reduction", "STRING", b"none") != b"add":
        raise Error("attribute 'reduction' is supported only as 'add'")
    if not x.ndim or index.shape[-1:] != (1,) or updates.shape != index.shape[:-1] + x.shape[1:]:
        raise Error(
            f"indices {index.shape} and updates {updates.shape} must name and fill"
            f" whole rows of {x.shape}; other forms are not supported"
        )
    rows = values.tensor(values.reshape(updates, (index.size, *x.shape[1:])))
    sums = ops.scatter_add(rows, values.tensor(values.reshape(index, (index.size,))), x.shape[0])
    return values.apply("add", x, sums)


@converts("Pad")
def _pad(node: OnnxNode) -> Value:
    x, pads = node[0], node.known_ints(1, "pads", since=11)
    mode = node.choice("mode", ("constant", "reflect", "edge", "wrap"))
    axes = _listed_axes(node.known_ints(3, "axes", list(range(x.ndim))), x.ndim)
    fill = values.filled(x, node.number("value", 0)) if node.opset < 11 else node.optional(2)
    fill = values.filled(x, 0) if fill is None else values.reshape(fill, ())
    values.same_dtype(x, fill)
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
    return _padded(values.index(x, tuple(kept)), widths, mode, fill)


def _padded(x: Value, widths: list[tuple[int, int]], mode: str, fill: Value) -> Value:
    shape = limits.checked_shape([size + sum(width) for size, width in zip(x.shape, widths)])
    if shape == x.shape:
        return x
    if mode != "constant":
        if arrays := values.foldable([x], math.prod(shape)):
            return Constant(x.graph, np.pad(arrays[0], widths, mode))  # type: ignore[call-overload]
        return ops.pad(values.tensor(x), widths, mode)
    if isinstance(fill, Constant) and not values.foldable([x], math.prod(shape)):
        return ops.pad(values.tensor(x), widths, mode, fill.array.item())
    for axis, width in enumerate(widths):
        if any(width):
            head, tail = (
                values.broadcast(fill, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
                for count in width
            )
            x = values.concat([head, x, tail], axis)
    return x
