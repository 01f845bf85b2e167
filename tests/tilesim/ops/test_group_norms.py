"""Group, instance, RMS and other normalisations, against NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import STRATEGIES
from tests.support.running import evaluate
from tilesim import ops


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


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.group_norm(x, 4), "groups=4 must divide the channels of 'x'"),
        (lambda x: ops.group_norm(x, 2, np.ones(2)), r"scale has shape \(2,\)"),
        (lambda x: ops.instance_norm(x[0, 0]), r"instance_norm: .* must be \[N, C, ...\]"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ts.Error, match=message):
        call(ts.Graph().input("x", (2, 6, 5), "float32"))
