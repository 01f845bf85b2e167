"""Gradients against finite differences of NumPy in float64."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, run_on_garbage
from tilesim import ops
from tilesim.extend import Composite

NUMPY = SimpleNamespace(
    **vars(np),
    reverse=np.flip,
    relu=lambda x: np.maximum(x, 0),
    remap=lambda x, like=None, backward=None: x,
    multiply_add=lambda a, b, c: a * b + c,
)

# A function of `ops` or NumPy, and the shapes of its arguments.
CASES = {
    "transpose": (lambda m, x: m.transpose(x, (1, 2, 0)), (2, 3, 4)),
    "reverse": (lambda m, x: m.reverse(x, [0, 2]), (2, 3, 4)),
    "reshape": (lambda m, x: m.reshape(x, (4, 6)), (2, 3, 4)),
    "broadcast": (lambda m, x: m.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "slice": (lambda m, x: x[1:6:2, ::-3, 1], (7, 8, 2)),
    "empty slice": (lambda m, x: m.concat([x[3:1], x[:1]]), (4, 2)),
    "concat": (lambda m, a, b: m.concat([a, b, a], 1), (2, 3), (2, 1)),
    "split": (lambda m, x: m.multiply(*m.split(x, 2)), (4, 3)),
    "constant pad": (lambda m, x: m.pad(x, (1, 2)), (2, 3)),
    "edge pad": (lambda m, x: m.pad(x, 2, "edge"), (2, 3)),
    "reflect pad": (lambda m, x: m.pad(x, (4, 1), "reflect"), (2, 3)),
    "remap like": (lambda m, a, b: m.remap(a, b) * 2, (4, 3), (4, 3)),
    "free remap": (lambda m, x: m.remap(x, backward="remap") * x, (4, 3)),
    "identity remap": (lambda m, x: m.remap(x, backward="identity") * x, (4, 3)),
    "arithmetic": (lambda m, a, b: (a + b) * (a - b) / -b, (3, 1), (2, 1, 4)),
    "sin and cos": (lambda m, x: m.sin(x) + m.cos(x * 2), (7,)),
    "multiply_add": (lambda m, *xs: m.multiply_add(*xs), (3, 4), (4,), ()),
    "several consumers": (lambda m, x: m.relu(x) * x + m.square(m.transpose(x)), (4, 4)),
    "sum": (lambda m, x: m.sum(x, (0, 2)), (2, 3, 4)),
    "mean": (lambda m, x: m.mean(x, 1, keepdims=True) * x, (2, 3, 4)),
    "scalar": (lambda m, x: m.sum(x * x), (5,)),
    "matmul": (lambda m, a, b: a @ b, (2, 3, 4), (4, 5)),
    "broadcast matmul": (lambda m, a, b: a @ b, (2, 1, 3, 4), (3, 4, 2)),
    "vector matmul": (lambda m, a, b, c: a @ b @ c, (3,), (3, 4), (4,)),
    "unused": (lambda m, a, b: a * 2, (3,), (2,)),
}


def finite_differences(loss, x, step=1e-5):
    slopes = np.zeros(x.shape)
    for position in np.ndindex(x.shape):
        middle = x[position]
        for sign in (1, -1):
            x[position] = middle + sign * step
            slopes[position] += sign * loss() / (2 * step)
        x[position] = middle
    return slopes


@pytest.mark.parametrize("name", CASES)
def test_gradients_agree_with_finite_differences(name):
    function, *shapes = CASES[name]
    g, rng = ts.Graph(), np.random.default_rng(0)
    # Away from zero, where relu has a kink and division a pole.
    arrays = [np.array(rng.uniform(0.5, 2, s) * rng.choice([-1, 1], s)) for s in shapes]
    xs = [g.constant(f"x{i}", array.astype(np.float32)) for i, array in enumerate(arrays)]
    y = function(ops, *xs)
    seed = rng.standard_normal(y.shape)
    for x, grad in zip(xs, ts.gradients(y, xs, seed)):
        g.output(x.name, grad)
    found = run_on_garbage(ts.compile(g, ts.Target.named("mk2", tiles=5)), {})
    for x, array in zip(xs, arrays):
        slopes = finite_differences(lambda: np.sum(function(NUMPY, *arrays) * seed), array)
        np.testing.assert_allclose(found[x.name], np.float32(slopes), 1e-4, 1e-5, strict=True)


def test_the_gradient_of_a_cast_has_the_dtype_of_its_input():
    x = np.arange(5, dtype=np.float16)
    found = evaluate(lambda x: ts.gradients(ops.square(ops.cast(x, "float32")), [x])[0], x)
    np.testing.assert_array_equal(found, 2 * x, strict=True)


def test_the_gradient_of_a_long_half_mean_keeps_its_digits():
    def gradient(x):
        wide = ops.broadcast_to(x, (3_000_000,))
        return ts.gradients(ops.mean(wide), [wide], 1000)[0][0]

    assert evaluate(gradient, np.float16(1)) == np.float16(1000 / 3_000_000)


def test_ops_off_the_path_need_no_gradient():
    x, other = np.float32([1, -2]), np.float32([4, 9])
    found = evaluate(lambda x, other: ts.gradients(x * ops.sqrt(other), [x])[0], x, other)
    assert found.tolist() == [2, 3]


def test_constant_statistics_have_gradients_although_they_fold():
    def gradient(x):
        scale = x.graph.constant("scale", [1.0, 2.0])
        return ts.gradients(ops.batch_norm(x, scale, [0, 0], [1, 1], [4, 16], 0), [scale])[0]

    assert evaluate(gradient, np.float32([[3, 5], [7, 9]])).tolist() == [4, 3]


def test_a_composite_op_has_the_gradients_of_its_parts():
    x, scale = np.float32([[1, 3], [8, 2]]), np.float32([2, 5])

    def gradient(x, scale):
        return ts.gradients(ops.layer_norm(x, scale, scale, epsilon=0), [scale], [[1, 2], [3, 4]])[
            0
        ]

    assert evaluate(gradient, x, scale).tolist() == [(3 - 1) + 4, (2 - 4) + 6]


@dataclass(frozen=True)
class SumAndDifference(Composite):
    def expand(self, a, b):
        return a + b, a - b

    def gradients(self, node, grads, indices):
        plus, minus = (0 * node.inputs[0] if grad is None else grad for grad in grads)
        return [plus - minus if index else plus + minus for index in indices]


@pytest.mark.parametrize(
    ("use", "expected"), [(lambda s, d: s * d, [6, -4]), (lambda s, d: d, [1, -1])]
)
def test_an_op_with_several_outputs(use, expected):
    def gradient(a, b):
        return ops.concat(ts.gradients(use(*SumAndDifference().apply(a, b)), [a, b]))

    assert evaluate(gradient, np.float32([3]), np.float32([2])).tolist() == expected


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ts.gradients(ops.erf(x) + x, [x]), "erf 'erf:1' has no gradient"),
        (lambda x: ts.gradients(ops.softmax(x), [x]), "softmax 'softmax:1' has no gradient"),
        (lambda x: ts.gradients(ops.max(x), [x]), "max 'max:1' has no gradient"),
        (
            lambda x: ts.gradients(ops.gather(x, [0, 1, 0]), [x]),
            "gather 'gather:1' has no gradient",
        ),
        (lambda x: ts.gradients(x > 0, [x]), "float16 or float32"),
        (lambda x: ts.gradients(-x, [x], np.ones(2)), r"seed is float32 of shape \(2,\)"),
        (lambda x: ts.gradients(-x, [ts.Graph().input("z", (), "float32")]), "another graph"),
        (lambda x: ts.gradients(-x, None), "expected a Tensor, found NoneType"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3,), "float32"))
