"""A graph's values and the nodes that make them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tilesim.base.dtypes import DType
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.graph.context import Context, Written

if TYPE_CHECKING:
    from tilesim.graph.blocks import Block
    from tilesim.graph.graph import Graph
    from tilesim.lowering.op import Op


class Spec(NamedTuple):
    """A tensor's shape and dtype."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Place(NamedTuple):
    """Where a tensor lives. Until the passes have placed the ops, all is on chip 0."""

    chip: int = 0


_ON_FIRST_CHIP = Place()


class Write(NamedTuple):
    """An op overwrites `state` with `value`, and gives what it then holds as `result`."""

    state: Tensor
    value: Tensor
    result: Tensor


class Operators(NamedTuple):
    """The ops behind a tensor's operators. The ops are built on graphs, so they fill this in."""

    add: Callable[[Any, Any], Tensor]
    subtract: Callable[[Any, Any], Tensor]
    multiply: Callable[[Any, Any], Tensor]
    divide: Callable[[Any, Any], Tensor]
    power: Callable[[Any, Any], Tensor]
    matmul: Callable[[Any, Any], Tensor]
    less: Callable[[Any, Any], Tensor]
    less_equal: Callable[[Any, Any], Tensor]
    greater: Callable[[Any, Any], Tensor]
    greater_equal: Callable[[Any, Any], Tensor]
    negative: Callable[[Tensor], Tensor]
    subscript: Callable[[Tensor, Any], Tensor]
    sum: Callable[..., Tensor]


class Tensor:
    """A value in a graph. Graphs and ops make tensors; they hold no data."""

    # NumPy then leaves `array * tensor` to this class.
    __array_ufunc__ = None
    operators: ClassVar[Operators]

    def __init__(self, graph: Graph, name: str, spec: Spec, producer: Node | None = None) -> None:
        self.graph, self.name, self.spec, self.producer = graph, name, spec, producer
        self.shape, self.dtype, self.size = spec.shape, spec.dtype, spec.size
        self.ndim = len(spec.shape)
        self.nbytes = self.size * spec.dtype.itemsize
        self.order = len(graph.tensors)
        chip = producer and producer.context.placing.chip
        self.place = Place(chip) if chip else _ON_FIRST_CHIP

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"

    def __bool__(self) -> bool:
        raise Error(f"tensor {self.name!r} has no value until it is run; use ops.where to choose")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("a scalar tensor has no rows")
        return (self[row] for row in range(self.shape[0]))

    def __add__(self, other: Any) -> Tensor:
        return self.operators.add(self, other)

    def __radd__(self, other: Any) -> Tensor:
        return self.operators.add(other, self)

    def __sub__(self, other: Any) -> Tensor:
        return self.operators.subtract(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return self.operators.subtract(other, self)

    def __mul__(self, other: Any) -> Tensor:
        return self.operators.multiply(self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return self.operators.multiply(other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return self.operators.divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.operators.divide(other, self)

    def __pow__(self, other: Any) -> Tensor:
        return self.operators.power(self, other)

    def __rpow__(self, other: Any) -> Tensor:
        return self.operators.power(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return self.operators.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return self.operators.matmul(other, self)

    def __lt__(self, other: Any) -> Tensor:
        return self.operators.less(self, other)

    def __le__(self, other: Any) -> Tensor:
        return self.operators.less_equal(self, other)

    def __gt__(self, other: Any) -> Tensor:
        return self.operators.greater(self, other)

    def __ge__(self, other: Any) -> Tensor:
        return self.operators.greater_equal(self, other)

    def __neg__(self) -> Tensor:
        return self.operators.negative(self)

    def __getitem__(self, key: Any) -> Tensor:
        return self.operators.subscript(self, key)

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        return self.operators.sum(self, axis, keepdims)


@dataclass(eq=False)
class Node:
    """One use of an op."""

    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    order: int  # its place in the schedule
    context: Context = Context()
    block: Block | None = None  # None for a copy that a strategy adds

    @property
    def written(self) -> Written:
        """The op that the user wrote: this one, or the one that it is a part of."""
        return self.context.part_of or Written(self.op.name, self.outputs[0].name)

    @property
    def label(self) -> str:
        if self.context.part_of is None:
            return self.written.label
        return f"the {self.op.name} in {self.written.label}"

    @property
    def function(self) -> Written | None:
        """The op whose code equal ones may share, if this node is a part of one."""
        return None if self.block is None else self.block.function

    @property
    def times(self) -> int:
        """How often a run executes it."""
        return 1 if self.block is None else self.block.times

    @property
    def is_in_loop(self) -> bool:
        return self.block is not None and self.block.is_in_loop

    @property
    def writes(self) -> list[Write]:
        return self.op.writes(self)

    @property
    def has_side_effects(self) -> bool:
        """A loop writes to what it carries, and an update to the states."""
        return self.is_in_loop or bool(self.writes)
