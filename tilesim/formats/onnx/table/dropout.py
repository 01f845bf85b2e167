"""Dropout."""

from __future__ import annotations

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL, FLOAT, Array
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.dropout_masks import LARGEST_SEED, Dropout
from tilesim.ops.views.axes import zeros_like


@converts("Dropout")
def _dropout(node: OnnxNode) -> list[Tensor | Array]:
    x = node[0]
    node.optional(1)  # the ratio bears only on training, as does its old attribute
    node.number("ratio", 0)
    seed = node.integer("seed") & LARGEST_SEED if node.has("seed") else None
    is_training = node.given(2) and node.known(2, "training_mode").any()
    rate = node.known(1, "ratio") if is_training and node.given(1) else np.array(0.5)
    if rate.size != 1:
        raise Error(f"its ratio must be one number, found shape {rate.shape}")
    y = ops.dropout(x, rate.item(), seed) if is_training else x
    if y is x:
        return [x, np.broadcast_to(np.ones((), bool if node.opset >= 10 else x.dtype), x.shape)]
    if not node.wants(1):
        return [y]
    assert y.producer is not None
    _, step = y.producer.inputs
    return [y, ops.cast(y.producer.op(zeros_like(x) + 1, step), BOOL)]


@exports(Dropout)
def _write_dropout(w: Writer, op: Dropout, node: Node, xs: list[str]) -> Entry:
    w.node("Dropout", xs[0], w.constant(op.rate, FLOAT), w.constant(True, BOOL), seed=op.seed)
    return "dropout_at", {"rate": op.rate, "seed": op.seed}


restores("dropout_at")(lambda x, step, rate, seed: ops.dropout(x, rate, seed, step))
