"""The view through which no gradient flows."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.op import ViewOp


@dataclass(frozen=True)
class Detach(ViewOp):
    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def forward(self, layout: Layout) -> Layout:
        return layout

    def varies_with(self, index: int) -> bool:
        return False


def detach(x: Tensor) -> Tensor:
    """The same values, which gradients treat as constant."""
    return Detach()(x)
