import json
import subprocess
import sys
from pathlib import Path

import pytest

from tilesim.base import catalog

# Its figures are made up: it stands for files that users have committed, and must never change.
FORMAT_1 = Path(__file__).with_name("format-1.json").read_text()
FORMAT_2 = Path(__file__).with_name("format-2.json").read_text()
RECORD = "compare image-pipeline --tiles 8 --dim batch=1 --strategy unwind --json"


def test_format_1_is_read_and_updated(tilesim):
    Path("b.json").write_text(FORMAT_1)
    drifted = tilesim("check b.json")
    assert drifted.status == 1
    assert "relu 'gone'" in drifted.out
    assert drifted.out.startswith(
        "tilesim changed, not your model: the baseline is from revision 1"
    )
    assert [tilesim(f"check b.json {option}").status for option in ("--update", "")] == [0, 0]
    assert json.loads(Path("b.json").read_text())["format"] == 2


def test_format_2_is_planned_at_its_options_and_keeps_them(tilesim):
    Path("b.json").write_text(FORMAT_2)
    assert "precision=half memory_proportion=0.25" in tilesim("check b.json --update").out
    line = "compare attention --tiles 8 --dim sequence=8 --dim batch=1 --dim heads=2"
    line += " --dim head_size=8 --strategy unwind --json"
    halved = tilesim(f"{line} --precision half --memory-proportion 0.25")
    assert Path("b.json").read_text() == halved.out
    plain = tilesim(line)
    assert plain.out.startswith('{\n  "format": 2,\n  "options": [],')
    assert halved.results[0]["total_bytes"] < plain.results[0]["total_bytes"]


@pytest.mark.parametrize(
    ("ours", "first_words", "advice"),
    [
        (3, "tilesim changed, not your model", "tilesim check b.json --update"),
        (2, "attention (", ""),
        (1, "tilesim is older than the baseline", "Upgrade tilesim"),
    ],
)
def test_a_drift_from_another_cost_model_says_so_first(
    tilesim, monkeypatch, ours, first_words, advice
):
    monkeypatch.setattr(catalog, "COST_REVISION", ours)
    Path("b.json").write_text(FORMAT_2)
    drifted = tilesim("check b.json")
    assert drifted.status == 1 and drifted.out.startswith(first_words)
    assert advice in drifted.out.splitlines()[1]


def test_another_cost_model_is_no_failure_without_a_drift(tilesim, monkeypatch):
    Path("b.json").write_text(tilesim(RECORD).out)
    monkeypatch.setattr(catalog, "COST_REVISION", catalog.COST_REVISION + 1)
    assert tilesim("check b.json")[:2] == (0, "1 case within 1% of b.json.\n")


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
        (FORMAT_1.replace('"format": 1', '"format": 3'), "upgrade"),
        (FORMAT_2.replace('["precision"', '["flavour"'), "unknown option 'flavour'"),
        (FORMAT_2.replace('"half"', '"double"'), "'model' or 'half'"),
        (FORMAT_2.replace("0.25", '"0.25"'), "above 0 and at most 1"),
        (FORMAT_2.replace('"cost_revision": 2', '"cost_revision": null'), "whole number"),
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
