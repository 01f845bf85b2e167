"""The inner loop of a fused expression, from the loops of its ops in `prices`.

As in PopLibs' `map`, it is one vertex that does all its operations on each vector. An op's own loop
has a cycle a vector for each load and for its store, and does without those that a register serves.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from tilesim.base.dtypes import DType
from tilesim.hardware.prices import Rate
from tilesim.hardware.vertex_costs import vector_width


class Part(NamedTuple):
    loop: Rate
    dtype: DType  # that it streams
    in_registers: int  # of its operands and its result


def fused_loop(parts: Iterable[Part]) -> Rate:
    each_element, elements = Fraction(0), 1
    for (cycles, width), dtype, in_registers in parts:
        alone, one_cycle = Fraction(cycles, width), Fraction(1, vector_width(dtype))
        each_element += max(alone - in_registers * one_cycle, min(alone, one_cycle))
        elements = math.lcm(elements, width)
    return math.ceil(each_element * elements), elements
