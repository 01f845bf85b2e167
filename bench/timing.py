"""Ways to time a function."""

import statistics
import time
import timeit
from contextlib import contextmanager

import numba


def seconds(function, *arguments, repeat=3):
    time.sleep(0.3)  # a peer's threads may still be spinning
    function(*arguments)
    return statistics.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=repeat))


def cpu_timer(function, *arguments, **options):
    """A function that makes the call, and gives its CPU time."""
    timer = timeit.Timer(lambda: function(*arguments, **options), timer=time.process_time)
    return lambda: timer.timeit(1)


@contextmanager
def on_one_thread():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(before)
