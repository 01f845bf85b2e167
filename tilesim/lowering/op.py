"""The protocol of an op: its checks, its wishes, its steps and its gradient."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tilesim import dtypes, limits
from tilesim.errors import Error
from tilesim.graph.graph import Graph, Node, Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.site import Site
from tilesim.program.program import Value


@dataclass(frozen=True)
class Role:
    """What an op can do for the layout of one input. The default is a dead end."""

    creates: bool = False
    unwinds: bool = False
    priority: int = 0
    waits_on: tuple[int, ...] = ()  # inputs whose layouts `wish` needs
    reads: bool = True  # false for an input of which only the layout is used


class Op:
    """Subclass this as a frozen dataclass: ops with equal attributes are planned once."""

    free_outputs: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()

    def infer(self, *inputs: Any) -> Spec | list[Spec]:
        """Check the input tensors, raising `Error`, and give the output's shape and dtype."""
        raise Error(f"op {self.name} defines no `infer`")

    def role(self, index: int, site: Site) -> Role:
        return Role()

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        """A good layout for an input. `known` has the layouts that the role waits on."""
        return None

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        """Carry a layout for some of the output back to an input, by view steps."""
        return layout

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        """Other good ways to do the work, for a search to try as `site.option`."""
        return ()

    def lower(self, b: Builder, *inputs: Any) -> Value | Sequence[Value]:
        """Write the steps that make the outputs from these input values."""
        raise Error(f"op {self.name} defines no `lower`")

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """The gradient of input `index`, given that of the output."""
        raise NotImplementedError

    @property
    def has_gradient(self) -> bool:
        return type(self).gradient is not Op.gradient

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.apply(*inputs)[0]

    def apply(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add this op to its inputs' graph, and give all its outputs."""
        graph = graph_of(self.name, *inputs)
        for tensor in inputs:
            graph.require_own(tensor, self.name)
        try:
            hash(self)
        except TypeError:
            raise Error(f"op {self.name} must be a frozen dataclass of hashable values") from None
        inferred, what = self.infer(*inputs), f"{self.name}: the output"
        promised = inferred if isinstance(inferred, list) else [inferred]
        if not promised or not all(isinstance(each, Spec) for each in promised):
            raise Error(
                f"{self.name}: `infer` must give a Spec or a list of them, not {inferred!r}"
            )
        specs = [
            Spec(limits.checked_shape(shape, what), dtypes.checked_dtype(dtype, what))
            for shape, dtype in promised
        ]
        return graph.add_node(self, inputs, specs).outputs


class ViewOp(Op):
    """An op that only renames elements: an alias in place, and a view of a clone otherwise."""

    def forward(self, *layouts: Any) -> Layout:
        """Where the output's elements are, given where the inputs' are."""
        raise NotImplementedError

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, *inputs: Any) -> Value:
        values = [value if b.inplace else b.copy(value, value.layout) for value in inputs]
        slots = {slot: None for value in values for slot in value.slots}
        number = {slot: position for position, slot in enumerate(slots)}
        layouts = []
        for value in values:
            sources = [number[slot] for slot in value.slots]
            unchanged = sources == list(range(len(sources)))
            layouts.append(value.layout if unchanged else value.layout.renumbered(sources))
        return Value(layouts[0], values[0].dtype, tuple(slots), 0).view(self.forward(*layouts))


def graph_of(op: str, *operands: Any) -> Graph:
    """The one graph of those operands that are tensors."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        found = ", ".join(type(operand).__name__ for operand in operands) or "nothing"
        raise Error(f"{op}: expected a Tensor, found {found}; make one with g.input or g.constant")
    for tensor in tensors:
        if tensor.graph is not tensors[0].graph:
            raise Error(f"{op}: {tensors[0].name!r} and {tensor.name!r} belong to different graphs")
    return tensors[0].graph
