import functools

import numpy as np
import onnxruntime
import pytest

import tilesim as ts
from tests.support.networks import NETWORKS, resnet50

pytestmark = pytest.mark.benchmark(group="networks")
RESNET_MULTIPLICATIONS = 4.09e9


@functools.cache
def network(name):
    model, dims, feeds = NETWORKS[name]()
    return ts.load(model, dims), model, feeds


@functools.cache
def session():
    return onnxruntime.InferenceSession(network("resnet50")[1].SerializeToString())


def test_resnet_onnx_runtime(measure):
    feeds = network("resnet50")[2]
    assert measure(lambda: session().run(None, feeds), 30)[0].shape == (1, 1000)


def test_resnet_run(measure):
    graph, _, feeds = network("resnet50")
    plan, (expected,) = ts.compile(graph), session().run(None, feeds)
    (result,) = measure(lambda: plan.run(feeds), 9).values()
    np.testing.assert_allclose(result, expected, atol=1e-3 * expected.max(), rtol=0)


def test_resnet_one_thread(measure, one_thread):
    test_resnet_run(measure)


def test_resnet_sgemm(measure):
    side = round(RESNET_MULTIPLICATIONS ** (1 / 3))
    ones = np.ones((side, side), np.float32)
    assert measure(lambda: ones @ ones)[0, 0] == side


def test_resnet_compile_batch_10(measure):
    graph = ts.load(resnet50(batch=10))
    assert measure(lambda: ts.compile(graph).profile, 3).fits


def test_resnet_compile(measure):
    assert measure(lambda: ts.compile(network("resnet50")[0]).profile, 3).fits


@pytest.mark.parametrize("strategy", ["search", "search-memory"])
@pytest.mark.parametrize("name", NETWORKS)
def test_searched_plans_equal_onnx_runtime(name, strategy):
    graph, model, feeds = network(name)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (result,) = ts.compile(graph, strategy=strategy).run(feeds).values()
    np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("partials", ["float", "half"])
def test_minilm_in_half_with_a_padded_batch(partials, report):
    graph, model, feeds = network("minilm")
    assert not feeds["attention_mask"].all()
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (result,) = ts.compile(graph, precision="half", partials=partials).run(feeds).values()
    error = np.abs(result - expected).max() / np.abs(expected).max()
    report(f"MiniLM in half, {partials} partials: error in percent", 100 * error, 2)
    assert error <= 2e-2
