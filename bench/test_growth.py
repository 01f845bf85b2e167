"""How compiling and running grow, each beside a smaller or a plainer peer. All on mk2."""

import pytest

import tilesim as ts
from bench.processes import STATUS, on_linux, python
from bench.targets import SHIFTS
from tilesim import ops

pytestmark = pytest.mark.benchmark(group="growth")
SPARE_BYTES = 100e6
SHIFT_MEMORY = """
import sys
import tilesim as ts
from bench.test_growth import relative_shift, require_all_its_work

graph = relative_shift(sys.argv[1], 512)
require_all_its_work(graph, ts.compile(graph).profile)
print(status("VmHWM"))
"""
RELU_MEMORY = """
import sys
import numpy as np
import tilesim as ts
from bench.test_growth import relus

def work(graph):
    plan = ts.compile(graph)
    plan.run({"x": np.ones((64, 256), np.float32)})
    plan.profile.to_dict()
    return plan

work(relus(3))
graph = relus(int(sys.argv[1]))
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # resets the peak to what is in use now
before = status("VmRSS")
plan = work(graph)
print(status("VmHWM") - before, plan.host_bytes)
"""


def applied(function, *shapes):
    g = ts.Graph()
    inputs = [g.input(f"x{i}", shape, "float32") for i, shape in enumerate(shapes)]
    g.output("y", function(*inputs))
    return g


def relative_shift(variant, n):
    """Conformer's scores: those by position are shifted, and added to those by content."""
    columns = 2 * n - 1 if variant.startswith("wide") else n

    def scores(queries, positions, keys, given):
        padded = ops.pad(queries @ positions, ((0, 0), (0, 0), (1, 0)))
        shifted = ops.reshape(ops.reshape(padded, (8, columns + 1, n))[:, 1:], (8, n, columns))
        by_content = given if variant.endswith("to_input") else queries @ keys
        return ops.softmax(shifted[:, :, :n] + by_content, -1)

    return applied(scores, (8, n, 64), (8, 64, columns), (8, 64, n), (8, n, n))


def relus(count):
    g = ts.Graph()
    x = g.input("x", (64, 256), "float32")
    for _ in range(count):
        x = ops.relu(x)
    g.output("y", x)
    return g


def require_all_its_work(graph, profile):
    """The plan streams each input in and the result out, and is no faster than the chip."""
    streamed = {step.name: step.host_bytes for step in profile.steps if step.host_bytes}
    assert streamed == {name: 4 * x.size for name, x in {**graph.inputs, **graph.outputs}.items()}
    assert profile.cycles > profile.floors.cycles


@pytest.fixture
def compiling(measure):
    def run(graph, tiles=1472):
        target = ts.Target.named("mk2", tiles=tiles)
        require_all_its_work(graph, measure(lambda: ts.compile(graph, target).profile, 3))

    return run


@pytest.mark.parametrize(("side", "tiles"), [(3000, 1472), (8192, 8192)])
def test_square_matmul(compiling, side, tiles):
    compiling(applied(ops.matmul, (side, side), (side, side)), tiles)


def test_column_sum(compiling):
    compiling(applied(lambda x: ops.sum(x, 0), (3000, 3000)))


def test_column_softmax(compiling):
    compiling(applied(lambda x: ops.softmax(x, 0), (8192, 8192)), 8192)


@pytest.mark.parametrize("count", [400, 4000])
def test_added_inputs(compiling, count):
    compiling(applied(lambda first, *rest: sum(rest, first), *[(64, 256)] * count))


@pytest.mark.parametrize("n", [128, 512])
@pytest.mark.parametrize("variant", SHIFTS)
def test_shift(compiling, variant, n):
    compiling(relative_shift(variant, n))


@on_linux
@pytest.mark.parametrize("variant", SHIFTS)
def test_shift_host_memory(report, variant):
    peak = int(python("-c", STATUS + SHIFT_MEMORY, variant))
    report(f"shift, {variant}: host memory, GB", peak / 1e9, 1)


@on_linux
def test_relus_host_memory(report):
    python("-c", STATUS + RELU_MEMORY, "3")  # fills the JIT cache
    growth, host_bytes = map(int, python("-c", STATUS + RELU_MEMORY, "6000").split())
    allowed = 1.5 * host_bytes + SPARE_BYTES
    report("6,000 relus: growth / (1.5 host_bytes + 100 MB)", growth / allowed, 1)
    assert host_bytes >= 64 * 256 * 4


def refuse(reason, function, *arguments):
    with pytest.raises(ts.Error, match=reason):
        function(*arguments)


def test_refused_reshape(measure):
    graph = applied(lambda x: x + ops.reshape(ops.transpose(x), x.shape), (100_000, 100_001))
    measure(lambda: refuse("more boxes", ts.compile, graph), 3)


def test_refused_split(measure):
    x = ts.Graph().input("x", (2**30,), "float32")
    measure(lambda: refuse("at most", ops.split, x, 2**30), 3)
