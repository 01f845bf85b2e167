"""When an elementwise op may write over its input, and what `explain` says when it may not."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import layouts, ops

VALUES = np.arange(-32, 32, dtype=np.float32).reshape(8, 8)
ONE_TILE = ts.Target.named("mk2", tiles=1)

# From `ops` or NumPy and the input, the outputs. The first is the one explained.
CASES = {
    "dead": (lambda m, x: [-x], "runs in place, over 'x'"),
    "dead view": (lambda m, x: [-m.transpose(x)], "runs in place"),
    "used twice at once": (lambda m, x: [x * x], "runs in place"),
    "an output": (lambda m, x: [-x, x], "'x' is read later, by output"),
    "aliased by an output": (lambda m, x: [-x, x[2:3]], "'x' is read later, by output"),
    "read later": (lambda m, x: [-x, m.transpose(x) * 2], "'x' is read later, by multiply"),
    "own mirror image": (lambda m, x: [x - x[::-1]], "place"),
    "own row": (lambda m, x: [x - x[0]], "out of place"),
    "broadcast": (lambda m, x: [-m.broadcast_to(x, (2, 8, 8))], "place"),
    "repeated": (lambda m, x: [-m.concat([x, x])], "out of place"),
    "narrower": (lambda m, x: [x > 0], "another size"),
}


@pytest.mark.parametrize("inplace", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_only_dead_bytes_are_overwritten(name, inplace):
    (function, reason), g = CASES[name], ts.Graph()
    x = g.input("x", (8, 8), "float32", layouts.linear((8, 8), 1))
    for i, tensor in enumerate(function(ops, x)):
        g.output(f"y{i}", tensor)
    plan = ts.compile(g, ONE_TILE, inplace=inplace)
    assert (reason if inplace else "inplace=False") in plan.explain("y0")
    for found in (plan.run({"x": VALUES}), run_on_garbage(plan, {"x": VALUES})):
        for i, expected in enumerate(function(np, VALUES)):
            np.testing.assert_array_equal(found[f"y{i}"], expected, strict=True)


def test_a_constant_survives_each_run():
    g = ts.Graph()
    g.output("y", -ops.reverse(g.constant("c", VALUES), [0]))
    plan = ts.compile(g, ONE_TILE)
    assert "is a constant" in plan.explain("y")
    for _ in range(2):
        assert np.array_equal(plan.run({})["y"], -VALUES[::-1])


def test_a_chain_needs_one_buffer_in_place_and_two_out_of_place():
    g = ts.Graph()
    x = g.input("x", (8, 8), "float32")
    for _ in range(9):
        x = -x
    g.output("y", x)
    for inplace, buffers in ((True, 1), (False, 2)):
        kinds = ts.compile(g, ONE_TILE, inplace=inplace).profile.memory.fullest_by_kind()
        assert (kinds["temporary"], kinds["gaps"]) == (buffers * VALUES.nbytes, 0)
