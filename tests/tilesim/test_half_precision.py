"""Under `precision="half"` a result is float32's to within half's rounding, or is refused."""

from collections import Counter

import numpy as np
import pytest

import tilesim as ts
from tests.support import wide_ranges
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=4)
RNG = np.random.default_rng(0)
LOWEST = float(np.finfo(np.float32).min)


def planned(function, *arrays, **options):
    g = ts.Graph()
    feeds = {f"x{number}": np.asarray(array) for number, array in enumerate(arrays)}
    g.output("y", function(*(g.input(name, x.shape, x.dtype) for name, x in feeds.items())))
    return ts.compile(g, CHIP, precision="half", **options), feeds


def in_half(function, *arrays, **options):
    plan, feeds = planned(function, *arrays, **options)
    return plan.run(feeds)["y"]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_positions_keep_their_digits_up_to_the_angle(dtype):
    positions, rates = np.arange(4001, 4005, dtype=dtype)[:, None], np.float32([[1, 0.37, 0.011]])
    found = in_half(lambda p: ops.cos(ops.cast(p, "float32") @ rates), positions)
    np.testing.assert_allclose(found, np.cos(positions * rates), atol=2e-3)


def test_ids_that_come_as_floats_fetch_their_own_rows():
    table, ids = np.arange(5000, dtype=np.int32), np.float32([2049, 4097, 4999])
    found = in_half(lambda x: ops.gather(table, ops.cast(ops.reverse(x, [0]), "int32")), ids)
    assert found.tolist() == [4999, 4097, 2049]


def test_a_logarithm_takes_float32_from_the_last_sigmoid_or_softmax_on():
    logits = np.float32([9, 12, -20])
    found = in_half(lambda x: ops.log(1 - ops.sigmoid(x)), logits)
    np.testing.assert_allclose(found, -np.logaddexp(0, logits), rtol=5e-3, atol=1e-6)
    found = in_half(lambda x: ops.log(ops.softmax(x)), logits)
    np.testing.assert_allclose(found, np.log(softmax(logits)), rtol=2e-3)


def test_a_constant_keeps_its_value():
    x = np.full(3000, 10, np.float32)
    assert in_half(lambda x: ops.clip(ops.sum(x * x), 0, 1e9), x) == 300_000
    assert in_half(lambda x: ops.cast(x, "float32") < 1e9, np.int32(100_000))
    np.testing.assert_allclose(in_half(lambda x: x * 1e9 - 1e10 * 2, x), -1e10, rtol=1e-6)


@pytest.mark.parametrize("form", ["added", "chosen", "attention"])
def test_a_masked_softmax_stays_in_half_and_a_row_masked_whole_is_even(form):
    q, k = (RNG.standard_normal((1, 1, 4, 4), np.float32) * 3 for _ in "qk")
    seen = np.tril(np.ones((4, 4), bool), -1)
    mask, eye = np.where(seen, 0, LOWEST).astype(np.float32), np.eye(4, dtype=np.float32)
    function = {
        "added": lambda q, k, mask: ops.softmax(q @ k + mask),
        "chosen": lambda q, k, mask: ops.softmax(ops.where(seen, q @ k, LOWEST)),
        "attention": lambda q, k, mask: ops.attention(
            q, ops.transpose(k, (0, 1, 3, 2)), eye[None, None], mask, scale=1
        ),
    }[form]
    plan, feeds = planned(function, q, k, np.broadcast_to(mask, (1, 1, 4, 4))[0])
    np.testing.assert_allclose(plan.run(feeds)["y"], softmax(q @ k + mask), atol=0.01)
    assert plan._placement.schedule.outputs["y"].dtype == np.float16


def feed_forward(x):
    g, rng = x.graph, np.random.default_rng(1)
    with g.scope("block"):
        up = ops.relu(x @ g.constant("up", rng.standard_normal((8, 32), np.float32) * 100))
        down = up @ g.constant("down", rng.standard_normal((32, 8), np.float32) * 100)
    return ops.layer_norm(g.rename(down, "wide"))


@pytest.mark.parametrize("kept", ["wide", "block", "matmul"])
def test_an_overflow_is_refused_by_name_and_keep_float_mends_it(kept):
    x = RNG.standard_normal((4, 8), np.float32)
    with pytest.raises(ts.Error, match=r"overflows: matmul 'wide'.*keep_float=\['wide'\]"):
        in_half(feed_forward, x)
    plan, feeds = planned(feed_forward, x, keep_float=[kept])
    graph = plan.inputs["x0"].graph
    up, down = (graph.constants[each] for each in graph.constants)
    wide = np.maximum(x @ up, 0) @ down
    wanted = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    np.testing.assert_allclose(plan.run(feeds)["y"], wanted, atol=0.01)


def test_a_block_of_options_keeps_its_ops_in_float32():
    def squared(x):
        with x.graph.options(precision="model"):
            return x * x

    assert in_half(squared, np.float32([3001])) == 3001**2


def test_an_unknown_name_to_keep_is_refused():
    with pytest.raises(ts.Error, match="did you mean 'block'"):
        planned(feed_forward, np.ones((4, 8), np.float32), keep_float=["blok"])


def test_an_infinity_is_refused_also_where_it_turns_into_a_wrong_number_but_not_a_right_one():
    x = np.float32([300, 1])
    with pytest.raises(ts.Error, match="overflows: multiply"):
        in_half(lambda x: 6e4 / (x * x), x)
    np.testing.assert_allclose(in_half(lambda x: ops.tanh(x * x), x), np.tanh(x * x), rtol=1e-3)


def test_an_underflow_is_refused_if_it_matters():
    x = np.float32([1e-4, 1.5e-4])
    with pytest.raises(ts.Error, match="underflows: multiply"):
        in_half(lambda x: x * x * 1e4 * 1e4, x)
    np.testing.assert_allclose(in_half(lambda x: x * x + 1, x), 1)


def test_a_refused_overflow_leaves_the_states_as_they_were():
    g = ts.Graph()
    last, x = g.state("last", np.float32([1])), g.input("x", (1,), "float32")
    g.update(last, x * x)
    plan = ts.compile(g, CHIP, precision="half")
    plan.run({"x": [3]})
    with pytest.raises(ts.Error, match="state 'last' is not what float32 gives"):
        plan.run({"x": [300]})
    assert plan.state("last") == 9


def test_sums_that_are_carried_on_lose_no_small_term():
    g = ts.Graph()
    total, terms = g.state("total", np.float32([4096])), g.input("x", (64, 1), "float32")
    (last,) = ops.scan(lambda so_far, term: so_far + term, [total * 1], [terms])
    g.output("y", last)
    g.update(total, total + terms[0])
    plan = ts.compile(g, CHIP, precision="half")
    assert plan.run({"x": np.ones((64, 1))})["y"] == 4160
    assert plan.state("total") == 4097


def test_random_graphs_of_any_range_are_right_or_refused():
    outcomes = Counter(wide_ranges.check(seed) for seed in range(60))
    assert outcomes["right"] > 2 * outcomes["refused"] > 0


def line(gain=1.0, size=4, **keywords):
    """The loss is `gain * mean(w * x)`, whose gradient does not depend on the weight."""
    g = ts.Graph()
    product = g.constant("w", np.ones(size, np.float32)) * g.input("x", (size,), "float32")
    return ts.training(g, ops.mean(product) * gain, **keywords)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
def test_master_weights_take_steps_below_halfs_spacing(optimizer):
    step = line(optimizer=optimizer, learning_rate=2e-5)
    plan = ts.compile(step, CHIP, precision="half")
    for _ in range(3):
        plan.run({"x": [4] * 4})
    moved = 2e-5 * (1 + 1.9 + 2.71 if optimizer == "momentum" else 3)
    np.testing.assert_allclose(1 - plan.state("w"), moved, rtol=0.01)


@pytest.mark.parametrize("micro_batches", [None, 3])
def test_the_loss_scale_grows_until_tiny_gradients_count(micro_batches):
    step = line(1e-10, learning_rate=1e8)
    plan = ts.compile(step, CHIP, precision="half", micro_batches=micro_batches)
    feeds = {"x": np.full(plan.inputs["x"].shape, 4)}
    for _ in range(3):
        plan.run(feeds)
    before = plan.state("w")
    plan.run(feeds)
    np.testing.assert_allclose(before - plan.state("w"), 0.01, rtol=0.01)


@pytest.mark.parametrize("master_weights", [True, False])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
def test_a_step_whose_gradients_overflow_is_skipped(optimizer, master_weights):
    keywords = {"weight_decay": 0.1, "clip_norm": 1.0, "master_weights": master_weights}
    plan = ts.compile(line(optimizer=optimizer, **keywords), CHIP, precision="half")
    plan.run({"x": [1] * 4})
    counted = [x for x in plan.states if not x.startswith(("loss_scale", "rounding"))]
    before, scale = {name: plan.state(name) for name in counted}, plan.state("loss_scale")
    plan.run({"x": [2000] * 4})
    np.testing.assert_equal({name: plan.state(name) for name in counted}, before)
    assert plan.state("loss_scale") < scale
    plan.run({"x": [2000] * 4})
    assert (plan.state("w") < before["w"]).all()


def test_gradients_that_overflow_with_no_scale_are_refused():
    plan = ts.compile(line(1e3), CHIP, precision="half")
    with pytest.raises(ts.Error, match=r"overflows.*loss scale has fallen.*keep_float"):
        for _ in range(6):
            plan.run({"x": [6e4] * 4})
    assert plan.state("w").tolist() == [1] * 4


def test_without_master_weights_updates_are_right_on_average_and_take_less_memory():
    steps = [line(size=4096, learning_rate=0.1, master_weights=each) for each in (False, True)]
    lean, full = (ts.compile(step, CHIP, precision="half") for step in steps)
    for _ in range(5):
        lean.run({"x": np.ones(4096)})
    assert len(np.unique(lean.state("w"))) > 1
    np.testing.assert_allclose(1 - lean.state("w").mean(), 5 * 0.1 / 4096, rtol=0.1)
    assert lean.profile.max_tile_bytes < full.profile.max_tile_bytes


def test_a_tile_that_holds_only_masked_scores_raises_no_doubt():
    g = ts.Graph()
    q, k = g.input("q", (1, 1, 1, 4), "float32"), g.input("k", (1, 1, 512, 4), "float32")
    g.output("y", ops.attention(q, k, k, g.input("seen", (512,), "bool")))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=16), precision="half")
    plan._check_halves_by(lambda: pytest.fail("the run was checked in float32"))
    inputs = {"q": np.ones(q.shape), "k": np.ones(k.shape), "seen": np.arange(512) < 2}
    np.testing.assert_array_equal(plan.run(inputs)["y"], np.ones(q.shape))


def test_the_gradient_of_a_small_norm_does_not_overflow():
    x = np.float32([[[3, 4, 6, 8]]]) * 1e-3

    def slope(x):
        return ts.gradients(ops.sum(ops.lp_pool(x, 2, p=3)), [x])[0]

    windows = np.float64(x).reshape(2, 2)
    expected = windows**2 / np.sum(windows**3, 1, keepdims=True) ** (2 / 3)
    np.testing.assert_allclose(in_half(slope, x).reshape(2, 2), expected, 0.01)
