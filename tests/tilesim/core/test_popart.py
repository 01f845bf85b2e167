"""Where PopART's roles differ from those of `unwind`, and the creators that both have."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.oracle import owners
from tilesim import ops

TARGET = ts.Target.named("mk2", tiles=8)


def creator_of_x(between, strategy, inplace=True):
    g = ts.Graph()
    y = between(g.input("x", (64, 64), "float32"))
    g.output("y", y @ g.input("w", y.shape[::-1], y.dtype))
    return ts.compile(g, TARGET, strategy, inplace).explain("x")


@pytest.mark.parametrize(
    "between",
    [
        lambda x: ops.cast(x, "float16"),
        lambda x: ops.pad(x, [(1, 1), (0, 0)]),
        lambda x: ops.where(np.eye(64, dtype=bool), x, 0.0),
    ],
)
def test_dead_ends_of_popart(between):
    assert "created by matmul" in creator_of_x(between, "unwind")
    assert "No creator can be reached" in creator_of_x(between, "popart")


@pytest.mark.parametrize("between", [ops.relu, ops.transpose, lambda x: x * 2, lambda x: x + 2])
def test_what_popart_unwinds(between):
    assert "created by matmul" in creator_of_x(between, "popart")


def test_popart_unwinds_an_add_only_in_place():
    assert "No creator" in creator_of_x(lambda x: x + 2, "popart", inplace=False)
    assert "created by matmul" in creator_of_x(lambda x: x * 2, "popart", inplace=False)


def test_popart_maps_tensors_in_the_order_of_their_first_consumers():
    g = ts.Graph()
    first, second = (g.input(name, (4,), "float32") for name in ("first", "second"))
    g.output("a", -second)
    g.output("b", -first)
    for strategy, on_tile_zero in (("unwind", first), ("popart", second)):
        assert ts.compile(g, TARGET, strategy).layout(on_tile_zero).tile_elements[0] == 4


@pytest.mark.parametrize("strategy", ["unwind", "popart"])
def test_an_index_is_created_by_its_gather(strategy):
    g = ts.Graph()
    index = g.input("index", (4096,), "int32")
    g.output("y", ops.gather(g.input("table", (8, 8), "float32"), index))
    assert "created by gather" in ts.compile(g, TARGET, strategy).explain(index)


@pytest.mark.parametrize("strategy", ["unwind", "popart"])
def test_a_bias_lies_on_tiles_that_hold_its_channels(strategy):
    g = ts.Graph()
    x, weight = g.input("x", (1, 16, 4, 4), "float32"), g.input("w", (256, 16, 1, 1), "float32")
    bias = g.input("bias", (256,), "float32")
    g.output("y", y := ops.conv(x, weight, bias))
    plan = ts.compile(g, TARGET, strategy)
    holders, channel_tiles = owners(plan.layout(bias)), owners(plan.layout(y))[0]
    assert len(set(holders)) > 1
    assert all(tile in tiles for tile, tiles in zip(holders, channel_tiles))
