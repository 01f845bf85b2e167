"""Numba on one thread, for a while."""

from contextlib import contextmanager

import numba


@contextmanager
def on_one_thread():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(before)
