"""The cost of a formula that PopLibs has no figure for: that of its steps, one after another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilesim.hardware.vertex_costs import InnerLoop

DIVISION = InnerLoop((10, 2), (21, 4))
EXPONENTIAL = InnerLoop((6, 2), (4, 4))


def in_turn(*steps: InnerLoop) -> InnerLoop:
    return InnerLoop(
        _summed([step.of_floats for step in steps]), _summed([step.of_halves for step in steps])
    )


def _summed(loops: Sequence[tuple[int, int]]) -> tuple[int, int]:
    elements = math.lcm(*(width for _, width in loops))
    return sum(cycles * elements // width for cycles, width in loops), elements
