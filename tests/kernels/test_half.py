"""Conversions between half and float, with the CPU's instructions and without."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.support.running import evaluate
from tilesim import ops

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


def assert_cast_is_numpys(values, dtype):
    found = evaluate(lambda x: ops.cast(x, dtype), values, tiles=8)
    with np.errstate(all="ignore"):
        expected = values.astype(dtype)
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(found), is_nan)
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()


def test_every_half_widens_exactly():
    assert_cast_is_numpys(EVERY_HALF, "float32")


def test_floats_round_to_the_nearest_even_half():
    steps = np.append(EVERY_HALF[:0x7C00].astype(np.float32), np.float32(2**16))
    ties = (steps[:-1] + steps[1:]) / 2
    beside = [np.nextafter(ties, np.float32(toward)) for toward in (0, np.inf)]
    extremes = np.array([1e-45, 1e-30, 1e5, 3e38, np.inf, np.nan], np.float32)
    values = np.concatenate([steps, ties, *beside, extremes])
    assert_cast_is_numpys(np.concatenate([values, -values]), "float16")


def test_two_threads_convert_on_a_generic_cpu_under_the_workqueue_layer():
    settings = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_THREADING_LAYER": "workqueue",
        "NUMBA_NUM_THREADS": "2",
    }
    child = subprocess.run(
        [sys.executable, "-m", "tests.kernels.test_half"],
        cwd=Path(__file__).parents[2],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert (child.returncode, child.stdout) == (0, "workqueue\n"), child.stderr


if __name__ == "__main__":
    import numba

    checks = [test_every_half_widens_exactly, test_floats_round_to_the_nearest_even_half] * 8
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda check: check(), checks))
    print(numba.threading_layer())
