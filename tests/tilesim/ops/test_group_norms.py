"""Group, instance, RMS and other normalisations, against NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tilesim import ops

STRATEGIES = "linear", "unwind", "search"


def normal(*shape):
    return np.random.default_rng(shape).normal(3, 2, shape).astype(np.float32)


def standardized(x, groups):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    mean, inverse = rows.mean(2), 1 / np.sqrt(rows.var(2) + 1e-5)
    return ((rows - mean[..., None]) * inverse[..., None]).reshape(x.shape), mean, inverse


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_group_norm(strategy):
    x, scale, bias = normal(2, 6, 5, 7), normal(6), normal(7)[:6]
    found = evaluate(
        lambda x, *rest: ops.group_norm(x, 3, *rest), x, scale, bias, strategy=strategy
    )
    expected = standardized(x, 3)[0] * scale[:, None, None] + bias[:, None, None]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_statistics_of_groups():
    x = normal(2, 6, 9)
    found = evaluate(lambda x: ops.concat(ops.group_norm_with_statistics(x, 2)[1:]), x)
    np.testing.assert_allclose(found, np.concatenate(standardized(x, 2)[1:]), rtol=1e-5)


def test_instance_norm_in_half_survives_a_variance_beyond_half():
    x = (normal(2, 3, 50) * 1000).astype(np.float16)
    found = evaluate(ops.instance_norm, x)
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, standardized(x, 3)[0], atol=4e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rms_norm(dtype):
    x, scale = (normal(3, 4, 30) * 500).astype(dtype), normal(30).astype(dtype)
    found = evaluate(lambda x, scale: ops.rms_norm(x, scale, (1, 2)), x, scale)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean((1, 2), keepdims=True) + 1e-5) * scale
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_normalize_leaves_zeros(p):
    x = normal(5, 40) * np.float32([[1], [0], [1], [-1], [1]])
    norms = np.maximum(np.linalg.norm(x, p, 1, keepdims=True), 1e-9)
    np.testing.assert_allclose(evaluate(lambda x: ops.lp_normalize(x, 1, p), x), x / norms, 1e-5)


@pytest.mark.parametrize("size", [1, 4, 5, 99])
def test_local_response_norm(size):
    x = normal(2, 7, 5, 3)
    runs = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(7)]
    local = np.stack([(run**2).sum(1) for run in runs], 1)
    found = evaluate(lambda x: ops.local_response_norm(x, size, 0.3, 0.6, 2), x)
    np.testing.assert_allclose(found, x / (2 + 0.3 / size * local) ** 0.6, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.group_norm(x, 4), "groups=4 must divide the channels of 'x'"),
        (lambda x: ops.group_norm(x, 2, np.ones(2)), r"scale has shape \(2,\)"),
        (lambda x: ops.rms_norm(x, np.ones((3, 1, 1, 5))), "does not broadcast to"),
        (lambda x: ops.lp_normalize(x, p=0), "p must be positive"),
        (lambda x: ops.local_response_norm(x, 0), "size must be at least 1"),
        (lambda x: ops.instance_norm(x[0, 0]), r"instance_norm: .* must be \[N, C, ...\]"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ts.Error, match=message):
        call(ts.Graph().input("x", (2, 6, 5), "float32"))
