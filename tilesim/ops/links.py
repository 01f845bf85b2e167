"""The ops that take a tensor to another chip. Users never see them in a graph of their own."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Send(Op):
    """Makes a tensor one run on each tile.

    In a pipeline it `waits` for the end of the beat, and so needs a buffer of its own.
    """

    waits: bool

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, x: Value) -> Value:
        layout = b.site.linear(b.site.inputs[0]) if x.layout.is_broadcast else x.layout
        return b.copy(x, layout) if self.waits else b.fetch(x, layout)


@dataclass(frozen=True)
class Receive(Op):
    """What a Send gave, on the same tiles of another chip."""

    sender: int
    receiver: int

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, x: Value) -> Value:
        return b.receive(x, self.sender, self.receiver)
