"""The graph that a model is being loaded into, and the constants that wait to join it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from tilesim.base import limits
from tilesim.base.constants import Values, derived, distinct, resolved
from tilesim.base.dtypes import FLOAT, HALF, Array, DType
from tilesim.base.errors import Error
from tilesim.formats.onnx.weights import Absent, Weights
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.passes.delay_dequantize import delay_dequantizing
from tilesim.passes.fold_constants import FOLDED_ELEMENTS, Folder, fold_constants
from tilesim.passes.prune import prune

NARROWED: dict[str, DType] = {"float64": FLOAT, "bfloat16": HALF}


@dataclass(frozen=True, eq=False)
class Stored:
    """An initializer or a node's known result, in the model's own dtype."""

    name: str  # empty until the node's output lends it one
    spec: Spec
    values: Values
    is_initializer: bool = False

    @classmethod
    def of(cls, name: str, array: Array) -> Stored:
        return cls(name, Spec(limits.checked_shape(array.shape), array.dtype), array)


Operand = Tensor | Stored


class Building:
    def __init__(self, weights: Weights, narrowed: set[str]) -> None:
        self.graph, self.weights = Graph(), weights
        self.narrowed = narrowed  # the names of the dtypes that had to give way
        self._folder = Folder(self.graph)
        self._joined: dict[Stored, Tensor] = {}

    def another(self) -> Building:
        """For the body of a loop."""
        return Building(self.weights, self.narrowed)

    def on_tiles(self, dtype: DType) -> DType:
        if dtype.kind in "biu" or dtype.name not in NARROWED:
            return dtype
        self.narrowed.add(dtype.name)
        return NARROWED[dtype.name]

    def tensor(self, operand: Operand) -> Tensor:
        """A stored value joins the graph when first read, which sets its turn for a layout."""
        if isinstance(operand, Tensor):
            return operand
        if operand not in self._joined:
            name, values = operand.name, operand.values
            spec = Spec(operand.spec.shape, self.on_tiles(operand.spec.dtype))
            if spec != operand.spec:
                values = derived(functools.partial(_narrowed, name, spec.dtype), values)
            self._joined[operand] = self.graph.hold(name, spec, values)
            if not operand.is_initializer:
                self.graph.literals.add(name)
        return self._joined[operand]

    def is_known(self, operand: Operand) -> bool:
        return isinstance(operand, Stored) or self._folder.knows(operand)

    def values(self, operand: Operand) -> Values | None:
        """If they are known while loading, and few enough to look at."""
        if operand.spec.size > FOLDED_ELEMENTS or not self.is_known(operand):
            return None
        return operand.values if isinstance(operand, Stored) else self._folder.values(operand)

    def array(self, operand: Operand) -> Array | None:
        """As `values`, and None too for an absent weight."""
        values = self.values(operand)
        try:
            return None if values is None else resolved(values)
        except Absent:
            return None

    def finished(self) -> Graph:
        graph = fold_constants(self.graph).then(prune).then(delay_dequantizing).graph
        for node in graph.nodes:
            node.context = replace(node.context, folds=False)
        return graph


def _narrowed(name: str, dtype: DType, array: Array) -> Array:
    """Masks and bounds hold their type's largest number, which becomes the narrower type's."""
    own, largest = distinct(array), float(np.finfo(dtype).max)
    own = own if own.dtype == np.float64 else own.astype(FLOAT)
    beyond = np.isfinite(own) & (np.abs(own) > largest)
    if len(np.unique(np.abs(own[beyond]))) > 1:
        raise Error(
            f"constant {name!r} holds {np.abs(own[beyond]).max():g}, and {dtype}, which stands in"
            f" for {array.dtype}, holds sizes up to {largest:g}; rescale it"
        )
    clamped = np.where(beyond, np.copysign(largest, own), own)
    return np.broadcast_to(clamped.astype(dtype), array.shape)
