"""The end of a step of training: from the mean gradients to the new weights."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import FLOAT, DType
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops import optimizers
from tilesim.ops.elementwise.arithmetic import add
from tilesim.ops.elementwise.comparisons import minimum
from tilesim.ops.elementwise.transcendental import sqrt
from tilesim.ops.optimizers import coefficient
from tilesim.ops.reductions.reduce import Reduce

LEARNING_RATE = "learning_rate"
OPTIMIZERS = {
    "sgd": (optimizers.Sgd, ()),
    "momentum": (optimizers.Momentum, ("velocity",)),
    "adam": (optimizers.Adam, ("mean", "square")),
    "adamw": (optimizers.Adamw, ("mean", "square")),
}
CLIP_EPSILON = 1e-6  # as in torch's `clip_grad_norm_`


class Recipe(NamedTuple):
    optimizer: str
    learning_rate: float
    weight_decay: float
    clip_norm: float | None


def update_weights(step: Graph, grads: Mapping[Tensor, Tensor], recipe: Recipe) -> None:
    kind, moments = OPTIMIZERS[recipe.optimizer]
    op = kind(clips=recipe.clip_norm is not None, decays=recipe.weight_decay > 0)
    rate = new_state(step, LEARNING_RATE, (), FLOAT, recipe.learning_rate)
    with step.serving(next(iter(grads))):
        numbers = _coefficients(step, op, rate)
    if recipe.clip_norm is not None:
        norm = gradient_norm(grads)
        with step.serving(next(iter(grads))):
            numbers.append(
                coefficient(step, minimum(recipe.clip_norm / (norm + CLIP_EPSILON), 1), 0)
            )
    if op.decays:
        with step.serving(next(iter(grads))):
            decay = recipe.weight_decay
            factor = 1 - rate * decay if op.decouples_decay else decay
            numbers.append(coefficient(step, factor, float(op.decouples_decay)))
    for weight, grad in grads.items():
        dtype = FLOAT if isinstance(op, optimizers.Adam) else weight.dtype
        own = [new_state(step, f"{weight.name}/{x}", weight.shape, dtype, 0) for x in moments]
        with step.serving(weight):
            results = op.apply(weight, grad, *own, *numbers)
        for old, new in zip([weight, *own], results):
            step.update(old, new)


def gradient_norm(grads: Mapping[Tensor, Tensor]) -> Tensor:
    """Of all the weights' gradients together, in float32."""
    squares = []
    for weight, grad in grads.items():
        with grad.graph.serving(weight):
            total = Reduce("sum", tuple(range(grad.ndim)), keepdims=False, wide=True, squares=True)
            squares.append(total(grad))
    with grad.graph.serving(next(iter(grads))):
        return sqrt(functools.reduce(add, squares))


def new_state(step: Graph, name: str, shape: tuple[int, ...], dtype: DType, value: float) -> Tensor:
    first = np.broadcast_to(np.array(value, dtype), shape)
    return step.hold_state(step.unused_name(name), Spec(shape, dtype), first)


def _coefficients(step: Graph, op: optimizers.Optimizer, rate: Tensor) -> list[Tensor]:
    if isinstance(op, optimizers.Adam):
        powers = []
        for number, beta in enumerate(optimizers.BETAS, 1):
            power = new_state(step, f"adam/beta{number} power", (), FLOAT, 1)
            powers.append(power * coefficient(step, beta, 1))
            step.update(power, powers[-1])
        return optimizers.adam_coefficients(rate, powers)
    size = coefficient(step, -rate, 0)
    if isinstance(op, optimizers.Momentum):
        return [coefficient(step, optimizers.MOMENTUM, 1), size]
    return [size]
