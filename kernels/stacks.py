"""Vertices that read or write one entry of a stack, at a position that is known only in a run.

Positions wrap round, so a stack can be a ring buffer.
"""

from __future__ import annotations

from tilesim.base.dtypes import Array
from tilesim.kernels.copies import copy_run
from tilesim.kernels.launching import built_in


@built_in
def take_entry(stack: Array, position: Array, entry: Array) -> None:
    copy_run(entry, 0, stack, position[0] * len(entry) % len(stack), len(entry))


@built_in
def put_entry(entry: Array, position: Array, stack: Array) -> None:
    copy_run(stack, position[0] * len(entry) % len(stack), entry, 0, len(entry))


@built_in
def advance(position: Array) -> None:
    position[0] += 1
