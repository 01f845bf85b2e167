import math

import numpy as np
import pytest

from tests.support.running import evaluate
from tilesim import ops


@pytest.mark.parametrize(
    ("op", "exact"), [(ops.exp, np.exp), (ops.tanh, np.tanh), (ops.erf, np.vectorize(math.erf))]
)
def test_results_are_within_a_hair_of_the_nearest_float(op, exact):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    edges = [0.0, -0.0, 1e-45, 88.72, 88.73, -103.9, -104.1, np.inf, -np.inf, np.nan]
    x = np.concatenate([any_bits, rng.normal(0, 3, 20_000), edges], dtype=np.float32)
    found = evaluate(op, x, tiles=4)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        nearest = wanted.astype(np.float32)
    inexact = np.isfinite(nearest) & (nearest != 0)
    np.testing.assert_array_equal(found[~inexact], nearest[~inexact])
    assert np.array_equal(np.signbit(found[nearest == 0]), np.signbit(nearest[nearest == 0]))
    last_places = np.spacing(np.abs(nearest[inexact])).astype(np.float64)
    assert (np.abs(found[inexact] - wanted[inexact]) / last_places).max() < 0.51
