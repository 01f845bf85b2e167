"""The graph that a model is being loaded into, and the constants that wait to join it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tilesim.base import limits
from tilesim.base.constants import Deferred, Values, derived, distinct, resolved
from tilesim.base.dtypes import FLOAT, Array, DType
from tilesim.base.errors import Error
from tilesim.formats.sample_bounds import bound_samples
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.parameters import Origin, Precomputed
from tilesim.passes.delay_dequantize import delay_dequantizing
from tilesim.passes.fold_constants import FOLDED_ELEMENTS, Folder, fold_constants
from tilesim.passes.prune import prune

NARROWED: dict[str, DType] = {"float64": FLOAT, "bfloat16": FLOAT}


class Absent(Error):
    """A weight's values are needed, and the model came without them."""


def absent(name: str, reason: str) -> Deferred:
    return Deferred(functools.partial(_refuse, f"weight {name!r} has no values: {reason}"))


def _refuse(message: str) -> Array:
    raise Absent(message)


@dataclass(frozen=True, eq=False)
class Stored:
    """A model's own array or a node's known result, in the model's own dtype."""

    name: str  # empty until the node's output lends it one
    spec: Spec
    values: Values
    is_parameter: bool = False
    stands_for: tuple[Origin, Stored] | None = None  # if it is another under a record of its origin
    recipe: Tensor | None = None  # the ops that make it from parameters

    @classmethod
    def of(cls, name: str, array: Array) -> Stored:
        return cls(name, Spec(limits.checked_shape(array.shape), array.dtype), array)


Operand = Tensor | Stored


class GraphBuilder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.narrowed: set[str] = set()  # the names of the dtypes that had to give way
        self._folder = Folder(self.graph)
        self._joined: dict[Stored, Tensor] = {}
        self._from_parameters: set[Tensor] = set()
        self._looked_at = 0  # how many of the graph's tensors that set has seen

    def on_tiles(self, dtype: DType) -> DType:
        if dtype.kind in "biu" or dtype.name not in NARROWED:
            return dtype
        self.narrowed.add(dtype.name)
        return NARROWED[dtype.name]

    def warn_of_narrowing(self) -> None:
        if self.narrowed:
            changes = " and ".join(f"{x} becomes {NARROWED[x]}" for x in sorted(self.narrowed))
            warnings.warn(f"{changes}, since the tiles have no such type", stacklevel=3)

    def tensor(self, operand: Operand) -> Tensor:
        """A stored value joins the graph when first read, which sets its turn for a layout."""
        if isinstance(operand, Tensor):
            return operand
        if operand not in self._joined:
            self._joined[operand] = self._join(operand)
        return self._joined[operand]

    def _join(self, stored: Stored) -> Tensor:
        if stored.stands_for is not None:
            origin, other = stored.stands_for
            return origin(self.tensor(other))
        made = self.graph.hold(stored.name, *self._narrow(stored))
        if not stored.is_parameter:
            self.graph.literals.add(stored.name)
        return made if stored.recipe is None else Precomputed()(made, stored.recipe)

    def state(self, stored: Stored) -> Tensor:
        return self.graph.hold_state(stored.name, *self._narrow(stored))

    def _narrow(self, stored: Stored) -> tuple[Spec, Values]:
        spec = Spec(stored.spec.shape, self.on_tiles(stored.spec.dtype))
        if spec == stored.spec:
            return spec, stored.values
        return spec, derived(functools.partial(_narrowed, stored.name, spec.dtype), stored.values)

    def with_origins(self, operand: Operand, origins: Iterable[Origin]) -> Operand:
        for origin in origins:
            if isinstance(operand, Tensor):
                with self.graph.within(replace(self.graph.context, prefix=f"{operand.name}/")):
                    operand = origin(operand)
            else:
                operand = replace(operand, stands_for=(origin, operand))
        return operand

    def may_be_trained(self, operand: Operand) -> bool:
        """Whether it is a parameter, or a float that is made from one."""
        if isinstance(operand, Stored):
            return operand.is_parameter or bool(operand.stands_for or operand.recipe is not None)
        for x in self.graph.tensors[self._looked_at :]:
            node = x.producer
            if node is None or x.dtype.kind != "f":
                is_trained = self.graph.is_parameter(x)
            else:
                is_trained = isinstance(node.op, Origin) or any(
                    each in self._from_parameters for each in node.inputs
                )
            if is_trained:
                self._from_parameters.add(x)
        self._looked_at = len(self.graph.tensors)
        return operand in self._from_parameters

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
        """What is made from parameters is folded only once it is clear that none is trained."""
        # The scale of a quantised weight is told from a parameter by the integers beside it.
        later = {x for x in self.graph.constants if x.dtype.kind in "iu" and x.dtype.itemsize == 1}
        # A mask or an index that is made from a parameter changes with it.
        later.update(filter(self.graph.is_parameter, self.graph.constants))
        waiting = set()
        for node in self.graph.nodes:
            result = node.outputs[0]
            if self.may_be_trained(result) or not later.isdisjoint(node.inputs):
                later.update(node.outputs)
                if self._folder.folds(node):
                    waiting.add(result.name)
        for node in self.graph.nodes:
            if node.outputs[0].name in waiting:
                node.context = node.context.with_options(folds=False)
        graph = fold_constants(self.graph).then(prune).then(delay_dequantizing).graph
        for node in graph.nodes:
            node.context = node.context.with_options(folds=node.outputs[0].name in waiting)
        bound_samples(graph)
        return graph


def _narrowed(name: str, dtype: DType, array: Array) -> Array:
    """Masks and bounds hold their type's largest number, which becomes the narrower type's."""
    own, largest = distinct(array).astype(np.float64), float(np.finfo(dtype).max)
    own = np.where(np.abs(own) == np.finfo(np.float64).max, np.copysign(largest, own), own)
    peak = np.abs(own).max(initial=0, where=np.isfinite(own))
    if peak > largest or 0 < peak < float(np.finfo(dtype).smallest_normal):
        raise Error(
            f"constant {name!r} holds sizes up to {peak:g}, and {dtype}, which stands in for"
            f" {array.dtype}, holds those from {np.finfo(dtype).smallest_normal:.2g} to"
            f" {largest:g}; rescale it"
        )
    return np.broadcast_to(own.astype(dtype), array.shape)
