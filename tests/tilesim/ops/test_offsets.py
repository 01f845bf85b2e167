"""Slices at a run-time offset, against NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, twins
from tests.support.running import run_on_garbage
from tests.tilesim.onnx.models import assert_same, floats, on_runtime, on_tiles
from tests.tilesim.onnx.test_saving import round_trip, without_record
from tilesim import ops
from tilesim.base import catalog

CHIP = ts.Target.named("mk2", tiles=8)


@pytest.mark.parametrize("seed", range(24))
def test_every_offset_on_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape = oracle.random_shape(rng, empty=0) or (40,)
    axis = int(rng.integers(len(shape)))
    size = int(rng.integers(1, shape[axis] + 1))
    x = rng.standard_normal(shape, np.float32)
    update = -x.take(range(size), axis)
    g = ts.Graph()
    whole = g.input(
        "x", shape, "float32", oracle.random_layout(rng, shape, 8) if seed % 3 else None
    )
    offset = g.input("offset", (), "int32")
    g.output("part", ops.dynamic_slice(whole, offset, size, axis))
    g.output("updated", ops.dynamic_update_slice(whole, update, offset, axis))
    plan = ts.compile(g, CHIP, catalog.RULES[seed % 4], inplace=seed % 5 > 0)
    for at in range(shape[axis] - size + 1):
        found = run_on_garbage(plan, {"x": x, "offset": np.int32(at)})
        np.testing.assert_array_equal(found["part"], x.take(range(at, at + size), axis))
        expected = twins.dynamic_update_slice(x, update, at, axis)
        np.testing.assert_array_equal(found["updated"], expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_and_narrow_update_arrives_in_passes(axis):
    x = np.moveaxis(np.arange(12_000, dtype=np.float32).reshape(-1, 2), 0, axis)
    update = -x.take(range(4001), axis)
    g = ts.Graph()
    offset = g.input("offset", (), "int32")
    g.output("y", ops.dynamic_update_slice(g.input("x", x.shape, x.dtype), update, offset, axis))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=32, bytes_per_tile=30_000))
    assert plan.profile.fits
    for at in (0, 777, 1999):
        found = run_on_garbage(plan, {"x": x, "offset": np.int32(at)})["y"]
        np.testing.assert_array_equal(found, twins.dynamic_update_slice(x, update, at, axis))


def test_an_update_may_be_a_part_of_what_it_updates():
    g = ts.Graph()
    x = g.state("x", np.arange(6, dtype=np.float32))
    g.update(x, ops.dynamic_update_slice(x, x[:4], g.input("at", (), "int32")))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=1))
    plan.run({"at": 1})
    assert plan.state("x").tolist() == [0, 0, 1, 2, 3, 5]


def decoder(length, heads=2, width=16):
    g = ts.Graph()
    q, k, v = (g.input(name, (heads, 1, width), "float32") for name in "qkv")
    position = g.state("position", np.int32(0))
    g.update(position, position + 1)
    filled = []
    for name, entry in (("keys", k), ("values", v)):
        cache = g.state(name, np.zeros((heads, length, width), np.float32))
        filled.append(ops.dynamic_update_slice(cache, entry, position, axis=1))
        g.update(cache, filled[-1])
    scores = q @ ops.transpose(filled[0], (0, 2, 1))
    is_known = np.arange(length, dtype=np.int32) <= position
    g.output("y", ops.softmax(ops.where(is_known, scores, -np.inf)) @ filled[1])
    return g


@pytest.mark.parametrize("micro_batches", [None, 3])
def test_a_decode_loop_equals_numpy(micro_batches):
    plan = ts.compile(decoder(6), CHIP, micro_batches=micro_batches)
    q, k, v = floats(3, 6, 2, 1, 16)
    runs = np.arange(6).reshape(-1, 3) if micro_batches else range(6)
    found = [plan.run({"q": q[at], "k": k[at], "v": v[at]})["y"] for at in runs]
    for at, y in enumerate(np.reshape(found, q.shape)):
        keys, values = (np.concatenate(each[: at + 1], 1) for each in (k, v))
        np.testing.assert_allclose(y, twins.softmax(q[at] @ keys.mT) @ values, atol=1e-5)
    np.testing.assert_array_equal(plan.state("keys"), np.concatenate(k, 1))
    with pytest.raises(ts.Error, match=r"'position' holds 6 .* must be in \[0, 5\]"):
        plan.run({"q": q[runs[0]], "k": k[runs[0]], "v": v[runs[0]]})


@pytest.mark.parametrize("strategy", ["unwind", "search-memory"])
def test_a_cache_is_on_the_tiles_once(strategy):
    profile = ts.compile(decoder(1024, width=64), CHIP, strategy).profile
    one_cache = 2 * 1024 * 64 * 4
    assert profile.memory.by_kind["temporary"].sum() < one_cache / 8
    assert profile.copy_bytes + profile.exchange_bytes < one_cache / 8


def test_a_cache_whose_old_value_is_needed_is_copied():
    g = ts.Graph()
    cache = g.state("cache", np.zeros((64, 32), np.float32))
    g.update(cache, ops.dynamic_update_slice(cache, np.ones((1, 32)), g.input("at", (), "int32")))
    g.output("before", cache)
    plan = ts.compile(g, CHIP)
    assert plan.profile.memory.by_kind["temporary"].sum() >= 64 * 32 * 4
    assert [plan.run({"at": at})["before"].sum() for at in (3, 9, 9)] == [0, 32, 64]


def both(g):
    x, at = g.input("x", (3, 7), "float32"), g.input("at", (1,), "int32")
    g.output("y", ops.dynamic_update_slice(x, -ops.dynamic_slice(x, at, 2, -1), at + 1, 1))
    return g


def test_saving(tmp_path):
    model, loaded = round_trip(both(ts.Graph()), tmp_path / "saved.onnx")
    feeds = {"x": floats(3, 7), "at": np.int32([2])}
    expected = feeds["x"].copy()
    expected[:, 3:5] = -feeds["x"][:, 2:4]
    assert_same(on_tiles(loaded, feeds), [expected])
    assert_same(on_runtime(model, feeds), [expected])
    assert list(ts.load(without_record(model)).outputs) == ["y"]


@pytest.mark.parametrize(
    ("at", "message"),
    [
        (-1, r"dynamic_slice .*'at' holds -1 .* must be in \[0, 5\]"),
        (6, "dynamic_slice .*'at' holds 6"),
        (5, r"dynamic_update_slice .* holds 6 .* a slice of 2 in an axis of 7"),
    ],
)
def test_an_offset_out_of_range_is_refused(at, message):
    with pytest.raises(ts.Error, match=message):
        on_tiles(both(ts.Graph()), {"x": floats(3, 7), "at": [at]})


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: ops.dynamic_slice(x, 0, 4), "a slice of 4 does not fit in axis 0"),
        (lambda x: ops.dynamic_slice(x, [0, 1], 1), "must be one integer"),
        (lambda x: ops.dynamic_slice(x, x[0, 0], 1), "float32 of shape .*one integer"),
        (lambda x: ops.dynamic_update_slice(x, x[:, :2], 0), "but for the size of axis 0"),
        (lambda x: ops.dynamic_update_slice(x, x > 0, 0), "is bool"),
        (lambda x: ops.dynamic_update_slice(x[:2], x, 0), "a slice of 3 does not fit"),
    ],
)
def test_refusals(apply, message):
    with pytest.raises(ts.Error, match=message):
        apply(ts.Graph().input("x", (3, 7), "float32"))
