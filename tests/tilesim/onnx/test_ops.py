"""What ONNX's own cases leave out, old opsets above all, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tests.tilesim.onnx.models import assert_same, floats, model_of, node, on_runtime, on_tiles

X, IMAGE = floats(3, 4, 5), floats(2, 4, 7, 8)
INTS = np.array([[7, -7, 7, -7], [0, 1, -9, 2**40 + 1]])
DIVISORS = np.array([2, 2, -2, -3])
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def case(opset, op_type, x, *constants, outputs="y", **attributes):
    return pytest.param(opset, op_type, x, constants, outputs, attributes, id=f"{op_type}-{opset}")


CASES = [
    case(9, "Softmax", X),
    case(11, "Softmax", X, axis=0),
    case(12, "LogSoftmax", X, axis=-2),
    case(13, "Softmax", X, axis=1),
    case(9, "Clip", X, min=-0.5),
    case(10, "Clip", X, min=-0.5, max=0.25),
    case(11, "Clip", X, None, np.float32(0.25)),
    case(9, "Slice", X, starts=[1, -3], ends=[100, -1], axes=[2, 1]),
    case(10, "Slice", X, [-100], [LOWEST], [1], [-1]),
    case(13, "Slice", X, [HIGHEST, 0], [LOWEST, HIGHEST], [-1, 0], [-2, HIGHEST]),
    case(13, "Slice", X, [3], [1]),
    case(9, "Pad", X, pads=[0, 1, 2, 0, 0, 1], value=1.5),
    case(11, "Pad", X, [0, -1, 2, 1, 2, -2], np.float32(3)),
    case(13, "Pad", X, [0, -1, 2, 1, 2, -1], mode="reflect"),
    case(18, "Pad", X, [2, -1, -1, 3], None, [-1, 0], mode="edge"),
    case(19, "Pad", X, [0, 5, 0, 0, 9, 1], mode="wrap"),
    case(9, "Split", X, outputs="y z", axis=2, split=[1, 4]),
    case(11, "Split", X, outputs="y z", axis=-2),
    case(18, "Split", X, outputs="y z w", axis=2, num_outputs=3),
    case(9, "Squeeze", floats(1, 3, 1)),
    case(11, "Squeeze", floats(1, 3, 1), axes=[-1]),
    case(11, "Unsqueeze", X, axes=[4, 0]),
    case(9, "Flatten", X, axis=3),
    case(9, "ReduceSum", X, axes=[0, 2], keepdims=0),
    case(13, "ReduceSum", X, noop_with_empty_axes=1),
    case(13, "ReduceSum", INTS, [1]),
    case(17, "ReduceMean", X, axes=[-1]),
    case(18, "ReduceMean", X, np.zeros(0, int)),
    case(18, "ReduceMean", INTS[:, :3], [1]),
    case(17, "ReduceMax", X, keepdims=0),
    case(18, "ReduceMin", INTS[:, :3], [0]),
    case(9, "Div", INTS, DIVISORS),
    case(13, "Mod", INTS, DIVISORS),
    case(13, "Pow", X, np.int64(3)),
    case(13, "Pow", X, np.full((1, 1, 1, 1), 2, np.float32)),
    case(13, "Pow", INTS[:, :3], np.float32(3)),
    case(13, "Floor", np.float32([-1.5, -1, 0.5, 2**23 + 1, -3e30, np.inf, np.nan])),
    case(11, "Dropout", X, ratio=0.3),
    case(13, "Dropout", X, np.float32(0.3), False, outputs="y mask"),
    case(9, "Gemm", X[0], floats(3, 4), floats(3), transA=1, transB=1, alpha=2.0, beta=0.5),
    case(11, "MaxPool", floats(2, 2, 4, 5, 3), kernel_shape=[2, 3, 1], pads=[1, 0, 0, 0, 2, 0]),
    case(13, "Gather", X, np.int64(-1), axis=1),
    case(13, "Gather", X, [[2]], axis=2),
    case(13, "Expand", X[:, :1], [2, 1, 3, 1]),
    case(13, "EyeLike", X[0], k=1, dtype=7),
    case(13, "Tile", X, [2, 1, 3]),
    case(9, "BatchNormalization", X, floats(4), -floats(4), floats(4), abs(floats(4))),
    case(17, "LayerNormalization", X, floats(4, 5), outputs="y mean inverse", axis=1),
    case(9, "Conv", IMAGE, floats(6, 2, 2, 3), floats(6), group=2, auto_pad="SAME_LOWER"),
    case(11, "Conv", X, floats(2, 4, 2), dilations=[2], pads=[0, 3]),
    *(
        case(19, op_type, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=ceil, **padding)
        for op_type, ceil, padding in itertools.product(
            ["MaxPool", "AveragePool"],
            [0, 1],
            [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"}, {"pads": [1, 0, 1, 2]}],
        )
    ),
    case(19, "AveragePool", X, kernel_shape=[3], strides=[2], pads=[1, 0], count_include_pad=1),
]


@pytest.mark.parametrize(("opset", "op_type", "x", "operands", "outputs", "attributes"), CASES)
def test_an_op_agrees_with_onnx_runtime(opset, op_type, x, operands, outputs, attributes):
    names = ["_" if value is None else f"c{i}" for i, value in enumerate(operands)]
    constants = {name: value for name, value in zip(names, operands) if value is not None}
    nodes = [node(op_type, " ".join(["x", *names]), outputs, **attributes)]
    streamed = model_of(nodes, {"x": x}, constants, outputs, opset)
    folded = model_of(nodes, {}, {"x": x, **constants}, outputs, opset)
    expected = on_runtime(streamed, {"x": x})
    assert_same(on_tiles(ts.load(streamed), {"x": x}), expected)
    assert_same(on_tiles(ts.load(folded), {}), expected)


def test_a_pad_value_may_be_streamed():
    feeds = {"x": X, "value": np.float32(7)}
    model = model_of([node("Pad", "x pads value")], feeds, {"pads": [0, 1, 0, 2, 0, 1]})
    assert_same(on_tiles(ts.load(model), feeds), on_runtime(model, feeds))


def test_the_graphcore_ops():
    feeds = {"image": floats(5, 3), "pseudo": abs(floats(5, 2)) % 1}
    constants = {
        "offsets": floats(3),
        "scales": -floats(3),
        "sizes": np.int32([3, 4]),
        "open": np.uint8([1, 0]),
        "weight": floats(12, 4, 2),
    }
    own = {"domain": "ai.graphcore"}
    nodes = [
        node("Reverse", "image", "flipped", dimensions=[0], **own),
        node("TensorRemap", "flipped image", "moved", remap_type=2, **own),
        node("NormalizeImage", "moved offsets scales", "x", scale=0.5, **own),
        node("SplineBasis", "pseudo sizes open", "basis index", degree=1, **own),
        node("SplineWeighting", "x weight basis index", **own),
    ]
    graph = ts.load(model_of(nodes, feeds, constants))
    x = references.normalize_image(feeds["image"][::-1], floats(3), -floats(3), 0.5)
    basis = references.spline_basis(feeds["pseudo"], [3, 4], [1, 0], 1)
    assert_same(on_tiles(graph, feeds), [references.spline_weighting(x, floats(12, 4, 2), *basis)])
    assert (graph.nodes[1].op.backward, graph.nodes[1].inputs[1].name) == ("identity", "image")
    assert graph.bounds == {"pseudo": (0, 1)}
