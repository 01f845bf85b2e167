"""Users' files with the modules beside them, and baselines that must not lose anything."""

import json
import shutil
from pathlib import Path

import pytest

import tilesim as ts
from tilesim.base import catalog
from tilesim.lab.baselines import read_plans
from tilesim.lab.gates import Gate
from tilesim.lab.models import resolve_model

MODEL = """
import tilesim as ts
from settings import ROWS

def model():
    from late import COLUMNS
    g = ts.Graph()
    g.output("y", g.input("x", (ROWS, COLUMNS), "float32"))
    return g
"""


def test_each_folder_keeps_its_own_modules(tmp_path):
    for size in (3, 5):
        (folder := tmp_path / f"of{size}").mkdir()
        (folder / "net.py").write_text(MODEL)
        (folder / "settings.py").write_text(f"ROWS = {size}")
        (folder / "late.py").write_text(f"COLUMNS = {2 * size}")
    models = [resolve_model(f"{tmp_path}/of{size}/net.py:model") for size in (3, 5)]
    assert [each.build({}).inputs["x"].shape for each in models * 2] == [(3, 6), (5, 10)] * 2


def test_the_suffix_of_a_python_file_may_be_in_capitals(tmp_path):
    (tmp_path / "NET.PY").write_text(
        "from tilesim.workloads import WORKLOADS as W\nnet = W['attention']"
    )
    assert resolve_model(f"{tmp_path}/NET.PY:net").defaults == resolve_model("attention").defaults


def test_an_update_keeps_the_plans_that_a_test_did_not_reach(tmp_path):
    g, path = ts.Graph(), tmp_path / "baseline.json"
    g.output("y", g.input("x", (4,), "float32"))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=2))
    for names in ("ab", "a"):
        gate = Gate(path, update=True)
        assert [gate.complaint(plan, name, 1) for name in names] == [None] * len(names)
    assert list(read_plans(path)) == ["a", "b"]
    assert json.loads(path.read_text())["format"] == 2


@pytest.mark.parametrize("version", [1, 2])
def test_a_tests_baseline_of_each_format_is_read_and_kept_by_an_update(tmp_path, version):
    stored = Path(__file__).with_name(f"plans_format_{version}.json")
    path, g = Path(shutil.copy(stored, tmp_path)), ts.Graph()
    g.output("y", ts.ops.relu(g.input("x", (4096,), "float32")))
    plan = ts.compile(g, ts.Target.named("mk2", tiles=2))
    assert "'old' drifted" in Gate(path, update=False).complaint(plan, "old", 1)
    Gate(path, update=True).complaint(plan, "new", 1)
    old, new = (json.loads(each.read_text()) for each in (stored, path))
    assert (old["format"], new["format"]) == (version, 2)
    assert new["plans"]["old"] == old["plans"]["old"]


def test_a_gate_names_a_changed_cost_model_first_and_a_changed_option(tmp_path, monkeypatch):
    g, path, target = ts.Graph(), tmp_path / "baseline.json", ts.Target(tiles=2)
    g.output("y", g.input("x", (4096,), "float32"))
    Gate(path, update=True).complaint(ts.compile(g, target, precision="half"), "a", 1)

    def complaint():
        return Gate(path, update=False).complaint(ts.compile(g, target), "a", 1)

    assert complaint().startswith("'a' drifted")
    assert "recorded with precision='half', and now has 'model'" in complaint()
    monkeypatch.setattr(catalog, "COST_REVISION", catalog.COST_REVISION + 1)
    first, second, *_ = complaint().splitlines()
    assert first.startswith("tilesim changed, not your model") and "--tilesim-update" in second
