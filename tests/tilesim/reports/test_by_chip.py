"""Pages, notebook cells and traces of several chips."""

import itertools
import json
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.tilesim.reports.test_pages import data_of
from tilesim.program import timeline
from tilesim.reports import chrome_trace, compare_html, profile_html

RUNS = [(None, False), (2, False), (8, False), (3, True), (8, True), (2048, True)]


def slices_of(plan):
    """By the names of their process and track, with their ends in nanoseconds."""
    events = json.loads(json.dumps(chrome_trace(plan), allow_nan=False))["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"].endswith("_name")}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            ends = {"start": start, "end": start + round(event["dur"] * 1000)}
            process, thread = event["pid"], event["tid"]
            tracks[names[process, 0], names[process, thread]].append({**event["args"], **ends})
    return tracks


def assert_apart(slices):
    ordered = sorted((each["start"], each["end"]) for each in slices)
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(ordered))


@pytest.mark.parametrize(("micro_batches", "train"), RUNS)
def test_a_trace_lasts_as_long_as_the_run_and_has_all_of_its_work(on_chips, micro_batches, train):
    plan = on_chips(micro_batches, train)
    profile, tracks = plan.profile, slices_of(plan)
    everything = [each for track in tracks.values() for each in track]
    assert max(each["end"] for each in everything) == round(profile.total_seconds * 1e9)
    assert {process for process, _ in tracks} == {"Chip 0", "Chip 1", "Chip 2", "Links"}
    assert {each.get("step") for each in everything} >= {
        x.index for x in profile.steps if x.busy_cycles
    }
    for track in tracks.values():
        assert_apart(track)
    for chip in profile.chips[:3]:
        name = f"Chip {chip.chip}"
        steps = [x for phase in ("Compute", "Exchange", "Sync") for x in tracks[name, phase]]
        assert_apart(steps)
        outside = [x for x in steps if profile.steps[x["step"]].times == 1]
        assert sum(x["cycles"] for x in outside + tracks[name, "Stages"]) == chip.busy_cycles
        if micro_batches != 2048:
            assert sum(x["cycles"] for x in steps) == chip.busy_cycles
    sent = [each for (process, _), track in tracks.items() if process == "Links" for each in track]
    assert sum(each["bytes"] for each in sent) == profile.link_bytes


def test_chips_overlap_in_a_trace_and_wait_for_what_they_are_sent(on_chips):
    tracks = slices_of(on_chips(8))
    stages = [tracks[f"Chip {chip}", "Stages"] for chip in range(3)]
    assert [[each["micro_batch"] for each in stage] for stage in stages] == [list(range(8))] * 3
    assert stages[0][5]["start"] == stages[1][4]["start"] == stages[2][3]["start"]
    for chip in range(2):
        sends = tracks["Links", f"Chip {chip} to chip {chip + 1}"]
        for made, sent, taken in zip(stages[chip], sends, stages[chip + 1], strict=True):
            assert made["end"] <= sent["start"] < sent["end"] <= taken["start"]


def test_a_trace_does_not_grow_with_the_micro_batches(on_chips):
    many, few = (chrome_trace(on_chips(count, True))["traceEvents"] for count in (2048, 8))
    assert len(many) < len(few)
    stages = slices_of(on_chips(2048, True))["Chip 2", "Stages"]
    covered = [x["micro_batch"] + each for x in stages for each in range(x["times"])]
    assert covered == list(range(2048))


def test_each_chip_has_a_counter_of_its_own_variables(on_chips):
    plan = on_chips(None)
    counters = [e for e in chrome_trace(plan)["traceEvents"] if e["ph"] == "C"]
    weights = {(e["pid"], e["args"]["always_live"]) for e in counters}
    assert weights == {(1, 16 * 32 * 4), (2, 32 * 96 * 4), (3, 96 * 16 * 4)}


def busy_by_row(figure):
    rows, busy = figure["layout"]["yaxis"]["ticktext"], Counter()
    for trace in figure["data"]:
        for row, cycles in zip(trace["y"], trace["x"]):
            busy[rows[row]] += cycles
    return busy


def test_the_picture_has_the_full_beats_once_with_their_count(on_chips):
    profile = on_chips(8).profile
    figures = data_of(profile_html(on_chips(8), "t"))["figures"]
    (picture,), (stages,) = figures["pipeline"], figures["timeline"]
    assert picture["layout"]["xaxis"]["ticktext"] == ["fill", "6 full beats", "drain"]
    work = [chip.busy_cycles // 8 for chip in profile.chips[:3]]
    sends = [step.busy_cycles // 8 for step in profile.steps if step.kind == "link"] + [0]
    assert picture["layout"]["xaxis"]["range"][1] == profile.cycles - 5 * (max(work) + max(sends))
    assert [busy_by_row(picture)[f"Chip {chip}"] for chip in range(3)] == [3 * x for x in work]
    assert busy_by_row(stages) == {f"Stage {n}, chip {n}": work[n] + sends[n] for n in range(3)}


def test_a_long_fill_is_sampled_and_says_so(on_chips, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BEATS_DRAWN", 2)
    _, fill, full, _, _ = timeline.phases_of(on_chips(8, True).profile)
    assert (fill.label, full.label) == ("fill, 1 beat in 2", "4 full beats")
    assert {beat.number for _, beat in fill.bars} == {0, 2}


def test_training_goes_forward_and_comes_back_in_the_picture(on_chips):
    (picture,) = data_of(profile_html(on_chips(8, True), "t"))["figures"]["pipeline"]
    rows = {trace["name"]: set(trace["y"]) for trace in picture["data"]}
    assert (rows["Forward"], rows["Forward and backward"], rows["Backward"]) == (
        {0, 1},
        {2},
        {0, 1},
    )


@pytest.mark.parametrize("micro_batches", [None, 8])
def test_the_charts_cover_all_chips(on_chips, micro_batches):
    plan = on_chips(micro_batches)
    profile, page = plan.profile, profile_html(plan, "t")
    figures = data_of(page)["figures"]
    tiles = np.sum([[kind["y"][1:-1] for kind in chip["data"]] for chip in figures["memory"]], 1)
    assert tiles.ravel().tolist() == profile.tile_bytes
    fullest = tiles.max(axis=1)
    assert busy_by_row(figures["chip-memory"][0]) == {f"Chip {n}": fullest[n] for n in range(3)}
    assert np.sum(figures["exchange"][0]["data"][0]["customdata"]) == profile.exchange_bytes
    work = sum(step.busy_cycles for step in profile.steps)
    assert {busy_by_row(each).total() for each in figures["ops"]} == {work}
    assert sum(total.cycles for total in profile.by_op) == profile.cycles
    assert f"{tiles.sum() / (16 * 638_976):.1%} of 10.2 MB" in page
    assert "Chip 3 is unused." in page


def test_one_chip_is_not_spoken_of(plan):
    page = re.sub("<script.*?</script>|<style.*?</style>", "", profile_html(plan, "t"), flags=re.S)
    assert "Chip" not in page + plan._repr_html_()


def test_a_notebook_shows_each_chip_and_the_pipeline(on_chips):
    plan = on_chips(2048, True)
    shown, profile = plan._repr_html_(), plan.profile
    assert "4 chips of 4 tiles" in shown and "2,044 full beats" in shown and len(shown) < 20e3
    for chip in profile.chips[:3]:
        assert re.search(f"Chip {chip.chip}<.*>{chip.busy_cycles / profile.cycles:.1%} busy", shown)


def test_a_comparison_sweeps_across_chips(results):
    page = compare_html([results[0], {**results[0], "chips": 4, "cycles": 90, "unused_chips": [3]}])
    (line,) = data_of(page)["figures"]["across-cycles"][0]["data"]
    assert (line["x"], line["y"]) == ([1, 4], [300, 90])
    assert "<th>chips</th>" in page and "Chip 3 is unused." in page and "Winner" not in page
