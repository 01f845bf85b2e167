"""Bounds on the values of a graph's tensors that hold for all inputs, also infinite ones and NaN.

Only small constants that are at hand are read, and no weights.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.dtypes import BOOL, Array, DType
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import is_alias
from tilesim.ops.reductions.reduce import Reduce
from tilesim.passes.changes import formula_of

MOST_ELEMENTS = 2**20
# In each argument, with the others held, these only rise or only fall.
MONOTONIC = {"relu", "maximum", "minimum", "clip", "logical_not", "logical_and", "logical_or"}
MONOTONIC |= {"less", "less_equal", "greater", "greater_equal", "where", "masked_where"}
MONOTONIC_IN_FLOATS = {"add", "subtract", "multiply", "negative", "cast"}
OF_FLOATS = {"abs": (0, math.inf), "square": (0, math.inf), "sigmoid": (0, 1)}


class Range(NamedTuple):
    low: Any
    high: Any
    has_nan: bool
    values: Array | None = None  # if all are known

    @classmethod
    def of(cls, array: Array, has_nan: bool = False) -> Range:
        if array.dtype.kind == "f" and np.isnan(array).any():
            return anything(array.dtype)
        return cls(array.min().item(), array.max().item(), has_nan)

    def is_only(self, number: float) -> bool:
        return bool(self.low == self.high == number) and not self.has_nan

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


def anything(dtype: DType) -> Range:
    if dtype.kind == "f":
        return Range(-math.inf, math.inf, True)
    return (
        Range(0, 1, False)
        if dtype == BOOL
        else Range(np.iinfo(dtype).min, np.iinfo(dtype).max, False)
    )


class Ranges:
    def __init__(self) -> None:
        self._found: dict[Tensor, Range] = {}

    def __getitem__(self, tensor: Tensor) -> Range:
        waiting = [tensor]
        while waiting:
            node = waiting[-1].producer
            operands = node.inputs if node and _is_followed(node) else ()
            if missing := [each for each in operands if each not in self._found]:
                waiting += missing
            elif (ready := waiting.pop()) not in self._found:
                with np.errstate(all="ignore"):
                    self._found[ready] = self._range(ready)
        return self._found[tensor]

    def _range(self, tensor: Tensor) -> Range:
        node, graph, values = tensor.producer, tensor.graph, None
        if not tensor.size:
            return anything(tensor.dtype)
        if node is None or not _is_followed(node):
            held = None if graph.is_parameter(tensor) else graph.constants.held.get(tensor)
            if isinstance(held, np.ndarray) and tensor.size <= MOST_ELEMENTS:
                return Range.of(held)._replace(values=held)
            return anything(tensor.dtype)
        operands = [self._found[each] for each in node.inputs]
        if tensor.size <= MOST_ELEMENTS and all(each.values is not None for each in operands):
            values = np.asarray(node.op.evaluate(*(each.values for each in operands)))
            return Range.of(values)._replace(values=values)
        return _bounds(node, operands)


def _is_followed(node: Node) -> bool:
    """The ops whose results on the host are the tiles' own, bit for bit."""
    formula = formula_of(node)
    if formula in MONOTONIC_IN_FLOATS:
        return node.outputs[0].dtype.kind == "f" or formula != "cast"
    picks = isinstance(node.op, Reduce) and node.op.kind in ("max", "min")
    is_test = formula in ("equal", "isnan", "isinf")
    return formula in MONOTONIC or formula in OF_FLOATS or is_test or picks or is_alias(node)


def _bounds(node: Node, operands: list[Range]) -> Range:
    formula, dtype = formula_of(node), node.outputs[0].dtype
    has_nan = any(each.has_nan for each in operands)
    if not formula:
        return Range(min(x.low for x in operands), max(x.high for x in operands), has_nan)
    if formula in ("equal", "isnan", "isinf"):
        a, b = operands[0], operands[-1]
        never = {
            "equal": a.high < b.low or b.high < a.low,
            "isnan": not has_nan,
            "isinf": a.is_finite,
        }
        return Range(0, int(not never[formula]), False)
    if formula in OF_FLOATS:
        return Range(*OF_FLOATS[formula], has_nan) if dtype.kind == "f" else anything(dtype)
    # Integers wrap, and between infinite bounds lie sums and products that are NaN.
    is_arithmetic = formula in MONOTONIC_IN_FLOATS - {"cast"}
    if is_arithmetic and not (dtype.kind == "f" and all(each.is_finite for each in operands)):
        return anything(dtype)
    if has_nan and dtype == BOOL:
        return anything(dtype)
    ends = [np.array(each[:2], x.dtype) for each, x in zip(operands, node.inputs)]
    return Range.of(node.op.evaluate(*np.meshgrid(*ends)), has_nan)
