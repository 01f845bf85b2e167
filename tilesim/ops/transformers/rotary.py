"""Rotary position embedding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.arithmetic import multiply_add
from tilesim.ops.operands import as_tensor, require_float, require_rank, tensor
from tilesim.ops.views.axes import reshape, reverse
from tilesim.ops.views.slices import concat


@dataclass(frozen=True)
class RotaryEmbedding(Composite):
    interleaved: bool

    def infer(self, x: Tensor, cos: Tensor, sin: Tensor) -> Spec:
        return x.spec

    def expand(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """(a, b) becomes (a, b) * cos + (b, a) * (-sin, sin)."""
        *samples, positions, angles = cos.shape
        within_pair = 4 if self.interleaved else 3

        def paired(each: Tensor, outer: tuple[int, ...], members: int) -> Tensor:
            inner = (angles, members) if self.interleaved else (members, angles)
            return reshape(each, (*outer, *inner))

        turning, rest = x[..., : 2 * angles], x[..., 2 * angles :]
        pairs = paired(turning, x.shape[:3], 2)
        cos, sin = (paired(each, (*(samples or [1]), 1, positions), 1) for each in (cos, sin))
        with x.graph.folding():
            signed = concat([-sin, sin], within_pair)
        turned = multiply_add(pairs, cos, reverse(pairs, [within_pair]) * signed)
        turned = reshape(turned, turning.shape)
        return concat([turned, rest], 3) if rest.size else turned


def rotary_embedding(x: Tensor, cos: Any, sin: Any, interleaved: bool = False) -> Tensor:
    """Turn pairs of the first features of `x` [batch, heads, positions, features].

    `cos` and `sin` are [positions, pairs] or [batch, positions, pairs]. Feature `i` pairs with
    `i + pairs`, or with its neighbour if `interleaved`.
    """
    name = "rotary_embedding"
    require_rank(name, "x", tensor(name, x), "batch, heads, positions, features")
    cos, sin = (as_tensor(graph_of(name, x, each), name, each, x.dtype) for each in (cos, sin))
    require_float(name, x=x, cos=cos, sin=sin)
    batch, _, positions, features = x.shape
    suitable = (positions,), (1, positions), (batch, positions)
    if cos.shape != sin.shape or cos.shape[:-1] not in suitable or 2 * cos.shape[-1] > features:
        raise Error(
            f"{name}: for {x.name!r} {x.shape}, cos {cos.shape} and sin {sin.shape} must both be"
            f" [{positions}, pairs] or [{batch}, {positions}, pairs], of at most {features // 2}"
        )
    return RotaryEmbedding(bool(interleaved))(x, cos, sin)
