"""Every kind of split of a gather, a scatter or spline weighting gives the same values."""

import json

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.support.running import run_on_garbage
from tests.support.samples import whole_numbers
from tests.support.table_shapes import table_graph
from tilesim import ops
from tilesim.compiler.floors import least_live_bytes
from tilesim.workloads import WORKLOADS

CHIP = ts.Target.named("mk2", tiles=24)
SPLIT_OPS = ("gather", "scatter", "spline_weight")
RNG = np.random.default_rng(0)
TABLE_SPLITS = [
    {"rows": 1, "columns": 2, "indices": 5},
    {"rows": 5, "columns": 2, "indices": 2},
    {"rows": 23, "columns": 1, "indices": 1},
    {"rows": 1, "columns": 1, "indices": 7, "passes": 4},
    {"rows": 4, "columns": 2, "indices": 3, "passes": 3},
]
SPLINE_SPLITS = [
    {"kernels": 1, "columns": 1},
    {"kernels": 2, "columns": 3},
    {"kernels": 2, "columns": 2, "inputs": 2, "edges": 3},
    {"kernels": 1, "columns": 2, "inputs": 2, "edges": 5, "passes": 3},
]


def with_option(function, arrays, option, folder):
    """The plan in which the op that makes the result, or what that is a view of, has the option."""
    g, path = ts.Graph(), folder / "choices.json"
    g.output("y", function(*(g.input(name, a.shape, a.dtype) for name, a in arrays.items())))
    plan = ts.compile(g, CHIP)
    plan.save(path)
    nodes = [n for n in plan._placement.schedule.nodes if n.op.name.startswith(SPLIT_OPS)]
    file = json.loads(path.read_text()) | {"ops": {nodes[-1].outputs[0].name: {"option": option}}}
    path.write_text(json.dumps(file))
    return ts.compile(g, CHIP, path)


def result(plan, arrays):
    found = plan.run(arrays)["y"]
    assert run_on_garbage(plan, arrays)["y"].tobytes() == found.tobytes()
    return found


@pytest.mark.parametrize("split", TABLE_SPLITS, ids=str)
def test_gather(split, tmp_path):
    arrays = {"x": whole_numbers(47, 5), "index": RNG.integers(-47, 47, (4, 5), np.int32)}
    plan = with_option(ops.gather, arrays, split, tmp_path)
    assert np.array_equal(result(plan, arrays), arrays["x"][arrays["index"]])
    arrays["index"][3, 1] = 47
    with pytest.raises(ts.Error, match=r"holds 47 at \[3, 1\]"):
        plan.run(arrays)


@pytest.mark.parametrize("split", TABLE_SPLITS, ids=str)
def test_scatter_add(split, tmp_path):
    arrays = {"x": whole_numbers(60, 5), "index": RNG.integers(0, 47, 60, np.int32)}
    plan = with_option(lambda x, index: ops.scatter_add(x, index, 47), arrays, split, tmp_path)
    assert np.array_equal(result(plan, arrays), references.scatter_add(*arrays.values(), 47))


@pytest.mark.parametrize("split", TABLE_SPLITS, ids=str)
def test_a_scatter_in_which_the_last_update_wins(split, tmp_path):
    index = RNG.integers(0, 47, (60, 1), np.int32)
    arrays = {"x": whole_numbers(47, 5), "index": index, "updates": whole_numbers(60, 5)}
    expected = arrays["x"].copy()
    expected[index[:, 0]] = arrays["updates"]
    plan = with_option(ops.scatter_nd, arrays, split, tmp_path)
    assert np.array_equal(result(plan, arrays), expected)


def spline_operands(dtype="float32"):
    return {
        "x": whole_numbers(31, 9, dtype=dtype),
        "weight": whole_numbers(5, 9, 35, dtype=dtype),
        "basis": whole_numbers(31, 3, dtype=dtype),
        "index": RNG.integers(0, 5, (31, 3), np.int32),
    }


SPLINE_CASES = [
    *((split, "float32") for split in SPLINE_SPLITS[2:]),
    *((split | {"matrix_unit": True}, "float32") for split in SPLINE_SPLITS),
    (SPLINE_SPLITS[0] | {"matrix_unit": True}, "float16"),
]


@pytest.mark.parametrize(("split", "dtype"), SPLINE_CASES, ids=str)
def test_spline_weighting(split, dtype, tmp_path):
    arrays = spline_operands(dtype)
    plan = with_option(ops.spline_weighting, arrays, split, tmp_path)
    assert np.array_equal(result(plan, arrays), references.spline_weighting(**arrays))
    arrays["index"][30, 1] = 5
    with pytest.raises(ts.Error, match=r"holds 5 at \[30, 1\]"):
        plan.run(arrays)


@pytest.mark.parametrize(("split", "dtype"), SPLINE_CASES, ids=str)
def test_the_gradient_of_a_spline_weight(split, dtype, tmp_path):
    def gradient(x, weight, basis, index, seed):
        return ts.gradients(ops.spline_weighting(x, weight, basis, index), [weight], seed)[0]

    arrays = spline_operands(dtype) | {"seed": whole_numbers(31, 35, dtype=dtype)}
    expected = np.zeros((5, 9, 35))
    terms = np.einsum("es,ei,eo->esio", arrays["basis"], arrays["x"], arrays["seed"])
    np.add.at(expected, arrays["index"], terms)
    plan = with_option(gradient, arrays, split, tmp_path)
    assert np.array_equal(result(plan, arrays), expected)


def test_the_search_takes_the_matrix_unit_forwards_and_for_both_gradients():
    g, arrays = WORKLOADS["spline-weighting"](edges=1500, kernels=9), {}
    y, inputs = g.outputs["weighted"], g.inputs
    grads = ts.gradients(y, [inputs["x"], inputs["weight"]], g.input("seed", y.shape, y.dtype))
    for name, grad in zip(("dx", "dw"), grads):
        g.output(name, grad)
    for name, tensor in g.inputs.items():
        arrays[name] = RNG.integers(0, 9, tensor.shape).astype(tensor.dtype)
    popart, found = (ts.compile(g, CHIP, strategy) for strategy in ("popart", ts.Search(moves=20)))
    for name in g.outputs:
        assert "matrix unit" in found.explain(name) and "matrix unit" not in popart.explain(name)
    assert found.profile.cycles < popart.profile.cycles / 20
    expected = references.spline_weighting(*(arrays[name] for name in list(arrays)[:4]))
    assert np.array_equal(found.run(arrays)["weighted"], expected)
    for plan in (popart, found):
        assert sum(step.macs for step in plan.profile.steps) == 3 * 1500 * 4 * 32 * 32


def test_a_whole_step_of_a_spline_layer_fits_on_the_matrix_unit():
    step, chip = (
        ts.training(WORKLOADS["spline-conv"](6500), "mse"),
        ts.Target.named("mk2", tiles=96),
    )
    found, popart = (
        ts.compile(step, chip, each).profile for each in (ts.Search(moves=1), "popart")
    )
    assert found.fits and found.cycles < popart.cycles / 20


@pytest.mark.parametrize("seed", range(30))
def test_a_default_plan_fits_and_spreads_its_weights_while_its_floor_is_low(seed):
    chip = ts.Target.named("mk2", tiles=368)
    tenth = chip.tiles * chip.bytes_per_tile // 10
    graph, described = table_graph(seed, tenth // 4 // (2 if seed % 2 else 6))
    plan = ts.compile(graph, chip, precision="half" if seed % 3 == 0 else "model")
    assert plan.profile.fits or least_live_bytes(plan._placement) > tenth, described
    held = plan.layout("weight").tile_elements
    assert held.max() <= 2 * held.mean() + 2048, described


def test_a_table_too_large_to_be_searched_at_once_is_taken_in_passes():
    g = ts.Graph()
    g.output("y", ops.gather(g.input("x", (10**6, 8), "float32"), g.input("i", (10**6,), "int32")))
    plan = ts.compile(g)
    assert plan.profile.fits and "passes over the rows" in plan.explain("y")
