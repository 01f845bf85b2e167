import functools
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tilesim as ts
from bench.timing import on_one_thread, seconds
from tests.support.networks import NETWORKS, resnet50
from tilesim.kernels.host import AVX512, REGISTERS
from tilesim.workloads import models

pytestmark = pytest.mark.benchmark(group="networks")
MOST_INFERENCES = 3 if REGISTERS == AVX512 else 2
RESNET_MULTIPLICATIONS = 4.09e9
TIMED, TOKENS = ("resnet50", "bert"), 128
TOLERANCES = {"model": 1e-3, "half": 3e-2}  # as shares of the largest output


@functools.cache
def network(name):
    model, dims, feeds = NETWORKS[name]()
    return ts.load(model, dims), model, feeds


@functools.cache
def timed(name):
    """A graph, the same network in ONNX Runtime, and inputs for both."""
    if name == "resnet50":
        graph, model, feeds = network(name)
        return graph, onnxruntime.InferenceSession(model.SerializeToString()), feeds
    graph, rng, shape = models.bert(sequence=TOKENS), np.random.default_rng(0), (1, TOKENS)
    feeds = {
        "tokens": rng.integers(models.VOCABULARY, size=shape, dtype=np.int32),
        "segments": rng.integers(2, size=shape, dtype=np.int32),
        "mask": np.arange(TOKENS).reshape(shape) < 100,
    }
    with tempfile.TemporaryDirectory() as folder:
        ts.save(graph, path := Path(folder, "bert.onnx"))
        return graph, onnxruntime.InferenceSession(path), feeds


@pytest.mark.parametrize("name", TIMED)
def test_onnx_runtime(measure, name):
    graph, session, feeds = timed(name)
    (result,), (output,) = measure(lambda: session.run(None, feeds), 20), graph.outputs.values()
    assert result.shape == output.shape and np.isfinite(result).all()


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", TIMED)
def test_network(measure, name, precision):
    graph, session, feeds = timed(name)
    plan, (expected,) = ts.compile(graph, precision=precision), session.run(None, feeds)
    (result,) = measure(lambda: plan.run(feeds), 9).values()
    tolerance = TOLERANCES[precision] * np.abs(expected).max()
    np.testing.assert_allclose(result, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", TIMED)
def test_in_turn(in_turn, name):
    graph, session, feeds = timed(name)
    plan = ts.compile(graph)
    single = functools.partial(seconds, plan.run, feeds)
    half = functools.partial(seconds, ts.compile(graph, precision="half").run, feeds)
    peer = functools.partial(seconds, session.run, None, feeds)
    in_turn(f"{name}: run / ONNX Runtime", single, peer, at_most=MOST_INFERENCES)
    in_turn(f"{name}: half / float32", half, single, at_most=1.3)
    in_turn(f"{name}: one thread / two", on_one_thread()(single), single, at_least=1.7)
    (result,), (expected,) = plan.run(feeds).values(), session.run(None, feeds)
    np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max(), rtol=0)


def test_resnet_one_thread(measure, one_thread):
    test_network(measure, "resnet50", "model")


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
