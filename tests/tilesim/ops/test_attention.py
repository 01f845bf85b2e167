"""Attention and rotary embedding, against NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tilesim import ops

STRATEGIES = "linear", "unwind", "search"


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
QUERY, KEY = np.arange(3)[:, None], np.arange(5)
LENGTHS = np.int32([2, 4]).reshape(2, 1, 1, 1)
SOME = (normal(2, 1, 3, 5) > 0) & (QUERY != 1)


def expected(allowed=True, added=0, scale=8**-0.5, softcap=0):
    scores = Q.astype(np.float64) @ K.repeat(2, 1).swapaxes(2, 3) * scale
    if softcap:
        scores = np.tanh(scores / softcap) * softcap
    powers = np.exp(scores + added) * allowed
    return powers / np.maximum(powers.sum(3, keepdims=True), 1e-30) @ V.repeat(2, 1)


@pytest.mark.parametrize(
    ("keywords", "meaning"),
    [
        ({}, {}),
        ({"scale": 0.1, "softcap": 0.5}, {"scale": 0.1, "softcap": 0.5}),
        ({"causal": True}, {"allowed": KEY <= QUERY}),
        ({"causal": True, "past": 2}, {"allowed": KEY <= QUERY + 2}),
        ({"window": (0, 1), "past": 4}, {"allowed": KEY >= QUERY + 4}),
        ({"mask": SOME}, {"allowed": SOME}),
        ({"mask": np.where(SOME, 0, -np.inf)}, {"allowed": SOME}),
        ({"mask": normal(5), "causal": True}, {"added": normal(5), "allowed": KEY <= QUERY}),
        ({"lengths": [2, 4]}, {"allowed": KEY < LENGTHS}),
        ({"lengths": [2, 4], "causal": True}, {"allowed": KEY <= QUERY + LENGTHS - 3}),
    ],
)
def test_masks_and_scales(keywords, meaning):
    found = evaluate(lambda *qkv: ops.attention(*qkv, **keywords), Q, K, V)
    np.testing.assert_allclose(found, expected(**meaning), atol=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy(strategy):
    found = evaluate(lambda *xs: ops.attention(*xs, causal=True), Q, K, V, SOME, strategy=strategy)
    np.testing.assert_allclose(found, expected(SOME & (KEY <= QUERY)), atol=1e-5)


def test_the_scores_at_each_stage():
    def scores(stage):
        keywords = {"stage": stage, "softcap": 2, "scale": 1}
        return evaluate(lambda *xs: ops.attention_with_scores(*xs, **keywords)[1], Q, K, V, SOME)

    scaled = Q @ K.repeat(2, 1).swapaxes(2, 3)
    capped = 2 * np.tanh(scaled / 2)
    np.testing.assert_allclose(scores("scaled"), scaled, atol=1e-5)
    np.testing.assert_allclose(scores("capped"), capped, atol=1e-5)
    np.testing.assert_allclose(scores("masked"), np.where(SOME, capped, -np.inf), atol=1e-5)
    weighted = scores("softmax") @ V.repeat(2, 1)
    np.testing.assert_allclose(weighted, expected(SOME, scale=1, softcap=2), atol=1e-5)


def test_a_row_of_the_lowest_half_gives_no_nan():
    q, k = np.full((1, 1, 1, 4), 8, np.float16), np.full((1, 1, 2, 4), -8, np.float16)
    v, mask = np.float16([[[[1], [3]]]]), np.full(2, np.finfo(np.float16).min)
    assert evaluate(ops.attention, q, k, v, mask).item() == 2


def test_half_precision_with_a_float32_mask():
    g = ts.Graph()
    feeds = {"q": Q, "k": K, "v": V, "mask": np.where(SOME, 0, np.finfo(np.float32).min)}
    g.output("y", ops.attention(*(g.input(name, x.shape, "float32") for name, x in feeds.items())))
    found = ts.compile(g, ts.Target.named("mk2", tiles=8), precision="half").run(feeds)["y"]
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found * SOME.any(3, keepdims=True), expected(SOME), atol=5e-3)


@pytest.mark.parametrize(
    ("strategy", "interleaved", "angles"), [("unwind", False, (3, 4)), ("linear", True, (2, 3, 3))]
)
def test_rotary_embedding_multiplies_complex_numbers(strategy, interleaved, angles):
    angle, pairs = normal(*angles), angles[-1]
    real = np.arange(pairs) * (2 if interleaved else 1)
    imaginary = real + (1 if interleaved else pairs)
    turned = (Q[..., real] + 1j * Q[..., imaginary]) * np.exp(1j * angle)[..., None, :, :]
    wanted = Q.copy()
    wanted[..., real], wanted[..., imaginary] = turned.real, turned.imag
    operands = Q, np.cos(angle), np.sin(angle)
    found = evaluate(
        lambda *xs: ops.rotary_embedding(*xs, interleaved), *operands, strategy=strategy
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q: ops.attention(q[0], K, V), "must have rank 4"),
        (lambda q: ops.attention(q, K, V[:, :1]), "k and v must agree"),
        (lambda q: ops.attention(q, V, V), "q and k must agree"),
        (lambda q: ops.attention(q[:, :3], K, V), "must divide those of q"),
        (lambda q: ops.attention(q, K, V, np.ones(4)), "does not broadcast"),
        (lambda q: ops.attention(q, K, V, np.ones(5, int)), "must be bool or a float"),
        (lambda q: ops.attention(q, K, V, lengths=[1]), r"integers of shape \(2,\)"),
        (lambda q: ops.attention_with_scores(q, K, V, stage="raw"), "unknown attention stage"),
        (lambda q: ops.rotary_embedding(q, normal(3, 5), normal(3, 5)), "at most 4"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ts.Error, match=message):
        call(ts.Graph().input("q", Q.shape, "float32"))
