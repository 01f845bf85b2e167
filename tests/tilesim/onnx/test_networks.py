import numpy as np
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


def test_weights_of_one_value_take_their_full_size_on_the_tiles():
    graph = ts.load(LIGHT / "light_resnet50.onnx")
    parameters = sum(x.size for x in graph.constants)
    assert 25_500_000 < parameters < 25_700_000
    assert ts.compile(graph).profile.total_bytes > 4 * parameters
