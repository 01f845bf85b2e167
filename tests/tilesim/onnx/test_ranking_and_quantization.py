"""Top-k, running totals and quantised models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tests.tilesim.onnx.models import assert_same, floats, model_of, node, on_runtime, on_tiles
from tests.tilesim.onnx.test_formulas_and_indexing import check_saved
from tests.tilesim.ops.test_quantization import integers
from tilesim import ops
from tilesim.passes.fold_parameters import fold_parameters


@pytest.mark.parametrize("dtype", ["float16", "uint8", "uint64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.argmax(x, 1, last=True),
        ops.argmin,
        lambda x: ops.cumsum(x, 1, reverse=True),
        lambda x: ops.cumprod(x, 1),
        lambda x: ops.cumprod(x, 0, exclusive=True, reverse=True),
        lambda x: ops.min(x, 1),
        lambda x: ops.prod(x[:, :2], 1),
        lambda x: x @ ops.transpose(x),
    ],
)
def test_saved_ops_that_fold(tmp_path, function, dtype):
    check_saved(tmp_path, function, np.array([[3, 1, 3, -2, 5], [2, 0, 4, 4, 1]]).astype(dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, q: ops.top_k(x, 2, 0, largest=False)[0],
        lambda x, q: ops.top_k(x, 3)[1],
        lambda x, q: ops.hardmax(x),
        lambda x, q: ops.logsumexp(x, 0) + ops.log_softmax(x),
        lambda x, q: ops.dequantize(ops.quantize(x, 0.01, np.int8(3)), 0.01, np.int8(3)),
        lambda x, q: ops.quantize(x, x[:, :2] / 50, q[:, :2], block_size=3),
        lambda x, q: ops.quantize(x, x[:, 0] / 50, np.int8(1), axis=0),
        lambda x, q: ops.dequantize(q, x[:, :2], block_size=3),
        lambda x, q: ops.dequantize(*ops.dynamic_quantize(x)),
        lambda x, q: ops.matmul_integer(q, ops.transpose(q), q[:, 0], 7),
        lambda x, q: ops.conv_integer(q[None], q[None, :, :2], 5, padding=1),
    ],
)
def test_saved_ops_that_run(tmp_path, function):
    check_saved(tmp_path, function, floats(4, 5), integers(np.int8, 4, 5), reference=evaluate)


SCALES = {"one": np.float32(0.02), "three": np.float32([0.01, 0.02, 0.03]), "big": np.float32(3)}
CONSTANTS = {
    **SCALES,
    "zero": np.uint8(120),
    "zeros": np.int8([0, 0, 0]),
    "matrix": integers(np.int8, 6, 3) // 2,  # some processors' kernels saturate with all 8 bits
    "filters": integers(np.int8, 3, 2, 3, 3) // 2,
    "offsets": np.int32([500, -900, 0]),
}
MICROSOFT = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    "made",
    [
        node("QLinearMatMul", "q one zero matrix three zeros one zero"),
        node(
            "QLinearConv",
            "q one zero filters three zeros big zero offsets",
            strides=[2, 1],
            pads=[1] * 4,
        ),
        node("MatMulIntegerToFloat", "q matrix one three zero zeros three", **MICROSOFT),
        node("DynamicQuantizeMatMul", "x matrix three zeros three", **MICROSOFT),
        node("QuantizeLinear", "x one zero", **MICROSOFT),
        node("DequantizeLinear", "q one zero", **MICROSOFT),
        node("Hardmax", "x", axis=2),
    ],
    ids=lambda made: made.op_type,
)
def test_a_node_agrees_with_onnx_runtime(made):
    feeds = {"x": floats(1, 2, 5, 6), "q": integers(np.uint8, 1, 2, 5, 6)}
    model = model_of([made], feeds, CONSTANTS, opset=12)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    assert_same(on_tiles(ts.load(model), feeds), on_runtime(model, feeds))


def test_weights_stay_8_bit_and_are_dequantised_when_needed():
    nodes = [
        node("QuantizeLinear", "trained one zero", "first"),
        node("DequantizeLinear", "first one zero", "w1"),
        node("DequantizeLinear", "matrix three", "w2"),
        node("Transpose", "w2", "turned"),
        node("MatMul", "x w1", "h"),
        node("MatMul", "h turned"),
    ]
    feeds = {"x": floats(2, 4)}
    model = model_of(nodes, feeds, {**CONSTANTS, "trained": floats(4, 3)})
    graph = fold_parameters(ts.load(model)).graph
    assert [made.outputs[0].name for made in graph.nodes] == ["w1", "h", "w2", "turned", "y"]
    assert {x.dtype.itemsize for x in graph.constants if x.ndim == 2} == {1}
    expected = on_runtime(model, feeds)
    assert_same(on_tiles(graph, feeds), expected)
    in_half = ts.compile(graph, precision="half")
    assert_same(in_half.run(feeds).values(), expected, 1e-2, 1e-2)
    assert {"w1", "w2"} <= {step.name for step in in_half.profile.steps if step.op == "dequantize"}
