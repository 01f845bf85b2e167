"""Comparisons, and choices between values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilesim.base.dtypes import BOOL
from tilesim.graph.tensor import Tensor
from tilesim.lowering.op import graph_of
from tilesim.ops.elementwise.functions import applied, binary, cast
from tilesim.ops.elementwise.op import Elementwise, Formula
from tilesim.ops.operands import as_tensor, common_dtype, tensor

__all__ = [
    "clip",
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "not_equal",
    "where",
]


def _comparison(name: str, relation: str) -> Callable[[Any, Any], Tensor]:
    on_host = getattr(np, name)
    promoting = binary(name, lambda a, b: a.compare(relation, b), on_host, gives=BOOL)

    def compare(a: Any, b: Any) -> Tensor:
        graph, kinds = graph_of(name, a, b), [common_dtype(name, each).kind for each in (a, b)]
        if "f" in kinds or common_dtype(name, a, b).kind != "f":
            return promoting(a, b)
        # No integer type holds both a signed type and uint64, and float32 would round them.
        operands = [as_tensor(graph, name, each) for each in (a, b)]
        if_negative = bool(on_host(*(-1 if kind == "i" else 0 for kind in kinds)))
        unsigned = promoting(*(cast(each, "uint64") for each in operands))
        return where(operands[kinds.index("i")] < 0, if_negative, unsigned)

    compare.__name__ = compare.__qualname__ = name
    return compare


equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")
maximum = binary(
    "maximum",
    lambda a, b: a.extreme(">", b),
    np.maximum,
    lambda g, y, a, b: where(a < b, 0, g),
    lambda g, y, a, b: where(a < b, g, 0),
)
minimum = binary(
    "minimum",
    lambda a, b: a.extreme("<", b),
    np.minimum,
    lambda g, y, a, b: where(a > b, 0, g),
    lambda g, y, a, b: where(a > b, g, 0),
)
WHERE = Formula(
    "where",
    lambda test, a, b: test.pick(a, b),
    np.where,
    [
        lambda g, y, test, a, b: g * 0,
        lambda g, y, test, a, b: where(test, g, 0),
        lambda g, y, test, a, b: where(test, 0, g),
    ],
)
CLIP = Formula(
    "clip",
    lambda x, low, high: x.extreme(">", low).extreme("<", high),
    np.clip,
    [
        lambda g, y, x, low, high: where(equal(y, x), g, 0),
        lambda g, y, x, low, high: where(y > x, where(low < high, g, 0), 0),
        lambda g, y, x, low, high: where(equal(y, x), 0, where(equal(y, high), g, 0)),
    ],
)


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is not None and max is not None:
        return applied(CLIP, x, min, max)
    x = tensor("clip", x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    graph, dtype = graph_of("where", condition, a, b), common_dtype("where", a, b)
    test = cast(as_tensor(graph, "where", condition), BOOL)
    choices = [cast(as_tensor(graph, "where", each, dtype), dtype) for each in (a, b)]
    return Elementwise(WHERE, dtype)(test, *choices)
