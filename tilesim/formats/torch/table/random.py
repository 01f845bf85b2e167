"""Dropout and other draws. They follow torch's distributions, and not its streams of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilesim import ops
from tilesim.base.dtypes import FLOAT
from tilesim.formats.torch.call import Call, Number, converts
from tilesim.graph.tensor import Tensor
from tilesim.ops.random_numbers import draw


def _dropped(x: Tensor, rate: float) -> Tensor:
    return x * 0 if rate == 1 else ops.dropout(x, rate)


def _kept(c: Call, shape: Sequence[int], rate: float) -> Tensor:
    """Above zero with probability `1 - rate`, and else zero."""
    return _dropped(ops.broadcast_to(c.tensor(1, FLOAT), shape), rate)


@converts("dropout")
def _dropout(c: Call, x: Tensor, rate: float, is_training: bool) -> Tensor:
    return _dropped(x, rate) if is_training else x


@converts("feature_dropout")
def _channel_dropout(c: Call, x: Tensor, rate: float, is_training: bool) -> Tensor:
    if not is_training or not rate:
        return x
    return x * c.tensor(_kept(c, x.shape[:2] + (1,) * (x.ndim - 2), rate))


@converts("bernoulli")
def _bernoulli(c: Call, x: Tensor, chance: Number | None = None) -> Tensor:
    if chance is None and c.is_in_place:
        chance = 0.5  # the default of the form in place
    if isinstance(chance, int | float):
        return _kept(c, x.shape, 1 - chance) > 0
    return _uniform(c, x.shape) < (x if chance is None else chance)


@converts("rand")
def _uniform(c: Call, shape: Sequence[int]) -> Tensor:
    return draw(c.builder.graph, shape, normal=False)


@converts("randn")
def _normal(c: Call, shape: Sequence[int]) -> Tensor:
    return draw(c.builder.graph, shape, normal=True)


@converts("rand_like", "uniform")
def _uniform_like(c: Call, x: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return ops.multiply_add(_uniform(c, x.shape), float(high - low), float(low))


@converts("randn_like", "normal_functional")
def _normal_like(c: Call, x: Tensor, mean: float = 0, deviation: float = 1) -> Tensor:
    return ops.multiply_add(_normal(c, x.shape), float(deviation), float(mean))


@converts("normal")
def _normal_with(c: Call, first: Number, *others: Any) -> Tensor:
    if isinstance(first, Tensor) and c.is_in_place:
        return _normal_like(c, first, *others)
    deviation = others[0] if others else 1
    drawn = ops.multiply_add(_normal(c, c.example.shape), deviation, first)
    return ops.detach(drawn)  # as in torch
