"""What the searches gain on whole networks, and how long they take."""

import functools
import json
import statistics
import subprocess
import sys
import time

import pytest

import tilesim as ts
from bench.fidelity import INFERENCE
from bench.timing import cpu_timer
from tests.support.networks import shufflenet
from tilesim.base.catalog import RULES
from tilesim.workloads import WORKLOADS

NETWORKS = ("resnet50", "shufflenet", "bert", "vit")
SEARCHES = ("search-layouts", "search", "search-memory")
IN_HALF = {"precision": "half", "partials": "half"}


@functools.cache
def graph_of(name):
    return ts.load(shufflenet()) if name == "shufflenet" else WORKLOADS[name]()


@functools.cache
def planned(name, strategy):
    return ts.compile(graph_of(name), strategy=strategy)


def compiling(name, strategy):
    return cpu_timer(ts.compile, graph_of(name), strategy=strategy)


@pytest.mark.parametrize("name", NETWORKS)
def test_searches(name, in_turn):
    profiles = {each: planned(name, each).profile for each in (*RULES, *SEARCHES)}
    for strategy, profile in profiles.items():
        print(f"{name} {strategy}: {profile.cycles:,} cycles, {profile.max_tile_bytes:,} B")
    for strategy in SEARCHES:
        label = f"{name}: {strategy} / unwind, compile time"
        in_turn(label, compiling(name, strategy), compiling(name, "unwind"), 3, at_most=15)
    assert profiles["search"].cycles == min(each.cycles for each in profiles.values())
    least = min(each.max_tile_bytes for each in profiles.values())
    assert profiles["search-memory"].max_tile_bytes == least


@pytest.mark.parametrize(
    ("label", "strategy", "most"),
    [
        ("layouts", "search-layouts", 95),
        ("layouts and memory", ts.Search(fuses=False), 85),
        ("layouts, memory and fusing", "search", 78),
    ],
)
def test_gains(label, strategy, most, report):
    ratio = statistics.geometric_mean(
        planned(name, strategy).profile.cycles / planned(name, "popart").profile.cycles
        for name in NETWORKS
    )
    report(f"{label} / popart, cycles in percent", 100 * ratio, most)
    assert ratio < 1


def test_gains_on_the_rows_from_silicon(report):
    ratios = []
    for row in INFERENCE:
        found = row.profile("search")
        ratios.append(found.cycles / row.profile("popart").cycles)
        print(f"{row.name}: {ratios[-1]:.3f}")
        assert found.fits
    report("search / popart, cycles in percent", 100 * statistics.geometric_mean(ratios), 88)


@pytest.mark.parametrize("name", NETWORKS)
def test_saved_choices(name, in_turn, tmp_path):
    plan, path = planned(name, "search"), tmp_path / "choices.json"
    plan.save(path)
    assert ts.compile(graph_of(name), strategy=path).profile == plan.profile
    label = f"{name}: saved choices / unwind, compile time"
    in_turn(label, compiling(name, path), compiling(name, "unwind"), at_most=1.5)


def test_the_largest_batch_of_bert(report):
    flags = "--largest batch --target c600 --precision half --partials half --json"
    start = time.perf_counter()
    command = [sys.executable, "-m", "tilesim", "fit", "bert", *flags.split()]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    batch = json.loads(printed)["results"][0]["dims"]["batch"]
    start = time.perf_counter()
    ts.compile(WORKLOADS["bert"](batch=batch), "c600", "search", **IN_HALF)
    report(
        f"fit --largest / one search, at batch {batch}", seconds / (time.perf_counter() - start), 20
    )
    assert batch >= 128
