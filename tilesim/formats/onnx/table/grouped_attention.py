"""ONNX Runtime's ops for decoders: attention with a cache and shared heads, and the rotation."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import MICROSOFT, converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import INTEGERS, fitting, of_kind, same_dtype
from tilesim.formats.onnx.table.attention import by_head, in_form_of
from tilesim.formats.onnx.table.caches import written
from tilesim.formats.onnx.table.gathers import known_integer
from tilesim.graph.tensor import Tensor
from tilesim.ops.operands import as_tensor

# The positions of GroupQueryAttention's inputs.
QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_PLACES, TOTAL, COS, SIN, PLACES = range(10)
BIAS, SINKS, QUERY_NORM, KEY_NORM = 10, 11, 14, 15


@converts("RotaryEmbedding", domain=MICROSOFT)
def _rotary_embedding(node: OnnxNode) -> Tensor:
    x, places, cos, sin = node.first(4)
    node.only("is_packed_batching", 0)
    node.only("scale", 1.0)
    turning = node.integer("rotary_embedding_dim", 0) or 2 * cos.shape[-1]
    if cos.ndim != 2 or not 0 < turning <= 2 * cos.shape[1]:
        raise Error(f"cos_cache {cos.shape} must be [positions, half of {turning} features]")
    heads = node.integer("num_heads", 0) or (x.shape[2] // turning if x.ndim == 3 else 0)
    split = by_head(x, heads, "num_heads")
    if places.ndim < 2:  # the place of the first
        places = _counted_from(ops.reshape(places, (1,)), split.shape[2])
    cos, sin = (ops.gather(each[:, : turning // 2], places) for each in (cos, sin))
    return in_form_of(x, ops.rotary_embedding(split, cos, sin, node.flag("interleaved")))


def _counted_from(starts: Tensor, count: int) -> Tensor:
    """[batch, count]."""
    return starts[:, None] + np.arange(count, dtype=starts.dtype) if count > 1 else starts[:, None]


@converts("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(node: OnnxNode) -> list[Tensor]:
    for name in ("sliding_window_cache", "qk_output", "kv_cache_bit_width"):
        node.only(name, 0)
    for name in ("k_quant_type", "v_quant_type"):
        node.choice(name, ["NONE"])
    q, k, v = _heads(node)
    span = _span(node, q.shape[0], q.shape[2])
    q, k = _rotated(node, _normalized(node, q, k), span)
    keys, values = _present(node, PAST_KEY, k, span), _present(node, PAST_VALUE, v, span)
    if span.starts is not None:
        k, v = keys[:, :, : span.total], values[:, :, : span.total]
    return [in_form_of(node[QUERY], _attended(node, q, k, v, span)), keys, values]


class _Span(NamedTuple):
    """Where the new tokens lie. A first prompt starts at 0, and may be padded on the right."""

    total: int  # no sample is longer
    lengths: Tensor | None = None  # each sample's, with the new tokens, unless in a first prompt
    starts: Tensor | None = None  # likewise, without them
    unpadded: Tensor | None = None  # [batch, tokens], for a first prompt that may be padded


def _span(node: OnnxNode, batch: int, count: int) -> _Span:
    total = known_integer(node, TOTAL, "total_sequence_length")
    limits.integer(total, "its total_sequence_length", count)
    last = ops.reshape(of_kind(node[LAST_PLACES], INTEGERS), (-1,))
    if last.size != batch:
        raise Error(f"seqlens_k has {last.size} entries, and the batch {batch} samples")
    if total > count:
        return _Span(total, last + 1, last if count == 1 else last - (count - 1))
    if (known := node.values_of(last)) is not None and (known == count - 1).all():
        return _Span(total)
    return _Span(total, unpadded=last[:, None] >= np.arange(count, dtype=last.dtype))


def _heads(node: OnnxNode) -> list[Tensor]:
    heads, shared = (
        limits.integer(node.integer(name), name, 1) for name in ("num_heads", "kv_num_heads")
    )
    if not node.given(KEY):
        packed = by_head(node[QUERY], heads + 2 * shared, "num_heads + 2 * kv_num_heads")
        return ops.split(packed, [heads, heads + shared], 1)
    q = by_head(node[QUERY], heads, "num_heads")
    k, v = (by_head(node[each], shared, "kv_num_heads") for each in (KEY, VALUE))
    if not q.shape[2] == k.shape[2] == v.shape[2]:
        raise Error("its query, key and value must have one length")
    return [q, k, v]


def _normalized(node: OnnxNode, q: Tensor, k: Tensor) -> list[Tensor]:
    both = node.number("qk_norm_epsilon", 1e-6)
    for_q, for_k = (node.number(f"{each}_norm_epsilon", both) for each in "qk")
    if not node.given(QUERY_NORM):
        return [q, k]
    return [
        ops.rms_norm(q, node[QUERY_NORM], -1, for_q),
        ops.rms_norm(k, node[KEY_NORM], -1, for_k),
    ]


def _rotated(node: OnnxNode, xs: list[Tensor], span: _Span) -> list[Tensor]:
    interleaved, count = node.flag("rotary_interleaved"), xs[0].shape[2]
    cos, sin, places = (node.optional(each) for each in (COS, SIN, PLACES))
    if not node.flag("do_rotary"):
        return xs
    if cos is None or sin is None:
        raise Error("do_rotary needs the inputs cos_cache and sin_cache")
    if span.starts is not None:
        places = _counted_from(span.starts, count) if places is None else places
    elif places is not None:  # of a first prompt's, ONNX Runtime reads only the first
        places = _counted_from(ops.reshape(places, (-1,))[:1], count)
    cos, sin = (each[:count] if places is None else ops.gather(each, places) for each in (cos, sin))
    return [ops.rotary_embedding(x, cos, sin, interleaved) for x in xs]


def _present(node: OnnxNode, position: int, new: Tensor, span: _Span) -> Tensor:
    """Each sample's past, then `new`, then zeros up to the longer of the past and the total."""
    past, starts, total = node.optional(position), span.starts, span.total
    past = new[:, :, :0] if past is None else past
    same_dtype(past, new)
    if past.shape[:2] + past.shape[3:] != new.shape[:2] + new.shape[3:]:
        raise Error(f"its past {past.name!r} {past.shape} does not suit new entries {new.shape}")
    length = max(past.shape[2], total)

    def filled_up(x: Tensor) -> Tensor:
        return ops.pad(x, [(0, 0), (0, 0), (0, length - x.shape[2]), (0, 0)])

    if starts is None:
        return filled_up(new)
    if (known := node.values_of(starts)) is not None and known.min() == known.max():
        most = min(past.shape[2], total - new.shape[2])
        start = limits.integer(known.min(), "the past length that seqlens_k gives", 0, most)
        return filled_up(ops.concat([past[:, :, :start], new], 2))
    places = as_tensor(node.graph, "places", np.arange(past.shape[2], dtype=starts.dtype)[:, None])
    kept = ops.where(places < starts[:, None, None, None], past, 0)
    return written(node, filled_up(kept), new, starts, 2)


def _attended(node: OnnxNode, q: Tensor, k: Tensor, v: Tensor, span: _Span) -> Tensor:
    window = node.integer("local_window_size", -1)
    keywords: dict[str, Any] = {
        "causal": node.flag("causal", True),
        "scale": node.number("scale", 0) or None,
        "softcap": node.number("softcap", 0),
        "lengths": span.lengths,
        "window": (None if window == -1 else limits.integer(window, "its window", 1) - 1, None),
    }
    bias, is_smooth = node.optional(BIAS), node.integer("smooth_softmax", 0) == 1
    if bias is not None:
        bias = bias[..., : k.shape[2]]
    if span.unpadded is not None:
        allowed = span.unpadded[:, None, None]
        bias = allowed if bias is None else ops.where(allowed, bias, -math.inf)
    if not is_smooth and not node.given(SINKS):
        return ops.attention(q, k, v, bias, **keywords)
    # A sink is one more score in each softmax, whose value is zero.
    y, scores = ops.attention_with_scores(q, k, v, bias, stage="masked", **keywords)
    excess = ops.logsumexp(scores, -1, keepdims=True)
    if node.given(SINKS):
        excess = excess - fitting(node[SINKS], "head_sink", q.shape[1:2])[:, None, None]
    return y * ops.cast(ops.sigmoid(excess), y.dtype)
