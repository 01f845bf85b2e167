"""Graph networks on mk2: what the searches gain over `popart`, and how planning grows."""

import pytest

import tilesim as ts
from bench.processes import STATUS, on_linux, python
from bench.timing import cpu_timer
from tilesim.workloads import WORKLOADS

STRATEGIES = ("unwind", "search-layouts")
PLANNING_MEMORY = """
import sys
import tilesim as ts
from bench.test_graphs import shuffled_mesh
from bench.test_growth import require_all_its_work

graph = shuffled_mesh(1_000_000)
require_all_its_work(graph, ts.compile(graph, strategy=sys.argv[1]).profile)
print(status("VmHWM"))
"""


def shuffled_mesh(edges):
    return WORKLOADS["message-passing"](edges, shuffle=1)


def cycles(graph, strategy):
    return ts.compile(graph, strategy=strategy).profile.cycles


@pytest.mark.parametrize(
    ("name", "dims", "strategy", "share"),
    [
        ("message-passing", {"shuffle": 1}, "search-layouts", 1 / 4),
        ("spline-conv", {}, "search", 1 / 20),
    ],
)
def test_gain(report, name, dims, strategy, share):
    graph = WORKLOADS[name](**dims)
    ratio = cycles(graph, strategy) / cycles(graph, "popart")
    report(f"{name}: cycles, {strategy} / popart", ratio, share)
    assert ratio <= share


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_planning_time(in_turn, strategy):
    mesh = shuffled_mesh(10_000)  # so that nothing is compiled later
    assert cycles(mesh, strategy) < cycles(mesh, "popart")
    large, small = (cpu_timer(cycles, shuffled_mesh(n), strategy) for n in (1_000_000, 100_000))
    in_turn(f"{strategy}: a million edges / 100,000", large, small, rounds=3, at_most=15)


@on_linux
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_planning_memory(report, strategy):
    peak = int(python("-c", STATUS + PLANNING_MEMORY, strategy))
    report(f"{strategy}: a million edges, host memory, GB", peak / 1e9, 2)
