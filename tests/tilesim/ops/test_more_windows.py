"""Transposed and 3-D convolution, and the further pools, against loops over taps."""

import itertools

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import evaluate
from tests.support.samples import whole_numbers
from tilesim import ops

STRATEGIES = "linear", "unwind", "search"


def under_each_tap(x, *window):
    """[taps, N, C, outputs...]"""
    view = references.windows(x, *window)
    return np.moveaxis(view.reshape(*view.shape[: x.ndim], -1), -1, 0).astype(x.dtype)


def scattered(x, weight, strides, padding, dilations, groups, output_padding):
    axes = list(zip(x.shape[2:], weight.shape[2:], strides, dilations, output_padding))
    sizes = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in axes]
    y = np.zeros((len(x), groups, weight.shape[1], *sizes), np.float32)
    for channel, tap in itertools.product(range(x.shape[1]), np.ndindex(*weight.shape[2:])):
        places = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, (n, _, s, d, _) in zip(tap, axes)]
        products = np.einsum("n...,m->nm...", x[:, channel], weight[channel, :, *tap])
        y[:, channel * groups // x.shape[1], :, *places] += products
    y = y.reshape(len(x), -1, *sizes)
    return y[..., *(slice(before, n - after) for n, (before, after) in zip(sizes, padding))]


@pytest.mark.parametrize("seed", range(30))
def test_any_transposed_convolution(seed):
    rng, rank = np.random.default_rng(seed), (1, 1, 2, 2, 3)[seed % 5]
    sizes, kernel, strides, dilations = rng.integers(1, 7 - rank, (4, rank)).tolist()
    groups, extra = int(rng.integers(1, 3)), rng.integers(0, 3, rank).tolist()
    padding = [rng.integers(0, (n + k) // 2, 2).tolist() for n, k in zip(sizes, kernel)]
    x, weight = whole_numbers(2, 4, *sizes), whole_numbers(4, 3, *kernel)
    arguments = strides, padding, dilations, groups, extra
    found = evaluate(lambda x, w: ops.conv_transpose(x, w, None, *arguments), x, weight)
    np.testing.assert_array_equal(found, scattered(x, weight, *arguments), strict=True)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_step_up_under_each_strategy(strategy):
    x, weight, bias = whole_numbers(1, 4, 5, 6), whole_numbers(4, 3, 3, 3), whole_numbers(3)
    arguments = (2, 2), [(1, 1)] * 2, (1, 1), 1, (1, 1)
    found = evaluate(
        lambda x: ops.conv_transpose(x, weight, bias, *arguments), x, strategy=strategy
    )
    assert np.array_equal(found, scattered(x, weight, *arguments) + bias[:, None, None])


def test_the_taps_over_a_single_input_cost_what_channels_do():
    def cycles(kernel):
        g = ts.Graph()
        x, weight = g.input("x", (64, 32, 1), "float16"), g.input("w", (32, *kernel), "float16")
        g.output("y", ops.conv_transpose(x, weight))
        return ts.compile(g, ts.Target.named("mk2", tiles=8)).profile.cycles

    assert cycles((1, 64)) < 1.1 * cycles((64, 1))


def test_a_stride_adds_no_products():
    def compute_cycles(stride):
        g = ts.Graph()
        x, weight = g.input("x", (1, 64, 32, 32), "float32"), whole_numbers(64, 16, 4, 4)
        g.output("y", ops.conv_transpose(x, weight, strides=stride))
        return ts.compile(g, ts.Target.named("mk2", tiles=16)).profile.compute_cycles

    assert compute_cycles(4) < 1.2 * compute_cycles(1)


VOLUME = (2, 3, 2), (2, 1, 2), [(1, 1), (1, 2), (0, 1)], (2, 1, 1)


@pytest.mark.parametrize(("strategy", "groups"), list(zip(STRATEGIES, [4, 2, 1])))
def test_convolution_in_three_dimensions(strategy, groups):
    x, weight = whole_numbers(2, 4, 6, 5, 4), whole_numbers(8, 4 // groups, *VOLUME[0])
    expected = references.conv(x, weight, *VOLUME[1:], groups)
    found = evaluate(
        lambda x, w: ops.conv(x, w, None, *VOLUME[1:], groups), x, weight, strategy=strategy
    )
    np.testing.assert_array_equal(found, expected, strict=True)


def test_pools_in_three_dimensions():
    x = whole_numbers(2, 3, 6, 5, 4)
    taps = under_each_tap(x, *VOLUME, np.nan)
    for pool, expected in [
        (lambda x: ops.max_pool(x, *VOLUME), np.nanmax(taps, 0)),
        (lambda x: ops.average_pool(x, *VOLUME), np.nanmean(taps, 0)),
        (lambda x: ops.average_pool(x, *VOLUME, count_padding=True), np.nansum(taps, 0) / 12),
        (lambda x: ops.lp_pool(x, *VOLUME), np.sqrt(np.nansum(taps**2, 0))),
    ]:
        np.testing.assert_allclose(evaluate(pool, x), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("strategy", "rank", "column_major"),
    [("linear", 3, False), ("direct", 2, True), ("unwind", 3, True), ("search", 1, False)],
)
def test_indices_name_the_first_maximum(strategy, rank, column_major):
    window = [each[:rank] for each in VOLUME]
    x = whole_numbers(2, 3, *(6, 5, 4)[:rank])
    places = np.arange(x.size).reshape(x.shape)
    if column_major:
        places = places.reshape(2, 3, *x.shape[:1:-1]).transpose(0, 1, *range(rank + 1, 1, -1))
    winners = under_each_tap(x, *window, -np.inf).argmax(0)
    expected = np.take_along_axis(under_each_tap(places, *window, -1), winners[None], 0)[0]

    def indices(x):
        return ops.max_pool_with_indices(x, *window, column_major=column_major)[1]

    np.testing.assert_array_equal(evaluate(indices, x, strategy=strategy), expected, strict=True)


def test_padding_never_wins():
    x = np.full((1, 1, 3), -np.inf, np.float32)
    assert evaluate(lambda x: ops.max_pool_with_indices(x, 2, 2, 1)[1], x).tolist() == [[[0, 1]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.conv_transpose(x, np.ones((3, 4, 2))), r"channels C and \[C, M / groups\]"),
        (lambda x: ops.conv_transpose(x, np.ones((4, 3))), "the same rank"),
        (lambda x: ops.conv_transpose(x, np.ones((4, 3, 2)), np.ones(4)), r"not \(3,\)"),
        (lambda x: ops.conv_transpose(x, np.ones((4, 3, 2)), padding=3), "leaves none"),
        (lambda x: ops.max_pool_with_indices(x, 2, padding=2), "holds nothing of 'x'"),
        (lambda x: ops.max_pool(x[..., None, None] > 0, 1), "max_pool: x .* is bool"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ts.Error, match=message):
        call(ts.Graph().input("x", (1, 4, 5), "float32"))
