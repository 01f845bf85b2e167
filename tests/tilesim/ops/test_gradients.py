"""Gradients against finite differences of NumPy in float64.

The strategies take turns at the cases. With TILESIM_ALL_STRATEGIES=1, each has every case.
"""

import os
from dataclasses import dataclass

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, run_on_garbage
from tests.support.twins import ACTIVATIONS, NUMPY
from tests.tilesim.onnx.models import assert_same, on_runtime
from tests.tilesim.onnx.test_saving import round_trip
from tilesim import ops
from tilesim.base import catalog
from tilesim.extend import Composite, Op


def joined(m, *results):
    return m.concat([m.reshape(each, (-1,)) for each in results])


def scatters(m, reduction, x, updates):
    """Each index names one place twice."""
    by_elements = m.scatter_elements(x, [[2, -1], [0, 1]], updates, 1, reduction)
    return joined(m, by_elements, m.scatter_nd(x[:, :2], [[1], [1]], updates, reduction))


def spline_layer(m, degree, pseudo, x, weight):
    basis, index = m.spline_basis(pseudo * pseudo / 4, [5, 4], [1, 0], degree)
    return m.spline_weighting(x, weight, basis, index)


def loop(m, first, rows, weight):
    def step(state, count, row, weight):
        return m.tanh(state * weight + row), count * 0.5, state * row * count

    return joined(m, *m.scan(step, [first, m.sum(first)], [rows], [weight]))


def window_case(name, *settings):
    return lambda m, *xs: getattr(m, name)(*xs, *settings)


def each_of(names, *settings):
    return lambda m, *xs: joined(m, *(getattr(m, name)(*xs, *settings) for name in names.split()))


def layer(name):
    return lambda m, *xs: joined(m, *getattr(m, name)(*xs, direction="forward"))


# A function of `ops` or NumPy, and the shapes of its arguments.
CASES = {
    "transpose": (lambda m, x: m.transpose(x, (1, 2, 0)), (2, 3, 4)),
    "reverse": (lambda m, x: m.reverse(x, [0, 2]), (2, 3, 4)),
    "reshape": (lambda m, x: m.squeeze(m.expand_dims(m.reshape(x, (4, 6)), 1)), (2, 3, 4)),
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
    "matmul": (lambda m, a, b: m.matmul(a, b), (2, 3, 4), (4, 5)),
    "broadcast matmul": (lambda m, a, b: a @ b, (2, 1, 3, 4), (3, 4, 2)),
    "vector matmul": (lambda m, a, b, c: a @ b @ c, (3,), (3, 4), (4,)),
    "unused": (lambda m, a, b: a * 2, (3,), (2,)),
    "transcendental": (
        lambda m, x: joined(m, m.exp(x), m.log(x * x), m.sqrt(m.abs(x)), m.tanh(x), m.erf(x)),
        (5,),
    ),
    "activations": (lambda m, x: joined(m, m.sigmoid(x), m.gelu(x), m.gelu(x, True)), (7,)),
    "more activations": (
        lambda m, x: joined(
            m, *(getattr(m, name)(x * 2, *own) for name, (own, _) in ACTIVATIONS.items())
        ),
        (7,),
    ),
    "trigonometry": (each_of("tan arctan sinh cosh arcsinh expm1 reciprocal negative"), (3,)),
    "inverses": (
        lambda m, x: each_of("arcsin arccos arctanh log1p")(m, x / 3) * m.arccosh(x[0] * x[0] + 1),
        (3,),
    ),
    "rounding": (lambda m, x: each_of("floor ceil trunc round sign hardmax")(m, x) * x[0], (3,)),
    "named arithmetic": (each_of("add subtract divide mod fmod"), (3, 1), (2,)),
    "clip": (lambda m, x, a, b: m.clip(x, -a * a, m.power(b, 2)), (3, 4), (4,), ()),
    "power": (lambda m, a, b: m.abs(a) ** b + a**3, (3, 1), (4,)),
    "choices": (
        lambda m, a, b: joined(m, m.maximum(a, b), m.minimum(a, b), m.where(a > b, a * a, b)),
        (3, 1),
        (4,),
    ),
    "triangle": (each_of("tril triu", 1), (3, 4)),
    "logsumexp": (lambda m, x: m.logsumexp(x, (0, 2), keepdims=True), (2, 3, 2)),
    "dropout": (lambda m, x: m.dropout(x, 0.4, 3, 5), (4, 5)),
    "dynamic slices": (
        lambda m, x, y: m.dynamic_update_slice(x, y * m.dynamic_slice(x, 1, 2, 1), 2, 1),
        *[(3, 5), (3, 1)],
    ),
    "resize": (
        lambda m, x: joined(
            m, *(m.resize(x, (2, 6), mode=mode) for mode in ("nearest", "linear", "cubic"))
        ),
        (1, 2, 5, 3),
    ),
    "blocks": (each_of("depth_to_space space_to_depth", 2), (1, 4, 2, 4)),
    "rotary": (each_of("rotary_embedding"), (1, 2, 3, 5), (3, 2), (3, 2)),
    "dequantize": (lambda m, scale: m.dequantize(np.uint8([[1, 9], [7, 0]]), scale, 3), (2,)),
    "extremes": (
        lambda m, x: joined(m, m.max(x, (0, 2)), m.min(x, 1), m.top_k(x, 2)[0]),
        (2, 3, 3),
    ),
    "products": (lambda m, x: joined(m, m.prod(x, 1), m.cumprod(x, 1), m.cumsum(x, 0)), (2, 4)),
    "softmax": (lambda m, x: m.softmax(x, (0, 2)) + m.log_softmax(x, 1), (2, 3, 2)),
    "layer_norm": (lambda m, *xs: m.layer_norm(*xs), (3, 4), (4,), (2, 1, 1)),
    "group_norm": (
        lambda m, x, *rest: joined(m, *m.group_norm_with_statistics(x, 2, *rest)),
        *[(2, 4, 2), (4,), (4,)],
    ),
    "instance_norm": (
        lambda m, x, *rest: m.instance_norm(x, *rest) * m.group_norm(x, 1, *rest),
        *[(2, 2, 3), (2,), (2,)],
    ),
    "norms": (
        lambda m, x, scale: joined(
            m,
            m.rms_norm(x, scale),
            m.local_response_norm(x, 2, 0.5),
            *(m.lp_normalize(x, 1, p) for p in (1, 2, 3)),
        ),
        *[(2, 4), (4,)],
    ),
    "batch_norm": (
        lambda m, x, s: m.batch_norm(x, s[0], s[1], s[2], s[3] * s[3]),
        (2, 3, 2),
        (4, 3),
    ),
    "batch statistics": (
        lambda m, *xs: joined(m, *m.batch_norm_training(*xs)),
        (2, 3, 3),
        (3,),
        (3,),
    ),
    "losses": (
        lambda m, x, y: m.mse_loss(x, y) + m.cross_entropy(x, [[0, 2], [2, 1]]),
        (2, 2, 3),
        (2, 2, 3),
    ),
    "gather": (
        lambda m, x: joined(m, m.gather(x, [[2, -1], [0, 2]], 1), m.scatter_add(x, [2, 2], 3)),
        (2, 3, 2),
    ),
    "gather by elements and coordinates": (
        lambda m, x: joined(
            m,
            m.take_along_axis(x, np.int32([[[1], [1]], [[0], [-1]]]), 1),
            m.gather_elements(x, np.int32([[[1, 1]], [[0, -1]]]), 1),
            m.gather_nd(x, [[[2, 0], [2, 0]], [[-1, 1], [0, 0]]], 1),
        ),
        (2, 3, 2),
    ),
    **{
        f"scatter by {reduction}": (
            lambda m, *xs, reduction=reduction: scatters(m, reduction, *xs),
            (2, 3),
            (2, 2),
        )
        for reduction in ("none", "add", "mul", "max", "min")
    },
    "einsum": (lambda m, a, b: m.einsum("iij,kj,k->ik", a, b, b[:, 0]), (2, 2, 3), (2, 3)),
    "attention": (
        lambda m, *xs: m.attention(*xs, causal=True, softcap=2.0),
        *[(1, 2, 3, 2), (1, 1, 3, 2), (1, 1, 3, 2), (3,)],
    ),
    "attention's scores": (
        lambda m, *xs: joined(m, *m.attention_with_scores(*xs, causal=False, softcap=0)),
        *[(1, 1, 2, 2), (1, 1, 3, 2), (1, 1, 3, 1), (3,)],
    ),
    "image": (lambda m, *xs: m.normalize_image(*xs, 0.5), (4, 3), (3,), (3,)),
    "conv 1-D": (window_case("conv", [3], [(4, 0)], [2], 1), (2, 2, 9), (3, 2, 3), (3,)),
    "conv 2-D": (
        window_case("conv", None, [2, 1], [(1, 0), (2, 1)], [1, 2], 2),
        (2, 4, 5, 3),
        (2, 2, 3, 2),
    ),
    "depthwise conv": (
        window_case("conv", None, [1, 2], [(1, 0), (0, 1)], [2, 1], 2),
        (2, 2, 4, 5),
        (4, 1, 2, 3),
    ),
    "conv 3-D": (
        window_case("conv", [2, 1, 1], [(0, 1), (0, 0), (1, 0)], [1, 1, 1], 1),
        *[(1, 2, 4, 2, 2), (2, 2, 2, 1, 2), (2,)],
    ),
    "conv of padding alone": (
        window_case("conv", None, [5], [(3, 0)], [1], 1),
        (1, 1, 1),
        (1, 1, 1),
    ),
    "conv_transpose": (
        window_case("conv_transpose", 2, [(1, 0)], 3, 2, 1),
        (2, 4, 3),
        (4, 1, 2),
        (2,),
    ),
    "max_pool": (window_case("max_pool", [3, 2], [2, 1], [(1, 1), (0, 1)], [1, 2]), (1, 2, 5, 4)),
    "max_pool_with_indices": (
        lambda m, x: m.max_pool_with_indices(x, [2], [2], [(1, 0)], [1])[0],
        (1, 2, 5),
    ),
    "average_pool": (
        window_case("average_pool", [3, 2], [2, 3], [(1, 1), (1, 0)], [1, 1]),
        (1, 2, 5, 4),
    ),
    "pools 3-D": (
        lambda m, x: joined(
            m,
            *(
                pool(x, [2, 1, 2], [1, 1, 2], [(1, 0), (0, 0), (0, 1)], [1, 1, 1])
                for pool in (m.max_pool, m.average_pool, m.lp_pool)
            ),
        ),
        (1, 1, 3, 2, 3),
    ),
    **{
        f"splines of degree {degree}": (
            lambda m, *xs, degree=degree: spline_layer(m, degree, *xs),
            (4, 2),
            (4, 3),
            (20, 3, 2),
        )
        for degree in (1, 3)
    },
    "scan": (loop, (2,), (3, 2), (2,)),
    "rnn": (layer("rnn"), (3, 2, 1), (1, 2, 1), (1, 2, 2), (1, 4)),
    "gru": (layer("gru"), (3, 2, 1), (1, 6, 1), (1, 6, 2), (1, 12)),
    "lstm": (
        lambda m, *xs: joined(m, *m.lstm(*xs, direction="reverse")),
        *[(3, 2, 1), (1, 8, 1), (1, 8, 2), (1, 16)],
    ),
}

# These give no float, or take none, or have a test of their own below or beside their op.
WITHOUT_A_CASE = """argmax argmin bitwise_and bitwise_not bitwise_or bitwise_xor cast conv_integer
    detach dynamic_quantize equal greater greater_equal isinf isnan left_shift less less_equal
    logical_and logical_not logical_or logical_xor matmul_integer not_equal one_hot quantize
    right_shift unpack"""
# A search gets few moves, which is enough to make it differ from the rules.
SEARCHES = [ts.Search("cycles", 4), ts.Search("cycles", 4, False), ts.Search("memory", 4)]
TURNS = [*catalog.RULES * 4, *SEARCHES]
ALL_STRATEGIES = bool(os.environ.get("TILESIM_ALL_STRATEGIES"))


def test_every_op_has_a_case():
    used = set()

    class Noting:
        def __getattr__(self, name):
            used.add(name)
            return getattr(NUMPY, name)

    for function, *shapes in CASES.values():
        function(Noting(), *(np.ones(shape) for shape in shapes))
    assert sorted(set(ops.__all__) - used) == WITHOUT_A_CASE.split()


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
def test_gradients_agree_with_finite_differences(name, tmp_path):
    function, *shapes = CASES[name]
    g, rng = ts.Graph(), np.random.default_rng(0)
    # Away from zero, where relu has a kink and division a pole.
    arrays = [np.array(rng.uniform(0.5, 2, s) * rng.choice([-1, 1], s)) for s in shapes]
    xs = [g.constant(f"x{i}", array.astype(np.float32)) for i, array in enumerate(arrays)]
    y = function(ops, *xs)
    g.output("y", y)
    seed = rng.standard_normal(y.shape)
    for number, grad in enumerate(ts.gradients(y, xs, seed)):
        g.output(f"grad{number}", grad)
    expected = [np.float32(function(NUMPY, *arrays))]
    for array in arrays:
        slopes = finite_differences(lambda: np.sum(function(NUMPY, *arrays) * seed), array)
        expected.append(np.float32(slopes))
    model, loaded = round_trip(g, tmp_path / "saved.onnx")
    turn = TURNS[list(CASES).index(name) % len(TURNS)]
    for strategy in [*catalog.RULES, *SEARCHES] if ALL_STRATEGIES else [turn]:
        found = run_on_garbage(ts.compile(loaded, ts.Target.named("mk2", tiles=5), strategy), {})
        assert_same([found[output] for output in g.outputs], expected)
    # ONNX Runtime lacks Graphcore's ops, draws other masks, and mishandles some empty tensors.
    if len(model.opset_import) == 1 and name != "dropout" and all(x.size for x in g.tensors):
        assert_same(on_runtime(model, {}), expected)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: ops.max(x), [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: ops.maximum(x, 2), [1, 2, 3], [0, 1, 1]),
        (lambda x: ops.max_pool(x[None, None], 2, 1, 2), [3, 3, 3], [2, 1, 1]),
        (lambda x: ops.prod(x, 1), [[2, 0, 3], [0, 5, 0]], [[0, 6, 0], [0, 0, 0]]),
        (lambda x: ops.cumprod(x), [2, 0, 3, 0], [1, 8, 0, 0]),
        (lambda x: ops.cumprod(x, 0, True, True), [5, 3, 0, 2], [0, 0, 8, 1]),
        (lambda x: ops.scatter_nd(x[:1], [[0], [0]], x[1:], "mul"), [2, 0, 3], [0, 6, 0]),
        (lambda x: x**0 + x**2 + ops.abs(x), [0], [0]),
        (lambda x: ops.lp_normalize(x) + ops.lp_pool(x[None, None], 2), [0, 0], [1, 1]),
    ],
)
def test_ties_and_zeros(function, x, expected):
    assert evaluate(lambda x: ts.gradients(function(x), [x])[0], np.float32(x)).tolist() == expected


def test_a_composite_runs_again_only_what_its_gradients_need():
    g = ts.Graph()
    a, b = g.input("a", (2, 3), "float32"), g.input("b", (3, 4), "float32")
    ts.gradients(ops.einsum("ij,jk", a, b), [a, b])
    assert [node.op.name for node in g.nodes].count("matmul") == 2


def test_backward_ops_take_the_options_of_their_forward_op():
    g = ts.Graph()
    x = g.input("x", (2, 2), "float16")
    with g.options(partials="half"):
        y = x @ x
    ts.gradients(y, [x])
    assert [node.context.options.partials for node in g.nodes if node.op.name == "matmul"] == [
        "half"
    ] * 3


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


@dataclass(frozen=True)
class Opaque(Op):
    def infer(self, x):
        return x.spec


@dataclass(frozen=True)
class Wrapper(Composite):
    def expand(self, x):
        return -Opaque()(x)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ts.gradients(Opaque()(x) + x, [x]), "opaque 'opaque:1' has no gradient"),
        (lambda x: ts.gradients(Wrapper()(x), [x]), "wrapper 'wrapper:1' has no gradient"),
        (lambda x: ts.gradients(ops.scan(Opaque(), [], [x])[0], [x]), "scan 'scan:1' has no"),
        (lambda x: ts.gradients(x > 0, [x]), "float16 or float32"),
        (lambda x: ts.gradients(-x, [x], np.ones(2)), r"seed is float32 of shape \(2,\)"),
        (lambda x: ts.gradients(-x, [ts.Graph().input("z", (), "float32")]), "another graph"),
        (lambda x: ts.gradients(-x, None), "expected a Tensor, found NoneType"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3,), "float32"))
