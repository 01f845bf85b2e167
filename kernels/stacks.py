"""Vertices that read or write one entry of a stack, at a position that is known only in a run."""

from __future__ import annotations

from tilesim.dtypes import Array
from tilesim.kernels.copying import copy_run
from tilesim.kernels.launching import built_in, fault


@built_in
def take_entry(stack: Array, position: Array, entry: Array) -> int:
    start = position[0] * len(entry)
    if not 0 <= start < len(stack):
        return fault(1, 0)
    copy_run(entry, 0, stack, start, len(entry))
    return 0


@built_in
def put_entry(entry: Array, position: Array, stack: Array) -> int:
    start = position[0] * len(entry)
    if not 0 <= start < len(stack):
        return fault(1, 0)
    copy_run(stack, start, entry, 0, len(entry))
    return 0


@built_in
def advance(position: Array) -> None:
    position[0] += 1
