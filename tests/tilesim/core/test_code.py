"""Loops and calls in the program, and the memory that code takes."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import layouts, ops
from tilesim.workloads import WORKLOADS

FOUR = ts.Target.named("mk2", tiles=4)
rng = np.random.default_rng(0)


def layers(count):
    weights = rng.integers(-1, 2, (count, 32, 32)).astype(np.float32)
    g = ts.Graph()
    x = g.input("x", (32, 32), "float32")
    for number, weight in enumerate(weights):
        x = ops.remap(x, layouts.blocked(x.shape, (1, 4))) @ g.constant(f"w{number}", weight)
    g.output("y", x)
    return ts.compile(g, FOUR), weights


def test_equal_matmuls_are_calls_that_pay_for_their_arguments():
    (one, _), (four, weights) = layers(1), layers(4)
    assert not any(step.part for step in one.profile.steps)
    for part, matrices in (("arguments", 2), ("results", 1)):
        copies = [step for step in four.profile.steps if step.part == part]
        assert [step.copy_bytes for step in copies] == [matrices * 32 * 32 * 4] * 4
    assert four.profile.cycles > 4 * one.profile.cycles
    x = rng.integers(-1, 2, (32, 32)).astype(np.float32)
    np.testing.assert_array_equal(
        run_on_garbage(four, {"x": x})["y"], np.linalg.multi_dot([x, *weights])
    )


def test_calls_share_their_exchange_code():
    def code(count):
        g = ts.Graph()
        a, b = (g.input(name, (32, 32), "float32") for name in "ab")
        for number in range(count):
            g.output(f"y{number}", a @ b)
        return ts.compile(g, FOUR).profile.memory.code

    one, five = code(1), code(5)
    assert five["exchange_code"].max() == one["exchange_code"].max() > 0
    assert five["control_code"].max() > one["control_code"].max()


def test_steps_that_are_no_call_each_have_their_own_code():
    def code(remaps):
        g = ts.Graph()
        x = g.input("x", (64, 64), "float32", layouts.blocked((64, 64), (4, 1)))
        for i in range(remaps):
            g.output(f"y{i}", ops.remap(x, layouts.blocked((64, 64), (1, 4))))
        return ts.compile(g, FOUR).profile.memory.code

    one, five = code(1), code(5)
    assert five["exchange_code"].tolist() == (5 * one["exchange_code"]).tolist()
    assert five["vertex_code"].tolist() == one["vertex_code"].tolist()


def test_code_does_not_grow_with_the_passes():
    def profile(proportion):
        g = ts.Graph()
        g.output("y", g.input("x", (2816, 512), "float16") @ g.input("w", (512, 1408), "float16"))
        return ts.compile(
            g, ts.Target.named("mk2", tiles=128), memory_proportion=proportion
        ).profile

    few, many = profile(0.6), profile(0.2)
    assert max(step.times for step in many.steps) > max(step.times for step in few.steps) > 1
    code = [each.memory.fullest_by_kind()["code_and_stack"] for each in (few, many)]
    assert code[1] < 1.1 * code[0]


@pytest.mark.parametrize("name", ["spline-conv", "attention", "resnet-block"])
def test_each_kind_of_memory_is_what_painting_the_addresses_gives(name):
    plan = ts.compile(WORKLOADS[name](), ts.Target.named("mk2", tiles=24))
    program, memory = plan._assembly.program, plan.profile.memory
    for tile in (0, 11, 23):
        painted = np.full(plan.profile.tile_bytes[tile], "gaps", object)
        painted[: sum(part[tile] for part in memory.code.values())] = "code_and_stack"
        peak = memory.peak_steps[tile]
        touched = [{*step.reads, *step.writes} for step in program.steps]
        for number, variable in enumerate(program.variables):
            steps = [index for index, each in enumerate(touched) if number in each]
            is_live = program.first_use[number] <= peak <= program.last_use[number]
            assert is_live or not (steps and steps[0] <= peak <= steps[-1])
            if is_live:
                start = program.addresses[number][tile]
                assert (painted[start : start + variable.bytes[tile]] == "gaps").all()
                painted[start : start + variable.bytes[tile]] = variable.kind
        for kind, sizes in memory.by_kind.items():
            assert sizes[tile] == np.count_nonzero(painted == kind), kind


def test_values_do_not_depend_on_the_price_of_an_exchange():
    free = ts.Target.named("mk2", tiles=4, sync_cycles=0, exchange_setup_cycles=0)
    x = rng.standard_normal((64, 64), np.float32)
    g = ts.Graph()
    y = g.input("x", x.shape, "float32")
    for split in [(1, 4), (4, 1), (2, 2)] * 3:
        y = -ops.remap(y, layouts.blocked(x.shape, split))
    g.output("y", y)
    np.testing.assert_array_equal(ts.compile(g, free).run({"x": x})["y"], -x)


def test_a_price_chooses_a_split_and_so_only_the_last_bits_of_a_sum():
    a, b = rng.standard_normal((4, 2048), np.float32), rng.standard_normal((2048, 64), np.float32)
    g = ts.Graph()
    g.output("y", g.input("a", a.shape, "float32") @ g.constant("b", b))
    cheap, dear = (
        ts.compile(g, ts.Target.named("mk2", tiles=8, sync_cycles=cycles)).run({"a": a})["y"]
        for cycles in (0, 10**6)
    )
    assert cheap.tobytes() != dear.tobytes()
    for found in (cheap, dear):
        np.testing.assert_allclose(found, np.float64(a) @ b, atol=1e-3)


def test_a_tile_has_no_code_to_launch_the_steps_that_it_sits_out():
    g = ts.Graph()
    x = g.input("x", (8,), "float32", layouts.linear((8,), 1))
    g.output("y", ops.exp(ops.tanh(x)))
    working, *idle = ts.compile(g, FOUR).profile.memory.code["control_code"].tolist()
    assert idle == [working - 2 * 8] * 3
