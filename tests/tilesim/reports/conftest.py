import functools

import numpy as np
import pytest

import tilesim as ts

AWKWARD = '</script><b>x</b>&amp;%{y}$a$"<!--'


@pytest.fixture(scope="session")
def awkward():
    """A name that HTML, a script block and Plotly would each take for markup."""
    return AWKWARD


@pytest.fixture(scope="session")
def graph():
    """A matmul whose input is pinned on two tiles, so that it must be copied."""
    g = ts.Graph()
    x = g.input(AWKWARD, (24, 32), "float32", ts.layouts.blocked((24, 32), (1, 2)))
    weight = g.constant("weight", np.ones((32, 40), np.float32))
    with g.scope("net"), g.scope("dense"):
        y = g.rename(x @ weight, AWKWARD + "2")
    with g.scope("net"):
        g.output("y", ts.ops.relu(y))
    return g


@pytest.fixture(scope="session")
def plan(graph):
    return ts.compile(graph, ts.Target(name=AWKWARD, tiles=8))


@pytest.fixture(scope="session")
def misfit(graph):
    return ts.compile(graph, ts.Target(tiles=8, bytes_per_tile=5000))


@pytest.fixture(scope="session")
def looping():
    """Three iterations, each with a softmax."""
    g = ts.Graph()
    rows = g.input("rows", (3, 4, 64), "float32")
    with g.scope("loop"):
        g.output("y", ts.ops.scan(ts.ops.softmax, sequences=[rows])[0])
    return ts.compile(g, ts.Target(tiles=4))


@pytest.fixture(scope="session")
def on_chips():
    """Plans three layers, each on a chip of its own, and leaves a fourth chip unused."""

    @functools.cache
    def planned(micro_batches, train=False):
        g = ts.Graph()
        x = g.input("x", (8, 16), "float32")
        for chip, shape in enumerate([(16, 32), (32, 96), (96, 16)]):
            weight = g.constant(f"w{chip}", np.ones(shape, np.float32))
            with g.options(chip=chip):
                x = g.rename(x @ weight, f"{AWKWARD}{chip}")
        g.output("y", x)
        g = ts.training(g, "mse") if train else g
        return ts.compile(g, ts.Target(tiles=4, chips=4), micro_batches=micro_batches)

    return planned


@pytest.fixture(scope="session")
def swept(results):
    """Today's results, over a dim. The plan at batch 8 is 2,000 B over the limit."""
    common = {**results[0], "seconds": 0.001, "bytes_per_tile": 10_000, "precision": "half"}
    return [
        {**common, "dims": {"batch": 2}},
        {**common, "dims": {"batch": 8}, "max_tile_bytes": 12_000, "fits": False},
    ]


@pytest.fixture(scope="session")
def results():
    """As the first tilesim wrote them: with no options, time or limit."""

    def result(strategy, tiles, cycles, fits=True):
        return {
            "model": AWKWARD,
            "dims": {"batch": 2},
            "target": "mk2",
            "tiles": tiles,
            "strategy": strategy,
            "cycles": cycles,
            "compute_cycles": cycles - 30,
            "exchange_cycles": 20,
            "sync_cycles": 10,
            "host_cycles": 5,
            "exchange_bytes": 64,
            "copy_bytes": 0,
            "max_tile_bytes": 9000,
            "total_bytes": 9000 * tiles,
            "fits": fits,
            "unknown key": object(),
        }

    case = {key: result("", 4, 0)[key] for key in ("model", "dims", "target", "tiles")}
    return [
        result("linear", 4, 300),
        result(AWKWARD, 4, 200),
        result("unwind", 4, 100, fits=False),
        {**case, "strategy": "search", "error": AWKWARD},
        result("linear", 16, 70),
        result(AWKWARD, 16, 90),
        result("unwind", 16, 70),
        {**case, "tiles": None, "strategy": "search", "error": "no target", "cycles": None},
    ]
