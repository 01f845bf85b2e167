"""Moves for `RandomGraph` that a search can rewrite, and a way to make it take every rewrite."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from tilesim import ops
from tilesim.lowering.schedule import Schedule
from tilesim.strategies.rewrites import PASSES, Rewrites
from tilesim.strategies.rules import by_rule
from tilesim.strategies.search import search
from tilesim.strategies.search.choose_rewrites import Trial
from tilesim.strategies.search.phases import Outcome


@contextmanager
def every_rewrite():
    """Whether it pays or not. A search then makes a few moves on the result."""

    def choose(start, measure):
        planner, rewrites = start.placement.planner, Rewrites.none(start.placement.schedule.graph)
        for name in PASSES:
            rewrites = rewrites.then(name, bool)
        placement = by_rule.place(Schedule(rewrites.result.graph, planner), planner, "unwind")
        return Trial(rewrites, Outcome(placement, measure(placement)), dict.fromkeys(PASSES, 0), 0)

    def searched(chosen, first, measure):
        trial = choose(first, measure)
        placement = search._searched(search.Search(moves=6), [trial.outcome], measure).placement
        placement.rewrites = trial.rewrites
        return placement

    with mock.patch.object(search, "_with_rewrites", searched):
        yield


def _weights(g, shape):
    values = g.rng.integers(-1, 2, shape).astype(g.dtype)
    if g.rng.random() < 0.2:
        return g.source(shape, values)
    if len(shape) == 2 and g.rng.random() < 0.3:
        return ops.transpose(g.graph.constant(f"w{len(g.graph.tensors)}", values.T)), values
    return g.graph.constant(f"w{len(g.graph.tensors)}", values), values


def layers(g, x, v):
    """One to three products of one operand, with biases and perhaps a scale."""
    if x.ndim < 2 or not x.size or x.size > 500:
        return None
    is_conv, is_biased = x.ndim == 4 and g.dtype.kind == "f", g.rng.random() < 0.7
    is_left, made = not is_conv and g.rng.random() < 0.2, []
    for width in g.rng.integers(1, 7, g.rng.integers(1, 4)).tolist():
        if is_conv:
            w, weights = _weights(g, (width, x.shape[1], 1, 1))
            y, value = ops.conv(x, w), np.einsum("bchw,oc->bohw", v, weights[..., 0, 0])
        elif is_left:
            w, weights = _weights(g, (width, x.shape[-2]))
            y, value = w @ x, weights @ v
        else:
            w, weights = _weights(g, (x.shape[-1], width))
            y, value = x @ w, v @ weights
        if is_biased:
            bias, added = _weights(g, (width, *[1] * (2 if is_conv else is_left)))
            y, value = y + bias, value + added
        made.append((y * -1, -value) if g.rng.random() < 0.3 else (y, value))
    axis = 1 if is_conv else -2 if is_left else -1
    if len(made) == 1:
        return chain(g, *made[0])
    return ops.concat([y for y, _ in made], axis), np.concatenate([x for _, x in made], axis)


def chain(g, x, v):
    """Elementwise ops that take each other's results, broadcasts and numbers."""
    known = [(x, v)]
    for _ in range(g.rng.integers(1, 9)):
        (a, first), (b, second) = known[-1], known[g.rng.integers(len(known))]
        if g.rng.random() < 0.5:
            b, second = g.partner(tuple(n if g.rng.random() < 0.6 else 1 for n in x.shape))
        match g.rng.integers(5):
            case 0:
                known.append((a - b, first - second))
            case 1:
                known.append((ops.clip(a + b, -9, 9), np.clip(first + second, -9, 9)))
            case 2:
                known.append((ops.where(a > b, a, 1), np.where(first > second, first, 1)))
            case 3:
                known.append((ops.cast(ops.cast(a, "float32") + 1, g.dtype), first + 1))
            case _:
                known.append((ops.relu(a), np.maximum(first, 0)))
    return known[-1][0], np.asarray(known[-1][1], g.dtype)


def guard(g, x, v):
    """Some can fire, and some cannot."""
    low = int(g.rng.integers(-1, 2))
    y, value = ops.maximum(ops.relu(x), low), np.maximum(np.maximum(v, 0), low)
    level = ops.cast(ops.where(x > 0, 0, 2), g.dtype)
    limit = int(g.rng.integers(1, 4))
    fired = np.where(v > 0, 0, 2) >= limit
    return ops.where(level >= limit, 5, y) + 0, np.where(fired, 5, value).astype(g.dtype)


REWRITTEN = [layers] * 12 + [chain] * 5 + [guard] * 3
