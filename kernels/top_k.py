"""Vertices that find the best values of each row, with their positions, the best first.

`params` starts with the tile's number of rows and the three fields of an order: whether larger
values are better, whether NaN is the best or the worst, and whether a later position wins a tie.
"""

from __future__ import annotations

from typing import Any

from tilesim.base.dtypes import Array, Ints
from tilesim.jit.dispatchers import helper
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in

ROWS, LARGEST, NAN_WINS, LATER_WINS, SETTING = range(5)


@helper
def _beats(value: Any, position: int, other: Any, other_position: int, params: Ints) -> bool:
    if value < other or value > other:
        return bool((value > other) == (params[LARGEST] != 0))
    if (value != value) != (other != other):
        return bool((value != value) == (params[NAN_WINS] != 0))
    return bool((position > other_position) == (params[LATER_WINS] != 0))


@helper
def _sink(
    values: Array, positions: Array, at: int, value: Any, position: int, params: Ints
) -> None:
    """Put an entry in place of entry `at` of a heap that has its worst entry first."""
    while 2 * at + 1 < len(values):
        child = 2 * at + 1
        if child + 1 < len(values) and _beats(
            read(values, child),
            positions[child],
            read(values, child + 1),
            positions[child + 1],
            params,
        ):
            child += 1
        if not _beats(value, position, read(values, child), positions[child], params):
            break
        write(values, at, read(values, child))
        positions[at] = positions[child]
        at = child
    write(values, at, value)
    positions[at] = position


@built_in
def select(x: Array, given: Array, values: Array, positions: Array, params: Ints) -> None:
    """The setting is the position of a row's first value, or -1 if `given` has the positions."""
    rows, first = params[ROWS], params[SETTING]
    length, kept = len(x) // rows, len(values) // rows
    for row in range(rows):
        heap, places = values[row * kept :][:kept], positions[row * kept :][:kept]
        for i in range(length):
            value = read(x, row * length + i)
            position = given[row * length + i] if first < 0 else first + i
            if i < kept:  # the heap is built from its leaves
                _sink(heap, places, kept - 1 - i, value, position, params)
            elif _beats(value, position, read(heap, 0), places[0], params):
                _sink(heap, places, 0, value, position, params)
        for last in range(kept - 1, 0, -1):
            value, position = read(heap, last), places[last]
            write(heap, last, read(heap, 0))
            places[last] = places[0]
            _sink(heap[:last], places, 0, value, position, params)


@built_in
def merge(
    a: Array, at_a: Array, b: Array, at_b: Array, values: Array, positions: Array, params: Ints
) -> None:
    """Merge sorted rows. The setting is how many of the best to pass over."""
    rows, skipped = params[ROWS], params[SETTING]
    length_a, length_b, kept = len(a) // rows, len(b) // rows, len(values) // rows
    for row in range(rows):
        i, j = row * length_a, row * length_b
        end_a, end_b = i + length_a, j + length_b
        for place in range(-skipped, kept):
            if j == end_b or (
                i < end_a and _beats(read(a, i), at_a[i], read(b, j), at_b[j], params)
            ):
                value, position = read(a, i), at_a[i]
                i += 1
            else:
                value, position = read(b, j), at_b[j]
                j += 1
            if place >= 0:
                write(values, row * kept + place, value)
                positions[row * kept + place] = position
