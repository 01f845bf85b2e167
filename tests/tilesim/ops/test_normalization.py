"""Softmax, and layer and batch normalisation."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tilesim import ops

X = np.random.default_rng(0).standard_normal((4, 6, 30), np.float32)


def assert_close(found, expected, dtype=np.float32, atol=1e-5):
    np.testing.assert_allclose(found, expected.astype(dtype), atol=atol, strict=True)


@pytest.mark.parametrize("axis", [-1, 0, (1, 2)])
def test_softmax_is_stable_on_large_and_masked_values(axis):
    x = X + 200
    x[1, 2, 3] = -np.inf
    powers = np.exp(x.astype(float))
    assert_close(
        evaluate(lambda x: ops.softmax(x, axis), x), powers / powers.sum(axis, keepdims=True)
    )


def test_softmax_of_more_halves_than_a_half_can_count():
    found = evaluate(ops.softmax, np.zeros(2**17, np.float16))
    np.testing.assert_array_equal(found, np.full(2**17, 2.0**-17, np.float16), strict=True)


@pytest.mark.parametrize("axis", [-1, (1, 2)])
@pytest.mark.parametrize(
    ("scale", "bias"), [(None, None), (X[0, 0], None), (None, X[1, 1]), X[2, :2]]
)
def test_layer_norm(axis, scale, bias):
    plain = (X - X.mean(axis, keepdims=True)) / np.sqrt(X.var(axis, keepdims=True) + 0.01)
    expected = plain * (1 if scale is None else scale) + (0 if bias is None else bias)
    assert_close(evaluate(lambda x: ops.layer_norm(x, scale, bias, axis, 0.01), X), expected)


def test_layer_norm_of_halves_whose_squares_overflow():
    x = (X * 1000).astype(np.float16)
    wide = x.astype(float)
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    assert_close(evaluate(ops.layer_norm, x), expected, np.float16, atol=2e-3)


def test_batch_norm_with_folded_and_with_streamed_statistics():
    statistics = np.random.default_rng(1).uniform(0.5, 2, (4, 6)).astype(np.float32)
    scale, bias, mean, variance = statistics[..., None]
    expected = (X - mean) / np.sqrt(variance + 0.1) * scale + bias
    assert_close(evaluate(lambda x: ops.batch_norm(x, *statistics, 0.1), X), expected)
    assert_close(evaluate(lambda *all: ops.batch_norm(*all, 0.1), X, *statistics), expected)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.softmax(x > 0), "softmax: .*float16 or float32"),
        (lambda x: ops.softmax(x, 2), "softmax: axis 2 is out of range"),
        (lambda x: ops.layer_norm(x, axis=2), "layer_norm: axis 2 is out of range"),
        (lambda x: ops.batch_norm(x, [1, 1], [1, 1], [1], [1, 1]), r"mean has shape \(1,\)"),
        (lambda x: ops.batch_norm(x, ["a", "b"], *[[1, 1]] * 3), "scale must hold real numbers"),
        (lambda x: ops.batch_norm(x, *[[1, 1]] * 4, epsilon=None), "epsilon must be a number"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3, 2), "float32"))
