"""What the workloads share: seeded weights, and checks of their dims."""

from __future__ import annotations

import math
import zlib

import numpy as np

import tilesim as ts
from tilesim.base.constants import Deferred
from tilesim.base.dtypes import FLOAT, Array
from tilesim.base.limits import checked_shape
from tilesim.graph.tensor import Spec

# Larger weights repeat one row, so that profiling them needs no host memory.
MOST_RANDOM_WEIGHTS = 2**25


def weights(g: ts.Graph, name: str, shape: tuple[int, ...], fan_in: int, dtype: str) -> ts.Tensor:
    drawn = checked_shape(shape, f"constant {name!r}: the shape")
    if math.prod(shape) > MOST_RANDOM_WEIGHTS:
        drawn = shape[-1:] if shape[-1] <= MOST_RANDOM_WEIGHTS else ()
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    values = rng.standard_normal(drawn, np.float32) / np.float32(math.sqrt(max(fan_in, 1)))
    return g.constant(name, np.broadcast_to(values.astype(dtype), shape))


def late_weights(
    g: ts.Graph, role: str, shape: tuple[int, ...], deviation: float, mean: float = 0
) -> ts.Tensor:
    """Float32 weights that are drawn only if a plan runs."""
    name = g.fresh_name(role)

    def draw() -> Array:
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        return rng.standard_normal(shape, np.float32) * np.float32(deviation) + np.float32(mean)

    return g.hold(name, Spec(shape, FLOAT), Deferred(draw))


def choice(name: str, value: int, allowed: range) -> int:
    if value not in allowed:
        raise ts.Error(f"dim {name!r} is {value}; it must be {' or '.join(map(str, allowed))}")
    return value


def float_type(half: int) -> str:
    return ("float32", "float16")[choice("half", half, range(2))]
