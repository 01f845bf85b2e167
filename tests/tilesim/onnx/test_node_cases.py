"""ONNX's own cases for each supported op: they pass or are refused, and none is wrong.

Each vertex is compiled for each dtype, so the cases in the rarer dtypes run on the tiles only
with TILESIM_ALL_NODE_CASES=1. They are always checked as folded constants.
"""

import os
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tilesim as ts
from tests.tilesim.onnx.models import assert_same, on_tiles
from tilesim import dtypes
from tilesim.formats.onnx.entries import CONVERTERS

EVERY_DTYPE = bool(os.environ.get("TILESIM_ALL_NODE_CASES"))
# The first input that must be a constant.
SHAPE_OPERANDS = {
    "Resize": 1,
    "Upsample": 1,
    "MaxUnpool": 2,
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["Dropout", "Expand", "Pad", "Reshape", "Slice", "Split", "Tile"], 1),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "ReduceL2", "ReduceSumSquare"], 1),
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"], 1),
    **dict.fromkeys(["OneHot", "Trilu", "TopK", "CumSum", "CumProd"], 1),
    **dict.fromkeys(["ReduceL1", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd"], 1),
}


def as_arrays(data):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in data]


@pytest.fixture(scope="module")
def cases():
    """(case, inputs, outputs) for the single supported ops, in the dtypes of a tile."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        everything = collect_testcases(None)
    chosen = []
    for case in everything:
        first, *others = case.model.graph.node
        if others or (first.domain, first.op_type) not in CONVERTERS or "expanded" in case.name:
            continue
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


@pytest.mark.parametrize("folded", [False, True], ids=["streamed", "folded"])
def test_nine_in_ten_pass_and_the_rest_are_refused(cases, folded):
    passed, refused, wrong = [], [], []
    for case, inputs, outputs in cases:
        first_constant = SHAPE_OPERANDS.get(case.model.graph.node[0].op_type, len(inputs))
        try:
            graph, feeds = loaded(case, inputs, 0 if folded else first_constant)
            if folded and not graph.nodes:
                results = [graph.constants[x] for x in graph.outputs.values()]
            elif EVERY_DTYPE or all(x.dtype == np.float32 for x in graph.inputs.values()):
                results = on_tiles(graph, feeds)
            else:
                continue
            assert_same(results, outputs, case.rtol, max(case.atol, 1e-6))
            passed.append(case.name)
        except ts.Error as refusal:
            refused.append(f"{case.name}: {refusal}")
        except AssertionError as difference:
            wrong.append(f"{case.name}: {difference}")
    print(f"{len(passed)} of {len(cases)} pass, {len(refused)} refused:", *refused, sep="\n  ")
    assert not wrong, "\n".join(wrong)
    assert len(passed) > 300
    assert len(refused) <= 0.1 * len(cases)
