"""A release wrote the files here. They stand for users' files, and are never written again."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import SMALL, assert_same, on_runtime
from tilesim.formats.onnx import composites
from tilesim.formats.onnx.entries import EXPORTERS
from tilesim.lowering.op import Composite
from tilesim.ops.reductions.extremes import TopK

EVERY_COMPOSITE = Path(__file__).with_name("format_2_composites.onnx")


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


def steps(model):
    return json.loads({x.key: x.value for x in model.metadata_props}["tilesim.graph"])["steps"]


def test_every_built_in_composite_has_a_name_and_a_keyword_for_each_field():
    built_in = {x for x in descendants(Composite) if x.__module__.startswith("tilesim.ops.")}
    made = {
        x
        for x in built_in
        if x.__name__ not in ("_ByElements", "_Scaling", "Recurrent", "Optimizer")
    }
    assert made - set(composites.SAVED_AS) - set(EXPORTERS) == set(), "see table/composite_names.py"
    assert len(composites.KINDS) == len(composites.SAVED_AS)
    for op, (kind, keywords) in composites.SAVED_AS.items():
        assert len(set(keywords)) == len(dataclasses.fields(op)), kind


def test_each_composite_of_format_2_loads_with_the_values_of_its_nodes(tmp_path):
    """`save` writes the nodes of the restored ops, and ONNX Runtime runs the old and the new."""
    graph, rng = ts.load(EVERY_COMPOSITE), np.random.default_rng(0)
    feeds = {name: rng.standard_normal(x.shape, np.float32) for name, x in graph.inputs.items()}
    ts.save(graph, tmp_path / "again.onnx")
    old, new = onnx.load(EVERY_COMPOSITE), onnx.load(tmp_path / "again.onnx")
    assert_same(on_runtime(new, feeds), on_runtime(old, feeds))
    assert [step["op"] for step in steps(new)] == [step["op"] for step in steps(old)]


def test_a_renamed_class_with_renamed_fields_reads_and_writes_the_same(monkeypatch):
    fields = ["how_many", "along", "descending"]
    renamed = dataclasses.make_dataclass("Ranking", fields, bases=(Composite,), frozen=True)
    monkeypatch.setitem(composites.SAVED_AS, renamed, composites.SAVED_AS[TopK])
    monkeypatch.setitem(composites.KINDS, "TopK", renamed)
    renamed.expand = lambda op, x: ts.ops.top_k(x, op.how_many, op.along, op.descending)
    (op,) = (each.op for each in ts.load(EVERY_COMPOSITE).nodes if isinstance(each.op, renamed))
    assert (op.how_many, op.along, op.descending) == (2, 1, False)
    entry = {"kind": "TopK", "fields": {"count": 2, "axis": 1, "largest": False}}
    assert composites.composite_entry(op) == ("composite", entry)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_a_step_of_training_of_format_2_still_trains(optimizer):
    plan = ts.compile(ts.load(EVERY_COMPOSITE.with_name(f"format_2_{optimizer}.onnx")), SMALL)
    x, target = np.float32([1, -2, 0.5, 1]), np.float32([0, 1, 4, -1])
    w, velocity, square = np.float64([1, 2, 3, 4]), 0, 0
    for step in (1, 2, 3):
        loss = plan.run({"x": x, "target": target})["loss"]
        np.testing.assert_allclose(loss, np.mean((x * w - target) ** 2), 1e-4)
        grad = (x * w - target) * x / 2
        velocity, square = 0.9 * velocity + grad, 0.999 * square + 0.001 * grad**2
        adam = 0.1 * velocity / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
        w -= 0.125 * {"sgd": grad, "momentum": velocity, "adam": adam}[optimizer]
    np.testing.assert_allclose(plan.state("w"), w, 1e-4)
