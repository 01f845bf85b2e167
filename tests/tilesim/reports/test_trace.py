import itertools
import json

import pytest

from tilesim.reports import chrome_trace, trace


@pytest.fixture
def events(plan):
    return json.loads(json.dumps(chrome_trace(plan), allow_nan=False))["traceEvents"]


def test_each_track_adds_up_to_the_profile(plan, events):
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    cycles = {
        name: sum(e["dur"] for e in events if e["ph"] == "X" and e["tid"] == thread)
        * (1000 * plan.target.clock_ghz)
        for name, thread in tracks.items()
    }
    profile = plan.profile
    assert cycles == pytest.approx(
        {
            "Compute": profile.compute_cycles,
            "Exchange": profile.exchange_cycles,
            "Sync": profile.sync_cycles,
            "Host streams": profile.host_cycles,
        },
        rel=0.01,  # each end is rounded to a nanosecond
    )


def test_events_follow_one_another_in_whole_nanoseconds(events):
    times = [(round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in events if e["ph"] == "X"]
    gaps = {after - start - length for (start, length), (after, _) in itertools.pairwise(times)}
    assert gaps and gaps <= {0, 1}


def test_the_counter_is_the_sum_of_the_live_variables(plan, events):
    memory = plan.profile.memory
    assert all(step.times == 1 for step in plan.profile.steps)
    assert [sum(e["args"].values()) for e in events if e["ph"] == "C"] == [
        sum(variable.bytes for variable in memory.live(step.index)) for step in plan.profile.steps
    ]


def test_a_loop_is_drawn_iteration_by_iteration_unless_it_is_too_long(looping, monkeypatch):
    def work():
        events = [e for e in chrome_trace(looping)["traceEvents"] if e.get("cat") == "compute"]
        assert sum(e["args"]["cycles"] for e in events) == looping.profile.compute_cycles
        return [e for e in events if e["name"].startswith("softmax")]

    unrolled = work()
    monkeypatch.setattr(trace, "MOST_REPEATS", 0)
    merged = work()
    assert len(merged) > 1
    assert [e["args"]["step"] for e in unrolled] == 3 * [e["args"]["step"] for e in merged]
    assert all(e["name"].endswith(f"({e['args']['part']}), 3 times") for e in merged)
    assert {e["args"]["scope"] for e in unrolled} == {"loop"}
