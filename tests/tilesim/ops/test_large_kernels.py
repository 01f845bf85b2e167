"""Kernels whose taps are split over tiles, and the gradients that large kernels have."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import evaluate
from tests.support.samples import whole_numbers
from tilesim import ops
from tilesim.ops.windows import partitions
from tilesim.ops.windows.problem import SHARING_X, Partition


def random_window(rng, rank, most=40):
    """The image, then the kernel, strides, padding and dilations."""
    kernel, dilations = rng.integers(6, most, rank), rng.choice([1, 1, 2, 7], rank)
    strides = [int(rng.choice([1, 1, 2, 3, taps, 3 * taps])) for taps in kernel]
    padding = [tuple(rng.integers(0, taps // 2, 2).tolist()) for taps in kernel]
    image = (kernel - 1) * dilations + 1 + rng.integers(0, 4, rank) * strides
    return image.tolist(), kernel.tolist(), strides, padding, dilations.tolist()


def gradient_of(function, x, *others):
    """For `x`, with the last of `others` as the gradient of the result."""
    return ts.gradients(function(x, *others[:-1]), [x], others[-1])[0]


def spread(weights, shape, settings):
    """Add `weights`, which is `[N, C, *outputs, *kernel]`, to the inputs under those taps."""
    size = np.prod(shape)
    places = references.windows(np.arange(size).reshape(shape), *settings, size).astype(int)
    return np.bincount(places.ravel(), weights.ravel(), size + 1)[:size].reshape(shape)


@pytest.mark.parametrize("seed", range(12))
def test_taps_split_over_tiles(seed, monkeypatch):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    taps = tuple(rng.integers(2, 4, 2).tolist())
    split = Partition((1, 1, 1, 1 + seed % 3, 1, 1), SHARING_X, "b", 1 + seed // 8, taps)
    monkeypatch.setattr(partitions, "plan", lambda problem, target: split)
    image, kernel, *settings = random_window(rng, rank)
    dtype = "float16" if seed % 3 else "float32"
    x = whole_numbers(2, 3, *image, dtype=dtype, rng=rng)
    for groups, shape in ((1, (2, 3)), (3, (3, 1))):
        weight = whole_numbers(*shape, *kernel, dtype=dtype, rng=rng)
        found = evaluate(
            lambda x, w, groups=groups: ops.conv(x, w, None, *settings, groups), x, weight, tiles=27
        )
        np.testing.assert_array_equal(found, references.conv(x, weight, *settings, groups))
    x = rng.standard_normal(x.shape).astype(dtype) - 4
    view = references.windows(x, kernel, *settings, np.nan)
    for pool, reference in ((ops.max_pool, np.nanmax), (ops.average_pool, np.nanmean)):
        found = evaluate(lambda x, pool=pool: pool(x, kernel, *settings), x, tiles=27)
        np.testing.assert_allclose(found, reference(view, tuple(range(-rank, 0))), 1e-3)


@pytest.mark.parametrize("pool", [ops.average_pool, ops.max_pool])
def test_a_pool_over_the_whole_picture_costs_about_what_a_reduction_does(pool):
    def profile(function):
        g = ts.Graph()
        g.output("y", function(g.input("x", (1, 32, 256, 256), "float32")))
        return ts.compile(g).profile

    pooled, mean = profile(lambda x: pool(x, 256)), profile(lambda x: ops.mean(x, (2, 3)))
    assert pooled.fits and pooled.cycles < 5 * mean.cycles


@pytest.mark.parametrize("seed", range(10))
def test_the_gradients_of_large_pools(seed):
    rng, rank = np.random.default_rng(seed), 1 + (seed % 5 == 0)
    image, *settings = random_window(rng, rank, 100 if rank == 1 else 24)
    x = whole_numbers(1, 2, *image, rng=rng)  # with many equal maxima
    view = references.windows(x, *settings, np.nan)
    flat = view.reshape(*view.shape[: x.ndim], -1)
    grad = whole_numbers(*flat.shape[:-1], rng=rng)
    first = np.arange(flat.shape[-1]) == np.nanargmax(flat, -1)[..., None]
    even = np.isfinite(flat) / np.isfinite(flat).sum(-1, keepdims=True)
    for pool, shares in ((ops.max_pool, first), (ops.average_pool, even)):
        found = evaluate(
            lambda *both, pool=pool: gradient_of(lambda x: pool(x, *settings), *both), x, grad
        )
        expected = spread(shares * grad[..., None], x.shape, settings)
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_gradient_of_a_large_kernel(seed):
    rng, rank, groups = np.random.default_rng(seed), 1 + seed % 2, 1 + seed % 3
    image, kernel, *settings = random_window(rng, rank)
    x, weight = (
        whole_numbers(*s, rng=rng) for s in ((2, 2 * groups, *image), (3 * groups, 2, *kernel))
    )
    view = references.windows(x, kernel, *settings, 0)
    grad = whole_numbers(2, 3 * groups, *view.shape[2 : x.ndim], rng=rng)
    taps = view.reshape(2, groups, 2, grad[0, 0].size, -1)
    expected = np.einsum("ngcpt,ngmp->gmct", taps, grad.reshape(2, groups, 3, -1))

    def convolved(weight, x):
        return ops.conv(x, weight, None, *settings, groups)

    found = evaluate(lambda *all: gradient_of(convolved, *all), weight, x, grad)
    np.testing.assert_array_equal(found, expected.reshape(weight.shape))


def test_taps_that_only_meet_padding_have_no_gradient():
    rng, settings = np.random.default_rng(0), ((2, 1), [(3, 3), (5, 4)], (1, 2))
    x, weight = whole_numbers(2, 3, 1, 2, rng=rng), whole_numbers(4, 3, 7, 5, rng=rng)
    view = references.windows(x, (7, 5), *settings, 0)
    grad = whole_numbers(2, 4, *view.shape[2:4], rng=rng)

    def gradient(which):
        return evaluate(
            lambda x, w, g: ts.gradients(ops.conv(x, w, None, *settings), [(x, w)[which]], g)[0],
            *(x, weight, grad),
        )

    by_tap = np.einsum("nmyx,mchw->ncyxhw", grad, weight)
    np.testing.assert_array_equal(gradient(0), spread(by_tap, x.shape, ((7, 5), *settings)))
    np.testing.assert_array_equal(gradient(1), np.einsum("ncyxhw,nmyx->mchw", view, grad))


def test_the_taps_of_a_wide_filter_are_split():
    x = np.random.default_rng(0).standard_normal((1, 1, 6000), np.float32)
    g = ts.Graph()
    g.output(
        "y", ops.resize(g.input("x", x.shape, x.dtype), sizes=[3], mode="linear", antialias=True)
    )
    plan = ts.compile(g, ts.Target.named("mk2", tiles=32, bytes_per_tile=16_000))
    distances = np.abs(np.arange(-2000, 8000) + 0.5 - np.array([[1000], [3000], [5000]]))
    weights = np.maximum(1 - distances / 2000, 0) / 2000
    assert plan.profile.fits
    expected = weights @ np.pad(x[0, 0], 2000, "edge")
    np.testing.assert_allclose(plan.run({"x": x})["y"][0, 0], expected, 1e-4, 1e-6)
