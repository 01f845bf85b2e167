"""How long people wait for a plan, and how much of the host's memory a search takes.

Times are CPU time, with Python's collector on, since users wait for that too.
"""

import gc
import resource
import time

import pytest

import tilesim as ts
from bench.processes import STATUS, on_linux, python
from tilesim.workloads.models import bert, resnet50

SEARCH_MEMORY = """
import tilesim as ts
from tilesim.workloads.models import bert

profile = ts.compile(bert(layers=120), strategy="search").profile
print(status("VmHWM"), profile.max_tile_bytes)
"""


def importing_numba():
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    python("-c", "import numba", OPENBLAS_NUM_THREADS="1")  # idle threads would spin, and count
    return spent() - before


def timed(function, *arguments):
    def seconds():
        gc.collect()
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    return seconds


def profile_of(graph, strategy):
    return ts.compile(graph, strategy=strategy).profile


def macs(profile):
    return sum(step.macs for step in profile.steps)


def test_unwind(in_turn):
    graph, tokens, hidden = bert(), 128, 768
    a_layer = tokens * hidden * (12 * hidden + 2 * tokens)
    assert macs(profile_of(graph, "unwind")) == pytest.approx(12 * a_layer, rel=0.01)
    planning = timed(profile_of, graph, "unwind")
    in_turn("BERT-base: unwind / import numba", planning, importing_numba, at_most=1)


def test_search(in_turn):
    graph, found = bert(), []
    by_rule = profile_of(graph, "unwind")

    def search():
        profile = profile_of(graph, "search")
        found.append((profile.fits, profile.cycles))

    planning = timed(search)
    in_turn("BERT-base: search / import numba", planning, importing_numba, at_most=9)
    assert all(fits and cycles < 0.9 * by_rule.cycles for fits, cycles in found)


def test_training_step(in_turn):
    graph = bert(batch=8)
    step = ts.training(graph, "mse", "adam")
    forward = macs(profile_of(graph, "unwind"))
    assert macs(profile_of(step, "unwind")) == pytest.approx(3 * forward, rel=0.05)
    planning = timed(profile_of, step, "unwind")
    in_turn("BERT-base: a step with Adam / import numba", planning, importing_numba, at_most=6)


# More chips hardly help the second, so it needs searches on several counts of them.
@pytest.mark.parametrize(("model", "batch"), [(bert, 128), (resnet50, 96)])
def test_a_fit_that_fails(in_turn, model, batch):
    graph = model(batch=batch)

    def refused():
        with pytest.raises(ts.OutOfMemoryError, match="With precision=half it fits"):
            ts.fit(graph)

    searching = timed(profile_of, graph, "search")
    label = f"{model.__name__} at batch {batch}: a failing fit / search"
    in_turn(label, timed(refused), searching, 1, at_most=4)


@on_linux
def test_search_host_memory(report):
    peak, tile_bytes = map(int, python("-c", STATUS + SEARCH_MEMORY).split())
    report("BERT of 120 layers: host memory of search, GB", peak / 1e9, 2)
    assert tile_bytes < profile_of(bert(layers=120), "unwind").max_tile_bytes
