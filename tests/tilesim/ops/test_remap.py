"""Remap: the layout that it gives, the bytes that it moves, and its gradient's layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesim as ts
from tests.support import oracle
from tests.support.running import run_on_garbage
from tilesim import layouts, ops

CHIP = ts.Target.named("mk2", tiles=8)
ROWS, COLUMNS, GRID = (layouts.blocked((96, 3), splits) for splits in ((8, 1), (1, 3), (2, 3)))


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_exchanged_bytes_are_the_elements_that_change_tile(rng):
    shape, tiles = oracle.random_shape(rng, 9), int(rng.integers(1, 20))
    before, after = (oracle.random_layout(rng, shape, tiles) for _ in range(2))
    values = rng.integers(0, 256, shape).astype(rng.choice(["u1", "u2", "u4", "u8"]))
    g = ts.Graph()
    g.output("y", ops.remap(g.input("x", shape, values.dtype, before), after))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=tiles))
    senders, receivers = oracle.owners(before), oracle.owners(after)
    moving = senders != receivers
    traffic = np.zeros((tiles, tiles), int)
    np.add.at(traffic, (senders[moving], receivers[moving]), values.itemsize)
    assert plan.profile.exchange_bytes == traffic.sum()
    assert np.array_equal(plan.profile.exchange_matrix(), traffic)
    assert plan.profile.copy_bytes >= values.nbytes - traffic.sum()
    assert np.array_equal(oracle.addresses(plan.layout("y")), oracle.addresses(after))
    np.testing.assert_array_equal(run_on_garbage(plan, {"x": values})["y"], values, strict=True)


def test_only_the_layout_of_the_reference_is_used():
    g = ts.Graph()
    reference = -g.constant("reference", np.ones((96, 3), np.int32), GRID)
    g.output("y", ops.remap(g.input("x", (96, 3), "uint8", ROWS), reference))
    plan = ts.compile(g, CHIP)
    assert plan.layout("y") == GRID
    assert [step.op for step in plan.profile.steps] == ["input", "remap", "output"]
    assert not plan.profile.memory.by_kind["always_live"].any()


def test_a_remap_copies_even_into_the_same_layout():
    g = ts.Graph()
    x = g.input("x", (96, 3), "uint8", ROWS)
    g.output("y", ops.remap(x, x))
    profile = ts.compile(g, CHIP).profile
    assert (profile.exchange_bytes, profile.copy_bytes) == (0, 288)


def test_consumers_choose_a_free_output_and_the_input_unwinds():
    g = ts.Graph()
    y = ops.remap(g.input("x", (96, 3), "float32"))
    g.output("sum", y + g.input("other", (96, 3), "float32", GRID))
    plan = ts.compile(g, CHIP)
    assert plan.layout("x") == plan.layout(y) == GRID
    assert plan.profile.exchange_bytes == 0


def test_the_reference_is_a_dead_end():
    g = ts.Graph()
    y = ops.remap(g.input("x", (96, 3), "float32", ROWS), g.input("like", (96, 3), "float32"))
    g.output("sum", y + g.input("other", (96, 3), "float32", GRID))
    assert ts.compile(g, CHIP).layout("like") == layouts.linear((96, 3), 8, 2, 32)


@pytest.mark.parametrize(
    ("mode", "expected", "remaps"),
    [("restore", COLUMNS, 1), ("remap", GRID, 1), ("identity", ROWS, 0)],
)
def test_each_backward_mode_has_its_layout(mode, expected, remaps):
    g = ts.Graph()
    x, seed, consumer = (
        g.input(name, (96, 3), "float32", layout)
        for name, layout in (("x", COLUMNS), ("seed", ROWS), ("consumer", GRID))
    )
    (grad,) = ts.gradients(ops.remap(x, backward=mode), [x], seed)
    g.output("grad", grad)
    g.output("used", grad + consumer)
    plan, values = ts.compile(g, CHIP), np.arange(288, dtype=np.float32).reshape(96, 3)
    assert plan.layout("grad") == expected
    assert [step.op for step in plan.profile.steps].count("remap") == remaps
    result = run_on_garbage(plan, {"x": -values, "seed": values, "consumer": -values})
    assert np.array_equal(result["grad"], values)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.remap(x, ops.transpose(x)), "shapes must be the same"),
        (lambda x: ops.remap(x, ROWS.transpose()), r"shape \(3, 96\), but the tensor has"),
        (lambda x: ops.remap(x, "rows"), "expected a Layout, found str"),
        (lambda x: ops.remap(x, ts.Graph().input("z", x.shape, "int8")), "different graphs"),
        (lambda x: ops.remap(x, backward="restored"), "did you mean 'restore'"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (96, 3), "int8"))
