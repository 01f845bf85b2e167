"""ONNX's single-node cases in the tiles' dtypes: they pass or are refused, and none is wrong.

Each case is loaded, and checked as folded constants. Vertices are slow to compile, so only one
float32 case of each op runs on the tiles, unless TILESIM_ALL_NODE_CASES=1.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tilesim as ts
from tests.tilesim.onnx.models import assert_same, on_tiles
from tilesim.base import dtypes
from tilesim.formats.onnx.entries import CONVERTERS

EVERY_CASE = bool(os.environ.get("TILESIM_ALL_NODE_CASES"))
MANUAL = Path(__file__).parents[3] / "docs" / "onnx.md"


def as_arrays(data):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in data]


@pytest.fixture(scope="module")
def cases():
    """(case, inputs, outputs) for the single nodes in the dtypes of a tile."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        everything = collect_testcases(None)
    chosen = []
    for case in everything:
        if len(case.model.graph.node) > 1 or "expanded" in case.name:
            continue
        if "training_dropout" in case.name and "zero_ratio" not in case.name:
            continue  # its mask is that of NumPy's generator, which ONNX does not prescribe
        if "bernoulli" in case.name:
            continue  # likewise
        inputs, outputs = map(as_arrays, case.data_sets[0])
        if all(str(getattr(x, "dtype", None)) in dtypes.NAMES for x in inputs + outputs):
            chosen.append((case, inputs, outputs))
    return chosen


def loaded(case, inputs, first_constant):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = {each.name: array for each, array in zip(model.graph.input, inputs)}
    for name in filter(None, model.graph.node[0].input[first_constant:]):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return ts.load(model), feeds


def streamed(case, inputs):
    """The first operand is an input, and so are as many of the next as can be."""
    for first_constant in range(len(case.model.graph.node[0].input), 1, -1):
        with contextlib.suppress(ts.Error):
            return loaded(case, inputs, first_constant)
    return loaded(case, inputs, 1)


@pytest.mark.parametrize("folded", [False, True], ids=["streamed", "folded"])
def test_92_percent_pass_and_the_rest_are_refused(cases, folded):
    passed, refused, wrong, ops_run = [], [], [], set()
    for case, inputs, outputs in cases:
        op_type = case.model.graph.node[0].op_type
        try:
            graph, feeds = loaded(case, inputs, 0) if folded else streamed(case, inputs)
            is_float = all(x.dtype == np.float32 for x in graph.inputs.values())
            if all(x in graph.constants for x in graph.outputs.values()):
                results = [graph.constants[x] for x in graph.outputs.values()]
            elif EVERY_CASE or (is_float and not folded and op_type not in ops_run):
                ops_run.add(op_type)
                results = on_tiles(graph, feeds)
            else:
                continue
            # ONNX's own answers in float16 are rounded at each step, and can be two units off.
            rtol = max(case.rtol, 2e-3) if outputs[0].dtype == np.float16 else case.rtol
            assert_same(results, outputs, rtol, max(case.atol, 1e-6))
            passed.append(case.name)
        except ts.Error as refusal:
            refused.append(f"{case.name}: {refusal}")
        except AssertionError as difference:
            wrong.append(f"{case.name}: {difference}")
    print(f"{len(passed)} of {len(cases)} pass, {len(refused)} refused:", *refused, sep="\n  ")
    assert not wrong, "\n".join(wrong)
    assert len(passed) > 100
    assert len(refused) <= 0.08 * len(cases)


def test_the_manual_lists_each_op_that_has_a_converter():
    section = MANUAL.read_text(encoding="utf-8").split("## Ops")[1].split("\n## ")[0]
    listed = set()
    for family, names in re.findall(r"^\| (.*) \| (.*) \|$", section, re.MULTILINE)[1:]:
        domain = family.split("`")[1] if "`" in family else ""
        listed.update((domain, name) for name in re.findall(r"\b[A-Z]\w+", names))
    assert listed == set(CONVERTERS)
