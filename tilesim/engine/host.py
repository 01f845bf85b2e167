"""The host memory that a run takes, and the refusal of one that would not fit there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from tilesim.base.dtypes import FLOAT, HALF
from tilesim.base.errors import OutOfMemoryError
from tilesim.base.members import ByMember
from tilesim.program.actions import Copy, Stream
from tilesim.program.program import Program, Remote

WORD_BYTES = 8
CHECK_BYTES = 3  # for each element of an input, while its conversion is checked
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_host_memory(needed: int) -> None:
    """Refuse a run that needs more bytes than the host has free."""
    free = psutil.virtual_memory().available
    for path in map(Path, CGROUP_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    if needed > free:
        raise OutOfMemoryError(
            f"running this plan needs {needed:,} B of host memory, and {free:,} B are free."
            " It can still be profiled, which needs no data"
        )


@contextmanager
def refusing_memory_errors() -> Iterator[None]:
    """For the limits that cannot be seen beforehand, such as `ulimit -v` and other processes."""
    try:
        yield
    except MemoryError as cause:
        detail = f" ({cause})" if str(cause) else ""
        raise OutOfMemoryError(
            f"running this plan needs more host memory than is free{detail}."
            " It can still be profiled, which needs no data"
        ) from None


def changing_variables(program: Program) -> list[int]:
    """Those of the states that a run writes."""
    written = {variable for step in program.steps for variable in step.writes}
    return [each for each in sorted(written) if program.variables[each].kind == "always_live"]


def host_bytes(program: Program) -> int:
    """The tiles, all inputs and outputs, the largest constant as it is loaded, and the tables.

    The states are there twice, so that a run can be taken back.
    """
    actions = {step.action for step in program.steps}
    streams = {
        step.action: times * math.prod(step.action.value.shape)
        for step, times in zip(program.steps, program.times)
        if isinstance(step.action, Stream)
    }
    inputs = [elements for each, elements in streams.items() if each.kind == "stream_in"]
    constants = [
        math.prod(step.action.value.shape) * _element_bytes(step.action)
        for step, _ in program.constants
        if isinstance(step.action, Stream)
    ]
    transfers = {
        delivery.cost: delivery.table_bytes
        for action in actions
        if isinstance(action, Copy)
        for delivery in action.deliveries
    }
    # A step needs a row of offsets for each operand, unless another step has the same.
    rows = {
        (step.action, slot, id(program.addresses[step.variables[slot]]))
        for step in program.steps
        for slot in (*step.action.reads, *step.action.writes)
    }
    of_each_member = (
        int(program.tile_bytes.sum())
        + sum(elements * _element_bytes(each) for each, elements in streams.items())
        + sum(int(program.variables[each].bytes.sum()) for each in changing_variables(program))
    )
    return (
        program.members * of_each_member
        + sum(each.nbytes * _copies(each, program.members) for each in program.remote.values())
        + max(inputs, default=0) * CHECK_BYTES
        + max(constants, default=0)
        + sum(transfers.values())
        + len(rows) * program.target.tiles * WORD_BYTES
    )


def _copies(remote: Remote, members: int) -> int:
    if remote.is_state:
        return 2 * members
    return members if isinstance(remote.values, ByMember) else 1


def _element_bytes(stream: Stream) -> int:
    """A half on the tiles may be a float32 in the model, and then the host holds both."""
    dtype = stream.value.dtype
    return dtype.itemsize + (FLOAT.itemsize if dtype == HALF else 0)
