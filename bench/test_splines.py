import functools

import numpy as np
import pytest

import tilesim as ts
from bench.timing import seconds
from tests.support import references
from tilesim.engine.aliases import SafeAliases
from tilesim.engine.launches import Addresses, Launch
from tilesim.engine.memory import PackedMemory
from tilesim.engine.phases import phases as in_phases
from tilesim.engine.tasks import Tasks
from tilesim.workloads import splines

pytestmark = pytest.mark.benchmark(group="splines")
EDGES, CHANNELS, KERNELS, TERMS = 100_000, 32, 25, 4


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(0)
    return {
        "x": rng.standard_normal((EDGES, CHANNELS), np.float32),
        "weight": rng.standard_normal((KERNELS, CHANNELS, CHANNELS), np.float32),
        "basis": rng.random((EDGES, TERMS), np.float32),
        "index": rng.integers(0, KERNELS, (EDGES, TERMS), np.int32),
    }


@pytest.fixture(scope="module")
def plan():
    return ts.compile(splines.spline_weighting())


def check(result, inputs):
    some = {name: array if name == "weight" else array[::97] for name, array in inputs.items()}
    np.testing.assert_allclose(result[::97], references.spline_weighting(**some), atol=1e-3)


def as_torch(inputs):
    torch = pytest.importorskip("torch")
    x, weight, basis, index = map(torch.from_numpy, inputs.values())
    return x, weight, basis, index.long()


def test_weighting(measure, plan, inputs):
    check(measure(lambda: plan.run(inputs), 30)["weighted"], inputs)


def test_weighting_one_thread(measure, plan, inputs, one_thread):
    test_weighting(measure, plan, inputs)


def sgemm():
    """The seconds of a square product with the vertex's number of multiplications."""
    side = round((EDGES * TERMS * CHANNELS**2) ** (1 / 3))
    ones, out = np.ones((side, side), np.float32), np.empty((side, side), np.float32)
    taken = seconds(np.matmul, ones, ones, out, repeat=15)
    assert out[0, 0] == side
    return taken


def test_weighting_vertex(in_turn, plan, inputs):
    """The compute step alone, on all tiles, with its operands already in their memory."""
    program = plan._assembly.program
    aliases = SafeAliases(program)
    maker = Tasks(program, aliases)
    # With a phase for each task, no operand is in a thread's buffer.
    phases = [
        phase
        for step in program.steps
        for task in maker.of(step)
        for phase in in_phases([task], aliases)
    ]
    addresses = Addresses(PackedMemory(program, aliases, phases), plan.target.tiles)
    result = np.empty((EDGES, CHANNELS), np.float32)
    host = {"stream_in": inputs, "stream_out": {"weighted": result}}
    for phase in phases:
        run = functools.partial(Launch([phase.tasks], addresses).run, host, 0)
        if phase.tasks[0].step.action.kind == "compute":
            vertex = functools.partial(seconds, run, repeat=15)
            in_turn("spline-weighting: vertex / sgemm, FLOP/s", sgemm, vertex, at_least=0.7)
        else:
            run()
    check(result, inputs)


def test_weighting_peer(measure, inputs):
    tensors, peer = as_torch(inputs), pytest.importorskip("torch_spline_conv")
    check(measure(lambda: peer.spline_weighting(*tensors), 3).numpy(), inputs)


def test_weighting_gather(measure, inputs):
    x, weight, basis, index = as_torch(inputs)

    def matmul_then_gather():
        every = (x @ weight.permute(1, 0, 2).reshape(CHANNELS, -1)).view(EDGES, KERNELS, CHANNELS)
        return (every.gather(1, index[..., None].expand(-1, -1, CHANNELS)) * basis[..., None]).sum(
            1
        )

    check(measure(matmul_then_gather, 7).numpy(), inputs)


@pytest.fixture(scope="module")
def layer():
    graph = splines.spline_conv(EDGES)
    x = np.random.default_rng(0).standard_normal(graph.inputs["x"].shape, np.float32)
    constants = {tensor.name: np.array(values) for tensor, values in graph.constants.items()}
    return ts.compile(graph), x, constants


def test_layer(measure, layer):
    plan, x, _ = layer
    assert np.isfinite(measure(lambda: plan.run({"x": x}))["features"]).all()


def test_layer_peer(measure, layer):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("torch_spline_conv")
    plan, x, constants = layer
    edges = np.stack([constants["target"], constants["source"]]).astype(np.int64)
    arguments = (
        x,
        edges,
        constants["pseudo"],
        constants["weight"],
        np.int64([5, 5]),
        np.uint8([1, 1]),
    )
    tensors = list(map(torch.from_numpy, arguments))
    expected = measure(lambda: peer.spline_conv(*tensors), 3).numpy()
    np.testing.assert_allclose(plan.run({"x": x})["features"], expected, atol=1e-3, rtol=0)
