"""The host's threads sleep while idle, and a forked child does without them."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, multiprocessing, os, time
import numpy as np
import tilesim as ts

g = ts.Graph()
x = g.input("x", (512, 1024), "float32")
g.output("y", x + x)
plan = ts.compile(g, ts.Target.named("mk1", tiles=16))
data = np.ones((512, 1024), np.float32)

def total(value):
    return float(plan.run({"x": data * value})["y"].sum())

def others_busy_while_idle():
    total(1)
    before = time.process_time() - time.thread_time()
    time.sleep(0.02)
    return time.process_time() - time.thread_time() - before

busy = min(others_busy_while_idle() for _ in range(3))
with multiprocessing.get_context("fork").Pool(2) as pool:
    totals = pool.map_async(total, [1, 2]).get(60)
print(json.dumps([busy, totals, os.environ.get("OMP_WAIT_POLICY")]))
"""
# Each step reads what other tiles have just written, and the gather then refuses two indices.
CROWDED = """
import json
import numpy as np
import tilesim as ts

g, chip = ts.Graph(), ts.Target.named("mk1", tiles=64)
x = g.input("x", (512, 512), "float32")
for _ in range(12):
    x = x + ts.ops.transpose(x, (1, 0))[::-1]
g.output("y", ts.ops.gather(x, g.input("rows", (512,), "int32")))
plan = ts.compile(g, chip, "linear")

rng, are_right, refusals = np.random.default_rng(0), [], set()
for _ in range(20):
    expected = data = rng.random((512, 512), np.float32)
    for _ in range(12):
        expected = expected + expected.T[::-1]
    rows = rng.permutation(512).astype(np.int32)
    are_right.append(np.array_equal(plan.run({"x": data, "rows": rows})["y"], expected[rows]))
    rows[[7, 500]] = 600
    try:
        plan.run({"x": data, "rows": rows})
    except ts.Error as refusal:
        refusals.add(str(refusal))
print(json.dumps([are_right, list(refusals)]))
"""


def run_script(script=SCRIPT, threads=2):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment.update(NUMBA_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1")
    command = [sys.executable, "-c", script]
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is for Linux")
def test_idle_threads_sleep_and_a_forked_pool_runs():
    busy, totals, policy = run_script()
    assert busy < 0.0005
    assert totals == [2.0**20, 2.0**21]
    assert policy is None


def test_many_threads_keep_the_order_of_the_phases():
    are_right, (refusal,) = run_script(CROWDED, threads=16)
    assert are_right == [True] * 20
    assert "holds 600 at [7]" in refusal


@pytest.mark.parametrize(("own", "seen"), [(None, "passive"), ("active", "active")])
def test_a_users_own_wait_policy_is_left_alone(monkeypatch, own, seen):
    from tilesim.kernels import threads

    policies = []
    environment = {"OMP_WAIT_POLICY": own} if own else {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr("numba.get_num_threads", lambda: policies.extend(environment.values()))
    threads._start_pool.__wrapped__()
    assert policies == [seen]
    assert environment.get("OMP_WAIT_POLICY") == own
