"""Loops, against the same loop in NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.random_graphs import STRATEGIES
from tests.support.running import evaluate, run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import ops

CHIP = ts.Target.named("mk2", tiles=8)


def recurrence(length):
    def step(state, entry, weight, bias):
        state = ops.clip(state @ weight + entry + ops.relu(bias), -3, 3)
        return state, ops.transpose(state)

    g = ts.Graph()
    first, bias = g.input("first", (6, 40), "float32"), g.input("bias", (6, 40), "float32")
    sequence = ops.reverse(g.input("sequence", (length, 6, 40), "float32"), [0])
    weight = g.constant("weight", whole_numbers(40, 40, most=1))
    last, states = ops.scan(step, [first], [sequence], [weight, -bias])
    g.output("last", -last)
    g.output("states", states)
    g.output("first", first)
    return g


@pytest.mark.parametrize("inplace", [True, False])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_recurrence(strategy, inplace):
    feeds = {"first": whole_numbers(6, 40, most=1), "sequence": whole_numbers(5, 6, 40, most=1)}
    feeds["bias"] = feeds["sequence"][0]
    states = [feeds["first"]]
    for entry in feeds["sequence"][::-1]:
        total = states[-1] @ whole_numbers(40, 40, most=1) + entry + np.maximum(-feeds["bias"], 0)
        states.append(np.clip(total, -3, 3))
    plan = ts.compile(recurrence(5), CHIP, strategy, inplace)
    for result in (plan.run(feeds), plan.run(feeds), run_on_garbage(plan, feeds)):
        assert np.array_equal(result["states"], np.transpose(states[1:], (0, 2, 1)))
        assert np.array_equal(result["last"], -states[-1])
        assert np.array_equal(result["first"], feeds["first"])


def test_steps_and_code_do_not_grow_with_the_length_but_cycles_do():
    short, longer, longest = (ts.compile(recurrence(n), CHIP).profile for n in (10, 20, 30))
    assert len(short.steps) == len(longest.steps)
    assert np.array_equal(*(p.memory.by_kind["code_and_stack"] for p in (short, longest)))
    assert longest.cycles - longer.cycles == longer.cycles - short.cycles > short.cycles / 2
    assert sum(step.cycles for step in longest.steps) == longest.cycles
    assert {step.times for step in longest.steps if step.op == "matmul"} == {30}
    assert longest.exchange_matrix(4).sum() == longest.exchange_bytes


def test_carried_values_may_trade_places():
    def fibonacci(a, b):
        return ops.concat(ops.scan(lambda a, b: (b, a + ops.reverse(b, [0])), [a, b], length=7))

    a, b = first = whole_numbers(100, most=1), np.arange(100, dtype=np.float32)
    for _ in range(7):
        a, b = b, a + b[::-1]
    assert np.array_equal(evaluate(fibonacci, *first), np.concatenate([a, b]))


def test_loops_nest():
    def running_sums(total, row):
        return ops.scan(lambda total, x: (total + x, total + x), [total], [row])

    x = whole_numbers(3, 4, 70, most=1)
    found = evaluate(lambda zero, x: ops.scan(running_sums, [zero], [x])[1], 0 * x[0, 0], x)
    assert np.array_equal(found, np.cumsum(x.reshape(12, 70), axis=0).reshape(x.shape))


@pytest.mark.parametrize("length", [0, 1])
def test_the_shortest_loops(length):
    def both(total, x):
        last, entries = ops.scan(lambda total, entry: (total + entry, entry), [total], [x])
        return ops.concat([last[None], entries])

    total, x = whole_numbers(3, most=1), np.ones((length, 3), np.float32)
    assert np.array_equal(evaluate(both, total, x), np.concatenate([[total + length], x]))


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (
            lambda x: ops.scan(lambda c: c[1:], [x], length=2),
            r"next value is float32 of shape \(2,",
        ),
        (lambda x: ops.scan(lambda c: c, [x]), "give a length"),
        (lambda x: ops.scan(lambda a, b: a, [], [x, x[1:]]), "of the loop's length"),
        (lambda x: ops.scan(lambda c: x, [x], length=2), "pass it in as shared"),
        (lambda x: ops.scan(lambda c: c, x, length=2), "must be a list"),
        (lambda x: ops.scan(lambda c: [], [x], length=2), "at least one"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3, 2), "float32"))


@pytest.mark.parametrize("strategy", ["linear", "unwind", "search"])
@pytest.mark.parametrize("shape", [(1001,), (203, 5), (97, 2, 40)])
def test_a_long_sequence_of_small_entries_is_spread_over_the_tiles(shape, strategy):
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    g = ts.Graph()
    sequence, start = g.input("x", shape, "float32"), g.constant("start", np.zeros_like(x[0]))
    _, sums = ops.scan(lambda total, row: (total + row, total + row), [start], [sequence])
    g.output("sums", sums)
    g.output("grad", ts.gradients(sums, [sequence], sequence)[0])
    plan = ts.compile(g, ts.Target.named("mk2", tiles=32, bytes_per_tile=16_000), strategy)
    assert plan.profile.fits
    found = plan.run({"x": x})
    np.testing.assert_array_equal(found["sums"], x.cumsum(0))
    np.testing.assert_array_equal(found["grad"], x[::-1].cumsum(0)[::-1])


def test_bands_keep_their_entries_from_step_to_step():
    x = np.arange(150, dtype=np.float32).reshape(50, 3)
    g = ts.Graph()
    g.output("y", ops.scan(lambda row: row + row, [], [g.input("x", x.shape, x.dtype)])[0])
    plan = ts.compile(g, ts.Target.named("mk2", tiles=8, bytes_per_tile=2000))
    assert "on 5 of 8 tiles" in plan.explain("y")
    np.testing.assert_array_equal(run_on_garbage(plan, {"x": x})["y"], 2 * x)


def test_what_nothing_reads_is_not_collected():
    def plan(unused):
        g = ts.Graph()
        start, wide = g.input("start", (4,), "float32"), g.input("wide", (64, 64), "float32")

        def step(total, wide):
            return total + 1, *(ops.tanh(wide) for _ in range(unused)), total * 2

        last, *others, doubled = ops.scan(step, [start], [], [wide], length=5)
        for each in others:  # a loop that nothing needs reads it
            ops.scan(ops.exp, [], [each])
        g.output("y", last + doubled)
        return ts.compile(g, ts.Target.named("mk2", tiles=4))

    none, two = plan(0), plan(2)
    assert two.profile == none.profile
    assert two.profile.floors.max_tile_bytes <= two.profile.max_tile_bytes
    found = two.run({"start": np.zeros(4, np.float32), "wide": np.ones((64, 64), np.float32)})
    assert found["y"].tolist() == [[5 + 2 * step] * 4 for step in range(5)]
