"""Work out a model's dims from the shapes of the data that it is given.

A shape that no dims can explain is left alone, for the check of the inputs to refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction

from tilesim.base.errors import Error

Dims = Mapping[str, int]
Shapes = Mapping[str, tuple[int, ...]]
Template = tuple[int | None, ...]
Axes = dict[tuple[str, int], int]  # sizes by input and axis

# Stands in for a dim with no default. It divides well, and is no number of colour channels.
TRIAL_SIZE = 8


def by_name(
    axes: Mapping[str, tuple[int | str | None, ...]], shapes: Shapes, given: Dims
) -> dict[str, int]:
    """For a model that says which dim each axis has."""
    dims = dict(given)
    for name, shape in shapes.items():
        if len(shape) != len(axes[name]):
            raise Error(f"input {name!r} has shape {shape}; it must have shape {axes[name]}")
        for axis, size in zip(axes[name], shape):
            if isinstance(axis, str):
                dims.setdefault(axis, size)
    return dims


def first_guess(defaults: Mapping[str, int | None], given: Dims) -> dict[str, int]:
    sizes = {**defaults, **given}
    return {name: TRIAL_SIZE if size is None else size for name, size in sizes.items()}


def by_probing(
    shapes_at: Callable[[Dims], Shapes],
    defaults: Mapping[str, int | None],
    shapes: Shapes,
    given: Dims,
) -> dict[str, int]:
    """For a function: change each dim in turn, and see which axes follow.

    An axis that follows just one open dim, along a straight line, settles that dim.
    That may leave another axis with only one open dim, so this goes in rounds.
    """
    dims, wanted = dict(given), _axes(shapes)
    while open_dims := [name for name in defaults if name not in dims]:
        guess = first_guess(defaults, dims)
        found = _axes(shapes_at(guess))
        agreed = all(found.get(axis) == size for axis, size in wanted.items())
        if agreed and all(defaults[name] is not None for name in open_dims):
            break
        slopes = {name: _slopes(shapes_at, guess, found, name) for name in open_dims}
        settled: dict[str, int] = {}
        for axis, size in wanted.items():
            movers = [name for name in open_dims if axis in slopes[name]]
            if len(movers) == 1:
                (name,) = movers
                value = guess[name] + (size - found[axis]) / slopes[name][axis]
                if value.denominator == 1 and value >= 0:
                    settled.setdefault(name, int(value))
        if not settled:
            break
        dims.update(settled)
    return dims


def _axes(shapes: Shapes) -> Axes:
    return {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}


def _slopes(
    shapes_at: Callable[[Dims], Shapes], guess: Dims, before: Axes, name: str
) -> dict[tuple[str, int], Fraction]:
    """How much each axis that follows the dim grows for each unit of it."""
    size = guess[name]
    # Doubling keeps whatever must divide the dim; the others suit a dim that is a choice.
    for trial in (2 * size or 1, size + 1, size - 1):
        with suppress(Error):
            after = _axes(shapes_at({**guess, name: trial}))
            return {
                axis: Fraction(after[axis] - old, trial - size)
                for axis, old in before.items()
                if after.get(axis, old) != old
            }
    return {}
