"""What a front end records of a model's parameters, where a file does not hold them as they are.

Each is a view that changes nothing. Inference drops them, and training goes by them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.op import ViewOp

# "rows" are copies of some of a table's rows. A "zero bias" was left out, and belongs on axis 1.
Form = Literal["same", "transposed", "reshaped", "rows", "zero bias"]


class Origin(ViewOp):
    def infer(self, x: Tensor, *others: Tensor) -> Spec:
        return x.spec

    def forward(self, layout: Layout, *others: Layout) -> Layout:
        return layout

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        return grad


@dataclass(frozen=True)
class StandsFor(Origin):
    """Here a stored array is this parameter or buffer, in some form."""

    parameter: str
    form: Form = "same"
    is_trained: bool = True


@dataclass(frozen=True)
class SkipsRow(Origin):
    """On an embedding's result: no gradient flows to this row of its table, the padding."""

    row: int


@dataclass(frozen=True)
class FoldedFrom(Origin):
    """An exporter has worked these parameters into the tensor, in a way that it does not record."""

    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Precomputed(Origin):
    """It takes a result that was worked out while loading, and the same from ops on parameters."""

    def varies_with(self, index: int) -> bool:
        return index == 1


@dataclass(frozen=True)
class Untrainable(Origin):
    """torch's gradient here is not that of the ops, so a gradient is refused."""

    reason: str

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        raise Error(self.reason)
