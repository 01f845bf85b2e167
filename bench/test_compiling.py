import tracemalloc

import pytest

import tilesim as ts
from bench.timing import cpu_timer
from tilesim import ops
from tilesim.workloads.images import image_pipeline
from tilesim.workloads.models import resnet50

pytestmark = pytest.mark.benchmark(group="compiling")


@pytest.mark.parametrize("times", [1, 100])
def test_pixels(measure, times):
    side = 224 * round(times**0.5)
    graph = image_pipeline(height=side, width=side)
    profiles = measure(
        lambda: [ts.compile(graph, strategy=s).profile for s in ("linear", "unwind")]
    )
    assert profiles[1].cycles < profiles[0].cycles


def test_compiling_holds_no_array_of_elements(report):
    graph = image_pipeline(height=2240, width=2240)
    ts.compile(graph, strategy="linear")
    tracemalloc.start()
    ts.compile(graph, strategy="linear")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report("compile: peak host bytes for each element", peak / graph.inputs["image"].size, 1)
    assert peak < graph.inputs["image"].size


def views(x, step):
    return ops.reverse(x, [1]) if step % 2 else ops.transpose(x, (1, 0, 2))


def diamonds(x, step):
    cut = 1 + step % 31
    return ops.concat([x[cut:], x[:cut]])


@pytest.mark.parametrize(
    ("link", "length"), [(views, 500), (views, 5000), (diamonds, 100), (diamonds, 1000)]
)
def test_chain(measure, link, length):
    g = ts.Graph()
    x = g.input("x", (32, 32, 3), "uint8")
    for step in range(length):
        x = link(x, step)
    g.output("y", ops.normalize_image(x, [0, 0, 0], [1, 1, 1]))
    assert "created by normalize_image" in measure(lambda: ts.compile(g), 3).explain("x")


def test_resnet_training(in_turn):
    graph = resnet50(batch=20, batch_norm=1)
    step = ts.training(graph, "cross-entropy", "momentum", recompute=True, master_weights=False)
    options = {"precision": "half", "partials": "half", "memory_proportion": 0.15}
    assert ts.compile(step, micro_batches=10, **options).profile.fits
    training = cpu_timer(ts.compile, step, micro_batches=10, **options)
    inference = cpu_timer(ts.compile, graph, **options)
    in_turn("compile: ResNet-50's training step / its inference", training, inference, 5, at_most=6)
