"""Files that are written all at once, and files that change while they are in use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilesim as ts
from tilesim.base import files
from tilesim.lab import parcels
from tilesim.lab.cases import Case
from tilesim.lab.models import resolve_model
from tilesim.lab.sweeps import sweep

KILLED = """
import os, sys
from tilesim.base import files
files._OPEN_FILES = sys.argv[2]
with files.writing(sys.argv[1]) as file:
    file.write(b"half")
    os._exit(9)
"""


def killed_while_writing(path, open_files):
    path.write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, path, open_files]).returncode == 9
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
def test_a_killed_write_leaves_nothing(tmp_path):
    killed_while_writing(tmp_path / "model", files._OPEN_FILES)
    assert os.listdir(tmp_path) == ["model"]


def test_the_next_write_removes_a_named_draft_unless_it_is_in_use(tmp_path, monkeypatch):
    killed_while_writing(tmp_path / "model", "")
    assert len(os.listdir(tmp_path)) == 2
    kept, old = ".tilesim-elsewhere-1-a.tmp", ".tilesim-elsewhere-1-b.tmp"
    for name in (kept, old, ".mine.tmp"):
        (tmp_path / name).touch()
    for name in (old, ".mine.tmp"):
        os.utime(tmp_path / name, (0, 0))
    monkeypatch.setattr(files, "_OPEN_FILES", "")
    with files.writing(tmp_path / "outer"), files.writing(tmp_path / "inner"):
        pass
    assert set(os.listdir(tmp_path)) == {"model", "outer", "inner", kept, ".mine.tmp"}


def export(path, size):
    g = ts.Graph()
    g.output("y", g.input("x", (size,), "float32"))
    ts.save(g, path)
    return Case(str(path), {}, "mk2", 2, "unwind")


def test_a_sweep_stops_when_its_model_is_exported_again(tmp_path):
    path = tmp_path / "model.onnx"
    done = sweep([export(path, 4)] * 3, on_progress=lambda done, _: done and export(path, 8))
    assert (len(done.rows), done.interrupted) == (1, True)
    assert "model.onnx has changed since the sweep began" in str(done.error)


def test_a_model_is_not_built_from_two_exports(tmp_path):
    model = resolve_model(export(tmp_path / "model.onnx", 4).model)
    assert model.build({}).inputs["x"].shape == (4,)
    export(tmp_path / "model.onnx", 8)
    with pytest.raises(ts.Error, match="has changed since the command began"):
        model.build({})


def test_a_parcel_is_not_packed_from_two_exports(tmp_path, monkeypatch):
    case = export(tmp_path / "model.onnx", 4)
    monkeypatch.setattr(parcels, "_companions", lambda path: export(Path(path), 8) and {})
    with pytest.raises(ts.Error, match="has changed since the sweep began"):
        parcels.pack([case])
