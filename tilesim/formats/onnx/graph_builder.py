"""The builder of an ONNX model's graph, which can also read the tensors that nodes hold."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilesim.base.constants import derived
from tilesim.base.dtypes import UINT8
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import GraphBuilder, Operand, Stored
from tilesim.formats.onnx.weights import Weights
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.quantization.bit_fields import packed_on_host

FEW_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


@dataclass(frozen=True)
class Listed:
    """One of ONNX's sequences. It exists only while loading."""

    entries: tuple[Operand, ...]


Bound: TypeAlias = Operand | Listed  # what a name in a model can stand for


def single(value: Bound, what: str) -> Operand:
    if isinstance(value, Listed):
        raise Error(f"{what} is a sequence, and only a tensor is supported there")
    return value


class Building(GraphBuilder):
    def __init__(self, weights: Weights, is_outermost: bool = True) -> None:
        super().__init__()
        self.weights, self.is_outermost = weights, is_outermost
        self.widened: set[str] = set()  # the types of quantised weights that became floats
        self._packed: dict[Stored, Stored] = {}

    def packed(self, stored: Stored) -> Tensor:
        """Integers of a few bits, in bytes along their last axis."""
        if stored not in self._packed:
            (*outer, last), name = stored.spec.shape or (1,), stored.spec.dtype.name
            dtype = UINT8 if name.startswith("u") else np.dtype(np.int8)
            spec = Spec((*outer, -(-last * FEW_BITS[name] // 8)), dtype)
            pack = functools.partial(packed_on_host, FEW_BITS[name], dtype)
            values = derived(pack, derived(np.atleast_1d, stored.values))
            self._packed[stored] = Stored(stored.name, spec, values)
        return self.tensor(self._packed[stored])

    def another(self) -> Building:
        """For the body of a loop."""
        inner = Building(self.weights, is_outermost=False)
        inner.narrowed, inner.widened = self.narrowed, self.widened
        return inner
