"""The ops that move a tensor between the tiles and Streaming Memory. A pass adds them."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Fetch(Op):
    """A box of a tensor in Streaming Memory, as it was when the run began. Its input is a dummy."""

    tensor: str
    whole: Spec
    box: tuple[range, ...]
    free_outputs = True

    def infer(self, dummy: Tensor) -> Spec:
        return Spec(tuple(map(len, self.box)), self.whole.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role(reads=False)

    def lower(self, b: Builder, dummy: Value) -> Value:
        out = b.allocate(b.output_layouts[0], self.whole.dtype)
        b.stream("fetch", self.tensor, out.view(out.layout.unslice(self.box, self.whole.shape)))
        return out


@dataclass(frozen=True)
class Store(Op):
    """Its input is the next run's value of a state in Streaming Memory."""

    tensor: str
    has_effect = True

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def lower(self, b: Builder, x: Value) -> Value:
        b.stream("store", self.tensor, x)
        return x
