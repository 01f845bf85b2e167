"""How much of each chip's Streaming Memory a program takes."""

from __future__ import annotations

from tilesim.base.errors import OutOfMemoryError
from tilesim.program.actions import Streaming
from tilesim.program.program import Program


def streaming_memory_bytes(program: Program) -> int:
    """Of the chip that has the most. Each holds what it fetches or stores."""
    held: list[set[str]] = [set() for _ in range(program.target.chips)]
    for step in program.steps if program.remote else ():
        if isinstance(step.action, Streaming):
            held[step.purpose.chip].add(step.action.name)
    return max(sum(program.remote[name].nbytes for name in names) for names in held)


def require_streaming_memory(program: Program) -> None:
    needed, size = streaming_memory_bytes(program), program.target.streaming_bytes
    if needed > size:
        raise OutOfMemoryError(
            f"the plan keeps {needed:,} B in one chip's Streaming Memory, which holds {size:,} B;"
            " use more chips, half precision, or a target with more streaming_bytes"
        )
