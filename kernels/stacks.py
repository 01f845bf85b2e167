"""Vertices that read or write one entry of a stack, at a position that is known only in a run.

Positions wrap round, so a stack can be a ring buffer.
"""

from __future__ import annotations

from tilesim.base.dtypes import Array, Ints
from tilesim.kernels.copies import copy_run
from tilesim.kernels.launching import built_in


@built_in
def take_entry(stack: Array, position: Array, entry: Array) -> None:
    copy_run(entry, 0, stack, position[0] * len(entry) % len(stack), len(entry))


@built_in
def put_entry(entry: Array, position: Array, stack: Array) -> None:
    copy_run(stack, position[0] * len(entry) % len(stack), entry, 0, len(entry))


@built_in
def take_from_band(band: Array, position: Array, entry: Array, params: Ints) -> None:
    """`params` is the stack's length, the band's first position, and the positions to an entry."""
    at = (position[0] % params[0] - params[1]) // params[2] * len(entry)
    if 0 <= at < len(band):
        copy_run(entry, 0, band, at, len(entry))


@built_in
def put_in_band(entry: Array, position: Array, band: Array, params: Ints) -> None:
    at = (position[0] % params[0] - params[1]) // params[2] * len(entry)
    if 0 <= at < len(band):
        copy_run(band, at, entry, 0, len(entry))


@built_in
def advance(position: Array) -> None:
    position[0] += 1
