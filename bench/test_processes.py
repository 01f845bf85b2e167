"""What only a fresh process shows: the time to start, and the host memory of a run."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.benchmark(group="start-up")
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
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(int(peak.split()[1]) * 1024, plan.target.tiles * plan.profile.max_tile_bytes + streamed)
"""
on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], {**os.environ, **environment}
    # An installed package has its bytecode, as Numba has here.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture(scope="module")
def resnet_file(tmp_path_factory):
    from tests.support.networks import resnet50

    path = tmp_path_factory.mktemp("models") / "resnet50.onnx"
    path.write_bytes(resnet50().SerializeToString())
    return str(path)


def test_import_numba(measure):
    assert measure(lambda: python("-c", "import numba"), 9) == ""


def test_compare_warm(measure):
    assert "unwind" in measure(lambda: python(*COMPARE), 9)


def with_empty_cache(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        return python(*arguments, NUMBA_CACHE_DIR=cache)


def test_compare_cold(measure):
    assert "unwind" in measure(lambda: with_empty_cache(*COMPARE), 3, warm_up=0)


def test_run_resnet_cold(measure, resnet_file):
    assert "(1, 1000)" in measure(lambda: with_empty_cache(*RUN, resnet_file), 3, warm_up=0)


def test_run_resnet_warm(measure, resnet_file):
    assert "(1, 1000)" in measure(lambda: python(*RUN, resnet_file), 5)


@on_linux
@pytest.mark.parametrize(
    ("model", "dims"), [("image-pipeline", {"batch": 64}), ("spline-weighting", {})]
)
def test_host_memory(report, model, dims):
    peak, data = map(int, python("-c", PEAK_MEMORY, model, json.dumps(dims)).split())
    report(f"{model}: host memory / (data + 300 MB)", peak / (data + SPARE_BYTES), 1)
    assert peak > data / 2


@on_linux
def test_resnet_host_memory(report, resnet_file):
    peak, data = map(int, python("-c", PEAK_MEMORY, resnet_file).split())
    report("ResNet-50: host memory, GB", peak / 1e9, 3)
    assert peak > data / 2
