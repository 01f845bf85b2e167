"""The options of `compile` and `g.options`."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import ops
from tilesim.workloads import WORKLOADS

SMALL = ts.Target.named("mk2", tiles=8)
rng = np.random.default_rng(0)


def product(m, k, n, dtype="float16", **options):
    g = ts.Graph()
    a, b = g.input("a", (m, k), dtype), g.input("b", (k, n), dtype)
    with g.options(**options):
        g.output("y", a @ b)
    return g


@pytest.mark.parametrize(
    ("option", "allowed"),
    [
        ({"precision": "double"}, "'model' or 'half'"),
        ({"partials": np.float16}, "'float' or 'half'"),
        ({"rearrange": True}, "'host' or 'device'"),
        *(({"memory_proportion": bad}, "above 0 and at most 1") for bad in (0, 60, "0.3", np.nan)),
    ],
)
def test_a_bad_option_is_refused_with_what_is_allowed(option, allowed):
    with pytest.raises(ts.Error, match=allowed):
        ts.compile(product(2, 2, 2), **option)


def test_a_bad_option_of_a_block_is_refused():
    with pytest.raises(ts.Error, match="'float' or 'half'"):
        product(2, 2, 2, partials="double")
    with pytest.raises(ts.Error, match="at most 1"):
        product(2, 2, 2, memory_proportion=1.5)


def test_seconds_are_cycles_at_the_clock():
    for name, hertz in (("c600", 1.5e9), ("bow", 1.85e9)):
        profile = ts.compile(product(8, 8, 8), ts.Target.named(name, tiles=4)).profile
        assert profile.seconds == pytest.approx(profile.cycles / hertz)


def test_half_partials_are_really_summed_in_half():
    """Past 2,048, half has no odd numbers, so a sum that grows by 1 at a time stops there."""
    a, b = np.zeros((1, 16 * 2100), np.float16), np.ones((16 * 2100, 1), np.float16)
    a[:, ::16] = 1
    one_tile = ts.Target.named("mk2", tiles=1, bytes_per_tile=2**24)
    for partials, total in (("float", 2100), ("half", 2048)):
        plan = ts.compile(product(*a.shape, 1), one_tile, partials=partials)
        assert plan.run({"a": a, "b": b})["y"].item() == total


def test_half_partials_are_faster_for_half_and_change_nothing_for_float():
    def cycles(dtype, partials):
        return ts.compile(product(512, 256, 256, dtype), SMALL, partials=partials).profile.cycles

    assert cycles("float16", "half") < 0.7 * cycles("float16", "float")
    assert cycles("float32", "half") == cycles("float32", "float")


@pytest.mark.parametrize(
    ("name", "inner", "outer"), [("partials", "half", "float"), ("memory_proportion", 0.05, 1.0)]
)
def test_a_blocks_options_win_over_those_of_compile(name, inner, outer):
    def profile(block, whole):
        return ts.compile(product(512, 256, 256, **block), SMALL, **{name: whole}).profile

    assert profile({name: inner}, outer) == profile({}, inner) != profile({}, outer)


def test_a_lower_memory_proportion_trades_cycles_for_bytes():
    roomy, tight = (
        ts.compile(product(512, 512, 512), SMALL, memory_proportion=share).profile
        for share in (1.0, 0.1)
    )
    assert tight.max_tile_bytes < roomy.max_tile_bytes
    assert tight.cycles > roomy.cycles


def test_rearranging_on_the_device_is_paid_for_and_gives_the_same_values():
    a, b = rng.integers(-4, 5, (2, 64, 64)).astype(np.float32)
    g = product(64, 64, 64, "float32")
    on_host, on_device = (ts.compile(g, SMALL, rearrange=where) for where in ("host", "device"))

    def rearranged(plan):
        return [step.rearranged_on_host for step in plan.profile.steps if step.kind == "stream_in"]

    assert any(rearranged(on_host))
    assert not any(rearranged(on_device))
    assert on_device.profile.cycles > on_host.profile.cycles
    np.testing.assert_array_equal(run_on_garbage(on_device, {"a": a, "b": b})["y"], a @ b)


def test_half_precision_halves_the_weights_and_keeps_the_graphs_dtypes():
    weight, x = rng.standard_normal((2, 128, 128), np.float32)
    g = ts.Graph()
    g.output("y", ops.softmax(g.input("x", x.shape, "float32") @ g.constant("w", weight / 10)))
    plan = ts.compile(g, SMALL, precision="half")
    assert plan.profile.memory.by_kind["always_live"].sum() == weight.nbytes / 2
    y, scores = plan.run({"x": x})["y"], np.exp(x @ weight / 10)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, scores / scores.sum(-1, keepdims=True), rtol=1e-2)


def test_half_precision_keeps_a_mask_and_a_spelled_out_norm_in_range():
    x = 300 * rng.standard_normal((4, 32), np.float32)
    padding = np.zeros(x.shape, np.float32)
    padding[1, 20:] = padding[2] = 1
    g = ts.Graph()
    centred = g.input("x", x.shape, "float32")
    normed = centred / ops.sqrt(ops.mean(centred * centred, -1, keepdims=True) + 1e-12)
    mask = g.input("padding", x.shape, "float32") * float(np.finfo(np.float32).min)
    g.output("y", ops.softmax(normed + mask))
    y = ts.compile(g, SMALL, precision="half").run({"x": x, "padding": padding})["y"]
    assert np.isfinite(y).all()
    scores = np.exp(x / np.sqrt((x * x).mean(-1, keepdims=True))) * (1 - padding)
    rows = [0, 1, 3]
    np.testing.assert_allclose(y[rows], scores[rows] / scores[rows].sum(-1)[:, None], atol=2e-3)


def test_half_precision_takes_a_constant_mask_of_attention():
    g = ts.Graph()
    q = g.input("q", (1, 1, 2, 4), "float32")
    g.output("y", ops.attention(q, q, q, np.float32([0, np.finfo("f").min])))
    values = np.arange(8, dtype="f").reshape(q.shape) / 8
    result = ts.compile(g, SMALL, precision="half").run({"q": values})["y"]
    np.testing.assert_array_equal(result, values[:, :, [0, 0]])


def test_half_precision_keeps_what_a_scale_is_made_from_in_float():
    g = ts.Graph()
    scale = ops.reshape(g.constant("w", np.float32([[1e-4, 1e-8]])), (2,)) * g.input("s", (), "f")
    g.output("y", ops.dequantize(g.input("q", (2,), "int32"), scale, axis=0))
    result = ts.compile(g, SMALL, precision="half").run({"q": [10**8, 10**9], "s": 1e-4})["y"]
    np.testing.assert_allclose(result, [1, 1e-3], rtol=1e-3)


@pytest.mark.parametrize("size", [1e6, 1e-7])
def test_a_large_weight_that_half_cannot_hold_is_refused_by_name(size):
    g = ts.Graph()
    weight = g.constant("w", np.full((2, 4096), size, np.float32))
    g.output("y", g.input("x", (2, 2), "float32") @ weight)
    feeds = {"x": np.ones((2, 2), np.float32)}
    with pytest.raises(ts.Error, match=r"constant 'w'.*keep_float=\['w'\]"):
        ts.compile(g, SMALL, precision="half").run(feeds)
    kept = ts.compile(g, SMALL, precision="half", keep_float=["w"])
    np.testing.assert_allclose(kept.run(feeds)["y"], 2 * size, rtol=1e-6)


@pytest.mark.parametrize(("mean", "variance"), [(1000, 0.3), (255, 0)])
def test_half_batch_norm_keeps_its_statistics_in_float(mean, variance):
    x = np.float16([[[mean, mean + 0.5, mean]]])
    g = ts.Graph()
    statistics = [np.float16([each]) for each in (1, 0, mean, variance)]
    g.output("y", ops.batch_norm(g.input("x", x.shape, "float16"), *statistics))
    expected = (x.astype(float) - mean) / np.sqrt(float(statistics[3][0]) + 1e-5)
    np.testing.assert_allclose(ts.compile(g, SMALL).run({"x": x})["y"], expected, rtol=2e-3)


@pytest.mark.parametrize("rank", [2, 3])
def test_a_bias_brings_a_half_convolution_back_into_range(rank):
    x = np.full((1, 2, *[2] * rank), 200, np.float16)
    g = ts.Graph()
    weight, bias = np.full((1, 2, *[1] * rank), 200, np.float16), np.float16([-60_000])
    g.output("y", ops.conv(g.input("x", x.shape, "float16"), weight, bias))
    assert (ts.compile(g, SMALL).run({"x": x})["y"] == 20_000).all()


@pytest.mark.parametrize(
    ("name", "dims", "weights"),
    [("resnet50", {}, 25.53e6), ("bert", {}, 108.9e6), ("vit", {}, 86.57e6)],
)
def test_the_networks_have_the_weights_of_their_originals(name, dims, weights):
    g = WORKLOADS[name](**dims)
    assert sum(tensor.size for tensor in g.constants) == pytest.approx(weights, rel=2e-3)
