"""The protocol of an op: its checks, its wishes, its steps and its gradient."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.constants import distinct
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.base.plain import plain
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor, Write
from tilesim.layouts import Layout, table
from tilesim.lowering.builder import Builder
from tilesim.lowering.site import Site
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Role:
    """What an op can do for the layout of one input. The default is a dead end."""

    creates: bool = False
    unwinds: bool = False
    priority: int = 0
    waits_on: tuple[int, ...] = ()  # inputs whose layouts `wish` needs
    reads: bool = True  # false for an input of which only the layout is used


class Way(NamedTuple):
    """An option of an op, with its estimated cycles and the bytes of its temporaries on a tile."""

    option: Hashable
    cycles: float
    bytes: float
    is_chosen: bool


class Op:
    """Subclass this as a frozen dataclass: ops with equal attributes are planned once."""

    free_outputs: ClassVar[bool] = False
    mixes_precisions: ClassVar[bool] = False  # whether it takes half and float as they come
    shares_code: ClassVar[bool] = False  # whether equal uses always become Calls of one function
    aligns_gradients: ClassVar[bool] = False  # whether in training they lie like its inputs
    has_effect: ClassVar[bool] = False  # whether it runs although nothing takes its results
    kept_inputs: ClassVar[frozenset[int]] = frozenset()  # constants whose copies stay on the tiles

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def is_built_in(self) -> bool:
        """Tests check these ops' layouts, so compiling need not pay for that."""
        return type(self).__module__.startswith("tilesim.")

    def infer(self, *inputs: Any) -> Spec | list[Spec]:
        """Check the input tensors, raising `Error`, and give the output's shape and dtype."""
        raise Error(f"op {self.name} defines no `infer`")

    def constants(self, node: Node) -> Hashable:
        """What its steps depend on of its inputs' values, such as constant indices."""
        return None

    def writes(self, node: Node) -> list[Write]:
        """The inputs that it overwrites. It then gets those themselves, and keeps its place."""
        return []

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

    def splits(self, site: Site) -> Sequence[Way]:
        """All its ways to split the work, for a user to choose from, if it can estimate them."""
        return ()

    def frontier(self, site: Site) -> Sequence[Way]:
        """Its fast ways of each size, the fastest first, for a search that is short of memory."""
        return ()

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        """The option that a file gives as plain values."""
        for tight in (False, True):
            for option in self.options(site.changed(tight=tight), layouts):
                if plain(option) == saved:
                    return option
        if isinstance(saved, int | float | str) and not self.is_built_in:
            return saved  # it was offered for other layouts
        raise Error(f"it has no option {saved!r}")

    def can_land(self, site: Site) -> bool:
        """Whether its last exchange can deliver the result to any `b.output_layouts[0]`."""
        return False

    def lower(self, b: Builder, *inputs: Any) -> Value | Sequence[Value]:
        """Write the steps that make the outputs from these input values."""
        raise Error(f"op {self.name} defines no `lower`")

    def in_half(self) -> Op | None:
        """The op to apply once its float32 inputs are float16, or None to keep it in float32."""
        return self if self.is_built_in else None

    def keeps_float(self, index: int) -> bool:
        """True for an input that stays float32 under half precision, such as a statistic."""
        return False

    def evaluate(self, *arrays: Any) -> Array:
        """The output, worked out on the host. Only an op that has this can be folded."""
        raise NotImplementedError

    @property
    def can_evaluate(self) -> bool:
        return type(self).evaluate is not Op.evaluate

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """The gradient of input `index`, given that of the only output."""
        raise NotImplementedError

    def gradients(
        self, node: Node, grads: Sequence[Tensor | None], indices: Sequence[int]
    ) -> Iterable[Tensor | None]:
        """The gradients of the inputs at `indices`, given those of all outputs. None is zero."""
        (grad,) = grads
        assert grad is not None
        return (self.gradient(node, grad, index) for index in indices)

    @property
    def has_gradient(self) -> bool:
        kind = type(self)
        return kind.gradient is not Op.gradient or kind.gradients is not Op.gradients

    def varies_with(self, index: int) -> bool:
        """False for an input to which no gradient flows."""
        return True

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

    def in_half(self) -> Op | None:
        return self

    @property
    def only_aliases(self) -> bool:
        """False for a view with steps of its own, such as filling a border."""
        return type(self).lower is ViewOp.lower

    @property
    def can_evaluate(self) -> bool:
        return self.only_aliases

    def evaluate(self, *arrays: Any) -> Array:
        """Each array is taken for a buffer on one tile, and read through the view's boxes."""
        buffers = [np.ravel(distinct(array)) for array in arrays]
        layout = self.forward(*(_lying(array, number) for number, array in enumerate(arrays)))
        boxes = []
        for *axes, (_, offset, source, _) in layout.rows.tolist():
            place = tuple(slice(start, start + n * step, step) for start, n, step, _ in axes)
            counts = [count for _, count, _, _ in axes]
            strides = [stride * arrays[0].itemsize for _, _, _, stride in axes]
            elements = np.lib.stride_tricks.as_strided(buffers[source][offset:], counts, strides)
            boxes.append((place, elements))
        if len(boxes) == 1:  # so that what only repeats takes no memory
            return boxes[0][1]
        out = np.empty(layout.shape, arrays[0].dtype)
        for place, elements in boxes:
            out[place] = elements
        return out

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


def _lying(array: Array, buffer: int) -> Layout:
    """The layout of an array whose distinct elements are in C order in a buffer."""
    shape = distinct(array).shape
    return Layout(shape, table.whole(shape), 1).broadcast(array.shape).renumbered([buffer])


class Composite(Op):
    """An op made of others. It is one node until the compiler expands it."""

    def expand(self, *inputs: Any) -> Tensor | Sequence[Tensor]:
        """Make the outputs from the input tensors with other ops."""
        raise Error(f"op {self.name} defines no `expand`")

    def expanded(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        result = self.expand(*inputs)
        return [result] if isinstance(result, Tensor) else list(result)

    def infer(self, *inputs: Any) -> Spec | list[Spec]:
        return [output.spec for output in self.expanded(stand_ins(inputs))]


def stand_ins(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Like tensors in a spare graph, on which to try something out."""
    spare, made = Graph(), {}
    for tensor in dict.fromkeys(tensors):
        values = tensor.graph.constants.held.get(tensor)
        if values is None:
            made[tensor] = spare.input(tensor.name, *tensor.spec)
        else:
            made[tensor] = spare.hold(tensor.name, tensor.spec, values)
    return [made[tensor] for tensor in tensors]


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
