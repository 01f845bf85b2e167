"""The table of what every vertex costs, with the source of each price.

"PopLibs" is the cycle estimators of graphcore/poplibs, SDK 3.4. A price "by analogy" is that of
the named work, since PopLibs has no figure for the vertex itself. A worker has every sixth cycle
of its tile, so a worker's cycle is six of the clock's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilesim.base.dtypes import FLOAT, HALF, UINT8, DType
from tilesim.hardware.target import Target

POPLIBS = "PopLibs"
Rate = tuple[int, int]  # a worker's cycles, and the elements that it does in them
INTEGER_RATE = 7, 1  # PopLibs' addition, multiplication and maximum of int32


class Price(NamedTuple):
    """A vertex that works through rows of items. All but `supervisor` are a worker's cycles."""

    source: str
    supervisor: int = 0
    start: int = 0
    row: float = 0
    item: float = 0

    def work(self, rows: Any = 0, items: Any = 0) -> Any:
        return self.row * rows + self.item * items

    def cycles(self, target: Target, work: Any = 0) -> Any:
        """Of the clock, if the busiest worker has so much `work`."""
        return self.supervisor + target.workers * (self.start + work)


class Loop(NamedTuple):
    """The inner loop of an elementwise vertex."""

    source: str
    of_floats: Rate
    of_halves: Rate
    of_integers: Rate | None = None

    def of(self, dtype: DType) -> Rate:
        cycles, width = self.of_halves if dtype == HALF else self.of_floats
        if dtype.kind == "f":
            return cycles, width
        return self.of_integers or max(INTEGER_RATE, (cycles // width, 1))


# An elementwise vertex is one of these, and its loop.
UNARY = Price(POPLIBS, supervisor=20, start=17)
BINARY = Price(POPLIBS, supervisor=11, start=29)
COPY = UNARY._replace(source="by analogy with a unary vertex")  # and a fill
COUNTER = Price("by analogy with a unary vertex's supervisor", supervisor=20)
# A row is a run of memory, where an operand has several.
ALIGNED_RUNS = Price(POPLIBS, row=7)
UNALIGNED_RUNS = Price(POPLIBS, row=25)
# Adding one row of values to many. Here a row is a column of so many elements, by dtype.
REPEATED_ROW = {
    FLOAT: {1: Price(POPLIBS, row=8, item=2)},
    HALF: {
        8: Price(POPLIBS, row=13, item=2),
        4: Price(POPLIBS, row=11, item=1),
        1: Price(POPLIBS, row=5, item=9),
    },
}
# An item is an element.
FLOAT_CAST = Price(POPLIBS, supervisor=12, start=18 + 21, item=1 / 2)
PIXEL_CAST = Price(POPLIBS, supervisor=12, start=18 + 11, item=9 / 4)  # uint8 to half
OTHER_CAST = Price(POPLIBS, supervisor=12, start=18 + 19, item=2)
# An item is an element of a transposition, by its bytes. The fast ones need whole squares.
FAST_TRANSPOSE = {4: Price(POPLIBS, item=0.75), 2: Price(POPLIBS, item=0.25)}
SLOW_TRANSPOSE = {4: Price(POPLIBS, item=2), 2: Price(POPLIBS, item=2.5)}
# A row is a run that is copied. One that starts or ends inside a word is read and written there.
WHOLE_RUN_COPY = Price("by analogy with a loop's branch", row=1)
RAGGED_RUN_COPY = Price("by analogy with a load and a store at each end", row=5)
# An item is a pixel.
NORMALIZE_IMAGE = {
    UINT8: Price(POPLIBS, start=29, item=8),
    HALF: Price(POPLIBS, start=52, item=11),
    FLOAT: Price(POPLIBS, start=52, item=17),
}

# A row is an output, or a vector of them down columns. An item is a vector of partials.
ROW_SUM = Price(POPLIBS, start=17, row=12, item=1)
COLUMN_SUM = Price(POPLIBS, start=16, row=10, item=1)
SCATTERED_SUM = Price(POPLIBS, row=30, item=10 + 9)  # each partial is a run of its own
RUNNING_TOTAL = Price("by analogy with a sum down columns", start=16, row=10, item=3)
SELECTION = Price("by analogy with a sum, and an integer maximum", start=17, row=12, item=7)

# A row is one of outputs, and an item a vector of channels at one tap.
POOLING = Price(POPLIBS, supervisor=90, start=16, row=30, item=3)
DEPTHWISE = POOLING._replace(item=4 / 6)  # 6 MAC a cycle in half, and 12 with half partials
RESAMPLING = Price("by analogy with pooling", start=30, row=30, item=3)
# The matrix unit's vertex has a sweep for each load of weights, in which a row is one of outputs.
MATRIX_VERTEX = Price(POPLIBS, supervisor=90)
MATRIX_SWEEP = Price(POPLIBS, supervisor=25, start=14, row=16)
WEIGHT_BYTES_PER_CYCLE = 16
# A row is an output, and an item a vector of its terms.
DOT_PRODUCTS = Price("PopLibs' horizontal MAC, simplified", start=17, row=10, item=1)
INTEGER_PRODUCTS = Price("by analogy with dot products", start=17, row=10, item=7)

# A row is an index that the worker serves. An item is a vector of a gather's, or an element of a
# scatter's. A miss is an index that names another tile's row, or in a scatter another worker's.
GATHER = Price(POPLIBS, start=30, row=19, item=2)
GATHER_MISS = Price(POPLIBS, row=8)
SCATTER = Price(POPLIBS, start=38, row=8, item=3)
SCATTER_MISS = Price(POPLIBS, row=5)
# The block of rows that an index is in. PopLibs divides by a constant, multiplies and adds.
BLOCK_NUMBER = Loop("by analogy with three operations on integers", (21, 1), (21, 1))
# A word of packed bytes is masked, shifted and masked again, which gives eight values.
UNPACK = Loop("by analogy with three operations on integers", (21, 8), (21, 8), (21, 8))
# Rows at places that are known at compile time. A copy is dearer unless it is of whole words.
LISTED_COPY = {
    True: Price("by analogy with a copy's runs", row=1),
    False: Price("by analogy with a copy's runs", row=5),
}
LISTED_TERM = ALIGNED_RUNS._replace(source="by analogy with the runs of an addition")
# An item is a product of a basis value and two features. PopLibs calls both figures very rough.
SPLINE_WEIGHTING = {HALF: Price(POPLIBS, item=15), FLOAT: Price(POPLIBS, item=30)}
# An item is a value or an index, at half of PopLibs' figure for making both.
SPLINE_BASIS = {HALF: Price(POPLIBS, item=15), FLOAT: Price(POPLIBS, item=30)}

# By the name of the formula.
LOOPS: dict[str, Loop] = {}


def _known(names: str, floats: Rate, halves: Rate, integers: Rate | None = None) -> None:
    LOOPS.update(dict.fromkeys(names.split(), Loop(POPLIBS, floats, halves, integers)))


def _like(names: str, steps: str) -> None:
    """As these loops, one after another."""
    loops = [LOOPS[step] for step in steps.split()]
    floats, halves = _added([x.of_floats for x in loops]), _added([x.of_halves for x in loops])
    integers = loops[0].of_integers if len(loops) == 1 else None
    loop = Loop(f"by analogy with {steps}", floats, halves, integers)
    LOOPS.update(dict.fromkeys(names.split(), loop))


def _added(rates: Sequence[Rate]) -> Rate:
    elements = math.lcm(*(width for _, width in rates))
    return sum(cycles * elements // width for cycles, width in rates), elements


_known("add subtract multiply relu", (3, 2), (3, 4))
_known("negative square", (2, 2), (2, 4), (2, 1))
_known("maximum minimum", (3, 2), (4, 4))
_known("divide", (10, 2), (21, 4), (277, 1))
_known("fmod mod", (133, 2), (300, 4), (292, 1))
_known("reciprocal", (6, 2), (15, 4))
_known("power", (312, 1), (325, 1))
_known("equal not_equal less less_equal greater greater_equal", (14, 4), (9, 4), (22, 4))
_known("logical_and logical_or", (3, 2), (3, 4), (5, 4))
_known("bitwise_and bitwise_or bitwise_xor left_shift right_shift", (3, 2), (3, 4), INTEGER_RATE)
_known("sqrt", (10, 2), (23, 4))
_known("exp", (6, 2), (4, 4))
_known("expm1", (4, 1), (5, 4))
_known("log tanh", (12, 2), (4, 4))
_known("log1p", (18, 2), (18, 4))
_known("sigmoid", (12, 2), (6, 4))
_known("erf", (41, 1), (13, 1))
_known("sin cos", (2300, 1), (25, 1))
_known("tan", (5100, 1), (5700, 1))
_known("arcsin", (102, 1), (102, 1))
_known("arctan", (272, 2), (578, 4))  # as atan2
_known("integer_cast", (2, 1), (2, 1))
# Each has 2 more for its load and its store. PopLibs marks the figures of GELU as unverified.
_known("swish", (11 + 2, 2), (5 + 2, 4))
_known("gelu", (30 + 2, 2), (15 + 2, 4))
_known("gelu_tanh", (10 + 2, 2), (5 + 2, 4))

_like("masked_add unscale", "add")
_like("masked_where", "maximum")
_like("abs floor ceil trunc round bitwise_not", "negative")
_like("logical_not logical_xor", "logical_or")
_like("isnan isinf", "equal")
_like("where multiply_add", "maximum")
_like("clip sign", "maximum minimum")
_like("relu_gradient", "relu")
_like("arccos", "arcsin subtract")
_like("sinh cosh", "exp reciprocal add multiply")
_like("arcsinh arccosh", "square add sqrt add log")
_like("arctanh", "add subtract divide log multiply")
_like("leaky_relu prelu thresholded_relu", "multiply maximum")
_like("shrink", "add maximum subtract minimum")
_like("elu", "expm1 multiply maximum")
_like("selu", "elu multiply")
_like("celu", "divide elu")
_like("hard_sigmoid", "multiply add clip")
_like("hard_swish", "hard_sigmoid multiply")
_like("softplus", "abs exp log1p maximum add")
_like("mish", "softplus tanh multiply")
_like("softsign", "abs add divide")
_like("gelu_gradient", "gelu exp multiply multiply multiply")
_like("gelu_tanh_gradient", "gelu_tanh multiply multiply multiply multiply")
_like("quantize", "divide round add clip integer_cast")
_like("dequantize", "integer_cast subtract multiply")
# For each vector, one instruction of the tile's random generator.
LOOPS["dropout"] = Loop("by analogy with multiply", (3 + 1, 2), (3 + 1, 4))
