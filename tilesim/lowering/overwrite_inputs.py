"""Alias analysis: let an elementwise op write over an input that nothing will read again.

Views alias their variables, so a read through any view counts as a read of the variable.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilesim.graph.tensor import Node
from tilesim.lowering.fragment import Fragment
from tilesim.program import tree
from tilesim.program.liveness import liveness_of
from tilesim.program.program import Draft, rebound
from tilesim.program.variables import Value


def mismatch(operand: Value, fragment: Fragment) -> str | None:
    """Why the fragment's output cannot take an operand's place, even if that is dead."""
    out = fragment.outputs[0]
    if operand.shape != out.shape:
        return "is broadcast"
    if operand.dtype.itemsize != out.dtype.itemsize:
        return "has elements of another size"
    if len(operand.slots) > 1:
        return "lies in several variables"
    if operand.layout.key != out.layout.key:
        return "is only a part of its variable, or lies in another order"
    for other in fragment.overwritable:
        if operand.slots[0] in other.slots and other.layout.key != out.layout.key:
            return "is also read through another view"
    return None


class _Analysis:
    def __init__(self, draft: Draft) -> None:
        outline = tree.Outline(draft.body)
        self._variables, self.steps = draft.variables, outline.leaves
        self._liveness = liveness_of(outline)

    def obstacle(self, operand: Value, fragment: Fragment, position: int) -> str | None:
        step, out = self.steps[position], fragment.outputs[0]
        index = step.variables[operand.slots[0]]
        variable = self._variables[index]
        if variable.kind == "always_live":
            return "is a constant"
        if operand.shape == out.shape and not self._liveness.dies_at(index, position):
            return self._later_use(index, position)
        if reason := mismatch(operand, fragment):
            return reason
        needed = fragment.variable(out.slots[0]).bytes
        if variable.bytes is not needed and not np.array_equal(variable.bytes, needed):
            return f"is only a part of {variable.name!r}"
        return None

    def _later_use(self, index: int, position: int) -> str:
        lifetime = self._liveness.lifetime(index)
        assert lifetime is not None
        last = self.steps[lifetime.last]
        if lifetime.last > position and index in last.reads:
            return f"is read later, by {last.label}"
        return "is needed again in its loop"


def overwrite_dead_inputs(
    draft: Draft, candidates: Mapping[Node, tuple[int, Fragment]]
) -> tuple[Draft, dict[Node, str]]:
    """Bind such outputs to their inputs' variables, and give a sentence on each op.

    Each candidate has the position of the step that could do so.
    """
    analysis = _Analysis(draft)
    merged: dict[int, int] = {}
    notes: dict[Node, str] = {}
    found = {
        node: [analysis.obstacle(each, fragment, position) for each in fragment.overwritable]
        for node, (position, fragment) in candidates.items()
    }
    # Steps can be one function only if they all overwrite the same operand.
    needed_in_a_call = {
        (fragment, index)
        for node, (position, fragment) in candidates.items()
        for index, obstacle in enumerate(found[node])
        if obstacle and analysis.steps[position].purpose.function
    }
    for node, (position, fragment) in candidates.items():
        step, obstacles = analysis.steps[position], []
        for index, operand in enumerate(fragment.overwritable):
            name, obstacle = step.tensor_behind(operand), found[node][index]
            if not obstacle and step.purpose.function and (fragment, index) in needed_in_a_call:
                obstacle = "is needed in another use of the same code"
            if obstacle is None:
                variable = step.variables[operand.slots[0]]
                merged[step.variables[fragment.outputs[0].slots[0]]] = merged.get(
                    variable, variable
                )
                what = "" if operand.slots[0] < fragment.borrowed else "its own copy of "
                notes[node] = f"It runs in place, over {what}{name!r}."
                break
            obstacles.append(f"{name!r} {obstacle}")
        else:
            notes[node] = f"It stays out of place: {'; '.join(dict.fromkeys(obstacles))}."

    return replace(draft, body=rebound(draft.body, merged)), notes
