"""Copy or reduce rows whose places on the tile are listed at compile time.

A place is an offset in `inbox` or, if it is negative, the complement of one in `own`.
"""

from __future__ import annotations

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.copies import copy_run
from tilesim.kernels.intrinsics import read, write
from tilesim.kernels.launching import built_in
from tilesim.kernels.table_rows import ADD, NONE, combined


@built_in
def pick_rows(own: Array, inbox: Array, out: Array, places: Ints) -> None:
    """`places` is the width of a row, and then the place of each row of `out`."""
    width = places[0]
    for row in range(len(places) - 1):
        place = places[row + 1]
        copy_run(out, row * width, own[~place:] if place < 0 else inbox[place:], 0, width)


@built_in
def reduce_rows(start: Array, own: Array, inbox: Array, out: Array, lists: Ints) -> None:
    """`lists` is the width, the reduction, and whether to begin with the rows of `start`.

    Then for each row of `out` it has the number of its terms, and their places.
    """
    width, reduction, has_start = lists[:3]
    at = 3
    for row in range(len(out) // width):
        to, count = row * width, lists[at]
        if has_start:
            for column in range(width):
                write(out, to + column, read(start, to + column))
        elif count == 0:
            for column in range(width):
                write(out, to + column, 0)
        for term in range(count):
            how = reduction if has_start or term else NONE
            place = lists[at + 1 + term]
            line = own[~place:] if place < 0 else inbox[place:]
            if how == ADD:  # in a loop of its own, which takes whole vectors
                for column in range(width):
                    write(out, to + column, read(out, to + column) + read(line, column))
            else:
                for column in range(width):
                    new = read(line, column)
                    write(out, to + column, combined(how, read(out, to + column), new))
        at += 1 + count
