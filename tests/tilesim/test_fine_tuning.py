"""Labels, norms at zero, weight decay, clipping, a rate that changes, and resuming."""

import numpy as np
import pytest

import tilesim as ts
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=4)
RNG = np.random.default_rng(0)
W, X = RNG.standard_normal((2, 3, 4), np.float32)


def scaled(function=lambda y: y, weight=W):
    g = ts.Graph()
    g.output("y", function(g.constant("w", weight) * g.input("x", weight.shape, "float32")))
    return g


def test_labels_of_minus_100_are_left_out_of_the_mean():
    plan = ts.compile(ts.training(scaled(), "cross-entropy", learning_rate=1), CHIP)
    loss = plan.run({"x": X, "target": [2, -100, 0]})["loss"]
    chances = np.exp(W * X) / np.exp(W * X).sum(1, keepdims=True)
    np.testing.assert_allclose(loss, -np.log(chances[0, 2] * chances[2, 0]) / 2, rtol=1e-5)
    gradient = (chances - np.eye(4)[[2, 0, 0]]) * [[0.5], [0], [0.5]] * X
    np.testing.assert_allclose(plan.state("w"), W - gradient, atol=1e-6)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_convolutions_channels_are_the_classes(channels_last):
    g, weight = ts.Graph(), W.reshape(3, 4, 1, 1)
    scores = ops.relu(ops.conv(g.input("x", (2, 4, 3, 3), "float32"), g.constant("w", weight)))
    g.output("y", ops.transpose(scores, (0, 2, 3, 1)) if channels_last else scores)
    plan = ts.compile(ts.training(g, "cross-entropy"), CHIP)
    x, labels = RNG.standard_normal((2, 4, 3, 3)), RNG.integers(0, 3, (2, 3, 3))
    powers = np.exp(np.maximum(np.einsum("nihw,oi->nhwo", x, W), 0))
    wanted = np.log(powers.sum(-1) / np.take_along_axis(powers, labels[..., None], -1)[..., 0])
    np.testing.assert_allclose(plan.run({"x": x, "target": labels})["loss"], wanted.mean(), 1e-5)


def test_labels_for_another_axis_are_told_where_the_classes_are():
    plan = ts.compile(ts.training(scaled(), "cross-entropy"), CHIP)
    with pytest.raises(ts.Error, match=r"classes are taken from axis 1.*class_axis"):
        plan.run({"x": X, "target": [0] * 4})
    assert ts.training(scaled(), "cross-entropy", class_axis=0).inputs["target"].shape == (4,)


@pytest.mark.parametrize("root", [ops.sqrt, lambda x: x**0.5])
def test_the_gradient_of_a_norm_is_zero_at_zero(root):
    g, x = scaled(lambda y: root((y * y).sum(1)).sum()), X * [[1], [0], [1]]
    plan = ts.compile(ts.training(g, g.outputs["y"], learning_rate=1), CHIP)
    plan.run({"x": x})
    norms = np.maximum(np.linalg.norm(W * x, axis=1, keepdims=True), 1e-30)
    np.testing.assert_allclose(plan.state("w"), W - W * x * x / norms, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
def test_decay_clipping_and_a_changing_rate_follow_torchs_formulas(optimizer):
    step = ts.training(scaled(), "mse", optimizer, weight_decay=0.1, clip_norm=0.3)
    plan = ts.compile(step, CHIP)
    w, mean, square = W.astype(np.float64), 0, 0
    for count, rate in enumerate([0.01, 0.05, 0.02], 1):
        plan.set_state("learning_rate", rate)
        plan.run({"x": X, "target": X})
        grad = 2 * (w * X - X) * X / w.size
        grad *= min(1, 0.3 / (np.linalg.norm(grad) + 1e-6))
        if optimizer == "adamw":
            w = w * (1 - rate * 0.1)
        else:
            grad += 0.1 * w
        mean, square = 0.9 * mean + grad, 0.999 * square + 0.001 * grad**2
        adam = 0.1 * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
        w = w - rate * {"sgd": grad, "momentum": mean}.get(optimizer, adam)
    np.testing.assert_allclose(plan.weights()["w"], w, atol=1e-5)


@pytest.mark.parametrize("precision", ["model", "half"])
def test_a_new_plan_resumes_from_the_states(precision):
    step = ts.training(scaled(lambda y: ops.dropout(y, 0.3)), "mse", "adamw", 0.05)
    first, second = (ts.compile(step, CHIP, precision=precision) for _ in range(2))
    feeds = {"x": X, "target": X}
    first.run(feeds)
    for name in first.states:
        second.set_state(name, first.state(name))
    losses = [[plan.run(feeds)["loss"] for _ in range(3)] for plan in (first, second)]
    assert losses[0] == losses[1]


def test_a_state_is_set_only_by_its_name_and_shape():
    plan = ts.compile(ts.training(scaled(), "mse"), CHIP)
    with pytest.raises(ts.Error, match="did you mean 'learning_rate'"):
        plan.set_state("learning rate", 0.1)
    with pytest.raises(ts.Error, match=r"'w' has shape \(3, 4\)"):
        plan.set_state("w", W.T)


def test_a_bad_label_in_the_last_micro_batch_changes_no_state():
    step = ts.training(scaled(lambda y: ops.dropout(y, 0.1)), "cross-entropy", "adam")
    plan, labels = ts.compile(step, CHIP, micro_batches=2), np.ones((2, 3), np.int32)
    plan.run({"x": [X, X], "target": labels})
    before = {name: plan.state(name) for name in plan.states}
    labels[-1, -1] = 9
    with pytest.raises(ts.Error, match="'target' holds 9"):
        plan.run({"x": [X, X], "target": labels})
    np.testing.assert_equal({name: plan.state(name) for name in plan.states}, before)


def test_a_weight_that_a_loops_step_makes_is_trained():
    g = ts.Graph()
    rows = g.input("x", X.shape, "float32")
    (y,) = ops.scan(lambda row: row * row.graph.constant("w", W[0]), sequences=[rows])
    plan = ts.compile(ts.training(g, y.sum(), learning_rate=1), CHIP)
    plan.run({"x": X})
    np.testing.assert_allclose(plan.state("w"), W[0] - X.sum(0), atol=1e-5)
