"""`--chips` on the commands, and in results and baselines."""

import csv
import json
from pathlib import Path

import pytest

import tilesim as ts
from tilesim.base import usercode
from tilesim.cli.chip_tables import picture, show_chips
from tilesim.cli.profile_command import memory_chart
from tilesim.lab.cases import Case
from tilesim.lab.gates import Gate
from tilesim.lab.parcels import pack, packed
from tilesim.program.timeline import Bar, Phase

NET = """
import numpy as np
import tilesim as ts

def net(batch=16):
    g = ts.Graph()
    x = g.input("x", (batch, 128), "float32")
    for layer in range(2):
        with g.scope(f"layer{layer}"):
            x = x @ g.constant(f"w{layer}", np.ones((128, 128), np.float32))
    g.output("y", x)
    return g
"""
PIPELINED = "net.py:net --tiles 4 --micro-batches 8"


@pytest.fixture
def planned(tilesim):
    """What the Python interface makes of `PIPELINED`."""
    Path("net.py").write_text(NET)
    Path("pair.toml").write_text("tiles = 4\nchips = 2\n")
    graph = usercode.load(Path("net.py"), "net")()
    return lambda chips: ts.compile(graph, ts.Target(tiles=4, chips=chips), micro_batches=8)


@pytest.mark.parametrize("command", ["profile", "run", "explain"])
def test_chips_reach_the_plan_and_unused_ones_are_noted(tilesim, planned, command):
    done = tilesim(f"{command} {PIPELINED} --chips 6")
    assert f"{planned(6).profile.cycles:,}" in done.out
    assert "note: Chips 2 to 5 are unused." in done.err
    assert "unused" not in tilesim(f"{command} {PIPELINED} --chips 2").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profile m.py:quits --chips 65", "'chips' must be at most 64"),
        ("compare m.py:quits --chips 2,0", "'chips' must be at least 1"),
        ("compare m.py:quits --chips two", "--chips takes whole numbers"),
    ],
)
def test_a_bad_count_is_refused_before_the_model_is_built(tilesim, line, message):
    refused = tilesim(line)
    assert refused.status == 2 and message in refused.err


def test_an_imagined_chip_points_to_real_ones(tilesim):
    assert "--chips 3" in tilesim("explain m.py:double --tiles 2945").err


def test_compare_has_a_row_for_each_count(tilesim, planned):
    line = f"compare {PIPELINED} --chips 1,2,3 --strategy unwind"
    profiles = [planned(chips).profile for chips in (1, 2, 3)]
    text = tilesim(f"{line} --csv c.csv").out
    assert [row.split()[:3] for row in text.splitlines()[3:6]] == [
        [str(chips), "unwind", f"{each.cycles:,}"] for chips, each in enumerate(profiles, 1)
    ]
    assert "unwind at chips=3: Chip 2 is unused." in text and "winner" not in text
    rows = list(csv.DictReader(Path("c.csv").read_text().splitlines()))
    assert [row["chips"] for row in rows] == ["1", "2", "3"]
    assert [float(row["items_per_second"]) for row in rows] == pytest.approx(
        [16 * 8 / each.total_seconds for each in profiles]
    )


def test_a_target_files_own_chips_hold_unless_they_are_replaced(tilesim, planned):
    line = "compare net.py:net --target pair.toml --strategy unwind --json"
    assert [tilesim(line + more).results[0]["chips"] for more in ("", " --chips 1")] == [2, 1]
    assert "2 chips of 4 tiles" in tilesim("profile net.py:net --target pair.toml").out


def test_a_baseline_keeps_its_chips_and_tells_older_readers(tilesim, planned):
    line = "compare net.py:net --tiles 4 --strategy unwind --json --chips"
    assert json.loads(tilesim(f"{line} 1").out)["options"] == []
    document = json.loads(tilesim(f"{line} 1,2").out)
    assert (document["format"], document["options"]) == (2, ["chips"])

    text = tilesim(f"{line} 2 --micro-batches 8").out
    Path("b.json").write_text(text)
    assert tilesim("check b.json --tolerance 0").status == 0
    tilesim("check b.json --update")
    assert Path("b.json").read_text() == text
    Path("b.json").write_text(text.replace('"chips": 2', '"chips": 1'))
    assert tilesim("check b.json").status == 1
    Path("b.json").write_text(text.replace('"chips": 2', '"chips": 65'))
    assert "result 1: 'chips' must be at most 64" in tilesim("check b.json").err


def test_the_largest_size_is_found_on_all_the_chips(tilesim):
    Path("net.py").write_text(
        NET.replace("batch=16", "layers=1, batch=1").replace("(2)", "(layers)")
    )
    Path("one.toml").write_text("tiles = 1\nbytes_per_tile = 100_000\n")  # for one 64 kB weight
    (result,) = tilesim(
        "fit net.py:net --target one.toml --chips 2 --largest layers --json"
    ).results
    assert (result["dims"]["layers"], result["chips"]) == (2, 2)


def test_a_parcel_plans_on_the_cases_chips(planned):
    plan = planned(2)
    case = Case("net.py:net", {}, "mk2", 4, "unwind", plan.options, chips=2)
    assert pack([case]).evaluate(packed(case))["cycles"] == plan.profile.cycles


def test_a_gate_says_that_the_chips_have_changed(planned):
    path = Path("gate.json")
    assert Gate(path, update=True).complaint(planned(2), None, 1) is None
    assert Gate(path, update=False).complaint(planned(2), None, 1) is None
    complaint = Gate(path, update=False).complaint(planned(1), None, 1)
    assert "recorded with chips=2, and now has 1" in complaint


def test_the_profile_shows_each_chip_and_all_their_work(tilesim, planned):
    profile, text = planned(3).profile, tilesim(f"profile {PIPELINED} --chips 3").out
    rows = [line.split() for line in text.splitlines()]
    crossing = f"{8 * 16 * 128 * 4:,}"
    for chip, traffic in enumerate([[crossing, "0"], ["0", crossing]]):
        fullest = max(profile.tile_bytes[4 * chip : 4 * chip + 4])
        own = [step for step in profile.steps if step.chip == chip and step.kind != "link"]
        busy = sum(step.busy_cycles for step in own)
        shares = fullest / 638_976, busy / profile.cycles, 1 - busy / profile.cycles
        full, *times = (f"{share:.1%}" for share in shares)
        assert [str(chip), f"{fullest:,}", full, f"{busy:,}", *times, *traffic] in rows
    assert f"mean {round(sum(profile.tile_bytes) / 12):,} B" in text
    assert "7 full beats" in text
    # The two layers do the same work, though the run mostly waits for only one of them.
    layers = [row for row in rows if row and row[0].startswith("layer") and row[0] != "layer"]
    assert [45 < float(row[3].rstrip("%")) < 55 for row in layers] == [True, True]
    assert max(map(len, text.splitlines())) <= 80


def test_no_column_of_the_memory_chart_mixes_chips():
    *_, bottom, ruler = memory_chart([8] * 100 + [0] * 100 + [8] * 100, " #", chips=3)
    assert bottom.endswith("|" + "#" * 18 + " " * 18 + "#" * 18)
    assert ruler.index("chip 1") == bottom.index("|") + 1 + 18
    assert memory_chart([1] * 64, " #", chips=64)[0].count("#") == 64


def test_the_picture_is_to_scale():
    fill = [Bar(0, 100, 0, "forward"), Bar(100, 60, 0, "link", 1), Bar(100, 20, 1, "link", 0)]
    full = [Bar(0, 245, 0, "forward"), Bar(0, 480, 1, "forward")]
    phases = [
        Phase("fill", 160, [(bar, None) for bar in fill]),
        Phase("9 full beats", 480, [(bar, None) for bar in full]),
    ]
    assert picture(phases, [0, 1], " .#")[1:] == [
        f"chip 0 |{'#' * 10:16}|{'#' * 24 + '.':48}|",
        f"chip 1 |{'':16}|{'#' * 48}|",
        f" links |{'#' * 6:>16}|{'':48}|",
    ]


def test_chips_that_only_stream_have_no_picture(capsys):
    g = ts.Graph()
    for chip in range(2):
        with g.options(chip=chip):
            g.output(f"y{chip}", ts.ops.reshape(g.input(f"x{chip}", (4,), "float32"), (2, 2)))
    show_chips(ts.compile(g, ts.Target(tiles=4, chips=2)))
    shown = capsys.readouterr().out
    assert "Each chip works as soon" in shown and "|" not in shown


def test_compare_shows_how_replicas_scale(tilesim):
    model = "mlp-training --dim hidden=32 --tiles 16 --train sgd --loss mse"
    text = tilesim(f"compare {model} --replicas 1,4 --strategy unwind --csv c.csv").out
    one, four = csv.DictReader(Path("c.csv").read_text().splitlines())
    assert (one["chips"], four["chips"]) == ("1", "4")
    share = float(one["total_seconds"]) / float(four["total_seconds"])
    assert share < 0.99 and f"{share:.0%}" in text and "scaling" in text
