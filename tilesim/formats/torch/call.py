"""What the modules of `table` register, and what a converter knows of the call that it converts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from tilesim import ops
from tilesim.base.dtypes import Array, DType
from tilesim.formats.torch.arrays import numpy_dtype, on_meta
from tilesim.formats.torch.known import Content, TorchBuilder
from tilesim.formats.torch.nodes import storage_of
from tilesim.formats.torch.refusals import DataDependent
from tilesim.graph.tensor import Tensor
from tilesim.ops.operands import as_tensor

Number: TypeAlias = Tensor | bool | int | float
Dims: TypeAlias = int | Sequence[int] | None
Converter = Callable[..., Content | Sequence[Content | None]]
Function = TypeVar("Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
# Ops that read no values of their first tensor, and that torch is therefore never asked to do.
FILLS: set[str] = set()


def converts(*names: str, fills: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, function))
        FILLS.update(names if fills else ())
        return function

    return register


@dataclass
class Call:
    builder: TorchBuilder
    name: str
    example: torch.Tensor  # the first result as it was traced, with no values
    first_example: Any  # likewise the first argument
    wanted: Collection[int]  # of several results, those that are used
    writes_state: bool  # whether the result goes to a state
    # New values for arguments that the op writes on the side, by their places.
    side_effects: dict[int, Tensor] = field(default_factory=dict)

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        return self.builder.on_tiles(numpy_dtype(self.example.dtype))

    @property
    def is_in_place(self) -> bool:
        return storage_of(self.example) == storage_of(self.first_example)

    def tensor(self, x: Number, dtype: DType | None = None) -> Tensor:
        """By default in the result's dtype. Numbers overflow and wrap, as in torch."""
        dtype = dtype or self.dtype
        if isinstance(x, Tensor):
            return ops.cast(x, dtype)
        with np.errstate(all="ignore"):
            return as_tensor(self.builder.graph, self.name, np.array(x).astype(dtype))

    def common_dtype(self, a: Number, b: Number) -> DType:
        """By torch's rules of promotion."""
        kinds = (on_meta(x) if isinstance(x, Tensor) else x for x in (a, b))
        return self.builder.on_tiles(numpy_dtype(torch.result_type(*kinds)))

    def if_fixed(self, x: Tensor) -> Array | None:
        return self.builder.fixed(x)

    def fixed(self, x: Tensor) -> Array:
        """The values of an operand that decides the result's shape."""
        if (array := self.builder.fixed(x)) is None:
            raise DataDependent
        return array


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """To torch, no dims mean all, and a scalar has the dims 0 and -1."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return [dim % x.ndim for dim in listed if x.ndim]


def moved(x: Tensor, sources: Sequence[int], destinations: Sequence[int]) -> Tensor:
    """As `numpy.moveaxis`."""
    rest = (axis for axis in range(x.ndim) if axis not in sources)
    placed = dict(zip(destinations, sources))
    return ops.transpose(x, [placed[i] if i in placed else next(rest) for i in range(x.ndim)])
