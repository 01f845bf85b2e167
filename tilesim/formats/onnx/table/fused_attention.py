"""The attention that ONNX Runtime's optimiser makes of encoders and of GPT-2."""

from __future__ import annotations

import itertools

import numpy as np

from tilesim import ops
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import MICROSOFT, converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import INTEGERS, of_kind, plus, same_dtype
from tilesim.formats.onnx.table.attention import by_head, in_form_of
from tilesim.formats.onnx.table.matrices import product
from tilesim.graph.tensor import Tensor


@converts("Attention", domain=MICROSOFT)
def _attention(node: OnnxNode) -> list[Tensor]:
    for name in ("do_rotary", "past_present_share_buffer"):
        node.only(name, 0)
    node.integer("rotary_embedding_dim", 0)  # it bears only on do_rotary
    x, heads = node[0], node.integer("num_heads")
    projected = plus(product(x, node[1]), node.optional(2))
    sizes = node.ints("qkv_hidden_sizes", [projected.shape[-1] // 3] * 3)
    if len(sizes) != 3 or sum(sizes) != projected.shape[-1]:
        raise Error(f"its weights {node[1].shape} do not split into the hidden sizes {sizes}")
    parts = ops.split(projected, list(itertools.accumulate(sizes[:2])), -1)
    q, k, v = (by_head(each, heads, "num_heads") for each in parts)
    if node.given(4):
        same_dtype(x, node[4])
        k, v = ops.concat([node[4][0], k], 2), ops.concat([node[4][1], v], 2)
    y = in_form_of(x, _attended(node, q, k, v, node.optional(3), node.optional(5)))
    return [y, ops.concat([k[None], v[None]])] if node.wants(1) else [y]


@converts("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(node: OnnxNode) -> list[Tensor]:
    if node[0].ndim != 3 or not node.given(2):
        raise Error("packed queries, keys and values are not supported; give them as three inputs")
    xs, heads = node.first(3), node.integer("num_heads")
    if node.given(3):  # keys and values that come by head have had theirs added
        biases = ops.split(node[3], [xs[0].shape[2], 2 * xs[0].shape[2]])
        xs = [plus(x, bias) if x.ndim == 3 else x for x, bias in zip(xs, biases)]
    q, k, v = (by_head(x, heads, "num_heads") for x in xs)
    if node.given(6) or node.given(7):
        same_dtype(k, v, node[6], node[7])
        k, v = ops.concat([node[6], k], 2), ops.concat([node[7], v], 2)
    past = node[6].shape[2] if node.given(6) else 0
    y = _attended(node, q, k, v, node.optional(4), node.optional(5), past)
    return [in_form_of(node[0], y), k, v]


def _attended(
    node: OnnxNode,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: int | None = None,
) -> Tensor:
    """A mask adds a low number, so a row that is masked whole still attends."""
    low = np.float32(node.number("mask_filter_value", -10_000))
    if mask is not None:
        added = ops.where(_allowed(mask, q.shape[0], k.shape[2]), np.float32(0), low)
        bias = added if bias is None else added + bias
    causal, scale = node.flag("unidirectional"), node.number("scale", 0) or None
    past = k.shape[2] - q.shape[2] if past is None else past
    return ops.attention(q, k, v, bias, causal=causal, scale=scale, past=past)


def _allowed(mask: Tensor, batch: int, keys: int) -> Tensor:
    """[batch, 1, queries or 1, keys]."""
    if of_kind(mask, INTEGERS).ndim == 2:
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        return mask[:, None] > 0
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Error(
            f"its mask has shape {mask.shape}; it must be [batch] of ends, [2 * batch] of ends and"
            " starts, [batch, keys] or [batch, queries, keys]"
        )
    places, bounds = np.arange(keys, dtype=mask.dtype), mask[:, None, None, None]
    before_end = bounds[:batch] > places
    return (
        before_end if mask.size == batch else ops.logical_and(before_end, bounds[batch:] <= places)
    )
