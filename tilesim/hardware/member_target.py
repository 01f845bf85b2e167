"""The part of a target that one member's ops have."""

from __future__ import annotations

from dataclasses import replace

from tilesim.base.errors import Error
from tilesim.base.limits import MAX_CHIPS
from tilesim.base.options import Options
from tilesim.display.text import counted
from tilesim.hardware.target import Target

CHIPS_IN_A_MACHINE = 4  # that share one way to their Streaming Memory


def member_target(target: Target, options: Options) -> Target:
    if options.io_tiles >= target.tiles:
        raise Error(
            f"io_tiles={options.io_tiles} leaves none of the {target.tiles} tiles to compute"
        )
    if target.chips % options.members:
        raise Error(_no_multiple(target.chips, options))
    # Without a pipeline, only one of a member's chips reads at a time.
    readers = options.members if options.micro_batches is None else target.chips
    shared = target.shared_streaming_gb_per_second / min(readers, CHIPS_IN_A_MACHINE)
    return replace(
        target,
        tiles=target.tiles - options.io_tiles,
        chips=target.chips // options.members,
        streaming_gb_per_second=max(min(target.streaming_gb_per_second, shared), 1e-3),
    )


def _no_multiple(chips: int, options: Options) -> str:
    members = options.members
    given = {"replicas": options.replicas or 1, "tensor_parallel": options.tensor_parallel}
    asked = " times ".join(f"{name}={count}" for name, count in given.items() if count > 1)
    if members > MAX_CHIPS:
        return f"{asked} needs {members:,} chips, and a target has at most {MAX_CHIPS}"
    below = max(chips // members, 1) * members
    near = [str(count) for count in (below, below + members) if count <= MAX_CHIPS]
    return (
        f"the target has {counted(chips, 'chip')}, but {asked} needs a multiple of {members};"
        f" give it {' or '.join(near)}, with --chips or Target.named(name, chips=...)"
    )
