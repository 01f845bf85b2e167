"""The graph that a model is being loaded into, and the constants that wait to join it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilesim import limits
from tilesim.constants import Values, derived, distinct, resolved
from tilesim.dtypes import FLOAT, Array
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.passes.folding import FOLDED_ELEMENTS, Folder


@dataclass(frozen=True, eq=False)
class Stored:
    """An initializer or a node's known result, in the model's own dtype. No converter sees one."""

    name: str
    spec: Spec
    values: Values

    @classmethod
    def of(cls, name: str, array: Array) -> Stored:
        return cls(name, Spec(limits.checked_shape(array.shape), array.dtype), array)


Operand = Tensor | Stored


class Building:
    def __init__(self, folder: Path | None) -> None:
        self.graph, self.folder = Graph(), folder
        self._folder = Folder(self.graph)
        self._joined: dict[Stored, Tensor] = {}

    def tensor(self, operand: Operand) -> Tensor:
        """A stored value joins the graph when first read, which sets its turn for a layout."""
        if isinstance(operand, Tensor):
            return operand
        if operand not in self._joined:
            spec, values = operand.spec, operand.values
            if spec.dtype == np.float64:
                spec, values = Spec(spec.shape, FLOAT), derived(_narrowed, values)
            self._joined[operand] = self.graph.hold(operand.name, spec, values)
        return self._joined[operand]

    def is_known(self, operand: Operand) -> bool:
        return isinstance(operand, Stored) or self._folder.knows(operand)

    def array(self, operand: Operand) -> Array | None:
        """The values, if they are known while loading and few enough to look at."""
        if operand.spec.size > FOLDED_ELEMENTS or not self.is_known(operand):
            return None
        values = operand.values if isinstance(operand, Stored) else self._folder.values(operand)
        return resolved(values)


def _narrowed(array: Array) -> Array:
    return np.broadcast_to(distinct(array).astype(FLOAT), array.shape)
