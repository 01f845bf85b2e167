"""The formulas that only half precision needs. Users never see them in a graph of their own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilesim.base.halves import LARGEST
from tilesim.kernels.lanes import Lanes
from tilesim.ops.elementwise.op import Formula


def _saturated(x: Lanes) -> Lanes:
    return x.compare("==", -math.inf).pick(x, x.extreme(">", x.constant(-LARGEST)))


def _saturated_on_host(x: Any) -> Any:
    return np.where(x == -math.inf, x, np.maximum(x, -LARGEST))


# For scores under a float32 mask. A tile's halves saturate if it is told to.
SATURATING = {
    "add": Formula(
        "masked_add", lambda a, b: _saturated(a + b), lambda a, b: _saturated_on_host(a + b)
    ),
    "where": Formula(
        "masked_where",
        lambda test, a, b: _saturated(test.pick(a, b)),
        lambda test, a, b: _saturated_on_host(np.where(test, a, b)),
    ),
}
# A factor of 0 gives 0, also from an infinity.
UNSCALE = Formula(
    "unscale",
    lambda x, factor: factor.compare("==", 0).pick(factor, x * factor),
    lambda x, factor: np.where(factor == 0, 0, x * factor),
)
