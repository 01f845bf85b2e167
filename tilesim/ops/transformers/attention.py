"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import BOOL, FLOAT, HALF, INT32
from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.elementwise.logic import logical_and
from tilesim.ops.elementwise.transcendental import tanh
from tilesim.ops.normalization.softmax import softmax
from tilesim.ops.operands import as_tensor, require_float, require_rank
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import broadcast_to, expand_dims, reshape, transpose
from tilesim.ops.windows.matrices import matmul

__all__ = ["attention", "attention_with_scores"]

STAGES = ("scaled", "capped", "masked", "softmax")
FIRST_MASK = 3  # of the op's inputs
ABSORBING = -(2.0**28)  # added to so low a float32, scores are rounded away
FARTHEST = 2**30  # so that positions add up in int32


@dataclass(frozen=True)
class Attention(Composite):
    """It takes queries, keys and values, then the mask and the keys' lengths if it has them."""

    scale: float
    softcap: float
    past: int
    behind: int | None  # how far a query sees from its own position
    ahead: int | None
    has_mask: bool
    has_lengths: bool
    stage: str | None  # of the scores that are a second output

    def infer(self, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> list[Spec]:
        y, scores = (Spec((*q.shape[:3], size), q.dtype) for size in (v.shape[3], k.shape[2]))
        return [y, scores] if self.stage else [y]

    def expand(self, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> list[Tensor]:
        # Scaling comes first, or a product could overflow float16 although its score does not.
        factor = self.scale / self.softcap if self.softcap else self.scale
        scaled = q * factor
        if self.has_mask and masks[0].dtype == FLOAT != q.dtype and not self.stage:
            scaled = _without_absorbed_rows(scaled, masks[0])
        products = by_shared_heads(scaled, transpose(k, (0, 1, 3, 2)))
        capped = tanh(products) * self.softcap if self.softcap else products
        bias = self._bias(q, k, masks)
        shut = None
        if bias is None or not bias.size:
            weights = softmax(capped)
        elif masks or self.behind is not None:
            usable, shut = _without_shut_rows(bias, q)
            weights = softmax(capped + usable)
        else:
            weights = softmax(capped + bias)
        y = by_shared_heads(weights, v)
        outputs = [y if shut is None else where(shut, 0, y)]
        if self.stage == "scaled":
            outputs.append(products * self.softcap if self.softcap else products)
        elif self.stage == "capped":
            outputs.append(capped)
        elif self.stage == "masked":
            outputs.append(capped if bias is None else capped + cast(bias, q.dtype))
        elif self.stage == "softmax":
            outputs.append(weights if shut is None else where(shut, 0, weights))
        return outputs

    def _bias(self, q: Tensor, k: Tensor, masks: Sequence[Tensor]) -> Tensor | None:
        """All masks as one that is added to the scores. It is as small as broadcasting allows."""
        allowed = self._in_reach(q, k, masks[-1] if self.has_lengths else None)
        added = None
        if self.has_mask and masks[0].dtype == BOOL:
            allowed.append(masks[0])
        elif self.has_mask:
            added = masks[0]
        if not allowed:
            return added
        if added is None:
            added = as_tensor(q.graph, self.name, 0, q.dtype)
        return where(functools.reduce(logical_and, allowed), added, -math.inf)

    def _in_reach(self, q: Tensor, k: Tensor, lengths: Tensor | None) -> list[Tensor]:
        """The conditions that positions put on a query and a key."""
        if lengths is None and self.behind is None and self.ahead is None:
            return []
        queries = np.arange(q.shape[2], dtype=INT32)[:, None]
        keys = as_tensor(q.graph, self.name, np.arange(k.shape[2], dtype=INT32))
        if lengths is None:
            allowed, own = [], queries + self.past
        else:
            ends = reshape(cast(lengths, INT32), (*lengths.shape, 1, 1, 1))
            allowed, own = [keys < ends], ends + (queries - len(queries))
        if self.behind is not None:
            allowed.append(keys >= own - self.behind)
        if self.ahead is not None:
            allowed.append(keys <= own + self.ahead)
        return allowed


def by_shared_heads(a: Tensor, b: Tensor) -> Tensor:
    """A matmul in which several heads of `a` share each of `b`, which is not repeated."""
    batch, heads, rows, inner = a.shape
    if heads == b.shape[1]:
        return matmul(a, b)
    grouped = reshape(a, (batch, b.shape[1], heads // b.shape[1], rows, inner))
    return reshape(matmul(grouped, expand_dims(b, 2)), (batch, heads, rows, b.shape[3]))


def _without_absorbed_rows(q: Tensor, mask: Tensor) -> Tensor:
    """In float32, a row that is masked whole attends to all its keys alike."""
    highest = reduce.max(broadcast_to(mask, mask.shape or (1,)), -1, keepdims=True)
    return where(highest < ABSORBING, 0, q)


def _without_shut_rows(bias: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """A bias under which no row's softmax is NaN, and which rows allowed no key."""
    bias = broadcast_to(bias, bias.shape or (1,))
    highest = reduce.max(bias, -1, keepdims=True)
    shut = equal(highest, -math.inf)
    if q.dtype == HALF:  # a row of very low numbers would overflow once the scores are added
        bias = bias - highest
    return cast(where(shut, 0, bias), q.dtype), shut


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float = 0,
    past: int = 0,
    lengths: Any = None,
    window: Sequence[int | None] = (None, None),
) -> Tensor:
    """softmax(q @ k.T * scale + mask) @ v, for tensors [batch, heads, positions, features].

    The first query is at the position of key number `past`. With `lengths`, each sample has only
    that many keys, and its last query is at the last of them.
    """
    return _attend(q, k, v, mask, None, causal, scale, softcap, past, lengths, window)[0]


def attention_with_scores(
    q: Tensor, k: Tensor, v: Tensor, mask: Any = None, *, stage: str = "softmax", **keywords: Any
) -> tuple[Tensor, ...]:
    """`attention`, and its scores [batch, heads, queries, keys] at one stage."""
    if not isinstance(stage, str) or stage not in STAGES:
        raise unknown("attention stage", stage, STAGES)
    return _attend(q, k, v, mask, stage, **(attention.__kwdefaults__ or {}) | keywords)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    stage: str | None,
    causal: bool,
    scale: float | None,
    softcap: float,
    past: int,
    lengths: Any,
    window: Sequence[int | None],
) -> tuple[Tensor, ...]:
    name = "attention"
    graph = graph_of(name, q, k, v, mask, lengths)
    q, k, v = (as_tensor(graph, name, each) for each in (q, k, v))
    check_shapes(q, k, v)
    masks = []
    if mask is not None:
        masks.append(_checked_mask(as_tensor(graph, name, mask), (*q.shape[:3], k.shape[2])))
    if lengths is not None:
        masks.append(lengths := as_tensor(graph, name, lengths))
        if lengths.dtype.kind not in "iu" or lengths.shape != q.shape[:1] or past:
            raise Error(
                f"{name}: lengths {lengths!r} must be integers of shape {q.shape[:1]}, with past=0"
            )
    if not isinstance(window, list | tuple) or len(window) != 2:
        raise Error(f"{name}: window must be (behind, ahead), found {window!r}")
    behind, ahead = (
        None if end is None else min(limits.integer(end, f"{name}: the window", 0), FARTHEST)
        for end in window
    )
    if not 0 <= (softcap := limits.real(softcap, f"{name}: softcap")) < math.inf:
        raise Error(f"{name}: softcap must be positive, or 0 for none, found {softcap}")
    op = Attention(
        max(q.shape[3], 1) ** -0.5 if scale is None else limits.real(scale, f"{name}: scale"),
        softcap,
        limits.integer(past, f"{name}: past", 0, k.shape[2]),
        behind,
        0 if causal else ahead,
        mask is not None,
        lengths is not None,
        stage,
    )
    return op.apply(q, k, v, *masks)


def check_shapes(q: Tensor, k: Tensor, v: Tensor) -> None:
    require_float("attention", q=q, k=k, v=v)
    for role, each in (("q", q), ("k", k), ("v", v)):
        require_rank("attention", role, each, "batch, heads, positions, features")
    what = f"attention: q {q.name!r} {q.shape}, k {k.name!r} {k.shape} and v {v.name!r} {v.shape}"
    if k.shape[:3] != v.shape[:3]:
        raise Error(f"{what}: k and v must agree in batch, heads and positions")
    if (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise Error(f"{what}: q and k must agree in batch and features")
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise Error(f"{what}: the heads of k must divide those of q")


def _checked_mask(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    if mask.ndim > 4 or any(n not in (1, m) for n, m in zip(mask.shape[::-1], scores[::-1])):
        raise Error(f"attention: mask {mask.name!r} {mask.shape} does not broadcast to {scores}")
    if mask.dtype not in (BOOL, HALF, FLOAT):
        raise Error(f"attention: mask {mask.name!r} is {mask.dtype}; it must be bool or a float")
    return mask
