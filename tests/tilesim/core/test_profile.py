"""Cycles against the published estimators, and the bookkeeping of memory."""

import itertools
import json
import math

import numpy as np
import pytest

import tilesim as ts
from tilesim import layouts, ops
from tilesim.workloads import WORKLOADS

LAUNCH, SYNC, EXCHANGE_SETUP, RESERVED = 82, 90, 100, 4400


def vertex_cycles(function, dtype, *shapes):
    """On one tile, without the launch."""
    g = ts.Graph()
    g.output("y", function(*(g.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes))))
    profile = ts.compile(g, ts.Target.named("bow", tiles=1)).profile
    (cycles,) = (step.cycles for step in profile.steps if step.kind == "compute")
    return cycles - LAUNCH


def moving(before, after, dtype="float32"):
    g = ts.Graph()
    g.output("y", ops.remap(g.input("x", before.shape, dtype, before), after))
    return ts.compile(g, ts.Target.named("mk2", tiles=4)).profile


@pytest.mark.parametrize(("size", "measured"), [(10, 284), (1024, 1815)])
def test_a_float_add_takes_the_cycles_measured_on_bow(size, measured):
    cycles = LAUNCH + vertex_cycles(ops.add, "float32", (size,), (size,))
    assert cycles == pytest.approx(measured, abs=1)


@pytest.mark.parametrize(
    ("name", "inputs", "float_loop", "half_loop"),
    [
        ("subtract", 2, (3, 2), (3, 4)),
        ("multiply", 2, (3, 2), (3, 4)),
        ("maximum", 2, (3, 2), (4, 4)),
        ("divide", 2, (10, 2), (21, 4)),
        ("less", 2, (14, 4), (9, 4)),
        ("power", 2, (312, 1), (325, 1)),
        ("relu", 1, (3, 2), (3, 4)),
        ("negative", 1, (2, 2), (2, 4)),
        ("exp", 1, (6, 2), (4, 4)),
        ("tanh", 1, (12, 2), (4, 4)),
        ("sigmoid", 1, (12, 2), (6, 4)),
        ("sqrt", 1, (10, 2), (23, 4)),
        ("erf", 1, (41, 1), (13, 1)),
    ],
)
def test_elementwise_cycles(name, inputs, float_loop, half_loop):
    for dtype, (cycles, width) in (("float32", float_loop), ("float16", half_loop)):
        loop = cycles * math.ceil(math.ceil(1000 / 6) / width)
        expected = 20 + 6 * (17 + loop) if inputs == 1 else 11 + 6 * (29 + loop)
        assert vertex_cycles(getattr(ops, name), dtype, *[(1000,)] * inputs) == expected


def test_integer_and_cast_cycles():
    assert vertex_cycles(ops.add, "int32", (600,), (600,)) == 11 + 6 * (29 + 700)
    for dtype, work in (("float32", 21 + 50), ("uint8", 11 + 225), ("int32", 19 + 200)):
        assert vertex_cycles(lambda x: ops.cast(x, "float16"), dtype, (600,)) == 12 + 6 * (
            18 + work
        )


@pytest.mark.parametrize(("pixels", "rounds"), [(60, 10), (61, 10), (62, 11)])
@pytest.mark.parametrize(
    ("dtype", "fixed", "each"), [("uint8", 29, 8), ("float16", 52, 11), ("float32", 52, 17)]
)
def test_normalize_cycles(dtype, fixed, each, pixels, rounds):
    cycles = vertex_cycles(lambda x: ops.normalize_image(x, [0] * 3, [1] * 3), dtype, (pixels, 3))
    assert cycles == 6 * (fixed + each * rounds)


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 1), ("float32", 2)])
def test_spline_cycles(dtype, factor):
    def weighting(*floats):
        return ops.spline_weighting(*floats, np.zeros((10, 4), np.int32))

    def basis(pseudo):
        return ops.spline_basis(pseudo, [5, 5], [1, 1], 1)[0]

    assert vertex_cycles(weighting, dtype, (10, 3), (2, 3, 7), (10, 4)) == 15 * 3 * 4 * 70 * factor
    assert vertex_cycles(basis, dtype, (10, 2)) == 30 * 40 * factor


def test_an_exchange_moves_four_bytes_a_cycle_both_ways_at_once():
    halves = layouts.linear((2000,), 2)
    profile = moving(halves, halves.rotated(1))
    assert (profile.sync_cycles, profile.exchange_cycles) == (SYNC, EXCHANGE_SETUP + 1000)
    assert (profile.exchange_bytes, profile.copy_bytes, profile.compute_cycles) == (8000, 0, 0)
    assert profile.host_cycles == 2 * math.ceil(8000 / 8 * 1.33)


def test_a_copy_within_a_tile_moves_eight_bytes_a_cycle_and_counts_as_compute():
    short, long = (moving(*[layouts.linear((size,), 1)] * 2) for size in (1000, 3000))
    assert long.cycles == long.compute_cycles == short.cycles + 1000
    assert (long.copy_bytes, long.exchange_bytes) == (12_000, 0)


def test_short_strided_runs_cost_buffers_and_copies():
    planes, pixels = layouts.blocked((400, 3), (1, 3)), layouts.blocked((400, 3), (4, 1))
    profile = moving(planes, pixels.rotated(3), "uint8")
    assert profile.compute_cycles > 0
    assert profile.memory.by_kind["exchange_buffer"].any()


def test_a_stream_that_the_host_must_rearrange_is_marked():
    g = ts.Graph()
    g.output("y", ops.transpose(g.input("x", (16, 16), "float32")))
    steps = ts.compile(g, ts.Target.named("mk2", tiles=4)).profile.steps
    assert [step.rearranged_on_host for step in steps] == [False, True]


def test_constants_are_always_live_and_idle_tiles_hold_only_code_and_stack():
    g = ts.Graph()
    g.output("y", -g.constant("c", np.ones(100, np.float32), layouts.linear((100,), 1)))
    profile = ts.compile(g, ts.Target.named("mk2", tiles=2)).profile
    kinds = {kind: sizes.tolist() for kind, sizes in profile.memory.by_kind.items()}
    working, idle = kinds.pop("code_and_stack")
    assert working > idle > RESERVED
    assert profile.memory.code["vertex_code"][1] == 0
    assert kinds == {
        "always_live": [400, 0],
        "temporary": [400, 0],
        "exchange_buffer": [0, 0],
        "gaps": [0, 0],
    }


@pytest.mark.parametrize("name", ["spline-conv", "attention", "resnet-block"])
def test_the_figures_add_up(name):
    profile = ts.compile(WORKLOADS[name](), ts.Target.named("mk2", tiles=24), "linear").profile
    figures = json.loads(json.dumps(profile.to_dict()))
    for key in ("cycles", "host_cycles", "exchange_bytes", "copy_bytes"):
        assert figures[key] == getattr(profile, key) == sum(step[key] for step in figures["steps"])
    assert profile.cycles == profile.compute_cycles + profile.exchange_cycles + profile.sync_cycles
    assert profile.max_tile_bytes == max(profile.tile_bytes)
    assert profile.total_bytes == sum(profile.tile_bytes)
    assert profile.exchange_matrix(5).sum() == profile.exchange_bytes
    kinds, tile = profile.memory.by_kind, profile.memory.fullest_tile
    assert all(sizes.min() >= 0 for sizes in kinds.values())
    for step in profile.steps:
        live = profile.memory.live(step.index, tile)
        edges = itertools.chain(*sorted((each.address, each.address + each.bytes) for each in live))
        addresses = [kinds["code_and_stack"][tile], *edges, profile.max_tile_bytes]
        assert addresses == sorted(addresses)
