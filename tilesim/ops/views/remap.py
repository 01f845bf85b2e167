"""Remap: a copy into another layout."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.operands import tensor
from tilesim.program.variables import Value

BACKWARD_MODES = ("restore", "remap", "identity")


@dataclass(frozen=True)
class Remap(Op):
    """Its output's layout is free, or pinned."""

    backward: str = "restore"
    free_outputs = True

    @property
    def name(self) -> str:
        return "remap"

    def infer(self, x: Tensor, *like: Tensor) -> Spec:
        if like and like[0].shape != x.shape:
            raise Error(
                f"remap: {x.name!r} has shape {x.shape}, but like={like[0].name!r} has"
                f" {like[0].shape}; the shapes must be the same"
            )
        return x.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True) if index == 0 else Role(reads=False)

    def lower(self, b: Builder, x: Value, *like: Value) -> Value:
        if like and like[0].layout.is_broadcast:
            layout = b.site.linear(b.site.outputs[0])
        else:
            layout = like[0].layout if like else b.output_layouts[0]
        b.wants(x, layout.packed())
        made = b.copy(x, layout)
        return Value(made.layout, made.dtype, made.slots, 1 if like else None)

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        if self.backward == "identity":
            return grad
        return remap(grad, node.inputs[0] if self.backward == "restore" else None, self.backward)


@dataclass(frozen=True)
class RemapLike(Remap):
    """Its output takes the layout of a second input, whose values it does not read."""

    free_outputs = False

    def varies_with(self, index: int) -> bool:
        return index == 0


def remap(x: Tensor, like: Tensor | Layout | None = None, backward: str = "restore") -> Tensor:
    """A copy that lies like a tensor, as a layout says, or else as the strategy chooses.

    The gradient is remapped like `x` ("restore"), to a free layout ("remap"), or not ("identity").
    """
    shape = tensor("remap", x).shape
    if not isinstance(backward, str) or backward not in BACKWARD_MODES:
        raise unknown("remap backward mode", backward, BACKWARD_MODES)
    if isinstance(like, Tensor):
        return RemapLike(backward)(x, like)
    pinned = None if like is None else checked_layout(like, shape, f"remap of {x.name!r}: like")
    result = Remap(backward)(x)
    if pinned is not None:
        x.graph.pinned[result] = pinned
    return result
