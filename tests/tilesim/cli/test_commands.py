import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tilesim.workloads import WORKLOADS

SMALL = "image-pipeline --tiles 8 --dim batch=1 --dim height=16 --dim width=16"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profile image-pipelin", "did you mean 'image-pipeline'"),
        ("profile image-pipeline --dim bach=1", "did you mean 'batch'"),
        ("profile image-pipeline --dim batch=1,2", "only compare"),
        ("profile m.py:quits", "sys.exit"),
        ("profile m.py:double --dim rows=13", "ValueError: unlucky"),
        ("explain m.py:double y --tiles 8", "unknown tensor"),
        ("compare m.py:double --strategy linear,unwnd", "did you mean 'unwind'"),
        ("compare m.py:double --target mk3", "unknown target"),
        ("compare m.py:double image-pipeline --dim depth=1", "unknown dim"),
        ("compare m.py:double --dim rows=100,000", "thousands"),
        ("compare m.py:double absent.onnx", "cannot read"),
        ("run m.py:quits --precision double", "'model' or 'half', found 'double'"),
        ("explain m.py:quits --rearrange host,device", "only compare"),
        ("profile m.py:quits --memory-proportion 60%", "above 0 and at most 1, found '60%'"),
        ("profile m.py:quits --memory-proportion nan", "above 0 and at most 1"),
        ("compare m.py:quits --memory-proportion 0.5,2", "at most 1, found 2"),
        ("compare m.py:quits --partials half,", "empty entry"),
        ("run m.py:double --output absent/o.npz", "cannot write"),
        ("run m.py:double --input y=x.npy", "unknown input"),
        ("run m.py:double --input x=pickled.npy", "pickle"),
        ("run m.py:double --input x=x.npy --dim rows=5", "has shape (2, 3)"),
        ("run m.py:pixels --input tiny.toml", "not a picture"),
    ],
)
def test_bad_input_is_a_message_and_status_2(tilesim, line, message):
    np.save("pickled.npy", np.array([{}]))
    np.save("x.npy", np.ones((2, 3)))
    refused = tilesim(line)
    assert (refused.status, refused.out) == (2, "")
    assert message in refused.err


def test_profile_shows_the_figures_of_the_python_interface(tilesim):
    plan = ts.compile(WORKLOADS["image-pipeline"](1, 16, 16), ts.Target.named("mk2", tiles=8))
    assert json.loads(tilesim(f"profile {SMALL} --json").out) == {
        "format": 1,
        **plan.profile.to_dict(),
    }
    text = tilesim(f"profile {SMALL}").out
    assert f"{plan.profile.cycles:,}" in text
    assert f"{plan.profile.max_tile_bytes:,} B" in text
    assert max(map(len, text.splitlines())) <= 80
    assert tilesim(f"explain {SMALL} image").out == plan.explain("image") + "\n"


def test_profile_says_what_to_fix_first(tilesim):
    graph = WORKLOADS["bert"](sequence=8, layers=5, hidden=64)
    profile = ts.compile(graph, ts.Target.named("mk2", tiles=16)).profile
    text = tilesim("profile bert --dim sequence=8 --dim layers=5 --dim hidden=64 --tiles 16").out
    rows = [line.split() for line in text.splitlines()]
    steps = [step for step in profile.steps if step.op == "matmul"]
    cycles = sum(step.cycles for step in steps)
    copying = sum(step.cycles for step in steps if step.kind == "copy")
    shares = cycles / profile.cycles, copying / cycles, profile.floors.cycles / cycles
    assert ["matmul", "41", f"{cycles:,}", *(f"{share:.1%}" for share in shares)] in rows
    assert "layer*/up" in text and "vertex state" in text
    assert f"Floor: {profile.floors.cycles:,} cycles" in text
    assert f"Floor: {profile.floors.max_tile_bytes:,} B" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_profile_that_does_not_fit_still_writes_everything(tilesim):
    done = tilesim("profile m.py:double --target tiny.toml --json --html p.html --trace t.json")
    assert (done.status, json.loads(done.out)["fits"]) == (1, False)
    assert "<html" in Path("p.html").read_text(encoding="utf-8")
    assert json.loads(Path("t.json").read_text())["traceEvents"]


def test_options_reach_the_plan(tilesim):
    graph, target = WORKLOADS["image-pipeline"](1, 16, 16), ts.Target.named("mk2", tiles=8)
    on_device = ts.compile(graph, target, rearrange="device").profile.cycles
    assert on_device != ts.compile(graph, target).profile.cycles
    for command in ("profile", "run"):
        text = tilesim(f"{command} {SMALL} --rearrange device").out
        assert "rearrange=device" in text and f"{on_device:,}" in text


@pytest.mark.parametrize("command", ["profile", "compare --strategy linear,unwind"])
def test_more_tiles_than_the_chip_has_get_one_note(tilesim, command):
    def notes(flags):
        return tilesim(f"{command} m.py:double {flags}").err.count("no such chip exists")

    assert notes("--target mk1 --tiles 1217") == 1
    assert notes("--target mk1 --tiles 1216") == notes("--target tiny.toml --tiles 1473") == 0


def test_list_names_everything(tilesim):
    text = tilesim("list").out
    assert all(name in text for name in (*WORKLOADS, "batch=8", "search-memory", "popart", "c600"))


def test_help_and_the_plugin_import_nothing_heavy():
    script = (
        "import atexit, sys, tilesim.pytest_plugin, tilesim.cli;"
        "atexit.register(lambda: print({'numpy', 'numba'} & set(sys.modules)));"
        "tilesim.cli.main(['compare', '--help'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split()[-1] == b"set()"


def test_an_ascii_terminal_gets_ascii():
    command = [sys.executable, "-m", "tilesim", "profile", *SMALL.split()]
    text = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert b"###" in text
    assert b"\\u" not in text


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tilesim", "list"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_training_is_an_option_of_every_command(tilesim):
    case = (
        "spline-conv --dim edges=96 --dim in_channels=2 --dim out_channels=2 --tiles 4 --loss mse"
    )
    line = f"compare {case} --strategy unwind --train sgd,adam --micro-batches 2 --recompute --json"
    sgd, adam = tilesim(line).results
    assert (adam["train"], adam["micro_batches"], adam["recompute"]) == ("adam", 2, True)
    assert adam["total_bytes"] > sgd["total_bytes"]
    assert "loss" in tilesim(f"run {case} --train sgd --micro-batches 2").out
    assert tilesim(f"profile {case}").status == 2
