"""Real networks as ONNX models, with data to feed them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def _random_weight(rng, op_type, position, shape):
    """Values that keep activations near 1 through fifty layers, and softmax unsaturated."""
    if op_type == "BatchNormalization" and position in (1, 4):  # the scale and the variance
        return rng.uniform(0.5, 1, shape) if position == 1 else rng.uniform(0.6, 1.2, shape)
    if len(shape) == 1:
        return rng.normal(0, 0.1, shape)
    gain = 1.5 if op_type == "Conv" else 1
    return rng.standard_normal(shape, np.float32) * np.sqrt(gain / np.prod(shape[1:]))


def _light(name, batch):
    """A model that the onnx package ships with weights of one value, given random ones."""
    model, rng = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: array.shape for name, array in stored.items()}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(stored[node.input[0]].tolist())
        else:
            nodes.append(node)
    weights = {}
    for node in nodes:
        for position, operand in enumerate(node.input):
            if node.op_type == "Reshape" and position == 1:
                weights[operand] = np.array([batch, *stored[operand][1:]], np.int64)
            elif operand in shapes:
                weight = _random_weight(rng, node.op_type, position, shapes[operand])
                weights[operand] = weight.astype(np.float32)
    inputs = [each for each in graph.input if each.name not in stored]
    for each in (*inputs, *graph.output):
        each.type.tensor_type.shape.dim[0].dim_value = batch
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = onnx.helper.make_graph(nodes, name, inputs, graph.output, initializers)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)


def resnet50(batch=1):
    return _light("resnet50", batch)


def shufflenet(batch=1):
    return _light("shufflenet", batch)


def minilm():
    """Downloads the model, unless it is cached."""
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _with_image(model):
    image = np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)
    return model, {}, {model.graph.input[0].name: image}


def _with_tokens(model):
    mask = (np.arange(64) < np.array([[64], [23]])).astype(np.int64)
    tokens = np.random.default_rng(1).integers(1000, 30000, mask.shape) * mask
    feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    return model, {"batch_size": 2, "sequence_length": 64}, feeds


# Each gives (model, dims, feeds).
NETWORKS = {
    "resnet50": lambda: _with_image(resnet50()),
    "shufflenet": lambda: _with_image(shufflenet()),
    "minilm": lambda: _with_tokens(minilm()),
}
