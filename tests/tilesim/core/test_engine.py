"""A run takes short cuts on the host, and gives the bits of the strict way, which takes none."""

from dataclasses import dataclass

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, run_on_garbage
from tilesim import layouts, ops
from tilesim.engine import launches
from tilesim.extend import Op, Spec, vertex


def layers(rng):
    """Equal matmuls become Calls. Each multicasts its operands, and gathers partial sums."""
    g = ts.Graph()
    x = g.input("x", (24, 192), "float32")
    expected = values = rng.standard_normal(x.shape, np.float32)
    for layer in range(4):
        weight = rng.standard_normal((192, 192), np.float32) / 14
        x = ops.relu(x @ g.constant(f"w{layer}", weight)) + x
        expected = np.maximum(expected.astype(float) @ weight, 0) + expected
    g.output("y", x)
    return g, {"x": values}, expected


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("strategy", ["linear", "unwind"])
def test_short_cuts_are_taken_and_change_no_bit(strategy, parallel, monkeypatch):
    monkeypatch.setattr(launches, "PARALLEL_FROM_CYCLES", 0 if parallel else np.inf)
    g, inputs, expected = layers(np.random.default_rng(0))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=96), strategy)
    strict = run_on_garbage(plan, inputs)["y"]
    np.testing.assert_allclose(strict, expected, atol=1e-4)
    for _ in range(2):
        assert plan.run(inputs)["y"].tobytes() == strict.tobytes()

    engine, program = plan._runner.machine.engine, plan._assembly.program
    used = {each for step in program.steps for each in step.reads}
    homes = [engine.memory.home(each) for each in used]
    assert any(home.per_thread for home in homes), "no block lies in a thread's own buffer"
    assert any(engine.aliases.leaders(each) is not None for each in used), "all multicasts are made"
    assert any(engine.aliases.owner(each) != each for each in used), "all Calls copy"


@vertex
def add_after_doubling(row, x, out):
    for i in range(len(out)):
        row[i] *= 2
        out[i] = x[i] + row[i]


@dataclass(frozen=True)
class AddTwice(Op):
    def infer(self, row, x):
        return Spec(x.shape, x.dtype)

    def lower(self, b, row, x):
        x = b.fetch(x, layouts.blocked(x.shape, (x.shape[0], 1)))
        out = b.allocate(x.layout, x.dtype)
        b.compute(add_after_doubling, [b.everywhere(row, x), x], [out], 1)
        return out


def test_a_users_vertex_gets_a_copy_of_its_own_from_a_multicast():
    row, x = np.arange(5, dtype=np.int32), np.arange(40, dtype=np.int32).reshape(8, 5)
    assert np.array_equal(evaluate(AddTwice(), row, x, tiles=8), x + 2 * row)
