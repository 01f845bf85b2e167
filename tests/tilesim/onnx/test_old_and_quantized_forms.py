"""Attributes and operand shapes whose meaning differs from the one that NumPy would give them."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import assert_same, floats, model_of, node, on_runtime, on_tiles

CUBE, THREE = floats(3, 3, 3), np.float32([0.5, -1, 2])
RNG = np.random.default_rng(0)
OPERANDS = {
    "a": RNG.integers(0, 9, (3, 3), np.uint8),
    "b": RNG.integers(0, 9, (3, 3), np.uint8),
    "image": RNG.integers(0, 9, (2, 2, 3, 3), np.uint8),
    "filters": RNG.integers(0, 9, (2, 2, 2, 2), np.uint8),
    "x": floats(1, 3, 3, 3),
    "one": np.float32(0.7),
    "two": np.float32([0.3, 0.7]),
    "three": np.float32([0.1, 0.3, 0.9]),
    "column": np.float32([[0.1], [0.3], [0.9]]),
    "row": np.float32([[0.1, 0.3, 0.9]]),
    "zero": np.uint8(2),
    "pair": np.uint8([1, 3]),
    "zeros": np.uint8([1, 2, 3]),
    "scales": np.float32([1, 1, 1.7, 2.5]),
}


def values(model):
    """Of a model of constants, which is folded where it can be."""
    graph = ts.load(model)
    if all(x in graph.constants for x in graph.outputs.values()):
        return [graph.constants[x] for x in graph.outputs.values()]
    return on_tiles(graph, {})


def single(op_type, inputs, opset=12, **attributes):
    domain = "" if onnx.defs.has(op_type) else "com.microsoft"
    model = model_of([node(op_type, inputs, domain=domain, **attributes)], {}, OPERANDS, "y", opset)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    ("op_type", "function", "dtype"),
    [
        ("Add", np.add, "float32"),
        ("Add", np.add, "float64"),
        ("Sub", np.subtract, "float32"),
        ("Mul", np.multiply, "float32"),
        ("Div", np.divide, "float32"),
        ("Pow", np.power, "float32"),
        ("Greater", np.greater, "float32"),
        ("Less", np.less, "float32"),
        ("Equal", np.equal, "int32"),
        ("And", np.logical_and, "bool"),
        ("Or", np.logical_or, "bool"),
        ("Xor", np.logical_xor, "bool"),
    ],
)
@pytest.mark.filterwarnings("ignore:float64 becomes")
def test_the_axis_of_an_old_broadcast(op_type, function, dtype):
    rng, low = np.random.default_rng(0), int(dtype != "bool")
    for opset, shape, axis, lined_up in [
        (6, (3,), {"axis": 0}, (3, 1, 1)),
        (6, (3,), {"axis": 1}, (3, 1)),
        (1, (3, 3), {"axis": 0}, (3, 3, 1)),
        (6, (3, 1), {"axis": 0}, (3, 1, 1)),
        (6, (3, 3), {}, (3, 3)),
        (6, (1, 1), {"axis": 2}, ()),
    ]:
        a, b = (rng.integers(low, 3 * low + 2, each).astype(dtype) for each in (CUBE.shape, shape))
        made = node(op_type, "a b", broadcast=1, **axis)
        (y,) = values(model_of([made], {}, {"a": a, "b": b}, opset=opset))
        assert_same([y], [function(a, b.reshape(lined_up)).astype(y.dtype)])


@pytest.mark.parametrize(("opset", "lined_up"), [(1, (3, 1)), (6, (3, 1)), (7, (3,))])
def test_an_old_prelu_has_a_slope_for_each_channel(opset, lined_up):
    graph = ts.load(model_of([node("PRelu", "x w")], {"x": CUBE}, {"w": THREE}, opset=opset))
    expected = np.where(CUBE < 0, CUBE * THREE.reshape(lined_up), CUBE)
    assert_same(on_tiles(graph, {"x": CUBE}), [expected])


def test_old_defaults():
    selu = 1.0507 * np.where(CUBE < 0, 1.6732 * np.expm1(CUBE), CUBE)
    assert_same(values(model_of([node("Selu", "x")], {}, {"x": CUBE}, opset=1)), [selu], 2e-6, 0)
    gemm = node("Gemm", "a a c", broadcast=1)
    model = model_of([gemm], {}, {"a": CUBE[0], "c": THREE}, opset=6)
    assert_same(values(model), [CUBE[0] @ CUBE[0] + THREE])


@pytest.mark.parametrize(
    ("op_type", "inputs", "keywords"),
    [
        ("MatMulIntegerToFloat", "a b three one", {}),
        ("MatMulIntegerToFloat", "a b row column zero zeros", {}),
        ("MatMulIntegerToFloat", "a b column three", {}),
        ("MatMulIntegerToFloat", "a b one column", {}),
        ("DynamicQuantizeMatMul", "x b column", {}),
        ("ConvInteger", "image filters zero zero", {}),
        ("QLinearMatMul", "zeros one zero b three zeros one zero", {}),
        ("QLinearConv", "image one zero filters two pair one zero", {}),
        ("Hardmax", "x", {}),
        ("Softmax", "x", {}),
        ("Resize", "x scales", {"opset": 10, "mode": "linear"}),
        ("Upsample", "x scales", {"opset": 9}),
        ("Upsample", "x", {"opset": 7, "mode": "linear", "scales": [1.0, 1.0, 2.0, 2.0]}),
    ],
)
def test_a_node_of_constants_agrees_with_onnx_runtime(op_type, inputs, keywords):
    model = single(op_type, inputs, **keywords)
    assert_same(values(model), on_runtime(model, {}))


def test_zero_points_and_scales_for_each_row():
    """ONNX defines them, and ONNX Runtime does not run them."""
    a, b, zeros = (OPERANDS[name].astype(np.int32) for name in ("a", "b", "zeros"))
    sums = (a - zeros[:, None]) @ (b - zeros)
    assert_same(values(single("MatMulInteger", "a b zeros zeros")), [sums])
    levels = np.rint(sums * OPERANDS["column"] * OPERANDS["three"] / 0.7) + 2
    model = single("QLinearMatMul", "a three zeros b three zeros one zero")
    assert_same(values(model), [levels.clip(0, 255).astype(np.uint8)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "keywords", "refusal"),
    [
        ("Pow", "x three", {"opset": 6}, "must have one shape"),
        ("Add", "x three", {"opset": 6, "broadcast": 1, "axis": 0}, "does not match"),
        ("Add", "three x", {"opset": 6, "broadcast": 1}, "does not match"),
        ("Add", "x three", {"opset": 6, "broadcast": 1, "axes": [1]}, "'axes' is not supported"),
        ("Dropout", "x", {"opset": 6}, "without is_test"),
        ("MatMulIntegerToFloat", "a b one one zeros", {}, "a_zero_point.*one number"),
        ("MatMulIntegerToFloat", "a zeros column one", {}, "a_scale.*does not broadcast"),
        ("QLinearMatMul", "a row zero b one zero one zero", {}, "a_scale.*does not broadcast"),
        ("QLinearMatMul", "a one zero b column zero one zero", {}, "b_scale.*does not broadcast"),
        ("QLinearMatMul", "a three zero zeros one zero one zero", {}, "a_scale.*does not"),
        ("QLinearConv", "image two zero filters one zero one zero", {}, "x_scale.*one number"),
    ],
)
def test_a_form_with_no_sure_meaning_is_refused(op_type, inputs, keywords, refusal):
    with pytest.raises(ts.Error, match=refusal):
        ts.load(single(op_type, inputs, **keywords))


def test_a_power_of_an_integer_is_exact_or_refused():
    x, power = np.int64([3, 7]), [node("Pow", "x e")]
    graph = ts.load(model_of(power, {"x": x}, {"e": np.float32(20)}))
    assert_same(on_tiles(graph, {"x": x}), [x**20])
    root = model_of(power, {}, {"x": np.int64([10**18]), "e": np.float32(0.5)})
    assert_same(values(root), [np.int64([10**9])])
    for constants in ({"e": np.float32(9.5)}, {}):
        with pytest.raises(ts.Error, match="no whole constant"):
            ts.load(model_of(power, {"x": x, "e": np.float32(0)}, constants))
