"""Alias analysis: let an elementwise op write over an input that nothing will read again.

Views alias their variables, so a read through any view counts as a read of the variable.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from tilesim.lowering.builder import Fragment
from tilesim.program.program import Step, Value, Variable

Owner = TypeVar("Owner")


def overwrite_dead_inputs(
    variables: Sequence[Variable],
    steps: Sequence[Step],
    may_overwrite: Mapping[Owner, tuple[int, Fragment]],
    allowed: bool,
) -> dict[Owner, str]:
    """Bind such outputs to their inputs' variables, and give a sentence on each op."""
    if not allowed:
        return dict.fromkeys(may_overwrite, "It is out of place, because inplace=False.")
    last_read = {step.variables[slot]: step for step in steps for slot in step.action.reads}
    merged, notes = list(range(len(variables))), {}
    for owner, (index, fragment) in may_overwrite.items():
        step, out, obstacles = steps[index], fragment.outputs[0], []
        for operand in fragment.overwritable:
            name, variable = step.tensor_behind(operand), step.variables[operand.slots[0]]
            obstacle = _obstacle(operand, fragment, variables[variable], step, last_read[variable])
            if obstacle is None and not np.array_equal(
                variables[variable].bytes, variables[step.variables[out.slots[0]]].bytes
            ):
                obstacle = f"is only a part of {variables[variable].name!r}"
            if obstacle is None:
                merged[step.variables[out.slots[0]]] = merged[variable]
                what = "its own copy of " * (operand.slots[0] >= fragment.borrowed)
                notes[owner] = f"It runs in place, over {what}{name!r}."
                break
            obstacles.append(f"{name!r} {obstacle}")
        else:
            notes[owner] = f"It stays out of place: {'; '.join(dict.fromkeys(obstacles))}."
    for variables_of_op in {id(step.variables): step.variables for step in steps}.values():
        variables_of_op[:] = [merged[variable] for variable in variables_of_op]
    return notes


def _obstacle(
    operand: Value, fragment: Fragment, variable: Variable, step: Step, last_reader: Step
) -> str | None:
    out = fragment.outputs[0]
    if variable.kind == "always_live":
        return "is a constant"
    if operand.shape != out.shape:
        return "is broadcast"
    if last_reader is not step:
        return f"is read later, by {last_reader.label}"
    if operand.dtype.itemsize != out.dtype.itemsize:
        return "has elements of another size"
    if len(operand.slots) > 1:
        return "lies in several variables"
    if operand.layout.key != out.layout.key:
        return f"is only a part of {variable.name!r}, or lies in another order"
    for other in fragment.overwritable:
        if operand.slots[0] in other.slots and other.layout.key != out.layout.key:
            return "is also read through another view"
    return None
