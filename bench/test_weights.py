"""Profiling reads no weight, so its memory does not grow with them."""

import numpy as np
import onnx
from onnx import helper

from bench.processes import STATUS, on_linux, python

SIDE, LAYERS = 4096, 48
LAYER_BYTES = 4 * SIDE * SIDE
PROFILE = """
import sys
import tilesim as ts
profile = ts.compile(ts.load(sys.argv[1])).profile
print(profile.total_bytes, status("VmHWM"))
"""


def save_large_model(folder):
    """Every other weight is read through a Transpose and a Mul, as exporters leave them."""
    with open(folder / "weights", "wb") as file:
        file.truncate(LAYERS * LAYER_BYTES)
    nodes, weights = [], [onnx.numpy_helper.from_array(np.float32(0.5), "half")]
    for layer in range(LAYERS):
        name = f"w{layer}"
        weight = onnx.TensorProto(name=name, dims=[SIDE, SIDE], data_type=onnx.TensorProto.FLOAT)
        weight.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": "weights", "offset": layer * LAYER_BYTES, "length": LAYER_BYTES}
        for key, value in place.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
        if layer % 2:
            nodes.append(helper.make_node("Transpose", [name], [f"{name}t"]))
            nodes.append(helper.make_node("Mul", [f"{name}t", "half"], [name := f"{name}h"]))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", name], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, [8, SIDE])
        for layer in (0, LAYERS)
    )
    model = helper.make_model(helper.make_graph(nodes, "large", [first], [last], weights))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@on_linux
def test_three_gigabytes_of_weights_are_profiled_in_600_megabytes(tmp_path, report):
    printed = python("-c", STATUS + PROFILE, save_large_model(tmp_path))
    on_tiles, peak = map(int, printed.split())
    megabytes = peak / 1e6
    report("peak MB to profile 3.2 GB of external weights", megabytes, 600)
    assert on_tiles > LAYERS * LAYER_BYTES
    assert megabytes < 600
