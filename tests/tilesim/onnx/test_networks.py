import numpy as np
import onnx.version_converter
import pytest

import tilesim as ts
from tests.support.networks import LIGHT, NETWORKS
from tests.tilesim.onnx.models import on_runtime


@pytest.mark.parametrize(
    "name", ["resnet50", "shufflenet", pytest.param("minilm", marks=pytest.mark.download)]
)
def test_a_network_agrees_with_onnx_runtime(name):
    model, dims, feeds = NETWORKS[name]()
    if model.graph.node[-1].op_type == "Softmax":  # which would hide errors in most classes
        model.graph.output.add(name=model.graph.node[-1].input[0])
    results = ts.compile(ts.load(model, dims)).run(feeds).values()
    for result, expected in zip(results, on_runtime(model, feeds), strict=True):
        assert result.shape == expected.shape
        assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max()

    # The comparison has teeth: other data gives an answer far outside the tolerance.
    first = next(iter(feeds))
    other = on_runtime(model, {**feeds, first: np.roll(feeds[first], 7, -1)})[-1]
    assert np.abs(other - expected).max() > 5e-3 * np.abs(expected).max()


@pytest.mark.download
@pytest.mark.parametrize("form", ["fused", "QOperator", "QDQ"])
def test_what_the_tools_of_onnx_runtime_make_of_a_network(form):
    """Its optimiser's fused ops, and its quantiser's two forms of 4-bit weights."""
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    model, dims, feeds = NETWORKS["minilm"]()
    if form == "fused":
        model, new_op = optimize_model(model, "bert", 12, 384, opt_level=0).model, "Attention"
    else:
        raised = onnx.version_converter.convert_version(model, 21)
        quantizer = MatMulNBitsQuantizer(raised, block_size=32, quant_format=QuantFormat[form])
        quantizer.process()
        model = quantizer.model.model
        new_op = "DequantizeLinear" if form == "QDQ" else "MatMulNBits"
    assert new_op in {each.op_type for each in model.graph.node}
    (result,) = ts.compile(ts.load(model, dims)).run(feeds).values()
    (expected,) = on_runtime(model, feeds)
    assert np.abs(result - expected).max() <= 1e-3 * np.abs(expected).max()


def test_weights_of_one_value_take_their_full_size_on_the_tiles():
    graph = ts.load(LIGHT / "light_resnet50.onnx")
    parameters = sum(x.size for x in graph.constants)
    assert 25_500_000 < parameters < 25_700_000
    assert ts.compile(graph).profile.total_bytes > 4 * parameters
