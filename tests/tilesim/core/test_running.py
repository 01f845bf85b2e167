"""`plan.run`: its inputs, its outputs, its memory and its threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tilesim import layouts, ops

VALUES = np.arange(6).reshape(2, 3)


def transposing(dtype, shape=(2, 3), **target):
    g = ts.Graph()
    g.output("y", ops.remap(ops.transpose(g.input("image", shape, dtype))))
    return ts.compile(g, ts.Target.named("mk2", **{"tiles": 4} | target))


@pytest.mark.parametrize(
    "given",
    [
        VALUES.tolist(),
        VALUES.astype(float),
        VALUES.astype(">i4"),
        np.asfortranarray(VALUES, np.int32),
        VALUES.astype(np.int32)[::-1, ::-1],
        np.broadcast_to(np.int32(7), (2, 3)),
        np.frombuffer(bytes(range(25)), np.int32, offset=1).reshape(2, 3),
    ],
)
def test_inputs_may_lie_in_any_way_and_outputs_are_fresh_and_c_ordered(given):
    plan = transposing("int32")
    first = plan.run({"image": given})["y"]
    plan.run({"image": -VALUES})
    np.testing.assert_array_equal(first, np.array(given, np.int32).T, strict=True)
    assert first.flags.c_contiguous and first.flags.writeable


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (1,) * 14 + (2, 3)])
def test_scalars_empty_tensors_and_the_highest_rank(shape):
    x = np.full(shape, 5, np.int32)
    found = evaluate(lambda x: -ops.remap(ops.transpose(x)), x)
    np.testing.assert_array_equal(found, -x.T, strict=True)


def test_the_most_tiles():
    assert np.array_equal(transposing("int32", tiles=65_536).run({"image": VALUES})["y"], VALUES.T)


@pytest.mark.parametrize(
    ("dtype", "inputs", "message"),
    [
        ("uint8", {}, r"'image' is missing.*uint8 of shape \(2, 3\)"),
        ("uint8", {"imag": VALUES}, "unknown input 'imag': did you mean 'image'"),
        ("uint8", {"image": VALUES, "extra": 1}, "unknown input 'extra'"),
        ("uint8", [VALUES], "expected a dict"),
        ("uint8", {"image": VALUES.T}, r"shape \(3, 2\); it must have shape \(2, 3\)"),
        ("uint8", {"image": [[1], [1, 2]]}, "not an array of numbers"),
        ("uint8", {"image": None}, "real numbers"),
        ("uint8", {"image": VALUES * 60}, r"'image': the value 300 at \[1, 2\] does not fit uint8"),
        ("uint8", {"image": VALUES - 1}, r"-1 at \[0, 0\]"),
        ("uint8", {"image": VALUES / 2}, r"0.5 at \[0, 1\]"),
        ("bool", {"image": VALUES}, r"2 at \[0, 2\]"),
        ("int32", {"image": VALUES + np.nan}, "nan at"),
        ("int64", {"image": np.full((2, 3), 2.0**63)}, "does not fit int64"),
        ("int64", {"image": np.full((2, 3), 2**63, np.uint64)}, "does not fit int64"),
        ("float16", {"image": VALUES * 2e4}, r"80000.0 at \[1, 1\] does not fit float16"),
        ("float32", {"image": VALUES * 1j}, "real numbers"),
    ],
)
def test_bad_inputs(dtype, inputs, message):
    with pytest.raises(ts.Error, match=message):
        transposing(dtype).run(inputs)


def test_a_plan_that_does_not_fit_is_profiled_and_runs_only_when_allowed():
    g, values = ts.Graph(), np.arange(2000, dtype=np.int32)
    x = g.input("big", (2000,), "int32", layouts.from_intervals((2000,), [[], [], [(0, 2000)]]))
    g.output("y", g.rename(ops.remap(x, x), "twin"))
    code = ts.compile(g, ts.Target.named("mk2", tiles=4)).profile.memory.by_kind["code_and_stack"]
    need = 16_000 + int(code[2])
    exact = ts.compile(g, ts.Target.named("mk2", tiles=4, bytes_per_tile=need))
    short = ts.compile(g, ts.Target.named("mk2", tiles=4, bytes_per_tile=need - 1))
    assert (exact.profile.fits, short.profile.fits) == (True, False)
    with pytest.raises(ts.OutOfMemoryError) as refusal:
        short.run({"big": values})
    assert isinstance(refusal.value, ts.Error)
    assert f"tile 2 needs {need:,} B of {need - 1:,} B at step 1 (remap 'twin')" in str(
        refusal.value
    )
    assert f"'big' 8,000 B, 'twin' 8,000 B, code and stack {code[2]:,} B" in str(refusal.value)
    assert np.array_equal(short.run({"big": values}, allow_overflow=True)["y"], values)


def test_a_plan_beyond_the_host_is_profiled_but_not_run():
    shape = 2**20, 2**20
    plan = transposing("int64", shape)
    assert plan.profile.total_bytes > 2**44
    with pytest.raises(ts.OutOfMemoryError, match="host memory"):
        plan.run({"image": np.broadcast_to(np.int8(0), shape)}, allow_overflow=True)


def test_two_threads_run_one_plan():
    plan = transposing("int32", (150, 200))
    images = np.random.default_rng(0).integers(1000, size=(40, 150, 200), dtype=np.int32)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda image: plan.run({"image": image})["y"], images))
    assert np.array_equal(results, images.transpose(0, 2, 1))
