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


def run_script():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment.update(NUMBA_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1")
    command = [sys.executable, "-c", SCRIPT]
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is for Linux")
def test_idle_threads_sleep_and_a_forked_pool_runs():
    busy, totals, policy = run_script()
    assert busy < 0.0005
    assert totals == [2.0**20, 2.0**21]
    assert policy is None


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
