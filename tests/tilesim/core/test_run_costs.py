"""Costs that follow how the data lies."""

import pytest

import tilesim as ts
from tilesim import ops


def profile_of(function, *shapes, tiles=1):
    g = ts.Graph()
    inputs = [g.input(f"x{i}", shape, "float16") for i, shape in enumerate(shapes)]
    g.output("y", function(*inputs))
    return ts.compile(g, ts.Target.named("mk2", tiles=tiles), "linear").profile


def test_a_strided_sum_costs_more_than_a_contiguous_one():
    strided = profile_of(lambda x: ops.sum(x[::7]), (28_672,))
    assert strided.cycles > 2 * profile_of(ops.sum, (4096,)).cycles


def test_many_short_rows_cost_more_than_a_few_long_ones():
    short = profile_of(ops.multiply, (1366, 3), (1366, 1))
    assert short.cycles > 2 * profile_of(ops.multiply, (6, 684), (6, 1)).cycles


def test_a_bias_of_three_channels_costs_more_than_one_of_eight():
    three = profile_of(ops.add, (1368, 3), (3,))
    assert three.cycles > 2 * profile_of(ops.add, (513, 8), (8,)).cycles


def test_taps_outside_the_input_cost_nothing():
    def pooled(kernel):
        return profile_of(lambda x: ops.average_pool(x, kernel, ceil_mode=True), (1, 64, 7, 7))

    assert pooled(1280).cycles == pytest.approx(pooled(7).cycles, rel=0.1)


def test_a_dilated_window_fetches_only_what_it_reads():
    def moved(dilation):
        shape = 1, 16, 2 * dilation + 2, 2 * dilation + 2
        profile = profile_of(lambda x: ops.max_pool(x, 3, 1, 0, dilation), shape, tiles=4)
        return profile.exchange_bytes + profile.copy_bytes

    assert 0 < moved(50) <= 4 * 9 * 16 * 2


def test_a_block_is_transposed_at_one_end_of_an_exchange_and_not_at_both():
    g = ts.Graph()
    x = g.input("x", (12, 4000), "float16", ts.layouts.blocked((12, 4000), (4, 1)))
    g.output("y", ops.remap(ops.transpose(x), ts.layouts.blocked((4000, 12), (4, 1))))
    profile = ts.compile(g, ts.Target.named("mk2", tiles=4)).profile
    assert profile.compute_cycles == pytest.approx(2.5 * 12_000, rel=0.05)
