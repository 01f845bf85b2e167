import tracemalloc

import numpy as np
import pytest

import tilesim as ts
from tilesim import ops
from tilesim.engine.host import refusing_memory_errors

CHIP = ts.Target.named("mk2", tiles=4)


@pytest.mark.parametrize("precision", ["model", "half"])
def test_host_bytes_covers_the_arrays_of_all_micro_batches(precision):
    g = ts.Graph()
    g.output("y", ops.relu(g.input("x", (4096,), "float32")))
    plan = ts.compile(g, CHIP, micro_batches=256, precision=precision)
    inputs = {"x": np.ones((256, 4096), np.float64)}
    plan.run(inputs)
    tracemalloc.start()
    plan.run(inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= plan.host_bytes <= 2 * peak


def test_outputs_that_no_host_holds_are_refused():
    g = ts.Graph()
    g.output("y", ops.broadcast_to(g.input("x", (1,), "float32"), (2**30,)))
    with pytest.raises(ts.OutOfMemoryError, match="host memory"):
        ts.compile(g, CHIP, micro_batches=10_000).run({"x": np.ones((10_000, 1))}, True)


def test_an_allocation_that_fails_is_a_refusal():
    with pytest.raises(ts.OutOfMemoryError, match="host memory"), refusing_memory_errors():
        np.empty(2**60, np.uint8)
