"""Values never depend on the strategy, the number of tiles or `inplace`."""

import itertools

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.random_graphs import STRATEGIES, RandomGraph
from tests.support.running import run_on_garbage
from tilesim import ops
from tilesim.base.dtypes import NAMES


def distinct_results(g, inputs, strategies=STRATEGIES):
    found = set()
    for strategy, tiles, inplace in itertools.product(strategies, (1, 5, 48), (True, False)):
        plan = ts.compile(g, ts.Target.named("mk2", tiles=tiles), strategy, inplace)
        for result in (plan.run(inputs)["y"], run_on_garbage(plan, inputs)["y"]):
            found.add((result.shape, result.dtype, result.tobytes()))
    return found


@pytest.mark.parametrize("dtype", NAMES)
def test_reverse_transpose_and_remap(dtype):
    rng, g = np.random.default_rng(0), ts.Graph()
    # Any bit pattern must survive, signalling NaNs included.
    raw = rng.integers(2 if dtype == "bool" else 256, size=(3, 19, 21 * np.dtype(dtype).itemsize))
    values = raw.astype(np.uint8).view(dtype)
    x = ops.transpose(ops.reverse(g.input("x", values.shape, dtype), [0, 2]), (1, 2, 0))
    g.output("y", ops.reverse(ops.remap(x), [0]))
    expected = values[::-1, :, ::-1].transpose(1, 2, 0)[::-1]
    assert distinct_results(g, {"x": values}) == {
        (expected.shape, values.dtype, expected.tobytes())
    }


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_normalize_image(dtype):
    g, planes = ts.Graph(), np.random.default_rng(0).uniform(0, 256, (2, 3, 19, 37)).astype(dtype)
    pixels = ops.reverse(ops.transpose(g.input("x", planes.shape, dtype), (0, 2, 3, 1)), [2])
    arguments = [0.485, 0.456, -0.406], [4.367, -4.464, 4.444], 1 / 255
    g.output("y", ops.normalize_image(pixels, *arguments))
    y = references.normalize_image(planes.transpose(0, 2, 3, 1)[:, :, ::-1], *arguments)
    assert distinct_results(g, {"x": planes}) == {(y.shape, y.dtype, y.tobytes())}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_spline_weighting(dtype):
    rng, g = np.random.default_rng(0), ts.Graph()
    shapes = {"x": (61, 9), "weight": (5, 9, 43), "basis": (61, 4)}
    arrays = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    arrays["index"] = rng.integers(5, size=(61, 4), dtype=np.int32)
    g.output("y", ops.spline_weighting(*(g.input(n, a.shape, a.dtype) for n, a in arrays.items())))
    (by_rule,) = distinct_results(g, arrays, ("linear", "unwind"))
    expected = references.spline_weighting(**arrays)
    # A search may use the matrix unit instead, whose sums have another order.
    for result in (by_rule, *distinct_results(g, arrays, ("search",))):
        np.testing.assert_allclose(
            np.ndarray(*result), expected, np.finfo(dtype).eps, 1e-4, strict=True
        )


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_equal_numpy(seed):
    plan = RandomGraph(seed).check(STRATEGIES[seed % len(STRATEGIES)], inplace=seed % 3 > 0)
    assert np.array_equal(sum(plan.profile.memory.by_kind.values()), plan.profile.tile_bytes)
    for name in plan.inputs:
        assert (oracle.owners(plan.layout(name)) >= 0).all()
        assert repr(name) in plan.explain(name)
