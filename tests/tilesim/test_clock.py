"""The one clock: chips that overlap, the host's line, and IO tiles."""

import itertools

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import ops
from tilesim.display.studies import items_per_second
from tilesim.lab.figures import totals
from tilesim.reports import chrome_trace, profile_html


def chips(count=1, tiles=8, **keys):
    return ts.Target.named("mk2", tiles=tiles, chips=count, **keys)


def heavy(x, name):
    return ops.tanh(x @ x.graph.constant(name, np.eye(128, dtype=np.float32)))


def branches(chip_of_second, shares_input):
    """Two heavy branches, which meet on chip 0."""
    g = ts.Graph()
    x = g.input("x", (64, 128), "float32")
    other = x if shares_input else g.input("z", (64, 128), "float32")
    with g.options(chip=0):
        first = heavy(heavy(x, "a"), "b")
    with g.options(chip=chip_of_second):
        second = heavy(heavy(other, "c"), "d")
    with g.options(chip=0):
        g.output("y", first + second)
    return g


@pytest.mark.parametrize("shares_input", [False, True])
def test_chips_with_independent_work_overlap(shares_input):
    alone, plan = (ts.compile(branches(chip, shares_input), chips(2)) for chip in (0, 1))
    profile = plan.profile
    assert profile.cycles < 0.6 * alone.profile.cycles
    assert sum(step.cycles for step in profile.steps) == profile.cycles < profile.busy_cycles
    feeds = {name: np.full(x.shape, 0.5, np.float32) for name, x in plan.inputs.items()}
    for result in (plan.run(feeds), run_on_garbage(plan, feeds)):
        np.testing.assert_allclose(result["y"], 2 * np.tanh(np.tanh(0.5)), rtol=1e-5)


def test_no_chip_and_no_line_does_two_things_at_once_and_a_link_waits_for_both_ends():
    profile = ts.compile(branches(1, False), chips(2)).profile
    spans = {0: [], 1: [], "host": []}
    for step in profile.steps:
        span = step.start, step.start + step.busy_cycles + step.host_cycles
        for used in {step.chip, step.from_chip, *(["host"] if step.host_cycles else [])}:
            spans[used].append(span)
    for own in spans.values():
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(own))
    assert spans[0][-1][1] == round(profile.total_seconds * 1.33e9)


def test_the_search_counts_only_what_the_run_waits_for():
    g = branches(1, False)
    with g.options(chip=1):
        g.output("slow", heavy(heavy(heavy(g.inputs["z"], "e"), "f"), "g"))
    rule, found = (ts.compile(g, chips(2), each) for each in ("unwind", "search"))
    saved = sum(saving.cycles for saving in found.savings)
    assert 0 < saved <= 1.1 * (rule.profile.cycles - found.profile.cycles)


def negation(size):
    g = ts.Graph()
    g.output("y", -g.input("x", (size,), "float32"))
    return g


@pytest.mark.parametrize("micro_batches", [None, 5])
def test_a_chip_waits_for_its_streams(micro_batches):
    plan = ts.compile(negation(8000), chips(), micro_batches=micro_batches)
    profile, count = plan.profile, micro_batches or 1
    assert profile.total_seconds == pytest.approx(profile.seconds + count * 64_000 / 8e9)
    assert [step.start for step in profile.steps] == [0, 5320, 5320 + profile.cycles // count]
    result = {**totals(plan), "dims": {}, "micro_batches": micro_batches}
    assert items_per_second(result) == pytest.approx(count / profile.total_seconds)


def test_the_stages_of_a_pipeline_share_the_hosts_line():
    g = ts.Graph()
    for chip in range(2):
        with g.options(chip=chip):
            g.output(f"y{chip}", -g.input(f"x{chip}", (80_000,), "float32"))
    profile = ts.compile(g, chips(2, 256), micro_batches=10).profile
    line = 10 * 4 * 320_000 / 8e9
    assert line <= profile.total_seconds <= line + profile.seconds


@pytest.mark.parametrize("host_rate", [0.1, 1000])
def test_io_tiles_hide_the_streams_or_the_compute(host_rate):
    target = chips(tiles=40, host_gb_per_second=host_rate)
    plan = ts.compile(negation(3200), target, io_tiles=32)
    profile, on_eight = plan.profile, ts.compile(negation(3200), chips()).profile
    line = profile.host_cycles / 1.33e9
    assert profile.total_seconds == pytest.approx(max(profile.seconds, line))
    assert profile.compute_cycles == on_eight.compute_cycles
    assert profile.cycles == on_eight.cycles + 2 * (90 + 100 + 1600 // 4)
    assert len(profile.tile_bytes) == 40
    assert profile.memory.by_kind["always_live"].tolist() == [0] * 8 + [2 * 400] * 32
    assert plan.run({"x": np.arange(3200)})["y"].tolist() == (-np.arange(3200)).tolist()
    assert "x on the IO tiles" in profile_html(plan, "t") and chrome_trace(plan)["traceEvents"]


def test_streams_that_the_io_tiles_cannot_hold_do_not_fit():
    target = chips(tiles=256, bytes_per_tile=20_000)
    plan = ts.compile(negation(100_000), target, io_tiles=32)
    assert ts.compile(negation(100_000), target).profile.fits
    with pytest.raises(ts.OutOfMemoryError, match="'x on the IO tiles'"):
        plan.run({"x": np.zeros(100_000)})


@pytest.mark.parametrize(("count", "words"), [(33, "even"), (8, "from 32"), (64, "leaves none")])
def test_a_bad_number_of_io_tiles_is_refused(count, words):
    with pytest.raises(ts.Error, match=words):
        ts.compile(negation(8), chips(tiles=64), io_tiles=count)
