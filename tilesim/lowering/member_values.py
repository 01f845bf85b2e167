"""Values that are worked out from others when a run needs them, for each member of a ring."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import Array
from tilesim.base.members import ByMember


def deferred(function: Callable[..., Array], operands: Sequence[Values]) -> Deferred:
    """If members differ in an operand, they do in the result."""
    if not any(isinstance(each, ByMember) for each in operands):
        return Deferred(function, tuple(operands))
    needs = [each.operands if isinstance(each, ByMember) else (each,) for each in operands]

    def make(*arrays: Array, member: int = 0) -> Array:
        given, own = iter(arrays), []
        for each, need in zip(operands, needs):
            taken = list(itertools.islice(given, len(need)))
            own.append(each.make(*taken, member=member) if isinstance(each, ByMember) else taken[0])
        return function(*own)

    return ByMember(make, tuple(itertools.chain(*needs)))
