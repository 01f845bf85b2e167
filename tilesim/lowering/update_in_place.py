"""Make a state's new value in the state's own variable, where that is safe, and skip its copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tilesim.lowering.fragment import Fragment
from tilesim.lowering.overwrite_inputs import mismatch
from tilesim.program import tree
from tilesim.program.actions import Copy
from tilesim.program.program import Draft, Step, rebound

ARRIVALS = ("stream_in", "link", "collective", "fetch")


def write_in_place(
    draft: Draft, updates: Iterable[int], elementwise: Mapping[int, Fragment]
) -> tuple[Draft, set[int]]:
    """`updates` are the positions of steps that overwrite, and `elementwise` is by position too.

    Gives the draft, and the positions of the steps that now write straight into a state.
    """
    outline = tree.Outline(draft.body)
    steps, uses, writers = outline.leaves, defaultdict(list), defaultdict(list)
    for position, step in enumerate(steps):
        written = set(step.writes)
        for variable in written.union(step.reads):
            uses[variable].append(position)
        for variable in written:
            writers[variable].append(position)
    merged: dict[int, int] = {}
    for position in updates:
        if (pair := _plain_copy(steps[position], draft)) is None:
            continue
        new, state = pair
        if new in merged:
            continue
        made = writers[new][0]
        in_same_loops = all(each.holds(made) == each.holds(position) for each in outline.repeats)
        is_read_later = any(made < use < position for use in uses[state])
        if not in_same_loops or is_read_later or steps[made].action.kind in ARRIVALS:
            continue
        if made not in uses[state] or _reads_in_step(steps[made], state, elementwise.get(made)):
            merged[new] = state

    direct = {writers[new][0] for new in merged}
    return replace(draft, body=rebound(draft.body, merged)), direct


def without_idle_copies(draft: Draft) -> Draft:
    return replace(draft, body=_not_idle(draft, draft.body))


def _not_idle(draft: Draft, body: tree.Sequence[Step]) -> tree.Sequence[Step]:
    """As an inner function it would refer to itself, and so keep the draft in memory."""
    parts: list[Step | tree.Block[Step]] = []
    for part in body.parts:
        if not isinstance(part, Step):
            parts.append(tree.rebuilt(part, partial(_not_idle, draft)))
        elif not _is_idle(part, draft):
            parts.append(part)
    return tree.Sequence(tuple(parts))


def _is_idle(step: Step, draft: Draft) -> bool:
    pair = _plain_copy(step, draft)
    return pair is not None and pair[0] == pair[1]


def _plain_copy(step: Step, draft: Draft) -> tuple[int, int] | None:
    """Its source and its destination, if it copies one whole variable to one that lies alike."""
    if not isinstance(step.action, Copy) or len(step.action.deliveries) != 1:
        return None
    source, destination = step.action.deliveries[0].source, step.action.deliveries[0].destination
    if len(source.slots) != 1 or source.layout.key != destination.layout.key:
        return None
    pair = step.variables[source.slots[0]], step.variables[destination.slots[0]]
    new, state = (draft.variables[each] for each in pair)
    is_movable = new.kind == "temporary" or new is state
    return pair if is_movable and np.array_equal(new.bytes, state.bytes) else None


def _reads_in_step(step: Step, state: int, fragment: Fragment | None) -> bool:
    """Whether the step reads each element of the state just before it writes that of its result."""
    if fragment is None:
        return False
    operands = [
        each for each in fragment.overwritable if state in (step.variables[s] for s in each.slots)
    ]
    return bool(operands) and all(mismatch(each, fragment) is None for each in operands)
