"""An ONNX node as its converter sees it."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import onnx

from tilesim.base import limits
from tilesim.base.constants import resolved
from tilesim.base.dtypes import Array, DType
from tilesim.base.errors import Error, unknown
from tilesim.formats.graph_builder import NARROWED, Operand, Stored
from tilesim.formats.onnx.graph_builder import Bound, Building, Listed, single
from tilesim.formats.onnx.model_files import dtype_of
from tilesim.formats.onnx.parameters import Parameters
from tilesim.graph.tensor import Spec, Tensor

REQUIRED: Any = object()
STANDARD_OPSET = 22  # of the nodes that converters make up
Names = Mapping[str, Bound | None]  # None for an optional input that is left out


class Surroundings(Protocol):
    """The conversion that a node is a part of."""

    @property
    def building(self) -> Building: ...

    @property
    def names(self) -> Names: ...

    @property
    def parameters(self) -> Parameters: ...

    def inline(
        self,
        graph: onnx.GraphProto,
        given: Names,
        building: Building | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> list[Bound]:
        """Convert a graph that sees the `given` names, and give its outputs."""


class OnnxNode:
    """It notes which inputs and attributes are read, so that none is ever ignored."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Bound | None],
        opset: int,
        around: Surroundings,
        wanted: Collection[str],
    ) -> None:
        building, self.around, self._wanted = around.building, around, wanted
        self.op_type: str = proto.op_type
        self.outputs: list[str] = list(proto.output)
        self.opset, self.graph = opset, building.graph
        self._inputs, self._names, self._building = inputs, list(proto.input), building
        self._unread_inputs = {position for position, x in enumerate(inputs) if x is not None}
        self._unread_attributes = {attribute.name: attribute for attribute in proto.attribute}

    def given(self, position: int) -> bool:
        return position < len(self._inputs) and self._inputs[position] is not None

    def value(self, position: int) -> Bound:
        """A tensor or a sequence."""
        operand = self._inputs[position] if position < len(self._inputs) else None
        if operand is None:
            raise Error(f"input {position} is missing")
        self._unread_inputs.discard(position)
        return operand

    def operand(self, position: int) -> Operand:
        """An input to pass on as it is, which may not have joined the graph."""
        return single(self.value(position), f"input {position}")

    def sequence(self, position: int) -> tuple[Operand, ...]:
        if not isinstance(value := self.value(position), Listed):
            raise Error(f"input {position} is a tensor, and must be a sequence")
        return value.entries

    def __getitem__(self, position: int) -> Tensor:
        return self._building.tensor(self.operand(position))

    def optional(self, position: int) -> Tensor | None:
        return self[position] if self.given(position) else None

    def first(self, count: int) -> list[Tensor]:
        return [self[position] for position in range(count)]

    def variadic(self) -> list[Tensor]:
        return self.first(max(len(self._inputs), 1))

    def spec(self, position: int) -> Spec:
        shape, dtype = self.operand(position).spec
        return Spec(shape, NARROWED.get(dtype.name, dtype))

    def values_of(self, tensor: Tensor) -> Array | None:
        """Its values, if they are known while loading and few enough to look at."""
        return None if self._may_change(tensor) else self._building.array(tensor)

    def if_known(self, position: int) -> Array | None:
        operand = self.operand(position)
        return None if self._may_change(operand) else self._building.array(operand)

    def _may_change(self, operand: Operand) -> bool:
        return self.around.parameters.are_declared and self._building.may_be_trained(operand)

    def known(self, position: int, role: str) -> Array:
        """An input that must be known while loading, such as a shape."""
        operand = self.operand(position)
        if (values := self._building.values(operand)) is not None:
            return resolved(values)
        what = f"its {role} {self._names[position]!r}"
        if self._building.is_known(operand):
            raise Error(f"{what} has {operand.spec.size:,} entries, which is too many")
        raise Error(
            f"{what} is data-dependent: it is known only when the model runs."
            f" A plan is fixed at compile time, so make it a constant{self.how_to_fix(operand)}"
        )

    def how_to_fix(self, operand: Operand) -> str:
        """The end of a refusal, which names the model's inputs that the operand is made from."""
        if not self._building.is_outermost or not isinstance(operand, Tensor):
            return ""
        sources = {operand}
        for node in reversed(self.graph.nodes):
            if not sources.isdisjoint(node.outputs):
                sources.update(node.inputs)
        names = [name for name, x in self.graph.inputs.items() if x in sources]
        if not names:
            return ""
        flags = " ".join(f"--fix {shlex.quote(f'{name}=VALUE')}" for name in names)
        return f", as with {flags} or fixed={{{', '.join(f'{name!r}: ...' for name in names)}}}"

    def known_ints(self, position: int, role: str, default: Any = REQUIRED, since: int = 0) -> Any:
        """A list of integers: an input from opset `since` on, and before that an attribute."""
        if self.opset < since:
            return self.ints(role, default)
        if default is not REQUIRED and not self.given(position):
            return default
        return list(limits.integers(self.known(position, role).reshape(-1).tolist(), role))

    def wants(self, output: int) -> bool:
        return any(name in self._wanted for name in self.outputs[output : output + 1])

    def has(self, name: str) -> bool:
        return name in self._unread_attributes

    def integer(self, name: str, default: Any = REQUIRED) -> int:
        return int(self.attribute(name, "INT", default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(limits.integer(self.integer(name, int(default)), f"attribute {name!r}", 0, 1))

    def only(self, name: str, value: float) -> None:
        """An attribute of which only the default is supported."""
        found = self.attribute(name, "INT" if isinstance(value, int) else "FLOAT", value)
        if found != value:
            raise Error(f"attribute {name!r} is {found}; only {value} is supported")

    def number(self, name: str, default: Any = REQUIRED) -> float:
        return float(self.attribute(name, "FLOAT", default))

    def ints(self, name: str, default: Any = REQUIRED) -> Any:
        return self.attribute(name, "INTS", default)

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """A text attribute, whose default is the first of `choices`."""
        text: str = self.attribute(name, "STRING", b"").decode(errors="replace") or choices[0]
        if text not in choices:
            raise unknown(name, text, choices)
        return text

    def axis(self, rank: int, default: Any = REQUIRED) -> int:
        return limits.checked_axis(self.integer("axis", default), rank, "attribute 'axis'")

    def array(self, name: str) -> Array:
        return resolved(self.stored(name).values)

    def stored(self, name: str) -> Stored:
        return Stored("", *self._building.weights.read(self.attribute(name, "TENSOR")))

    def dtype(self, name: str, default: Any = REQUIRED) -> DType:
        """An attribute that names an element type, as the tiles hold that type."""
        return self._building.on_tiles(dtype_of(self.integer(name, default)))

    def standard(self, op_type: str, *operands: Tensor, **attributes: Any) -> Tensor:
        """The result of one of ONNX's own ops."""
        given = {f"input{number}": x for number, x in enumerate(operands)}
        proto = onnx.helper.make_node(op_type, list(given), [op_type], **attributes)
        graph = onnx.GraphProto(node=[proto], output=[onnx.ValueInfoProto(name=op_type)])
        (result,) = self.around.inline(graph, given, opsets={"": STANDARD_OPSET})
        return self._building.tensor(single(result, "its result"))

    def unfolded(self) -> AbstractContextManager[None]:
        """Ops made inside run on the tiles, even if all that they take is constant."""
        return self.graph.within(self.graph.context.with_options(folds=False))

    def attribute(self, name: str, kind: str, default: Any = REQUIRED) -> Any:
        attribute = self._unread_attributes.pop(name, None)
        if attribute is None:
            if default is REQUIRED:
                raise Error(f"attribute {name!r} is missing")
            return default
        if (found := onnx.AttributeProto.AttributeType.Name(attribute.type)) != kind:
            raise Error(f"attribute {name!r} must be of type {kind}, found {found}")
        return onnx.helper.get_attribute_value(attribute)

    def refuse_unread(self) -> None:
        for name in self._unread_attributes:
            raise Error(f"attribute {name!r} is not supported in opset {self.opset}")
        for position in sorted(self._unread_inputs):
            name = self._names[position]
            raise Error(f"input {position}, {name!r}, is not supported in opset {self.opset}")
