"""What can be checked without a browser."""

import html
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tilesim as ts
from tests.support.networks import resnet50
from tilesim.reports import compare_html, profile_html, profile_page


def data_of(page):
    return json.loads(re.search('id="data">(.*?)</script>', page)[1])


def test_the_charts_add_up_to_the_profile(plan):
    profile, figures = plan.profile, data_of(profile_html(plan, "t"))["figures"]
    (memory,) = figures["memory"]
    assert np.sum([kind["y"][1:-1] for kind in memory["data"]], 0).tolist() == profile.tile_bytes
    assert memory["layout"]["shapes"][0]["y0"] == plan.target.bytes_per_tile
    phases = [profile.compute_cycles, profile.exchange_cycles, profile.sync_cycles]
    for figure in figures["timeline"] + figures["ops"]:
        assert [sum(filter(None, trace["x"])) for trace in figure["data"]] == phases
    assert np.sum(figures["exchange"][0]["data"][0]["customdata"]) == profile.exchange_bytes


def test_only_a_plan_that_does_not_fit_says_so(plan, misfit):
    for show in (lambda each: profile_html(each, "t"), ts.Plan._repr_html_):
        assert misfit.profile.memory.overflow() in html.unescape(show(misfit))
        assert "does not fit" not in show(plan)


def test_a_notebook_shows_a_table_a_picture_and_names_as_text(plan, awkward):
    shown = plan._repr_html_()
    assert "<table" in shown and "<svg" in shown and f"{plan.profile.cycles:,}" in shown
    assert "<b>" not in shown and "<script" not in shown and awkward in html.unescape(shown)


@pytest.mark.parametrize(
    ("shape", "tiles"), [((), 1), ((0, 3), 4), ((2**20, 2**20), 1), ((2**20, 2**20), 65_536)]
)
def test_extreme_plans_give_small_reports(shape, tiles):
    g = ts.Graph()
    g.output("y", ts.ops.relu(g.input("x", shape, "float32")))
    plan = ts.compile(g, ts.Target(tiles=tiles))
    page = profile_html(plan, "undecodable \udcff")
    assert [tensor["name"] for tensor in data_of(page)["tensors"]] == [t.name for t in plan.tensors]
    assert len(page.encode()) < 10e6 and len(plan._repr_html_()) < 20e3


def test_the_report_of_resnet50_is_under_10_mb():
    assert len(profile_html(ts.compile(ts.load(resnet50())), "ResNet-50").encode()) < 10e6


def test_too_many_tensors_are_cut_to_those_that_are_copied(plan, awkward, monkeypatch):
    monkeypatch.setattr(profile_page, "MOST_TENSORS", 3)
    page = profile_html(plan, "t")
    names = [tensor["name"] for tensor in data_of(page)["tensors"]]
    assert len(names) == 3 and awkward in names and "Of 4 tensors, the 3" in page


def test_winners_have_the_fewest_cycles_among_those_that_fit(results):
    assert re.findall(r'<tr class="(\w+)">', compare_html(results)) == [
        *("fits", "winner", "misfit", "failed"),
        *("winner", "fits", "winner"),
        "failed",
    ]


def test_a_sweep_is_one_table_with_rates_and_no_lone_winner(swept):
    page = compare_html(swept)
    assert re.findall(r'<tr class="(\w+)">', page) == ["fits", "misfit"]
    table = page[page.index("<table>") : page.index("</table>")]
    assert all(f">{cell}<" in table for cell in ("batch", "1 ms", "2,000", "8,000"))


@pytest.mark.parametrize("most_repeats", [0, 1000])
def test_the_timeline_of_a_loop_adds_up_and_says_if_it_is_merged(
    looping, monkeypatch, most_repeats
):
    monkeypatch.setattr(profile_page, "MOST_REPEATS", most_repeats)
    page = profile_html(looping, "t")
    lanes = data_of(page)["figures"]["timeline"][0]["data"]
    assert sum(sum(lane["x"]) for lane in lanes) == looping.profile.cycles
    is_merged = any("3 times" in text.replace("<br>", "") for text in lanes[0]["hovertext"])
    assert is_merged == ("too long to draw" in page) == (most_repeats == 0)


def test_a_sweep_may_be_empty_or_all_failures(results):
    assert "There are no results." in compare_html([])
    assert "no target" in compare_html(results[-1:])


@pytest.mark.parametrize(("module", "slow"), [("reports", "plotly"), ("compiler.plan", "jinja2")])
def test_only_a_page_pays_for_its_libraries(module, slow):
    code = f"import sys, tilesim.{module}; sys.exit({slow!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
