"""Files that PopART and ONNX Runtime's optimiser write."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper

import tilesim as ts
from tests.tilesim.onnx.models import (
    agreeing,
    assert_same,
    floats,
    model_of,
    node,
    on_tiles,
    parsed,
)

X, IMAGE = floats(2, 4, 6), floats(1, 2, 4, 4)
WEIGHTS = {
    "b": floats(6),
    "c": -floats(6),
    "w": floats(2, 2, 1, 1),
    "m": floats(6, 6),
    "two": floats(2),
}


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "BiasGelu(x, b)",
        "FastGelu(x, b)",
        "QuickGelu<alpha = 1.5>(x)",
        'FusedConv<activation = "Clip", activation_params = [-0.5, 0.5]>(image, w, two, image)',
        'FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(image, w)',
        'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(rows, m, b)',
        "FusedMatMul<alpha = 0.5, transA = 1>(x, x)",
        "FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, x)",
        "SkipLayerNormalization<epsilon = 0.01>(x, x, b, c, b)",
    ],
)
def test_a_fused_op(call):
    inputs = "float[2,4,6] x, float[1,2,4,4] image, float[4,6] rows"
    model = parsed(f"g ({inputs}) => (y) {{ y = com.microsoft.{call} }}", **WEIGHTS)
    agreeing(model, x=X, image=IMAGE, rows=X[0])


def group_norm(x):
    groups = x.reshape(4, -1)
    mean, inverse = groups.mean(1), 1 / np.sqrt(groups.var(1) + 0.5)
    y = ((groups - mean[:, None]) * inverse[:, None]).reshape(x.shape)
    return [y * floats(4)[:, None] + floats(4)[:, None], mean, inverse]


ERF = np.vectorize(math.erf, otypes=[np.float32])
POPART_OPS = {
    "y = Gelu(x)": lambda x: [x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))],
    "y = GeluErf(x)": lambda x: [x / 2 * (1 + ERF(x / 2**0.5))],
    "y = Swish(x)": lambda x: [x / (1 + np.exp(-x))],
    "y = Detach(x)": lambda x: [x],
    "y = Nop(x)": lambda x: [x],
    "y = Reverse(x)": lambda x: [x],
    "y = Expm1(x)": lambda x: [np.expm1(x)],
    "y = Log1p(x)": lambda x: [np.log1p(x)],
    "y = Scale<scale = 3.0>(x)": lambda x: [3 * x],
    "y = ScaledAdd<scale0 = 3.0, scale1 = -0.5>(x, x)": lambda x: [2.5 * x],
    "y = Reshape<shape = [0, -1]>(x)": lambda x: [x.reshape(2, -1)],
    "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)": lambda x: [x[..., 1:-1]],
    "y = Subsample<strides = [1, 3, 2]>(x)": lambda x: [x[:, ::3, ::2]],
    "y, m, d = GroupNormalization<num_groups = 2, epsilon = 0.5>(x, s, s)": group_norm,
}


@pytest.mark.parametrize("line", POPART_OPS)
def test_an_op_of_popart(line):
    outputs, call = line.split(" = ", 1)
    text = f"g (float[2,4,6] x) => ({outputs}) {{ {outputs} = ai.graphcore.{call} }}"
    graph = ts.load(parsed(text, 11, s=floats(4)))
    assert_same(on_tiles(graph, {"x": abs(X)}), POPART_OPS[line](abs(X)))


def test_no_gradient_flows_through_detach():
    graph = ts.load(
        parsed("g (float[2,4,6] x) => (y) { d = ai.graphcore.Detach(x)  y = Mul(x, d) }")
    )
    graph.output("grad", ts.gradients(graph.outputs["y"].sum(), [graph.inputs["x"]])[0])
    assert_same(on_tiles(graph, {"x": X}), [X * X, X])


def test_hints_become_options():
    hints = {"__available_memory": 0.3, "__partials_type": "HALF", "__debug_info_id": 7}
    product = node("MatMul", "x m", **hints, __ipu_number=0, __pipeline_stage=0)
    (made,) = ts.load(model_of([product], {"x": X}, WEIGHTS)).nodes
    assert (made.context.options.partials, made.context.options.memory_proportion) == ("half", 0.3)


def as_popart_packs(name, array):
    wide = array.dtype == np.uint32
    words = np.zeros(
        (array.size + 1) // 2 if array.dtype == np.float16 else array.size, "u8" if wide else "i4"
    )
    words.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    tensor = onnx.TensorProto(
        name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
    )
    (tensor.uint64_data if wide else tensor.int32_data).extend(words.tolist())
    return tensor


def constants_of(tensors, **hints):
    """Each as an initializer, and in a Constant node."""
    nodes = [node("Constant", "", f"{each.name}2", value=each, **hints) for each in tensors]
    model = model_of(nodes, outputs=" ".join(f"{each.name} {each.name}2" for each in tensors))
    model.graph.initializer.extend(tensors)
    graph = ts.load(model)
    return [graph.constants[x] for x in graph.outputs.values()]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "uint32", "float16"])
@pytest.mark.parametrize("values", [[1], [1, 1], [3, 0, -2, 100, 5]])
def test_packed_and_standard_constants(dtype, values):
    array = np.array(values).astype(dtype)
    assert_same(constants_of([as_popart_packs("a", array)]), [array] * 2, 0, 0)
    standard = helper.make_tensor(
        "a", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array
    )
    assert_same(constants_of([standard]), [array] * 2, 0, 0)
    assert_same(constants_of([standard], __debug_info_id=1), [array] * 2, 0, 0)


def test_a_packed_constant_that_is_also_valid_onnx_follows_the_rest_of_its_model():
    array, telling = np.int8([-1, -1, -1, -1]), np.uint8([1, 1])
    unclear = as_popart_packs("a", array)
    assert constants_of([unclear])[0].tolist() == [-1, 0, 0, 0]
    assert constants_of([unclear], __debug_info_id=1)[0].tolist() == [-1] * 4
    assert constants_of([unclear, as_popart_packs("b", telling)])[0].tolist() == [-1] * 4
