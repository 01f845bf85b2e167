"""Building and compiling graphs, and the names that the packages promise."""

import copy
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tilesim import layouts, ops

CHIP = ts.Target.named("mk2", tiles=4)
EXPORTS = {
    "tilesim": """Error Graph OutOfMemoryError Plan Profile Search Strategy Target Tensor compile
        compile_together extend fit from_torch gradients layouts load ops save training""",
    "tilesim.layouts": "Layout Region blocked by_rows from_intervals linear partitioned",
    "tilesim.kernels": "fault read vertex write",
    "tilesim.extend": """Builder Composite Footprint Node Op Params Role Site Spec Value ViewOp
        fault read vertex write""",
}
FIRST_OPS = """abs add average_pool batch_norm broadcast_to cast clip concat conv divide equal erf
    exp expand_dims gather gelu greater greater_equal layer_norm less less_equal log matmul max
    max_pool maximum mean minimum multiply multiply_add negative normalize_image not_equal pad power
    relu remap reshape reverse scatter_add sigmoid softmax spline_basis spline_weighting split sqrt
    square squeeze subtract sum tanh transpose where"""
PRINT_PLANS = """
import json
import tilesim as ts
from tests.support.random_graphs import STRATEGIES, RandomGraph

for seed in range(25):
    case = RandomGraph(seed)
    plan = ts.compile(case.graph, ts.Target.named("mk2", tiles=case.tiles), STRATEGIES[seed % 5])
    layouts = [plan.layout(tensor).rows.tolist() for tensor in plan.tensors]
    print(json.dumps([plan.profile.to_dict(), plan.explain(), layouts]))
"""


@pytest.mark.parametrize("name", EXPORTS)
def test_exported_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == EXPORTS[name].split()
    assert all(hasattr(module, each) for each in module.__all__)


def test_the_exported_ops_are_in_the_manual_and_none_is_ever_dropped():
    pages = Path(__file__).parents[3].glob("docs/*.md")
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert [name for name in ops.__all__ if not re.search(f"`{name}[`(]", manual)] == []
    assert set(FIRST_OPS.split()) <= set(ops.__all__)


def test_plans_do_not_depend_on_the_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", PRINT_PLANS],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"PYTHONHASHSEED": seed},
        ).splitlines()
        for seed in ("1", "2")
    )
    assert len(first) == 25
    assert first == second


@pytest.mark.parametrize("strategy", ["unwind", "search"])
def test_compiling_leaves_the_graph_unchanged(strategy):
    g = ts.Graph()
    g.output("y", ops.remap(g.input("x", (40, 3), "float32")) + 1)

    def parts():
        return {name: copy.copy(getattr(x, "body", x)) for name, x in vars(g).items()}

    before = parts()
    ts.compile(g, CHIP, strategy)
    assert parts() == before


def test_a_plan_ignores_later_changes_to_its_graph_and_its_arrays():
    g, values = ts.Graph(), np.arange(5, dtype=np.int8)
    g.output("y", g.constant("c", values))
    values[:] = 0
    plan = ts.compile(g, CHIP)
    g.output("later", g.input("x", (2,), "int8"))
    assert {name: y.tolist() for name, y in plan.run({}).items()} == {"y": [0, 1, 2, 3, 4]}


def test_ops_that_no_output_needs_cost_nothing():
    g = ts.Graph()
    x = g.input("x", (40, 3), "float32")
    unused = ops.exp(x)
    g.output("y", x)
    plan = ts.compile(g, CHIP)
    assert plan.profile.cycles == 0
    with pytest.raises(ts.Error, match="no output needs it"):
        plan.layout(unused)
    with pytest.raises(ts.Error, match="unknown tensor 'xx': did you mean 'x'"):
        plan.explain("xx")


def test_scopes_name_results():
    g = ts.Graph()
    x = g.input("x", (2,), "float32")
    with g.scope("block"), g.scope("inner"):
        names = [(-x).name, (-x).name]
    assert [*names, (-x).name] == ["block/inner/negative", "block/inner/negative:2", "negative:1"]


def compiled_with(g, layout):
    g.output("y", g.input("z", layout.shape, "int8", layout))
    return ts.compile(g, CHIP)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda g, x: g.input("x", (2,), "int8"), "already has a tensor named 'x'"),
        (lambda g, x: g.input("", (2,), "int8"), "name must be some text"),
        (lambda g, x: g.input("z", (2,), "float64"), "'z': dtype float64 is not supported"),
        (lambda g, x: g.input("z", (2,), None), "dtype None"),
        (lambda g, x: g.input("z", (2, None), "int8"), "'z'.* whole number, found None"),
        (lambda g, x: g.input("z", (1,) * 17, "int8"), "rank 17; the limit is 16"),
        (lambda g, x: g.input("z", (2**40 + 1,), "int8"), r"limit of 2\^40"),
        (lambda g, x: g.input("z", (2,), "int8", sample=(1, 0)), "low < high"),
        (lambda g, x: g.input("z", (2,), "int8", sample=("a", "b")), "real numbers"),
        (lambda g, x: g.input("z", (2,), "int8", layouts.linear((3,), 1)), r"'z'.* shape \(3,\)"),
        (lambda g, x: g.constant("z", [[1], [1, 2]]), "not an array of numbers"),
        (lambda g, x: g.constant("z", np.ones(2)), "float64 is not supported"),
        (lambda g, x: [g.output("y", x), g.output("y", x)], "already has an output named 'y'"),
        (lambda g, x: g.output("y", np.ones(2)), "expected a Tensor"),
        (lambda g, x: ts.Graph().output("y", x), "'x' belongs to another graph"),
        (lambda g, x: g.rename(-x, "x"), "already has a tensor named 'x'"),
        (lambda g, x: ts.compile(g), "no outputs"),
        (lambda g, x: ts.compile(x), "expected a Graph"),
        (lambda g, x: ts.compile(g, strategy="unwnd"), "did you mean 'unwind'"),
        (lambda g, x: ts.compile(g, strategy=3), "or a callable"),
        (lambda g, x: compiled_with(g, layouts.linear((9,), 5)), "'z'.* tile 4.* tiles 0 to 3"),
        (lambda g, x: compiled_with(g, layouts.linear((2,), 2).unslice([range(2)], (3,))), "gap"),
    ],
)
def test_refusals(act, message):
    g = ts.Graph()
    with pytest.raises(ts.Error, match=message):
        act(g, g.input("x", (2,), "int8"))
