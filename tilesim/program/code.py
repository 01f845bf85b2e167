"""The bytes of stack and code that a program keeps on each tile.

A step in a Repeat has its code once, and so has a step of a function, however many Calls run it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.hardware import footprints
from tilesim.hardware.copy_costs import MESSAGE_CODE_BYTES
from tilesim.hardware.target import Target
from tilesim.program.actions import Action, Compute, Copy, Link, RingStep, Streaming
from tilesim.program.program import Step
from tilesim.program.tree import Function, Outline
from tilesim.program.variables import aligned

SITE_PARTS = ("vertex_state", "control_code", "exchange_code")


def site_bytes(action: Action, tiles: int) -> Ints:
    """What each place that has this action pays, as `[part, tile]` in the order of SITE_PARTS.

    Each tile has a program of its own, which launches nothing in a step where it has no vertex.
    """
    parts = np.zeros((len(SITE_PARTS), tiles), np.int64)
    state, control, exchange = parts
    if isinstance(action, Compute):
        state += action.state_bytes
        control += footprints.COMPUTE_CONTROL_BYTES * (state > 0)
    elif isinstance(action, Copy):
        state += action.total("state_bytes")
        exchange += action.total("code_bytes")
        control += footprints.COMPUTE_CONTROL_BYTES * (state > 0)
        if action.cost.exchange_cycles:
            control += np.where(exchange, footprints.EXCHANGE_CONTROL_BYTES, footprints.SYNC_BYTES)
    elif isinstance(action, Link):
        exchange += MESSAGE_CODE_BYTES * (action.tile_bytes > 0)
        control += footprints.EXCHANGE_CONTROL_BYTES * action.syncs
    elif isinstance(action, RingStep | Streaming):
        ends = 2 if isinstance(action, RingStep) else 1
        exchange += ends * MESSAGE_CODE_BYTES * (action.tile_bytes > 0)
        control += footprints.EXCHANGE_CONTROL_BYTES * (action.kind != "prefetch")
    else:
        if action.io_tiles:
            exchange += MESSAGE_CODE_BYTES * (action.value.layout.on(tiles).tile_elements > 0)
        control += footprints.EXCHANGE_CONTROL_BYTES
    return parts


def vertex_code_bytes(actions: Iterable[Action], tiles: int) -> Ints:
    """Each type of vertex once, on the tiles that ever run it."""
    sizes: dict[Hashable, Ints] = {}

    def use(kind: Hashable, size: Ints) -> None:
        sizes[kind] = np.maximum(sizes.get(kind, 0), size)

    for action in actions:
        if isinstance(action, Compute):
            for call in action.calls:
                use(call.vertex_type, call.code_bytes * call.active)
        elif isinstance(action, Copy):
            use(Copy, footprints.COPY_VERTEX_BYTES * (action.total("state_bytes") > 0))
    return sum(sizes.values(), np.zeros(tiles, np.int64))


def code_by_part(outlines: Iterable[Outline[Step]], target: Target, chip: int) -> dict[str, Ints]:
    """Of all these programs. One chip's parts add up to an aligned size; the stack has the rest."""
    sites, control = Counter[Action](), 0
    for outline in outlines:
        own, size = _sites(outline, chip)
        sites.update(own)
        control += size
    totals = np.zeros((len(SITE_PARTS), target.tiles), np.int64)
    for action, count in sites.items():
        totals += count * site_bytes(action, target.tiles)
    code = {"vertex_code": vertex_code_bytes(sites, target.tiles), **dict(zip(SITE_PARTS, totals))}
    code["control_code"] += control
    held = np.sum(list(code.values()), axis=0)
    return {"stack": aligned(target.reserved_bytes + held) - held, **code}


def _sites(outline: Outline[Step], chip: int) -> tuple[Counter[Action], int]:
    """How many places have each action, and the bytes of control code for loops and Calls."""
    is_here = [chip in step.chips for step in outline.leaves]
    sites = Counter(step.action for step, here in zip(outline.leaves, is_here) if here)
    loops = sum(any(is_here[first : last + 1]) for first, last in outline.repeats)
    calls = [call for call, extent in outline.calls if is_here[extent.first]]
    called = set[Function]()
    for call in calls:
        if call.function in called:
            body = Outline(call.body)
            sites.subtract(step.action for step in body.leaves)
            loops -= len(body.repeats)
        called.add(call.function)
    calling = (len(calls) + _stage_calls(outline, chip)) * footprints.CALL_CONTROL_BYTES
    return sites, loops * footprints.LOOP_CONTROL_BYTES + calling


def _stage_calls(outline: Outline[Step], chip: int) -> int:
    """A stage and its link are called from the loop, and from each beat that fills or drains."""
    chips = () if outline.pipeline is None else outline.pipeline.chips
    return 2 * chips.count(chip) * len(chips)
