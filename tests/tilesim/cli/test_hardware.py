import csv
import json
from pathlib import Path

import pytest

import tilesim as ts
from tilesim.lab.target_keys import changed_target
from tilesim.workloads import WORKLOADS

DIMS = {"sequence": 16, "heads": 2, "head_size": 16}
MODEL = "attention --tiles 8 --strategy unwind " + " ".join(
    f"--dim {k}={n}" for k, n in DIMS.items()
)
WIDE = """
import numpy as np, tilesim as ts

def wide(spare=1):
    g = ts.Graph()
    x = g.input("x", (1024, 256), "float32")
    g.output("y", x @ g.constant("w", np.ones((256, 512), "f")))
    g.output("other", g.input("other", (8, spare), "uint8"))
    return g
"""


def cycles_on(**keys):
    target = ts.Target.named("mk2", **{"tiles": 8, **keys})
    return ts.compile(WORKLOADS["attention"](**DIMS), target).profile.cycles


def test_a_sweep_of_keys_is_one_table_one_csv_and_one_page(tilesim):
    keys = "--set exchange_bytes_per_cycle=2,16 --set sync_cycles=0,500"
    done = tilesim(f"compare {MODEL} {keys} --csv s.csv --html s.html")
    assert done.out.count("strategy") == 1 and "keeps its ratio" in done.err
    rows = list(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert len(rows) == 4
    for row in rows:
        rate, sync = int(row["set_exchange_bytes_per_cycle"]), int(row["set_sync_cycles"])
        rates = {"exchange_bytes_per_cycle": rate, "shared_exchange_bytes_per_cycle": 2 * rate}
        assert int(row["cycles"]) == cycles_on(sync_cycles=sync, **rates)
    assert "across sync_cycles" in Path("s.html").read_text()


def test_keys_that_go_together_keep_their_ratio_unless_both_are_set():
    assert changed_target("mk2", None, None, {"half_macs": 8}).half_partial_macs == 16
    assert changed_target("mk1", None, None, {"half_macs": 8}).half_partial_macs == 8
    both = {"half_macs": 8, "half_partial_macs": 9}
    assert changed_target("mk2", None, None, both).half_partial_macs == 9


def test_a_baseline_keeps_its_keys(tilesim):
    text = tilesim(f"compare {MODEL} --set launch_cycles=900 --json").out
    assert json.loads(text)["options"] == ["set"]
    Path("b.json").write_text(text)
    assert tilesim("check b.json --update --tolerance 0").out.startswith("1 case within")
    assert Path("b.json").read_text() == text
    Path("b.json").write_text(text.replace("launch_cycles", "lunch_cycles"))
    assert "did you mean 'launch_cycles'" in tilesim("check b.json").err


def test_one_plan_takes_keys_too(tilesim):
    shown = tilesim(f"profile {MODEL.replace('--tiles 8', '--set tiles=4')} --set workers=3 --json")
    assert json.loads(shown.out)["cycles"] == cycles_on(tiles=4, workers=3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare --set sink_cycles=1", "did you mean 'sync_cycles'"),
        ("compare --set colour=1", "link_sync_cycles"),
        ("compare --set workers=6,0", "at least 1"),
        ("compare --set workers=1.5", "whole number"),
        ("compare --set clock_ghz=1e9", "between 0.001 and 1,000,000"),
        ("compare --set clock_ghz=nan", "takes numbers"),
        ("compare --set bytes_per_tile=100,000", "thousands"),
        ("compare --set workers", "KEY=VALUE"),
        ("compare --set tiles=4", "give one"),
        ("bottleneck --set workers=1,2", "only compare"),
    ],
)
def test_a_bad_key_or_value_is_refused(tilesim, line, message):
    refused = tilesim(f"{line} {MODEL}")
    assert refused.status == 2 and message in refused.err


def test_a_row_that_does_not_fit_names_a_proportion_that_does(tilesim):
    Path("w.py").write_text(WIDE)
    line = "compare w.py:wide --tiles 32 --strategy linear"
    (roomy,) = tilesim(f"{line} --memory-proportion 1 --json").results
    line += f" --dim spare={4 * (roomy['bytes_per_tile'] - roomy['max_tile_bytes'] + 1000)}"
    (result,) = tilesim(f"{line} --memory-proportion 1 --json").results
    lower = result["fits_at_proportion"]
    assert not result["fits"]
    assert tilesim(f"{line} --memory-proportion {lower} --json").results[0]["fits"]
    assert f"no fit; fits at {lower}" in tilesim(f"{line} --memory-proportion 1").out


def test_bottleneck_ranks_what_each_resource_is_worth(tilesim):
    first, *others = tilesim(f"bottleneck {MODEL} --set sync_cycles=100000 --json").results
    by_name = {row["resource"]: row for row in others}
    assert first["resource"] == "as it is" and others[0]["resource"] == "syncs"
    assert by_name["syncs"]["cycles"] == cycles_on(sync_cycles=50_000)
    assert by_name["tiles"]["cycles"] == cycles_on(sync_cycles=100_000, tiles=16)
    assert by_name["links"]["speedup"] == by_name["host's line"]["cycles_speedup"] == 1
    slow_host = tilesim(f"bottleneck {MODEL} --set host_gb_per_second=0.01")
    assert "with its streams gains most from: host's line" in slow_host.out
