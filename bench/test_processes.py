"""What only a fresh process shows: the time to start, and the host memory of a run."""

import json
import tempfile
import time
from functools import partial

import pytest

from bench.processes import STATUS, on_linux, python
from bench.timing import seconds

COMPARE = "-m", "tilesim", "compare", "image-pipeline"
RUN = "-m", "tilesim", "run"
SPARE_BYTES = 300e6
PEAK_MEMORY = """
import json, sys
import numpy as np
import tilesim as ts
from tilesim.workloads import WORKLOADS

model = sys.argv[1]
graph = WORKLOADS[model](**json.loads(sys.argv[2])) if model in WORKLOADS else ts.load(model)
plan = ts.compile(graph)
inputs = {name: np.ones(x.shape, x.dtype) for name, x in plan.inputs.items()}
streamed = sum(a.nbytes for a in (*inputs.values(), *plan.run(inputs).values()))
print(status("VmHWM"), plan.target.tiles * plan.profile.max_tile_bytes + streamed)
"""


@pytest.fixture(scope="module")
def resnet_file(tmp_path_factory):
    from tests.support.networks import resnet50

    path = tmp_path_factory.mktemp("models") / "resnet50.onnx"
    path.write_bytes(resnet50().SerializeToString())
    return str(path)


def with_empty_cache(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        return python(*arguments, NUMBA_CACHE_DIR=cache)


def importing_numba():
    return seconds(python, "-c", "import numba", repeat=5)


@pytest.fixture
def start_up(in_turn):
    """Time a command with and without a JIT cache. Each run must print `expected`."""

    def compare(name, command, expected, most_warm, most_cold):
        def timed(launch):
            start = time.perf_counter()
            assert expected in launch(*command)
            return time.perf_counter() - start

        warm, cold = partial(timed, python), partial(timed, with_empty_cache)
        warm()  # fills the cache
        in_turn(f"{name}, warm / import numba", warm, importing_numba, 9, at_most=most_warm)
        in_turn(f"{name}, cold / import numba", cold, importing_numba, 5, at_most=most_cold)

    return compare


def test_starting_compare(start_up):
    start_up("compare", COMPARE, "unwind", most_warm=5, most_cold=12)


def test_starting_resnet(start_up, resnet_file):
    start_up("run ResNet-50", (*RUN, resnet_file), "(1, 1000)", most_warm=7, most_cold=35)


@on_linux
@pytest.mark.parametrize(
    ("model", "dims"), [("image-pipeline", {"batch": 64}), ("spline-weighting", {})]
)
def test_host_memory(report, model, dims):
    peak, data = map(int, python("-c", STATUS + PEAK_MEMORY, model, json.dumps(dims)).split())
    report(f"{model}: host memory / (data + 300 MB)", peak / (data + SPARE_BYTES), 1)
    assert peak > data / 2


@on_linux
def test_resnet_host_memory(report, resnet_file):
    peak, data = map(int, python("-c", STATUS + PEAK_MEMORY, resnet_file).split())
    report("ResNet-50: host memory, GB", peak / 1e9, 3)
    assert peak > data / 2
