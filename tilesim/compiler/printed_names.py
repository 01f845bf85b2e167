"""The names in a profile that are no tensors: the copies that a strategy adds, and variables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilesim.compiler.assembly import variable_name
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.mappers import from_boxes
from tilesim.lowering.fragment import Fragment
from tilesim.program.actions import Compute
from tilesim.program.variables import Value, Variable
from tilesim.strategies.placement import Placement


class Held(NamedTuple):
    """A variable of one node."""

    node: Node
    slot: int
    fragment: Fragment

    @property
    def variable(self) -> Variable:
        return self.fragment.variable(self.slot)

    @property
    def subject(self) -> Tensor:
        """The tensor that it is a copy of, or else that it helps to make."""
        origin = self.fragment.copies.get(self.slot)
        return self.node.outputs[0] if origin is None else self.node.inputs[origin]

    @property
    def layout(self) -> Layout:
        """As the op sees it. A buffer has no elements, and is shown as its bytes."""
        fragment = self.fragment
        values: list[object] = [each.destination for each in fragment.deliveries]
        values += [each.destination for each in fragment.preloads]
        for action in fragment.actions:
            for call in action.calls if isinstance(action, Compute) else ():
                values += call.outputs
        for value in (*fragment.outputs, *values):
            if isinstance(value, Value) and value.slots == (self.slot,):
                return value.layout
        tiles = np.flatnonzero(sizes := self.variable.bytes)
        spans = (np.cumsum(sizes) - sizes)[tiles], sizes[tiles]
        return from_boxes((int(sizes.sum()),), tiles, [spans], len(sizes))


def variables_by_name(placement: Placement) -> dict[str, Held]:
    """Of several with one name, the largest."""
    found: dict[str, Held] = {}
    for node, (fragment, homes) in placement.lowered.items():
        for slot in range(fragment.borrowed, len(homes)):
            held, name = Held(node, slot, fragment), variable_name(node, fragment, slot)
            if name not in found or found[name].variable.bytes.sum() < held.variable.bytes.sum():
                found[name] = held
    return found
