"""The sizes that tilesim accepts, and the checks of numbers, shapes and axes."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from typing import Any

from tilesim.base.errors import Error

MAX_TILES = 65_536
MAX_CHIPS = 64
MAX_RANK = 16
MAX_ELEMENTS = 2**40
MAX_BOXES = 2**24

Shape = tuple[int, ...]


def integer(value: Any, what: str, least: int | None = None, most: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be a whole number, found {value!r}") from None
    if least is not None and number < least:
        raise Error(f"{what} must be at least {least:,}, found {number:,}")
    if most is not None and number > most:
        raise Error(f"{what} must be at most {most:,}, found {number:,}")
    return number


def integers(
    values: Any, what: str, least: int | None = None, most: int | None = None
) -> tuple[int, ...]:
    """A sequence of whole numbers; a lone number counts as a sequence of one."""
    try:
        items = list(values)
    except TypeError:
        items = [values]
    return tuple(integer(item, f"each entry of {what}", least, most) for item in items)


def real(value: Any, what: str) -> float:
    if isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            return float(value)
    raise Error(f"{what} must be a number that a float can hold, found {value!r}")


def tile_count(value: Any) -> int:
    return integer(value, "the number of tiles", 1, MAX_TILES)


def checked_shape(shape: Any, what: str = "the shape") -> Shape:
    sizes = integers(shape, what, least=0)
    if len(sizes) > MAX_RANK:
        raise Error(f"{what} has rank {len(sizes)}; the limit is {MAX_RANK}")
    if math.prod(size or 1 for size in sizes) > MAX_ELEMENTS:
        raise Error(f"{what} {sizes} spans more elements than the limit of 2^40")
    return sizes


def checked_axis(axis: Any, rank: int, what: str) -> int:
    """An axis, where a negative one counts from the end."""
    number = integer(axis, f"{what}: the axis")
    if not -rank <= number < rank:
        raise Error(f"{what}: axis {number} is out of range for rank {rank}")
    return number % rank


def checked_permutation(perm: Any, rank: int) -> tuple[int, ...]:
    if perm is None:
        return tuple(reversed(range(rank)))
    axes = integers(perm, "transpose: perm")
    if len(axes) != rank:
        raise Error(f"transpose: perm {axes} has length {len(axes)}, but the rank is {rank}")
    if sorted(axes) != list(range(rank)):
        raise Error(f"transpose: perm {axes} is not a permutation of 0 to {rank - 1}")
    return axes


def checked_flips(dims: Any, rank: int) -> tuple[int, ...]:
    axes = integers(dims, "reverse: dims")
    for position, axis in enumerate(axes):
        if axis < 0:
            raise Error(f"reverse: axis {axis} is negative; count axes from 0")
        if axis >= rank:
            raise Error(f"reverse: axis {axis} is out of range; it must be below the rank, {rank}")
        if axis in axes[:position]:
            raise Error(f"reverse: axis {axis} is given twice; name each axis once")
    return tuple(sorted(axes))
