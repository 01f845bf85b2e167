"""`--fix`, on each command."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.tilesim.onnx.models import parsed

MODEL = "merged.onnx --tiles 4"


@pytest.fixture(autouse=True)
def merged(tilesim):
    text = """g (float[n] x, float[n] y, bool[1] long) => (float z) {
        z = If(long) <then_branch = a () => (float p) { s = Add(x, y)  p = Mul(s, s) },
                      else_branch = b () => (float q) { q = Add(x, y) }> }"""
    onnx.save(parsed(text), "merged.onnx")


@pytest.mark.parametrize("command", ["run", "profile", "explain", "fit", "bottleneck", "compare"])
def test_each_command_asks_for_it_and_takes_it(tilesim, command):
    refused = tilesim(f"{command} {MODEL} --dim n=3")
    assert refused.status == 2 and "long=VALUE" in refused.err
    done = tilesim(f"{command} {MODEL} --dim n=3 --fix long=True")
    assert done.status == 0 and (command == "explain" or "long=true" in done.out)


def test_arrays_and_files_give_values_and_dims(tilesim):
    np.save("y.npy", np.float32([0.1, 1, 2]))
    np.save("x.npy", np.float32([1, 2, 3]))
    for x in ("--fix x=[1,2,3]", "--input x.npy"):
        done = tilesim(f"run {MODEL} {x} --fix long=true --fix y=y.npy --output out.npz")
        assert done.status == 0, done.err
        np.testing.assert_allclose(np.load("out.npz")["z"], [1.21, 9, 25], 1e-6)


def test_a_sweep_records_each_value_and_check_plans_it_again(tilesim):
    np.save("y.npy", np.arange(40))
    line = f"compare {MODEL} --strategy linear --fix long=false,true --fix y=y.npy"
    text = tilesim(f"{line} --json --csv s.csv --html s.html").out
    Path("y.npy").unlink()
    short, long = json.loads(text)["results"]
    assert json.loads(text)["options"] == ["fixed"] and short["cycles"] < long["cycles"]
    assert (long["fixed"], long["dims"]) == ({"long": True, "y": list(range(40))}, {"n": 40})
    rows = list(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert rows[0]["fixed"].startswith("long=false y=[0,1,2,") and len(rows[0]["fixed"]) < 50
    assert "across long" in Path("s.html").read_text()
    Path("b.json").write_text(text)
    assert tilesim("check b.json --update --tolerance 0").out.startswith("2 cases within")
    assert Path("b.json").read_text() == text


def test_an_input_of_a_python_model_is_fixed(tilesim):
    assert tilesim("run m.py:double --tiles 4 --fix x=1.5 --output out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["file"], np.full((4, 13), 3))


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("long", "NAME=VALUE"),
        ("lung=1", "did you mean 'long'"),
        ("long=yes", "takes a number, true, false"),
        ("long=0,1", "only compare"),
        ("long=null", "real numbers"),
        ("long=2", "does not fit bool"),
        ("x=1e999", "must be finite"),
        ("x=[[1],2]", "not an array"),
        ("x=[1,2]", "has shape (3,), found (2,)"),
        ("x=absent.npy", "cannot read absent.npy"),
    ],
)
def test_a_bad_value_is_refused(tilesim, flag, words):
    refused = tilesim(f"profile {MODEL} --dim n=3 --fix {flag}")
    assert refused.status == 2 and words in " ".join(refused.err.split())
