"""The larger layers from ONNX, against ONNX Runtime; and saved, in both."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import (
    SMALL,
    assert_same,
    floats,
    model_of,
    node,
    on_runtime,
    on_tiles,
)
from tilesim import ops

IMAGE, VOLUME = floats(2, 4, 5, 10), floats(1, 2, 5, 4, 6)


def case(op_type, x, *constants, outputs="y", opset=20, **attributes):
    """`None` leaves an optional input out."""
    given = {f"c{n}": each for n, each in enumerate(constants) if each is not None}
    inputs = " ".join(f"c{n}" if f"c{n}" in given else "_" for n in range(len(constants)))
    nodes = [node(op_type, f"x {inputs}", outputs, **attributes)]
    return pytest.param(model_of(nodes, {"x": x}, given, outputs, opset), x, id=op_type)


def scales(*spatial):
    return np.float32([1, 1, *spatial])


def recurrent(op_type, gates, direction, **attributes):
    d, outputs = 1 + (direction == "bidirectional"), "y h c" if op_type == "LSTM" else "y h"
    operands = [floats(d, gates * 3, 5), floats(d, gates * 3, 3), floats(d, gates * 6)]
    operands += [np.int32([4, 2]), floats(d, 2, 3)]
    if op_type == "LSTM":
        operands += [floats(d, 2, 3) * 3, floats(d, 9)]
    attributes |= {"outputs": outputs, "hidden_size": 3, "direction": direction}
    return case(op_type, floats(4, 2, 5), *operands, **attributes)


def transposed(**attributes):
    return case("ConvTranspose", IMAGE, floats(4, 3, 3, 4), floats(6), group=2, **attributes)


CASES = [
    case("Upsample", IMAGE, scales(2, 2.5), opset=9),
    case("Upsample", IMAGE, scales(2, 1.5), opset=9, mode="linear"),
    case("Resize", IMAGE, scales(2, 0.7), opset=10),
    case("Resize", IMAGE, np.float32([]), scales(0.6, 0.7), opset=11, mode="linear"),
    case(
        "Resize",
        IMAGE,
        None,
        scales(0.6, 1.2),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    case(
        "Resize",
        IMAGE,
        np.float32([]),
        scales(3, 0.5),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case("Resize", IMAGE, None, None, [3, 7], axes=[2, 3], mode="cubic", antialias=1),
    case("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    transposed(strides=[2, 3], pads=[1, 0, 2, 1], dilations=[2, 1], output_padding=[1, 2]),
    transposed(strides=[2, 3], auto_pad="SAME_UPPER"),
    transposed(strides=[2, 3], auto_pad="SAME_LOWER"),
    transposed(strides=[2, 3], output_shape=[10, 28]),
    case(
        "Conv", VOLUME, floats(3, 2, 3, 2, 2), floats(3), auto_pad="SAME_LOWER", strides=[2, 1, 2]
    ),
    case("AveragePool", VOLUME, kernel_shape=[2, 3, 2], strides=[2, 2, 2], ceil_mode=1),
    case("MaxPool", VOLUME, kernel_shape=[2, 3, 2], strides=[2, 2, 2], ceil_mode=1),
    case("MaxPool", VOLUME, outputs="y i", kernel_shape=[2, 3, 2], pads=[1] * 6, storage_order=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, p=3),
    case("GlobalLpPool", IMAGE),
    case("MaxUnpool", floats(1, 2, 2), [[[1, 2], [4, 7]]], kernel_shape=[2], strides=[2]),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("InstanceNormalization", IMAGE, floats(4), floats(4) + 1),
    case("GroupNormalization", IMAGE, floats(2), floats(2) + 1, num_groups=2, opset=18),
    case("RMSNormalization", IMAGE, floats(5, 10), axis=2, opset=23),
    case("MeanVarianceNormalization", IMAGE),
    case("LpNormalization", IMAGE, axis=0, p=1),
    case("Einsum", IMAGE, floats(10, 4), equation="bchw,wc->hb"),
    case("Attention", IMAGE, floats(2, 2, 5, 10), floats(2, 2, 5, 3), is_causal=1, opset=23),
    case(
        "RotaryEmbedding", IMAGE, floats(9, 5), floats(9, 5) + 1, [range(5), range(4, 9)], opset=23
    ),
    recurrent("LSTM", 4, "bidirectional", clip=0.8),
    recurrent("LSTM", 4, "forward", input_forget=1),
    recurrent("GRU", 3, "bidirectional", linear_before_reset=1, clip=0.8),
    recurrent(
        "GRU",
        3,
        "reverse",
        activations=["HardSigmoid", "ScaledTanh"],
        activation_alpha=[0.3, 0.5],
        activation_beta=[0.4, 2.0],
    ),
    recurrent("RNN", 1, "bidirectional", activations=["Relu", "Softsign"]),
]


def check_saved(graph, feeds, expected, path):
    ts.save(graph, path)
    again = ts.load(path)
    assert [each.op for each in again.nodes] == [each.op for each in graph.nodes]
    assert ts.compile(again, SMALL).profile.cycles == ts.compile(graph, SMALL).profile.cycles
    onnx.checker.check_model(path, full_check=True)
    assert_same(on_runtime(onnx.load(path), feeds), expected)


@pytest.mark.parametrize(("model", "x"), CASES)
def test_loaded_and_saved(model, x, tmp_path):
    graph, expected = ts.load(model), on_runtime(model, {"x": x})
    assert_same(on_tiles(graph, {"x": x}), expected)
    check_saved(graph, {"x": x}, expected, tmp_path / "saved.onnx")


def test_the_gradient_of_a_resize_is_saved(tmp_path):
    g = ts.Graph()
    x = g.input("x", IMAGE.shape, "float32")
    g.output("grad", ts.gradients(ops.square(ops.resize(x, (7, 4), mode="cubic")), [x])[0])
    check_saved(g, {"x": IMAGE}, on_tiles(g, {"x": IMAGE}), tmp_path / "saved.onnx")


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (case("Resize", IMAGE, None, np.float32([2, 2])).values[0], "for each of 4 axes"),
        (case("Upsample", IMAGE, np.float32([2]), opset=9).values[0], "one entry for each axis"),
        (transposed(output_shape=[3]).values[0], "must suit"),
        (case("Attention", IMAGE[0], IMAGE[0], IMAGE[0], opset=23).values[0], "q_num_heads = 0"),
        (
            case("RotaryEmbedding", IMAGE, floats(2, 5, 3), floats(2, 5, 3), opset=23).values[0],
            "half of 10",
        ),
        (recurrent("RNN", 1, "forward", activations=["Gelu"]).values[0], "unknown activation"),
        (
            case("RNN", IMAGE[0], floats(1, 3, 10), floats(1, 3, 3), hidden_size=4).values[0],
            "hidden_size 4",
        ),
    ],
)
def test_refusals(refused, message):
    with pytest.raises(ts.Error, match=message):
        ts.load(refused)
