"""The host memory that a run takes, and the refusal of one that would not fit there."""

from __future__ import annotations

from pathlib import Path

import psutil

from tilesim.base.errors import OutOfMemoryError
from tilesim.program.actions import Copy, Stream
from tilesim.program.program import Program

WORD_BYTES = 8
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


def host_bytes(program: Program) -> int:
    """The tiles, the outputs, the largest constant while it is loaded, and the engine's tables."""
    actions = {step.action for step in program.steps}
    outputs = [each for each in actions if isinstance(each, Stream) and each.kind == "stream_out"]
    constants = [step.action.cost.host_bytes for step, _ in program.constants]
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
    return (
        int(program.tile_bytes.sum())
        + sum(output.cost.host_bytes for output in outputs)
        + max(constants, default=0)
        + sum(transfers.values())
        + len(rows) * program.target.tiles * WORD_BYTES
    )
