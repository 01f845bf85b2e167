"""Find the length of a loop whose end depends only on counters, by counting on the host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor

MOST_COUNTED = 2**16


class Endless(Error):
    """The condition still holds when the counting stops."""


class Count(NamedTuple):
    length: int
    last: dict[Tensor, Array]  # the final value of each counter


def counted(
    condition: Tensor, following: Mapping[Tensor, Tensor], known: Mapping[Tensor, Array], most: int
) -> Count | None:
    """None if the condition depends on the data.

    All tensors are the body's. `following` has the next value of each input that is carried, and
    `known` the first value of each input that has one.
    """
    needed = _needed([condition], following, known)
    if needed is None:
        return None
    # Other whole numbers are counted along, since shapes after the loop may depend on them.
    for x in following:
        if x.dtype.kind in "iu":
            needed |= _needed([x], following, known) or set()
    counters = [x for x in following if x in needed]
    makers = {x.producer for x in needed if x.producer is not None}
    nodes = sorted(makers, key=lambda node: node.order)
    constants = condition.graph.constants
    values = {x: constants[x] for x in needed if x in constants} | dict(known)
    length, goes_on = 0, True
    while goes_on and length < most:
        if length == MOST_COUNTED:
            raise Endless(
                f"its condition still holds after {MOST_COUNTED:,} steps, which is as far as it is"
                " followed; give the loop a constant trip count and no condition"
            )
        _evaluate(nodes, values)
        length, goes_on = length + 1, bool(values[condition].item())
        values.update({x: values[following[x]] for x in counters})
    return Count(length, {x: values[x] for x in counters})


def _needed(
    wanted: Iterable[Tensor], following: Mapping[Tensor, Tensor], known: Mapping[Tensor, Array]
) -> set[Tensor] | None:
    """What they are made from, in this step or an earlier one, if the host can work it all out."""
    needed, waiting = set(), list(wanted)
    while waiting:
        if (x := waiting.pop()) in needed:
            continue
        needed.add(x)
        if x.producer is None:
            if x not in known and x not in x.graph.constants:
                return None
            waiting += [following[x]] if x in following else []
        elif x.producer.op.can_evaluate and len(x.producer.outputs) == 1:
            waiting += x.producer.inputs
        else:
            return None
    return needed


def _evaluate(nodes: Iterable[Node], values: dict[Tensor, Array]) -> None:
    for node in nodes:
        (result,) = node.outputs
        made = node.op.evaluate(*(values[x] for x in node.inputs))
        values[result] = np.asarray(made, result.dtype)
