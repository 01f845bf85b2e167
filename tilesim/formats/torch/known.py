"""Tensors whose values never change and that torch can work out while loading, such as masks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import xxhash

from tilesim import ops
from tilesim.base.constants import Deferred, distinct
from tilesim.base.dtypes import Array
from tilesim.formats.graph_builder import GraphBuilder, Operand, Stored
from tilesim.formats.torch.arrays import to_array, to_torch
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.indexing.indices import at_hand


@dataclass(frozen=True, eq=False)
class Known:
    values: torch.Tensor
    name: str = ""  # if it is one of the module's own


@dataclass(frozen=True, eq=False)
class Pairs:
    """A complex tensor. The last axis of `parts` has each number's real and imaginary part."""

    LIMITS = "of complex tensors, only views from and to pairs, and products, are supported"
    parts: Tensor

    @property
    def spec(self) -> Spec:
        return Spec(self.parts.shape[:-1], np.dtype("complex64"))


Content = Known | Pairs | Operand


class TorchBuilder(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._of_known: dict[Known, Tensor] = {}
        self._by_values: dict[tuple[str, bytes], Tensor] = {}

    def joined(self, content: Content) -> Tensor:
        if isinstance(content, Pairs):
            raise Unsupported(Pairs.LIMITS)
        if not isinstance(content, Known):
            return self.tensor(content)
        if content not in self._of_known:
            array = to_array(content.values)
            if content.name:
                self._of_known[content] = self.tensor(Stored.of(content.name, array))
            else:
                self._of_known[content] = self.constant(array)
        return self._of_known[content]

    def constant(self, array: Array) -> Tensor:
        """Each layer may work the same values out again, and the tiles hold them once."""
        compact = _compact(array)
        key = compact.dtype.name, xxhash.xxh3_128_digest(compact.tobytes())
        if key not in self._by_values or compact.size <= 1:
            self._by_values[key] = self.tensor(
                Stored.of(self.graph.fresh_name("constant"), compact)
            )
        return ops.broadcast_to(ops.reshape(self._by_values[key], compact.shape), array.shape)

    def fixed(self, operand: Operand) -> Array | None:
        """The values, if they are at hand, and neither a run nor training changes them."""
        if self.may_be_trained(operand):
            return None
        x = self.tensor(operand)
        if (array := at_hand(x)) is not None:
            return None if self._follows_parameter(x) else array
        values = self.values(x)
        if values is None or isinstance(values, Deferred) or self._follows_parameter(x):
            return None
        return values

    def as_known(self, content: Content) -> Known | None:
        if isinstance(content, Known):
            return content
        array = None if isinstance(content, Pairs) else self.fixed(content)
        return None if array is None else Known(to_torch(array))

    def _follows_parameter(self, x: Tensor) -> bool:
        seen, waiting = {x}, [x]
        while waiting:
            node = waiting.pop().producer
            operands = set(node.inputs if node else ()) - seen
            seen |= operands
            waiting += operands
        return any(map(self.graph.is_parameter, seen))


def _compact(array: Array) -> Array:
    """With each axis along which nothing changes cut to size 1."""
    array = distinct(array)
    for axis in range(array.ndim if array.size else 0):
        bits = array.view(f"u{array.itemsize}")
        if (bits == bits.take([0], axis)).all():
            array = array.take([0], axis)
    return np.array(array, order="C")
