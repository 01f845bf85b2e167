"""Loops, functions and stages are structure, which passes keep and the verifier checks."""

import numpy as np
import pytest

import tilesim as ts
from tilesim import ops
from tilesim.base.options import Options
from tilesim.compiler import pipeline
from tilesim.graph.blocks import Loop, Stream
from tilesim.graph.verifier import verify
from tilesim.lowering.planner import Planner
from tilesim.passes import prepare
from tilesim.passes.rewriter import Rewritten, copy_of

TARGET = ts.Target.named("mk2", tiles=4, chips=3)


def model(chips):
    """With a loop, a function, a state, a pin and a constant that two chips need."""
    g, eye = ts.Graph(), np.eye(8, dtype=np.float32)
    x, w = g.input("x", (3, 8), "float32"), g.constant("w", eye, ts.layouts.blocked((8, 8), (2, 1)))
    with g.options(chip=chips[0]):
        _, h = ops.scan(lambda last, row, w: [ops.tanh(last @ w + row)] * 2, [x[0]], [x], [w])
    with g.options(chip=chips[1]):
        h = ops.dropout(ops.softmax(h), 0.1)
    with g.options(chip=chips[2]):
        g.output("y", h @ w + x)
    return g


@pytest.mark.parametrize("chips", [(0, 0, 0), (0, 1, 2)])
@pytest.mark.parametrize("micro_batches", [None, 4])
@pytest.mark.parametrize("kind", ["inference", "half", "training", "half training"])
def test_a_pass_that_changes_nothing_leaves_the_profile(kind, micro_batches, chips, monkeypatch):
    graph = model(chips)
    if "training" in kind:
        graph = ts.training(graph, "mse", "adam", recompute=kind == "training")
    options = {"precision": "half" if "half" in kind else "model", "micro_batches": micro_batches}
    plain, then = ts.compile(graph, TARGET, **options).profile, Rewritten.then
    monkeypatch.setattr(Rewritten, "then", lambda self, step: then(then(self, step), copy_of))
    again = pipeline.compile(copy_of(graph).graph, TARGET, **options).profile
    assert again == plain and again.steps == plain.steps


def test_a_graph_prints_its_tensors_and_ops():
    g = ts.Graph()
    total, x = g.state("total", np.float32([0, 0])), g.input("x\x1b", (3, 2), "float32")
    with g.options(chip=1):
        (last,) = ops.scan(lambda so_far, row: so_far + row, [total], [x])
    g.update(total, last)
    g.output("y", ops.softmax(last))
    assert str(g).splitlines() == [
        r"input %x\x1b: float32[3, 2]",
        "state %total: float32[2]",
        r"%scan:1: float32[2] on chip 1 = scan(%total, %x\x1b, length=3, carried=1, sequences=1):",
        "  input %carried0: float32[2]",
        "  input %entry0: float32[2]",
        "  %add:1: float32[2] = add(%carried0, %entry0)",
        "  output result0 = %add:1",
        "%softmax:1: float32[2] = softmax(%scan:1, axes=[0])",
        "update %total = %scan:1",
        "output y = %softmax:1",
    ]


def test_the_passes_give_bodies_that_print_nested():
    planner = Planner(TARGET, True, Options(micro_batches=4))
    lines = str(prepare.prepare(model((0, 1, 2)), planner).graph).splitlines()
    assert [line for line in lines if line.endswith("):")][:4] == [
        "Pipeline(count=4):",
        "  Stage(chip=0):",
        "    Loop(count=3):",
        "      Function(written=matmul 'scan:1/matmul:1'):",
    ]
    assert "  Transfer(sender=0, receiver=1):" in lines and "    stream output y" in lines
    assert any(line.endswith("writes %dropout/step") for line in lines)


def escaping(g, x):
    with g.inside(Loop(2)):
        inner = -x
        ops.relu(inner)
    return -inner


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda g, x: g.root.body.reverse(), "in their order"),
        (lambda g, x: setattr(g.nodes[0], "inputs", g.nodes[1].outputs), "not made before"),
        (lambda g, x: g.root.body.append(Stream("input", "x")), "not each of them once"),
        (lambda g, x: g.inputs.clear(), "not just one of"),
        (escaping, "from inside a loop"),
    ],
)
def test_the_verifier_finds_faults(damage, words):
    g = ts.Graph()
    x = g.input("x", (2,), "float32")
    g.output("y", ops.relu(-x))
    verify(g)
    damage(g, x)
    with pytest.raises(AssertionError, match=words):
        verify(g)
