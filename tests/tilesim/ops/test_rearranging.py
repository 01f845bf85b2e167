"""An operand that many tiles need in another order is rearranged before its multicast."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import run_on_garbage
from tests.support.samples import whole_numbers
from tilesim import ops

TILES = 64
# Strides, padding, dilations and groups.
SETTINGS = {
    "halos": ((1, 1), [(1, 1), (1, 1)], (1, 1), 1),
    "strided": ((2, 1), [(0, 2), (1, 0)], (1, 1), 1),
    "dilated": ((1, 1), [(2, 2), (0, 0)], (2, 3), 1),
    "grouped": ((1, 1), [(1, 1), (1, 1)], (1, 1), 2),
}


def planned(function, arrays, expected):
    """The profile under `linear`, of a plan that gives the expected values."""
    g, inputs = ts.Graph(), {f"x{i}": array for i, array in enumerate(arrays)}
    g.output("y", function(*(g.input(name, a.shape, a.dtype) for name, a in inputs.items())))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=TILES), "linear")
    np.testing.assert_array_equal(plan.run(inputs)["y"], expected)
    np.testing.assert_array_equal(run_on_garbage(plan, inputs)["y"], expected)
    return plan.profile


def copies(profile):
    return [step for step in profile.steps if step.kind == "copy"]


def test_transposed_operands_move_once_and_then_need_no_buffer():
    a, b = whole_numbers(2, 256, 256)
    profile = planned(
        lambda a, b: ops.transpose(a, (1, 0)) @ ops.transpose(b, (1, 0)), [a, b], a.T @ b.T
    )
    rearranging, multicast = copies(profile)
    # A tile has four columns of each operand and gets four rows, so it keeps one part in 64.
    assert rearranging.exchange_bytes == (a.nbytes + b.nbytes) * (TILES - 1) // TILES
    assert multicast.exchange_bytes > 4 * rearranging.exchange_bytes
    assert profile.memory.by_kind["exchange_buffer"].max() == 0


def test_operands_in_the_right_order_take_one_exchange():
    a, b = whole_numbers(2, 256, 256)
    assert len(copies(planned(ops.matmul, [a, b], a @ b))) == 1


@pytest.mark.parametrize("name", SETTINGS)
def test_a_convolution_of_planes_is_faster_for_it(name, monkeypatch):
    *_, groups = settings = SETTINGS[name]
    arrays = [
        whole_numbers(*shape, dtype="float16", most=1)
        for shape in ((1, 32, 20, 21), (64, 32 // groups, 3, 3))
    ]
    expected = references.conv(*arrays, *settings)

    def convolved(x, weight):
        return ops.conv(x, weight, None, *settings)

    early = planned(convolved, arrays, expected)
    monkeypatch.setattr("tilesim.ops.windows.op.rearranged_first", lambda b, value, *_: value)
    late = planned(convolved, arrays, expected)
    assert len(copies(early)) == len(copies(late)) + 1
    assert early.cycles < late.cycles
