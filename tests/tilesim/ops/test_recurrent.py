"""Recurrent layers, against their equations in NumPy, one sample and one direction at a time."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import STRATEGIES
from tests.support.running import evaluate
from tilesim import ops

STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 5, 6


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.6, shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_cell(given, recall, h, c, peepholes=(0, 0, 0)):
    i, o, f, g = np.split(given + recall(h), 4)
    c = sigmoid(f + peepholes[2] * c) * c + sigmoid(i + peepholes[0] * c) * np.tanh(g)
    return sigmoid(o + peepholes[1] * c) * np.tanh(c), c


def gru_cell(given, recall, h, linear_before_reset):
    z, r, _ = np.split(sigmoid(given + recall(h)), 3)
    recalled = r * recall(h)[-HIDDEN:] if linear_before_reset else recall(r * h)[-HIDDEN:]
    return ((1 - z) * np.tanh(given[-HIDDEN:] + recalled) + z * h,)


def operands(gates, directions, states=1, lengths=(4, 1, 3)):
    width = gates * HIDDEN
    weights = [normal(directions, width, FEATURES), normal(directions, width, HIDDEN)]
    initial = [normal(directions, BATCH, HIDDEN, seed=seed) for seed in range(states)]
    x, bias = normal(STEPS, BATCH, FEATURES), normal(directions, 2 * width)
    return [x, *weights, bias, np.int32(lengths), *initial]


def unrolled(cell, backwards, x, weight, recurrence, bias, lengths, *initial):
    """The outputs and then the last states, along one axis."""
    results = np.zeros((STEPS + len(initial), *initial[0].shape))
    for d, sample in np.ndindex(len(backwards), BATCH):
        states, biases = [each[d, sample] for each in initial], np.split(bias[d], 2)

        def recall(h, matrix=recurrence[d], offset=biases[1]):
            return matrix @ h + offset

        for t in range(lengths[sample])[:: -1 if backwards[d] else 1]:
            states = cell(d, weight[d] @ x[t, sample] + biases[0], recall, *states)
            results[t, d, sample] = states[0]
        results[STEPS:, d, sample] = states
    return results


def joined(results):
    return ops.concat([results[0], *(state[None] for state in results[1:])])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_lstm_in_both_directions(strategy):
    def layer(*xs):
        return joined(ops.lstm(*xs, direction="bidirectional"))

    given = operands(4, 2, states=2)
    wanted = unrolled(lambda d, *rest: lstm_cell(*rest), (False, True), *given)
    np.testing.assert_allclose(evaluate(layer, *given, strategy=strategy), wanted, atol=1e-5)


def test_peepholes():
    given, peepholes = operands(4, 1, states=2), normal(1, 3 * HIDDEN)
    wanted = unrolled(lambda d, *rest: lstm_cell(*rest, peepholes.reshape(3, -1)), [False], *given)
    found = evaluate(lambda *xs: joined(ops.lstm(*xs, peepholes)), *given)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("before", [False, True])
def test_a_gru_backwards(before):
    def layer(x):
        return joined(ops.gru(x, *given[1:], direction="reverse", linear_before_reset=before))

    given = operands(3, 1)
    wanted = unrolled(lambda d, *rest: gru_cell(*rest, before), [True], *given)
    np.testing.assert_allclose(evaluate(layer, given[0]), wanted, atol=1e-5)


def test_a_clipped_rnn_with_an_activation_for_each_direction():
    def cell(d, given, recall, h):
        total = np.clip(given + recall(h), -1, 1)
        return [np.maximum(total, 0.3 * total) if d else np.tanh(total)]

    given = operands(1, 2, lengths=(0, 4, 2))
    keywords = {"direction": "bidirectional", "activations": ["tanh", ("leaky_relu", 0.3)]}
    found = evaluate(lambda *xs: joined(ops.rnn(*xs, clip=1, **keywords)), *given)
    np.testing.assert_allclose(found, unrolled(cell, (False, True), *given), atol=1e-5)


def test_the_defaults_with_the_batch_first_in_half_precision():
    x, weight, recurrence, bias, lengths, *states = operands(4, 1, 2, [STEPS] * BATCH)
    given = x, weight, recurrence, 0 * bias, lengths, *np.zeros_like(states)
    wanted = unrolled(lambda d, *rest: lstm_cell(*rest), [False], *given)[:STEPS]
    g = ts.Graph()
    samples = g.input("x", (BATCH, STEPS, FEATURES), "float32")
    g.output("y", ops.lstm(samples, weight, recurrence, batch_first=True)[0])
    plan = ts.compile(g, ts.Target.named("mk2", tiles=8), precision="half")
    found = plan.run({"x": x.swapaxes(0, 1)})["y"]
    np.testing.assert_allclose(found, wanted.transpose(2, 0, 1, 3), atol=3e-3)


def test_the_program_does_not_grow_with_the_sequence():
    def profile(steps):
        g = ts.Graph()
        x = g.input("x", (steps, BATCH, FEATURES), "float32")
        g.output("y", ops.gru(x, *operands(3, 1)[1:4])[0])
        return ts.compile(g, ts.Target.named("mk2", tiles=8)).profile

    short, long = profile(10), profile(100)
    assert abs(len(long.steps) - len(short.steps)) <= 2
    assert 8 * short.cycles < long.cycles < 11 * short.cycles
    assert {step.op for step in long.steps if step.times > 1} == {"gru"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"direction": "bidirectional"}, r"weight .* must be \(2, 18, 5\)"),
        ({"direction": "backward"}, "unknown gru direction"),
        ({"hidden": np.zeros((BATCH, HIDDEN))}, r"hidden .* must be \(1, 3, 6\)"),
        ({"lengths": [1.0, 2.0, 3.0]}, "must be integers"),
        ({"activations": ["tanh"]}, "takes 2 activations"),
        ({"activations": ["tanh", ("relu", 2)]}, "has 0 parameters"),
        ({"clip": 0}, "must be positive"),
    ],
)
def test_refusals(keywords, message):
    x = ts.Graph().input("x", (STEPS, BATCH, FEATURES), "float32")
    with pytest.raises(ts.Error, match=message):
        ops.gru(x, *operands(3, 1)[1:3], **keywords)
