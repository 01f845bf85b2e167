"""tilesim's own route through Numba gives Python's answers, and lets Ctrl-C through."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from numba.core import event

from tilesim.jit import dispatchers


@dispatchers.helper
def scaled(number, factor=3):
    return number * factor


def shuffle(table, floats, small):
    for i in range(-2, 2):
        table[i, -1, i + 1] = scaled(table[-1 - i, i, 2]) + scaled(factor=i, number=5)
        floats[i] = table[i, 0, -3]
        small[1, i] = table[0][i, i] > 9


def fresh(function):
    dispatcher = dispatchers.jit(function)
    dispatcher._cache.disable()
    return dispatcher


def test_indexing_and_helpers_do_as_python_does():
    def arrays():
        return np.arange(24).reshape(3, 2, 4), np.zeros(5, np.float32), np.zeros((2, 4), np.uint8)

    found, expected = arrays(), arrays()
    fresh(shuffle)(*found)
    shuffle(*expected)
    np.testing.assert_equal(found, expected)


def test_ctrl_c_inside_a_finaliser_ends_a_compile():
    class Interrupting:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Listener(event.Listener):
        def on_start(self, started):
            Interrupting()

        def on_end(self, ended):
            pass

    doubled = fresh(lambda number: 2 * number)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with event.install_listener("numba:compile", Listener()), pytest.raises(KeyboardInterrupt):
            doubled(4)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert doubled(4) == 8


def test_disabling_the_jit_is_refused_by_name():
    command = [sys.executable, "-m", "tilesim", "compare", "image-pipeline"]
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    refused = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: ") and "unset NUMBA_DISABLE_JIT" in refused.stderr
