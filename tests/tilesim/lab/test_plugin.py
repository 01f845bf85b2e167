import json

import pytest

pytest_plugins = ["pytester"]

TESTS = """
import os
import pytest
import tilesim as ts
from tilesim.workloads import WORKLOADS

def plan(batch):
    graph, target = WORKLOADS["image-pipeline"](batch), ts.Target.named("mk2", tiles=8)
    return ts.compile(graph, target, os.environ.get("STRATEGY", "unwind"))

@pytest.mark.parametrize("batch", [1, 2])
def test_gate(tilesim_check, batch):
    tilesim_check(plan(batch))
    tilesim_check(plan(batch + 1), "larger")

def test_timed(benchmark, tilesim_attach):
    tilesim_attach(benchmark, benchmark.pedantic(plan, (1,)))
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it turns benchmarks off
    # pytester forgets the modules that a run imports, and Numba can be imported only once.
    import tilesim.compiler.plan
    import tilesim.lab.gates  # noqa: F401

    pytester.makepyfile(test_user=TESTS)
    return pytester.runpytest


def test_a_gate_is_recorded_under_xdist_then_catches_a_slower_strategy(run, monkeypatch):
    pytest.importorskip("xdist")
    missing = run("-k", "gate")
    missing.assert_outcomes(failed=2)
    missing.stdout.fnmatch_lines(["*no baseline*--tilesim-update*"])
    run("-k", "gate", "-n", "2", "--tilesim-update").assert_outcomes(passed=2)
    run("-k", "gate").assert_outcomes(passed=2)

    monkeypatch.setenv("STRATEGY", "linear")
    slower = run("-k", "gate")
    slower.assert_outcomes(failed=2)
    slower.stdout.fnmatch_lines(["*cycles: * -> *", "*normalize_image*"])
    run("-k", "gate", "--tilesim-tolerance", "1e12").assert_outcomes(passed=2)
    run("-k", "gate", "--tilesim-update").assert_outcomes(passed=2)
    run("-k", "gate").assert_outcomes(passed=2)


def test_figures_are_saved_with_a_benchmark(run, pytester):
    pytest.importorskip("pytest_benchmark")
    run("-k", "timed", "--benchmark-json", "b.json").assert_outcomes(passed=1)
    (saved,) = json.loads((pytester.path / "b.json").read_text())["benchmarks"]
    figures = saved["extra_info"]["tilesim"]
    assert (figures["tiles"], figures["strategy"], figures["cycles"] > 0) == (8, "unwind", True)
