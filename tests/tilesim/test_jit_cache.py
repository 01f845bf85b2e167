"""Compiled code is kept in the user's cache folder, and a bad cache costs only time."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tilesim
from tilesim.cli import second_core
from tilesim.hardware.copy_costs import _add_up
from tilesim.jit.cache import source_stamp
from tilesim.jit.dispatchers import cached
from tilesim.layouts.loops import _nest
from tilesim.layouts.overlap import _restrict
from tilesim.program.free_lists import _give_back, _take
from tilesim.program.repack import _rise
from tilesim.program.warm_up import warm_up
from tilesim.workloads import WORKLOADS

COUNT_ELEMENTS = "from tilesim.layouts import blocked; print(blocked((6,), (2,)).elements)"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is for Linux")


def twice(x):
    return 2 * x


def count_elements(cache_home, **settings):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache_home), **settings}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-c", COUNT_ELEMENTS]
    return int(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


@on_linux
def test_the_cache_is_in_the_users_folder_and_mends_itself(tmp_path):
    beside_the_package = set(Path(tilesim.layouts.__file__).parent.rglob("*.nb?"))
    assert count_elements(tmp_path) == 6
    assert set(Path(tilesim.layouts.__file__).parent.rglob("*.nb?")) == beside_the_package
    files = list((tmp_path / "tilesim").rglob("*.nb?"))
    assert files
    for file in files:
        with file.open("r+b") as opened:  # a lost sector, within the machine code
            opened.seek(512)
            opened.write(bytes(512))
    assert count_elements(tmp_path) == 6
    assert all(any(file.read_bytes()[512:1024]) for file in files)
    assert count_elements(tmp_path, NUMBA_CPU_NAME="generic") == 6
    assert len(list((tmp_path / "tilesim").rglob("*.nb?"))) == 2 * len(files), "CPUs share a file"


def test_no_damaged_file_is_loaded_and_a_whole_one_is(tmp_path, monkeypatch):
    def misses(value):
        doubled = cached(twice)
        assert doubled(value) == 2 * value
        return sum(doubled.stats.cache_misses.values())

    monkeypatch.setattr("tilesim.jit.cache.cache_folder", lambda _: tmp_path)
    assert misses(3) == 1
    (file,) = tmp_path.rglob("*.nbc")
    assert [misses(3), misses(0.25), misses(0.25)] == [0, 1, 0]
    (other,) = set(tmp_path.rglob("*.nbc")) - {file}
    whole = file.read_bytes()
    flipped = whole[:700] + bytes([whole[700] ^ 1]) + whole[701:]
    for damaged in (b"", whole[:-1], whole + b"\0", flipped, other.read_bytes()):
        file.write_bytes(damaged)
        assert [misses(3), misses(3)] == [1, 0]
    file.unlink()
    file.mkdir()
    assert misses(3) == 1


@on_linux
def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert count_elements(tmp_path / "file") == 6


def test_a_change_to_a_callee_in_any_folder_makes_code_stale(tmp_path, monkeypatch):
    def stamp(install, **changed):
        sources = {
            "caller": ("upper", "from tilesim.upper import (\n    middle,\n)"),
            "middle": ("upper", "from tilesim.lower.callee import SIZE"),
            "callee": ("lower", "SIZE = 1"),
            "other": ("lower", ""),
        }
        for name, (package, text) in sources.items():
            folder = tmp_path / install / package
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.py").write_text(changed.get(name, text))
            loaded = SimpleNamespace(__path__=[str(folder)])
            monkeypatch.setitem(sys.modules, f"tilesim.{package}", loaded)
        return source_stamp(tmp_path / install / "upper" / "caller.py")

    assert stamp("a") == stamp("b", other="x = 1") != stamp("c", callee="SIZE = 2")


def test_the_helper_of_a_first_use_compiles_the_very_signatures_that_planning_needs():
    tilesim.compile(WORKLOADS["image-pipeline"](), strategy="search")
    loops = _nest, _add_up, _restrict, _take, _give_back, _rise
    planned = [list(each.signatures) for each in loops]
    warm_up()
    assert all(planned)
    assert [each.signatures for each in loops] == planned
    # Only `_nest` has more than one: a signature for each number of tables.
    assert [len(each) for each in planned[1:]] == [1] * len(planned[1:])
    assert len({len(tables) for tables, *_ in _nest.signatures}) == len(_nest.signatures)


def test_the_helper_starts_only_on_a_first_use_and_ends_with_the_command(tmp_path, monkeypatch):
    helpers, start = [], second_core._started_helper

    def recorded():
        helpers.append(start())
        return helpers[-1]

    monkeypatch.setattr(second_core, "_started_helper", recorded)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with second_core.helped_by_a_second_core():
        assert [each.poll() for each in helpers] == [None]
    assert helpers[0].poll() is not None
    (tmp_path / "tilesim").mkdir(exist_ok=True)
    with second_core.helped_by_a_second_core():
        assert len(helpers) == 1
