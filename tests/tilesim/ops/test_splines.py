"""Spline weighting and the spline basis."""

import re

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.running import evaluate, run_on_garbage
from tilesim import layouts, ops

CHIP = ts.Target.named("mk2", tiles=8)


def operands(edges=40, inputs=5, outputs=7, kernels=6, splines=4, dtype="float32"):
    rng = np.random.default_rng(0)
    return {
        "x": rng.standard_normal((edges, inputs)).astype(dtype),
        "weight": rng.standard_normal((kernels, inputs, outputs)).astype(dtype),
        "basis": rng.random((edges, splines)).astype(dtype),
        "index": rng.integers(kernels, size=(edges, splines), dtype=np.int32),
    }


def weighting_plan(arrays, target=CHIP):
    g = ts.Graph()
    g.output("y", ops.spline_weighting(*(g.input(n, a.shape, a.dtype) for n, a in arrays.items())))
    return ts.compile(g, target)


def assert_weighted(found, arrays):
    expected = references.spline_weighting(**arrays)
    # Half is summed in float32 and rounded once, so it is at most one step off.
    step = np.finfo(expected.dtype).eps
    np.testing.assert_allclose(found, expected, rtol=step, atol=1e-4, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "splines"), [(1, 1, 1), (5, 7, 3), (8, 16, 4), (33, 32, 9), (70, 75, 2)]
)
def test_weighting_follows_its_formula(inputs, outputs, splines, dtype):
    arrays = operands(23, inputs, outputs, splines=splines, dtype=dtype)
    assert_weighted(evaluate(ops.spline_weighting, *arrays.values(), tiles=3), arrays)


def test_tiles_get_whole_edges_and_the_whole_weight():
    arrays = operands(kernels=50)
    plan = weighting_plan(arrays)
    tiles = oracle.owners(plan.layout("y"))
    assert (tiles == tiles[:, :1]).all()
    assert tiles[:, 0].tolist() == np.repeat(range(8), 5).tolist()
    assert min(plan.profile.tile_bytes) > CHIP.reserved_bytes + arrays["weight"].nbytes
    for name in arrays:
        assert "No creator" in plan.explain(name)


@pytest.mark.parametrize(
    ("sizes", "split"),
    [
        ({"inputs": 16, "outputs": 32, "kernels": 20}, "kernels 1 x output channels [2-8]"),
        ({"inputs": 16, "outputs": 1, "kernels": 640}, "kernels [2-8] x"),
    ],
)
def test_weights_too_large_for_a_tile_are_split(sizes, split):
    arrays = operands(**sizes)
    plan = weighting_plan(arrays, ts.Target.named("mk2", tiles=8, bytes_per_tile=32_000))
    assert arrays["weight"].nbytes > 32_000 >= plan.profile.max_tile_bytes
    assert re.search(split, plan.explain("y"))
    assert_weighted(run_on_garbage(plan, arrays)["y"], arrays)
    arrays["index"][31, 2] = sizes["kernels"]
    with pytest.raises(ts.Error, match=rf"holds {sizes['kernels']} at \[31, 2\]"):
        plan.run(arrays)


def test_a_weight_of_125_by_64_by_64_fits_the_mk2():
    assert weighting_plan(operands(10_000, 64, 64, 125, 8), "mk2").profile.fits


@pytest.mark.parametrize("sizes", [{"edges": 0}, {"inputs": 0}, {"outputs": 0}, {"splines": 0}])
def test_empty_axes_give_an_empty_or_zero_result(sizes):
    arrays = operands(**sizes)
    assert_weighted(evaluate(ops.spline_weighting, *arrays.values()), arrays)


@pytest.mark.parametrize("value", [-1, 6, 2**31 - 1, -(2**31)])
def test_a_bad_index_is_refused_and_the_plan_still_runs(value):
    arrays = operands()
    plan, index = weighting_plan(arrays), arrays["index"].copy()
    index[17, 2] = index[39, 0] = value
    with pytest.raises(ts.Error, match=rf"'index' holds {value} at \[17, 2\].*\[0, 6\)"):
        plan.run(arrays | {"index": index})
    assert_weighted(plan.run(arrays)["y"], arrays)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("x", (40,), "float32", "x 'x' .* rank 2"),
        ("weight", (5, 7), "float32", "weight 'weight' .* rank 3"),
        ("basis", (40,), "float32", "basis 'basis' .* rank 2"),
        ("index", (40, 4, 1), "int32", "index 'index' .* rank 2"),
        ("basis", (41, 4), "float32", "'basis' .* edges E"),
        ("index", (41, 4), "int32", "'index' .* edges E"),
        ("index", (40, 3), "int32", "splines S"),
        ("weight", (6, 4, 7), "float32", "input channels"),
        ("weight", (0, 5, 7), "float32", "no kernels"),
        ("weight", (6, 5, 7), "float16", "share one dtype"),
        ("basis", (40, 4), "float16", "share one dtype"),
        ("x", (40, 5), "int32", "must be float16 or float32"),
        ("index", (40, 4), "int64", "must be int32"),
    ],
)
def test_weighting_refusals(name, shape, dtype, message):
    with pytest.raises(ts.Error, match=f"spline_weighting: .*{message}"):
        weighting_plan(operands() | {name: np.zeros(shape, dtype)})


def basis_plan(pseudo, kernel_size, is_open, degree):
    g = ts.Graph()
    tensor = g.input("pseudo", pseudo.shape, pseudo.dtype)
    for name, out in zip(
        ("basis", "index"), ops.spline_basis(tensor, kernel_size, is_open, degree)
    ):
        g.output(name, out)
    return ts.compile(g, CHIP)


@pytest.mark.parametrize(
    ("degree", "dtype"), [(1, "float32"), (1, "float16"), (2, "float16"), (3, "float32")]
)
@pytest.mark.parametrize(("sizes", "is_open"), [([5], [1]), ([4], [0]), ([4, 7, 5], [1, 0, 1])])
def test_the_basis_follows_its_formula(sizes, is_open, degree, dtype):
    pseudo = np.random.default_rng(0).random((37, len(sizes))).astype(dtype)
    pseudo[0], pseudo[1] = 0, 1
    found = run_on_garbage(basis_plan(pseudo, sizes, is_open, degree), {"pseudo": pseudo})
    basis, index = references.spline_basis(pseudo, sizes, is_open, degree)
    np.testing.assert_array_equal(found["index"], index, strict=True)
    np.testing.assert_allclose(found["basis"], basis, atol=2 * np.finfo(dtype).eps, strict=True)


def test_a_pseudo_of_one_wraps_on_an_open_spline():
    pseudo = np.ones((1, 1), np.float32)
    found = basis_plan(pseudo, [5], [1], 1).run({"pseudo": pseudo})
    assert (found["index"].tolist(), found["basis"].tolist()) == ([[4, 0]], [[1, 0]])


def test_the_basis_is_worked_out_in_the_layout_that_its_consumer_wants():
    g, wanted = ts.Graph(), layouts.blocked((4, 9), (3, 2)).transpose().reverse([1])
    pseudo = np.random.default_rng(0).random((9, 2), np.float32)
    basis, _ = ops.spline_basis(g.constant("pseudo", pseudo), [5, 3], [1, 0], 1)
    g.output("y", basis + g.constant("zeros", np.zeros((9, 4), np.float32), wanted))
    plan = ts.compile(g, CHIP)
    assert plan.layout(basis) == wanted
    expected, _ = references.spline_basis(pseudo, [5, 3], [1, 0], 1)
    np.testing.assert_allclose(run_on_garbage(plan, {})["y"], expected, atol=1e-6)


def test_the_basis_of_no_edges_is_empty():
    pseudo = np.zeros((0, 2), np.float32)
    found = basis_plan(pseudo, [5, 5], [1, 1], 2).run({"pseudo": pseudo})
    assert found["basis"].shape == found["index"].shape == (0, 9)


@pytest.mark.parametrize("value", [-0.25, 1.5, np.nan, np.inf])
def test_a_bad_pseudo_is_refused_and_the_plan_still_runs(value):
    pseudo = np.full((50, 2), 0.5, np.float32)
    plan, bad = basis_plan(pseudo, [5, 5], [1, 1], 1), pseudo.copy()
    bad[33, 1] = value
    with pytest.raises(ts.Error, match=rf"'pseudo' holds {value} at \[33, 1\].*\[0, 1\]"):
        plan.run({"pseudo": bad})
    assert (plan.run({"pseudo": pseudo})["index"] == [12, 13, 17, 18]).all()


def test_kernel_sizes_may_be_int64():
    pseudo, sizes = np.float32([[0.3, 0.9]]), np.int64([5, 4])
    found = basis_plan(pseudo, sizes, [1, 0], 1).run({"pseudo": pseudo})
    np.testing.assert_array_equal(
        found["index"], references.spline_basis(pseudo, sizes, [1, 0], 1)[1]
    )
    with pytest.raises(ts.Error, match="kernel sizes must be"):
        evaluate(lambda p, k: ops.spline_basis(p, k, [1, 1], 1)[1], pseudo, sizes + 2**32)


def test_a_streamed_kernel_size_is_checked_at_run():
    pseudo, sizes = np.zeros((3, 2), np.float32), np.array([5, 0], np.int32)
    with pytest.raises(ts.Error, match=r"'x1' holds 0 at \[1\]"):
        evaluate(lambda p, k: ops.spline_basis(p, k, [1, 1], 1)[1], pseudo, sizes)


@pytest.mark.parametrize(
    ("pseudo", "arguments", "message"),
    [
        (np.zeros(3, np.float32), ([5], [1], 1), "rank 2"),
        (np.zeros((3, 1), np.int32), ([5], [1], 1), "float16 or float32"),
        (np.zeros((3, 1), np.float32), ([5, 5], [1], 1), r"kernel_size .* shape \(1,\)"),
        (np.zeros((3, 1), np.float32), ([0], [1], 1), "at least 1"),
        (np.zeros((3, 1), np.float32), ([5], np.ones(1, bool), 1), "is_open .* must be uint8"),
        (np.zeros((3, 1), np.float32), ([5], [1], 0), "degree must be at least 1"),
        (np.zeros((3, 1), np.float32), ([5], [1], 4), "degree must be at most 3"),
    ],
)
def test_basis_refusals(pseudo, arguments, message):
    with pytest.raises(ts.Error, match=f"spline_basis: .*{message}"):
        basis_plan(pseudo, *arguments)
