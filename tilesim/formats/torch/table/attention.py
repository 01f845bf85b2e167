"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import BOOL
from tilesim.formats.torch.call import Call, converts
from tilesim.graph.tensor import Tensor


@converts("scaled_dot_product_attention")
def _attention(
    c: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    rank = max(x.ndim for x in (q, k, v))
    batch = np.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    own_heads = [math.prod(x.shape[-3:-2]) for x in (q, k, v)]
    heads, shared_heads = max(own_heads), max(own_heads[1:])
    q = _with_rank_4(c.tensor(q), batch, heads)
    k, v = (_with_rank_4(c.tensor(x), batch, shared_heads) for x in (k, v))
    if mask is not None and _changes_nothing(c, mask):
        mask = None
    elif mask is not None and mask.ndim > 3 and len(batch) > 1:
        mask = _with_rank_4(mask, batch, mask.shape[-3])
    settings: dict[str, Any] = {"causal": is_causal, "scale": scale}
    if dropout:
        _, weights = ops.attention_with_scores(q, k, v, mask, **settings)
        grouped = ops.reshape(ops.dropout(weights, dropout), (*k.shape[:2], -1, k.shape[2]))
        y = grouped @ v
    else:
        y = ops.attention(q, k, v, mask, **settings)
    return ops.reshape(y, (*batch, heads, q.shape[2], v.shape[3])[-rank:])


def _with_rank_4(x: Tensor, batch: tuple[int, ...], heads: int) -> Tensor:
    last = heads, *x.shape[-2:]
    return ops.reshape(ops.broadcast_to(x, (*batch, *last)), (math.prod(batch), *last))


def _changes_nothing(c: Call, mask: Tensor) -> bool:
    """Under export, Transformers makes a mask even when it is given none."""
    known = c.if_fixed(mask)
    return known is not None and bool(known.all() if mask.dtype == BOOL else not known.any())
