"""Pin: the remap that a pinned tensor gets, if its layout is not free."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Pin(Op):
    """It creates its input, so that what comes before it can lie as the pin does."""

    layout: Layout
    may_alias: bool  # whether an input that lies so already needs no copy

    @property
    def name(self) -> str:
        return "remap"

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=True)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        return self.layout

    def lower(self, b: Builder, x: Value) -> Value:
        if self.may_alias and len(x.slots) == 1 and x.layout.key == self.layout.key:
            return x
        made = b.copy(x, self.layout)
        return Value(made.layout, made.dtype, made.slots)
