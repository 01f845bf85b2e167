"""Random numbers. They follow ONNX's distributions, which prescribe no generator."""

from __future__ import annotations

import numpy as np
import onnx

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, DType
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import widened
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.random_numbers import Draw, draw


def _drawn(node: OnnxNode, shape: Shape, normal: bool = False) -> Tensor:
    """ONNX's seed is a float, whose bits serve."""
    seed = int(np.float32(node.number("seed")).view(np.uint32)) if node.has("seed") else None
    return draw(node.graph, shape, normal, seed)


def _dtype_like(node: OnnxNode) -> DType:
    own = node.spec(0).dtype
    return node.dtype("dtype") if node.has("dtype") else own


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(node: OnnxNode) -> Tensor:
    if node.op_type.endswith("Like"):
        shape, dtype = node.spec(0).shape, _dtype_like(node)
    else:
        shape, dtype = node.ints("shape"), node.dtype("dtype", onnx.TensorProto.FLOAT)
    if dtype.kind != "f":
        raise Error(f"its result would be {dtype}; give a float type as the attribute 'dtype'")
    if normal := "Normal" in node.op_type:
        offset, factor = node.number("mean", 0), node.number("scale", 1)
    else:
        offset = node.number("low", 0)
        factor = node.number("high", 1) - offset
    y = _drawn(node, shape, normal)
    return ops.cast(y if (factor, offset) == (1, 0) else ops.multiply_add(y, factor, offset), dtype)


@converts("Bernoulli")
def _bernoulli(node: OnnxNode) -> Tensor:
    return ops.cast(_drawn(node, node[0].shape) < widened(node[0]), _dtype_like(node))


@converts("Multinomial")
def _multinomial(node: OnnxNode) -> Tensor:
    """Under Gumbel noise, each logit is the largest with its own probability."""
    logits = widened(node[0])
    if logits.ndim != 2:
        raise Error(f"its input has shape {logits.shape}; it must be [batch, classes]")
    samples = limits.integer(node.integer("sample_size", 1), "sample_size", 1)
    noise = ops.log(-ops.log(_drawn(node, (logits.shape[0], samples, logits.shape[1]))))
    picks = ops.argmax(logits[:, None] - noise, -1)
    return ops.cast(picks, node.dtype("dtype", onnx.TensorProto.INT32))


@exports(Draw)
def _write_draw(w: Writer, op: Draw, node: Node, xs: list[str]) -> Entry:
    op_type = "RandomNormalLike" if op.normal else "RandomUniformLike"
    seed = float(hash((op.seed, op.stream)) % 2**24)  # which a float32 holds
    w.node(op_type, w.filled(0, op.shape, FLOAT), seed=seed)
    return "draw", {"shape": op.shape, "normal": op.normal, "seed": op.seed, "stream": op.stream}


@restores("draw")
def _restore_draw(step: Tensor, shape: list[int], normal: bool, seed: int, stream: int) -> Tensor:
    stream = limits.integer(stream, "the stream", 0, 2**31)
    return Draw(limits.checked_shape(shape), bool(normal), seed, stream)(step)
