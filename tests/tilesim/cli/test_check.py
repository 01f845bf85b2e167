import json
import subprocess
import sys
from pathlib import Path

import pytest

# Its figures are made up: it stands for files that users have committed, and must never change.
FORMAT_1 = Path(__file__).with_name("format-1.json").read_text()
RECORD = "compare image-pipeline --tiles 8 --dim batch=1 --strategy unwind --json"


def test_format_1_is_read_and_updated(tilesim):
    Path("b.json").write_text(FORMAT_1)
    drifted = tilesim("check b.json")
    assert drifted.status == 1
    assert "relu 'gone'" in drifted.out
    assert [tilesim(f"check b.json {option}").status for option in ("--update", "")] == [0, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_fresh_baseline_passes_and_an_update_changes_nothing(tilesim, encoding):
    text = tilesim(RECORD).out
    Path("b.json").write_text(text, encoding, newline="\r\n")
    assert tilesim("check b.json --tolerance 0").status == 0
    tilesim("check b.json --update")
    assert Path("b.json").read_bytes() == text.encode()


def test_a_slower_strategy_fails_and_names_the_op(tilesim):
    Path("b.json").write_text(tilesim(RECORD).out.replace("unwind", "linear"))
    drifted = tilesim("check b.json")
    assert drifted.status == 1
    assert "normalize_image" in drifted.out


def test_the_ops_add_up_to_the_totals(tilesim):
    (result,) = tilesim("compare remap-training --tiles 8 --strategy linear --json").results
    for name in ("cycles", "exchange_bytes", "total_bytes", "max_tile_bytes"):
        assert sum(share.get(name, 0) for share in result["ops"].values()) == result[name]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (FORMAT_1[:200], "cut short"),
        ("[]", "must be an object"),
        ('{"format": 1, "results": []}', "no results"),
        (FORMAT_1.replace('"format": 1', '"format": 2'), "upgrade"),
        (FORMAT_1.replace(": 7", ": NaN"), "NaN"),
        (FORMAT_1.replace(": 7", ': "7"'), "whole number"),
        (FORMAT_1.replace("true", "1"), "true or false"),
        (FORMAT_1.replace('"fits"', '"error"'), "failed case"),
        (FORMAT_1.replace("unwind", "rewind"), "unknown strategy"),
        (FORMAT_1.replace("image-pipeline", "gone.py:f"), "baseline's folder"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_baseline_is_refused_and_left_alone(tilesim, text, message):
    Path("b.json").write_text(text)
    refused = tilesim("check b.json --update")
    assert (refused.status, Path("b.json").read_text()) == (2, text)
    assert message in refused.err


def test_paths_start_from_the_file_that_output_is_sent_to(tilesim, monkeypatch):
    Path("sub").mkdir()
    line = "-m tilesim compare m.py:double --target tiny.toml --strategy linear --json"
    with open("sub/b.json", "w") as file:
        subprocess.run([sys.executable, *line.split()], stdout=file, check=True)
    (result,) = json.loads(Path("sub/b.json").read_text())["results"]
    assert (result["model"], result["target"]) == ("../m.py:double", "../tiny.toml")
    assert tilesim("check sub/b.json").status == 0
    monkeypatch.chdir("sub")
    assert tilesim("check b.json").status == 0
