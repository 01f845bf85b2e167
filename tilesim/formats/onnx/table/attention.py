"""Attention, rotary embedding and Einsum."""

from __future__ import annotations

import math
from typing import Any

import onnx

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import BOOL
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import PREVIEW, converts
from tilesim.formats.onnx.graph_builder import single
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import same_dtype, widened
from tilesim.formats.onnx.table.control import bound_names
from tilesim.graph.tensor import Tensor
from tilesim.ops.transformers.attention import STAGES, by_shared_heads, check_shapes

HEADS_AND_POSITIONS = 0, 2, 1, 3


@converts("Einsum")
def _einsum(node: OnnxNode) -> Tensor:
    same_dtype(*node.variadic())
    equation = node.attribute("equation", "STRING").decode(errors="replace")
    return ops.einsum(equation, *node.variadic())


def by_head(x: Tensor, heads: int, attribute: str) -> Tensor:
    """[batch, positions, heads * features] as [batch, heads, positions, features]."""
    if x.ndim == 4 and heads in (0, x.shape[1]):
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise Error(f"{x.name!r} {x.shape} does not split into heads with {attribute} = {heads}")
    split = ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return ops.transpose(split, HEADS_AND_POSITIONS)


def in_form_of(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim == 4:
        return y
    joined = (*x.shape[:2], y.shape[1] * y.shape[3])
    return ops.reshape(ops.transpose(y, HEADS_AND_POSITIONS), joined)


def _mask(node: OnnxNode, keys: int) -> Tensor | None:
    """One that is too short shuts out the last keys. In opset 23, a size of 1 broadcasts."""
    mask = node.optional(3)
    if mask is None:
        return None
    if mask.dtype.kind in "iu":
        mask = ops.cast(mask, node[0].dtype)
    if not mask.ndim or mask.shape[-1] >= keys or (mask.shape[-1] == 1 and node.opset < 24):
        return mask
    widths = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    return ops.pad(mask, widths, constant_values=False if mask.dtype == BOOL else -math.inf)


@converts("Attention")
def _attention(node: OnnxNode) -> list[Tensor]:
    q = by_head(node[0], node.integer("q_num_heads", 0), "q_num_heads")
    heads, past = node.integer("kv_num_heads", 0), 0
    k, v = (by_head(node[position], heads, "kv_num_heads") for position in (1, 2))
    if node.given(4) or node.given(5):
        same_dtype(k, v, node[4], node[5])
        k, v = ops.concat([node[4], k], 2), ops.concat([node[5], v], 2)
        past = node[4].shape[2]
    ends = [node.integer(f"{side}_window_size", -1) for side in ("left", "right")]
    keywords: dict[str, Any] = {
        "causal": node.flag("is_causal"),
        "scale": node.number("scale") if node.has("scale") else None,
        "softcap": node.number("softcap", 0),
        "past": past,
        "lengths": node.optional(6),
        "window": [None if end == -1 else end for end in ends],
    }
    node.integer("softmax_precision", onnx.TensorProto.FLOAT)  # its sums are always in float32
    mode = limits.integer(node.integer("qk_matmul_output_mode", 0), "qk_matmul_output_mode", 0, 3)
    mask = _mask(node, k.shape[2])
    if not node.wants(3):
        return [in_form_of(node[0], ops.attention(q, k, v, mask, **keywords)), k, v]
    y, scores = ops.attention_with_scores(q, k, v, mask, stage=STAGES[mode], **keywords)
    return [in_form_of(node[0], y), k, v, scores]


@converts("FlexAttention", domain=PREVIEW)
def _flex_attention(node: OnnxNode) -> Tensor:
    q, k, v = node.first(3)
    check_shapes(q, k, v)
    node.only("softmax_precision", int(onnx.TensorProto.FLOAT))
    scaled = q * node.number("scale", max(q.shape[3], 1) ** -0.5)
    scores = widened(by_shared_heads(scaled, ops.transpose(k, (0, 1, 3, 2))))
    weights = _modified(node, "prob_mod", ops.softmax(_modified(node, "score_mod", scores)))
    return by_shared_heads(ops.cast(weights, v.dtype), v)


def _modified(node: OnnxNode, attribute: str, x: Tensor) -> Tensor:
    if not node.has(attribute):
        return x
    body = node.attribute(attribute, "GRAPH")
    results = node.around.inline(body, bound_names(node, body, [x]))
    ys = [node.around.building.tensor(single(each, attribute)) for each in results]
    if [y.spec for y in ys] != [x.spec]:
        raise Error(f"its {attribute} must give one tensor, {x.dtype} of shape {x.shape}")
    return ys[0]


@converts("RotaryEmbedding")
def _rotary_embedding(node: OnnxNode) -> Tensor:
    x, cos, sin = by_head(node[0], node.integer("num_heads", 0), "num_heads"), node[1], node[2]
    turning = node.integer("rotary_embedding_dim", 0) or x.shape[3]
    if cos.shape[-1:] != (turning // 2,):
        raise Error(f"cos_cache {cos.shape} needs a last axis of half of {turning} features")
    if node.given(3):
        cos, sin = ops.gather(cos, node[3]), ops.gather(sin, node[3])
    return in_form_of(node[0], ops.rotary_embedding(x, cos, sin, node.flag("interleaved")))
