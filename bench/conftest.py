"""`pytest bench` ends with every benchmark as a ratio to its peer in the same run."""

import statistics
import time

import pytest

from bench.targets import RATIOS
from bench.timing import on_one_thread

SECONDS = {}
OTHER_FIGURES = []


@pytest.fixture
def measure(benchmark, request):
    """Time a function after one call to warm it up, and keep the median for the ratios."""

    def run(function, rounds=15, warm_up=1, **options):
        time.sleep(0.5)  # the last benchmark's thread pool may still be spinning
        result = benchmark.pedantic(function, rounds=rounds, warmup_rounds=warm_up, **options)
        if benchmark.stats:
            SECONDS[request.node.name.removeprefix("test_")] = benchmark.stats.stats.median
        return result

    return run


@pytest.fixture
def report():
    """Add a figure that is not a time to the closing table."""
    return lambda label, figure, at_most: OTHER_FIGURES.append((label, figure, None, at_most))


@pytest.fixture
def in_turn():
    """Report the median ratio of two functions' seconds, each pair taken one after the other.

    A shared machine's speed can drift by half within a minute, which is more than the margins.
    """

    def compare(label, over, under, rounds=9, at_least=None, at_most=None):
        ratio = statistics.median(over() / under() for _ in range(rounds))
        OTHER_FIGURES.append((label, ratio, at_least, at_most))

    return compare


@pytest.fixture
def one_thread():
    with on_one_thread():
        yield


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    measured = [each for each in RATIOS if each.over in SECONDS and each.under in SECONDS]
    rows = [(r.label, SECONDS[r.over] / SECONDS[r.under], r.at_least, r.at_most) for r in measured]
    if rows or OTHER_FIGURES:
        terminalreporter.section("ratios")
    for label, figure, at_least, at_most in rows + OTHER_FIGURES:
        goal = f"at least {at_least:g}" if at_least else f"at most {at_most:g}" if at_most else ""
        missed = figure < (at_least or 0) or figure > (at_most or figure)
        terminalreporter.line(f"{label:52}{figure:9.2f}  {goal}{'  NOT MET' if missed else ''}")
