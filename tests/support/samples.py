"""Data for which a result is exact."""

import numpy as np


def whole_numbers(*shape, dtype="float32", most=2, rng=None):
    """Their sums are exact in any order. Without `rng`, the shape is the seed."""
    rng = rng or np.random.default_rng(shape)
    return rng.integers(-most, most + 1, shape).astype(dtype)
