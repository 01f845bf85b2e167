"""The view ops: their values, identities, in-place forms and refusals."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle
from tests.support.running import evaluate
from tilesim import layouts, ops

CHIP = ts.Target.named("mk2", tiles=8)
VALUES = np.arange(120, dtype=np.int32).reshape(4, 1, 5, 6)

# Each takes `ops` or NumPy.
VIEWS = {
    "default transpose": lambda m, x: m.transpose(x),
    "transpose": lambda m, x: m.transpose(x, (2, 0, 3, 1)),
    "reshape": lambda m, x: m.reshape(x, (3, -1, 2)),
    "squeeze": lambda m, x: m.squeeze(x),
    "expand_dims": lambda m, x: m.expand_dims(x, (0, -1)),
    "broadcast": lambda m, x: m.broadcast_to(x, (2, 4, 3, 5, 6)),
    "steps": lambda m, x: x[1:, :, ::2, 5:0:-2],
    "integers": lambda m, x: x[-1, ..., None, 2],
    "scalar": lambda m, x: x[1, 0, 2, 3],
    "nothing": lambda m, x: x[3:1],
    "sections": lambda m, x: m.concat(m.split(x, 3, -1)[::-1], 0),
    "cuts": lambda m, x: m.concat(m.split(x, [1, 1, 4], 2)[::-1], 2),
    "constant pad": lambda m, x: m.pad(x, (1, 2), constant_values=-7),
    "edge pad": lambda m, x: m.pad(x, 2, "edge"),
    "reflect pad": lambda m, x: m.pad(x, [(0, 0), (1, 1), (11, 2), (0, 3)], "reflect"),
    "wrap pad": lambda m, x: m.pad(x, [(9, 1), (0, 0), (0, 0), (2, 7)], "wrap"),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_equal_numpy(name):
    found = evaluate(lambda x: VIEWS[name](ops, x), VALUES)
    np.testing.assert_array_equal(found, VIEWS[name](np, VALUES), strict=True)


def test_a_sorted_perm_and_a_reverse_of_no_axes_are_removed():
    g = ts.Graph()
    g.output("y", ops.reverse(ops.transpose(g.input("x", (4, 5), "int8"), (0, 1)), []))
    steps = ts.compile(g, CHIP, inplace=False).profile.steps
    assert [step.kind for step in steps] == ["stream_in", "stream_out"]


@pytest.mark.parametrize(
    ("view", "on_array"),
    [
        (ops.transpose, np.transpose),
        (lambda x: ops.reverse(x, [1]), np.fliplr),
        (lambda x: ops.reshape(x, (-1,)), np.ravel),
    ],
)
def test_in_place_a_view_is_an_alias_and_out_of_place_a_view_of_a_clone(view, on_array):
    g, layout = ts.Graph(), layouts.blocked((16, 24), (2, 3))
    g.output("y", view(g.input("x", layout.shape, "float32", layout)))
    alias, clone = (ts.compile(g, CHIP, inplace=inplace) for inplace in (True, False))
    for plan in (alias, clone):
        assert np.array_equal(
            oracle.addresses(plan.layout("y")), on_array(oracle.addresses(layout))
        )
        assert plan.profile.exchange_bytes == 0
    assert [step.kind for step in alias.profile.steps] == ["stream_in", "stream_out"]
    assert (alias.profile.cycles, alias.profile.copy_bytes) == (0, 0)
    cloned, aliased = (plan.profile.memory.by_kind["temporary"].sum() for plan in (clone, alias))
    assert clone.profile.copy_bytes == cloned - aliased == 1536


def test_ops_are_immutable_values():
    x = ts.Graph().input("x", (2, 3, 4), "int8")
    first, same, other = (ops.reverse(x, dims).producer.op for dims in ([0, 2], [2, 0], [1]))
    assert first == same != other
    assert hash(first) == hash(same)
    assert ops.reverse(x, [0, 1, 2]).producer.op != ops.transpose(x).producer.op
    with pytest.raises(AttributeError):
        first.dims = (1,)


def test_pads_that_differ_only_in_the_sign_of_zero_stay_apart():
    def both(x):
        return ops.concat([ops.pad(x, (1, 0), constant_values=zero) for zero in (0.0, -0.0)])

    assert np.signbit(evaluate(both, np.ones(1, np.float32))).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.transpose(x, (0,)), "length 1, but the rank is 2"),
        (lambda x: ops.transpose(x, (1, 1)), "not a permutation"),
        (lambda x: ops.transpose(x, (-1, 0)), "not a permutation"),
        (lambda x: ops.transpose(np.zeros(3)), "expected a Tensor, found ndarray"),
        (lambda x: ops.reverse(x, [-1]), "axis -1 is negative"),
        (lambda x: ops.reverse(x, [2]), "axis 2 is out of range"),
        (lambda x: ops.reverse(x, [1, 1]), "axis 1 is given twice"),
        (lambda x: ops.reverse(x, [0.5]), "whole number"),
        (lambda x: ops.reshape(x, (5, -1)), "'x'.* 24 elements"),
        (lambda x: ops.reshape(x, (-1, -1)), "cannot fill"),
        (lambda x: ops.squeeze(x, 0), "must have size 1"),
        (lambda x: ops.expand_dims(x, 3), "out of range"),
        (lambda x: ops.expand_dims(x, [[1], [1, 2]]), "whole number"),
        (lambda x: ops.expand_dims(x, range(15)), "rank 17"),
        (lambda x: ops.broadcast_to(x, (8, 6)), "does not broadcast"),
        (lambda x: ops.broadcast_to(x, (2**40, 4, 6)), r"2\^40"),
        (lambda x: x[4], "no valid index for axis 0"),
        (lambda x: x[:, ::0], "no valid index for axis 1"),
        (lambda x: x[[0, 1]], "ops.gather"),
        (lambda x: x[True], "no valid index"),
        (lambda x: x[0, 0, 0], "too many parts"),
        (lambda x: ops.split(x, 3), "no 3 equal parts"),
        (lambda x: ops.split(x, [[1], [1, 2]]), "whole number"),
        (lambda x: ops.concat([x, x[:, :2]]), "every axis but 0"),
        (lambda x: ops.concat([]), "found nothing"),
        (lambda x: ops.concat(x), "list of tensors"),
        (lambda x: ops.pad(x, -1), "at least 0"),
        (lambda x: ops.pad(x, (1, 2, 3)), "for each axis"),
        (lambda x: ops.pad(x, 1, "reflected"), "did you mean 'reflect'"),
        (lambda x: ops.pad(x, 1, constant_values=300), "300 does not fit int8"),
        (lambda x: ops.pad(x[:0], 1, "edge"), "is empty"),
        (lambda x: ops.pad(x, 2**31, "wrap"), "the limit is 4,096"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (4, 6), "int8"))
