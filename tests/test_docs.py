"""The manual's examples run, and print what it says that they print.

A page's `python` blocks run in turn, and a `text` block straight after one is its output.
A `console` block is a `$ tilesim ...` command and its output.
Blocks that use torch are left out where it is not installed.
"""

import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
CONSOLE = re.compile(r"^```console\n\$ tilesim (.*?)\n(.*?)^```", re.S | re.M)


def pages_with(pattern):
    found = [page for page in PAGES if pattern.search(page.read_text(encoding="utf-8"))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def tilesim(arguments, folder=ROOT):
    environment = {**os.environ, "COLUMNS": "100", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "tilesim", *shlex.split(arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)


@pages_with(PYTHON)
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, match in enumerate(PYTHON.finditer(page.read_text(encoding="utf-8"))):
        if "torch" in match[1] and not importlib.util.find_spec("torch"):
            continue
        (script := tmp_path / f"block{number}.py").write_text(match[1], encoding="utf-8")
        names = runpy.run_path(str(script), names)
        printed = capsys.readouterr().out
        assert match[2] is None or lines(printed) == lines(match[2])


@pages_with(CONSOLE)
def test_commands(page):
    for arguments, shown in CONSOLE.findall(page.read_text(encoding="utf-8")):
        done = tilesim(arguments)
        assert done.returncode == 0, done.stderr.decode()
        assert lines(done.stdout.decode()) == lines(shown)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_gate_shows_the_drift_that_its_page_does(tmp_path):
    page = (ROOT / "docs" / "regression-gates.md").read_text(encoding="utf-8")
    source, model = PYTHON.search(page)[1], tmp_path / "model.py"
    record, check = re.findall(r"^tilesim (.*?)(?: > baseline.json)?$", page, re.M)
    model.write_text(source, encoding="utf-8")
    (tmp_path / "baseline.json").write_bytes(tilesim(record, tmp_path).stdout)
    model.write_text(source.replace("relu", "gelu"), encoding="utf-8")
    done = tilesim(check, tmp_path)
    assert done.returncode == 1
    assert lines(done.stdout.decode()) == lines(re.search(r"```text\n(.*?)```", page, re.S)[1])
