"""Regression gates for pytest.

Every pytest run in the environment loads this module, so it imports the rest only in fixtures.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from tilesim.base.errors import Error
from tilesim.lab import DEFAULT_TOLERANCE

if TYPE_CHECKING:
    from tilesim import Plan


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilesim", "tilesim regression gates")
    group.addoption(
        "--tilesim-update",
        action="store_true",
        help="Record the plans given to tilesim_check as their new baselines.",
    )
    group.addoption(
        "--tilesim-tolerance",
        type=float,
        default=DEFAULT_TOLERANCE,
        metavar="PERCENT",
        help="The drift that tilesim_check allows, either way (default: %(default)g).",
    )


@pytest.fixture
def tilesim_check(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`tilesim_check(plan, name=None, tolerance=None)` fails if the plan has drifted."""
    from tilesim.lab.gates import Gate, baseline_path

    classes = [node.name for node in request.node.listchain() if isinstance(node, pytest.Class)]
    path = baseline_path(request.path, [*classes, request.node.name])
    gate = Gate(path, request.config.getoption("tilesim_update"))

    def check(plan: Plan, name: str | None = None, tolerance: float | None = None) -> None:
        __tracebackhide__ = True
        if tolerance is None:
            tolerance = request.config.getoption("tilesim_tolerance")
        try:
            complaint = gate.complaint(plan, name, tolerance)
        except Error as refusal:
            complaint = str(refusal)
        if complaint:
            pytest.fail(complaint)

    return check


@pytest.fixture
def tilesim_attach() -> Callable[[Any, Plan], None]:
    """`tilesim_attach(benchmark, plan)` saves the simulated figures with a benchmark's timings."""
    from tilesim.lab.gates import summary

    def attach(benchmark: Any, plan: Plan) -> None:
        benchmark.extra_info["tilesim"] = summary(plan)

    return attach
