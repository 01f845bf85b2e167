"""States, micro-batches and training, against NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=4)
rng = np.random.default_rng(0)


def test_all_reads_see_the_old_value_even_in_a_swap():
    g = ts.Graph()
    a, b = g.state("a", np.float32([1, 2])), g.state("b", np.float32([3, 4]))
    count = g.state("count", np.float32([0, 0]))
    g.update(a, ops.reverse(b, [0]))
    g.update(b, a)
    g.update(count, count + g.input("step", (2,), "float32"))
    g.output("before", count)
    plan = ts.compile(g, CHIP)
    assert [plan.run({"step": [1, 2]})["before"].tolist() for _ in range(2)] == [[0, 0], [1, 2]]
    assert [plan.state(name).tolist() for name in ("a", "b", "count")] == [[2, 1], [4, 3], [2, 4]]
    plan.reset()
    assert plan.state("b").tolist() == [3, 4]


@pytest.mark.parametrize("strategy", ["unwind", "search", "search-memory"])
def test_an_update_needs_no_second_copy(strategy):
    g = ts.Graph()
    total = g.state("total", np.ones(4096, np.float32))
    g.update(total, total * g.input("factor", (), "float32"))
    plan = ts.compile(g, CHIP, strategy)
    assert plan.profile.memory.by_kind["temporary"].sum() < 100
    for _ in range(3):
        plan.run({"factor": 2})
    assert (plan.state(total) == 8).all()


def test_micro_batches_are_streamed_one_at_a_time():
    g = ts.Graph()
    total, x = g.state("total", np.zeros(64, np.float32)), g.input("x", (64,), "float32")
    g.update(total, total + x)
    g.output("y", total * x)
    few, many = (ts.compile(g, CHIP, micro_batches=count) for count in (3, 2048))
    assert few.profile.tile_bytes == many.profile.tile_bytes
    assert 2048 * few.profile.cycles == 3 * many.profile.cycles
    xs = rng.integers(-3, 4, (3, 64)).astype(np.float32)
    for result in (few.run({"x": xs}), run_on_garbage(few, {"x": xs})):
        np.testing.assert_array_equal(result["y"], (np.cumsum(xs, 0) - xs) * xs)
    with pytest.raises(ts.Error, match=r"must have shape \(3, 64\)"):
        few.run({"x": xs[0]})


WEIGHTS = [rng.standard_normal((8, 8), np.float32) / 2 for _ in range(5)]
SHIFT = np.float32(np.arange(8) / 8)


def perceptron(rows=6):
    """Its first weight is used again at the end, transposed."""
    g = ts.Graph()
    x, weights = g.input("x", (rows, 8), "float32"), []
    for number, values in enumerate(WEIGHTS):
        weights.append(g.constant(f"w{number}", values))
        x = ops.tanh(x @ weights[-1])
    g.output("y", x @ ops.transpose(weights[0]) + SHIFT)
    return g


def loss_and_gradients(weights, x, labels):
    layers = [x]
    for weight in weights:
        layers.append(np.tanh(layers[-1] @ weight))
    scores = np.exp(layers[-1] @ weights[0].T + SHIFT)
    shares = scores / scores.sum(1, keepdims=True)
    error = (shares - np.eye(8)[labels]) / len(x)
    grads, flowing = np.zeros_like(weights), error @ weights[0]
    grads[0] = error.T @ layers[-1]
    for number in reversed(range(len(weights))):
        flowing = flowing * (1 - layers[number + 1] ** 2)
        grads[number] += layers[number].T @ flowing
        flowing = flowing @ weights[number].T
    return -np.log(shares[np.arange(len(x)), labels]).mean(), grads


@pytest.mark.parametrize(
    ("optimizer", "recompute", "micro_batches", "strategy", "precision"),
    [
        ("sgd", False, None, "unwind", "model"),
        ("momentum", True, None, "search", "model"),
        ("adam", False, 1, "linear", "model"),
        ("adam", True, 3, "search-memory", "model"),
        ("momentum", False, 2, "popart", "model"),
        ("adam", False, 2, "unwind", "half"),
    ],
)
def test_five_steps_equal_numpys(
    optimizer, recompute, micro_batches, strategy, precision, tmp_path
):
    step = ts.training(perceptron(), "cross-entropy", optimizer, 0.05, recompute=recompute)
    ts.save(step, tmp_path / "step.onnx")
    plan = ts.compile(
        ts.load(tmp_path / "step.onnx"),
        CHIP,
        ts.Search(strategy.removeprefix("search-"), 10)
        if strategy == "search-memory"
        else strategy,
        precision=precision,
        micro_batches=micro_batches,
    )
    weights, data = np.array(WEIGHTS, float), np.random.default_rng(1)
    mean, square, close = 0, 0, 1e-4 if precision == "model" else 3e-2
    for number in range(1, 6):
        xs = data.standard_normal((micro_batches or 1, 6, 8), np.float32)
        labels = data.integers(0, 8, xs.shape[:2])
        losses, grads = zip(*(loss_and_gradients(weights, *each) for each in zip(xs, labels)))
        feeds = {"x": xs, "target": labels} if micro_batches else {"x": xs[0], "target": labels[0]}
        np.testing.assert_allclose(np.ravel(plan.run(feeds)["loss"]), losses, rtol=close)
        grad = np.mean(grads, 0)
        if optimizer == "adam":
            mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
            spread = np.sqrt(square / (1 - 0.999**number)) + 1e-8
            weights -= 0.05 * mean / (1 - 0.9**number) / spread
        else:
            mean = grad + (0.9 * mean if optimizer == "momentum" else 0)
            weights -= 0.05 * mean
    if precision == "model":
        np.testing.assert_allclose([plan.state(f"w{i}") for i in range(5)], weights, atol=close)


def test_recomputation_trades_cycles_for_memory():
    plain, again = (
        ts.compile(ts.training(perceptron(4096), "mse", recompute=each), CHIP).profile
        for each in (False, True)
    )
    assert again.max_tile_bytes < plain.max_tile_bytes
    assert again.cycles > plain.cycles
    layers = {each.name for each in again.by_layer}
    assert {"forward", "backward", "recompute", "update"} <= layers


def test_a_label_out_of_range_leaves_the_weights_as_they_were():
    plan = ts.compile(ts.training(perceptron(), "cross-entropy"), CHIP, micro_batches=2)
    with pytest.raises(ts.Error, match="'target' holds 8"):
        plan.run({"x": np.ones((2, 6, 8)), "target": [[0] * 6, [8] * 6]})
    np.testing.assert_array_equal(plan.state("w3"), WEIGHTS[3])


def test_a_run_that_is_refused_between_updates_leaves_the_state_as_it_was():
    g = ts.Graph()
    total = g.state("total", np.float32([0]))
    g.update(total, total + ops.gather(np.float32([1, 2]), g.input("pick", (1,), "int32")))
    plan = ts.compile(g, CHIP, micro_batches=2)
    with pytest.raises(ts.Error, match="an index must be"):
        plan.run({"pick": [[1], [5]]})
    assert plan.state("total") == 0
    plan.run({"pick": [[1], [0]]})
    assert plan.state("total") == 3


@pytest.mark.parametrize(
    ("apply", "words"),
    [
        (lambda g: ts.training(g, g.outputs["y"]), "must be one float"),
        (lambda g: ts.training(g, "mse", weights=["w9"]), "unknown weight 'w9'"),
        (lambda g: ts.training(g, "mse", "adan"), "did you mean 'adam'"),
        (lambda g: g.update(g.inputs["x"], g.outputs["y"]), "'x' is no state"),
        (
            lambda g: g.update(g.state("s", SHIFT), g.outputs["y"]),
            r"'s' is float32 of shape \(8,\)",
        ),
        (lambda g: ts.compile(g, micro_batches=0), "micro_batches must be"),
    ],
)
def test_refusals(apply, words):
    with pytest.raises(ts.Error, match=words):
        apply(perceptron())


def test_the_spline_cnn_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/train_spline_cnn.py"), {}, "__main__")
    assert "after 60 steps" in capsys.readouterr().out


@pytest.mark.parametrize("target", [20, 1e-3])
def test_half_gradients_survive_many_micro_batches(target):
    g = ts.Graph()
    g.output("y", g.input("x", (1, 1), "float32") @ g.constant("w", np.zeros((1, 1), np.float32)))
    step = ts.training(g, "mse", learning_rate=0.5)
    plan = ts.compile(step, CHIP, micro_batches=2048, precision="half")
    plan.run({"x": np.ones((2048, 1, 1)), "target": np.full((2048, 1, 1), target)})
    np.testing.assert_allclose(plan.state("w"), [[target]], rtol=1e-3)


def test_a_bad_label_is_found_by_its_micro_batch():
    g = ts.Graph()
    g.output("y", g.input("x", (4, 8), "float32") @ g.constant("w", np.eye(8, dtype=np.float32)))
    plan = ts.compile(ts.training(g, "cross-entropy"), CHIP, micro_batches=3)
    labels = np.zeros((3, 4), np.int32)
    labels[2, 1] = 8
    with pytest.raises(ts.Error, match=r"'target' holds 8 at \[1\] of micro-batch 2"):
        plan.run({"x": np.ones((3, 4, 8)), "target": labels})


def test_with_nothing_to_train_the_cause_is_named():
    g = ts.Graph()
    y = g.input("x", (4, 8), "float32") @ g.constant("w", np.eye(8, dtype=np.float32))
    g.output("y", ops.cast(g.rename(ops.argmax(y, 1), "best"), "float32"))
    with pytest.raises(ts.Error, match=r"no gradient flows .* through \w+ 'best'"):
        ts.training(g, "mse")
    with pytest.raises(ts.Error, match="`weights` is empty"):
        ts.training(g, "mse", weights=[])
