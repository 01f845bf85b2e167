"""Along which axes each kind of op can be shared out. An op that is not here stays whole."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tilesim.base.limits import Shape
from tilesim.base.members import Share
from tilesim.graph.tensor import Node
from tilesim.lowering.op import Op
from tilesim.ops.dropout_masks import Dropout
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.indexing.offsets import DynamicUpdateSlice
from tilesim.ops.indexing.tables import Gather, ScatterAdd
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.optimizers import Coefficient
from tilesim.ops.quantization.bit_fields import Unpack
from tilesim.ops.quantization.integer_matmul import IntegerMatmul
from tilesim.ops.reductions.cumulative import Cumulative
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.reductions.row_selection import Select
from tilesim.ops.views.axes import Broadcast, Reshape, Reverse, Transpose
from tilesim.ops.views.detach import Detach
from tilesim.ops.views.remap import Remap
from tilesim.ops.views.slices import Concat, Pad, Slice
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.matrices import Matmul
from tilesim.ops.windows.pools import Pool


class Partial(NamedTuple):
    """Each member has a term, and the tensor is their sum, product, max or min."""

    kind: str = "sum"


Form: TypeAlias = Share | Partial | None  # None is whole on each member


class Division(NamedTuple):
    """The forms in which a node takes its inputs, and gives its outputs."""

    inputs: tuple[Form, ...]
    outputs: tuple[Form, ...]

    @property
    def forms(self) -> tuple[Form, ...]:
        return *self.inputs, *self.outputs


class Way(NamedTuple):
    """One axis of an op's work."""

    axes: tuple[int | None, ...]  # that it runs along in each input, and then in each output
    partial: Partial | None = None  # the form of an output that lacks it
    units: tuple[int, ...] = ()  # so many elements of each operand belong together
    may_pad: bool = True
    edges: tuple[int, ...] = ()  # places along it that must fall between two rounds
    in_one_round: bool = False

    def unit(self, operand: int) -> int:
        return self.units[operand] if self.units else 1


def divisions(node: Node, operand: int, share: Share) -> Iterator[Division]:
    """Those in which an operand, counted through the inputs and outputs, has this share."""
    for way in ways_of(node):
        if way.axes[operand] == share.axis and (found := _divided(node, way, operand, share)):
            yield found


def even_divisions(node: Node, members: int) -> Iterator[Division]:
    """For each way, the one that gives each member one block."""
    for way in ways_of(node):
        operand, axis = next((k, axis) for k, axis in enumerate(way.axes) if axis is not None)
        length, unit = (*node.inputs, *node.outputs)[operand].shape[axis], way.unit(operand)
        share = Share(axis, unit * -(-length // (unit * members)), members)
        if found := _divided(node, way, operand, share):
            yield found


def _divided(node: Node, way: Way, given: int, share: Share) -> Division | None:
    forms: list[Form] = []
    for operand, (x, axis) in enumerate(zip((*node.inputs, *node.outputs), way.axes)):
        if axis is None:
            forms.append(way.partial if operand >= len(node.inputs) else None)
            continue
        block, rest = divmod(share.block * way.unit(operand), way.unit(given))
        if rest or block >= x.shape[axis] or x in x.graph.pinned:
            return None
        own = Share(axis, block, share.members)
        is_padded = own.padding(x.shape) > 0
        if own.rounds(x.shape) > 1 and (is_padded or way.in_one_round):
            return None
        if (is_padded and not way.may_pad) or any(edge % own.period for edge in way.edges):
            return None
        forms.append(own)
    return Division(tuple(forms[: len(node.inputs)]), tuple(forms[len(node.inputs) :]))


def ways_of(node: Node) -> Sequence[Way]:
    operands = *node.inputs, *node.outputs
    if not node.op.is_built_in or not all(x.size for x in operands):
        return ()
    return _ways_at(node.op, node.outputs[0].dtype.kind, *(x.shape for x in operands))


@functools.lru_cache(4096)
def _ways_at(op: Op, kind: str, *shapes: Shape) -> Sequence[Way]:
    ways = _ways(op, shapes)
    # What padding becomes is arbitrary, and arithmetic on integers could refuse it.
    if kind in "iu" and isinstance(op, Elementwise | Reduce):
        return [way._replace(may_pad=False) for way in ways]
    return list(ways)


@functools.singledispatch
def _ways(op: Op, shapes: Sequence[Shape]) -> Iterator[Way]:
    """`shapes` are the inputs' and then the outputs'."""
    yield from ()


def _aligned(shapes: Sequence[Shape], axis: int) -> tuple[int | None, ...]:
    """An axis of the last shape in each, by the rules of broadcasting."""
    back, size = axis - len(shapes[-1]), shapes[-1][axis]
    return tuple(
        len(shape) + back if len(shape) >= -back and shape[back] == size else None
        for shape in shapes
    )


def _along_all_but(shapes: Sequence[Shape], *fixed: int) -> Iterator[Way]:
    return (Way(_aligned(shapes, axis)) for axis in range(len(shapes[-1])) if axis not in fixed)


@_ways.register(Elementwise | Dropout | Remap | Broadcast | Averaged | Coefficient | Detach)
def _of_elements(op: Op, shapes: Sequence[Shape]) -> Iterator[Way]:
    return _along_all_but(shapes)


@_ways.register
def _of_reverse(op: Reverse, shapes: Sequence[Shape]) -> Iterator[Way]:
    return _along_all_but(shapes, *op.dims)


@_ways.register(Cumulative | DynamicUpdateSlice)
def _of_lines(op: Cumulative | DynamicUpdateSlice, shapes: Sequence[Shape]) -> Iterator[Way]:
    for way in _along_all_but((*shapes[:2], shapes[-1])[: len(shapes)], op.axis):
        offset = (None,) * (len(shapes) - len(way.axes))
        yield Way((*way.axes[:-1], *offset, way.axes[-1]))


@_ways.register
def _of_unpack(op: Unpack, shapes: Sequence[Shape]) -> Iterator[Way]:
    for axis in range(len(shapes[0])):
        yield Way((axis, axis), units=(1, op.fields) if axis == op.axis else ())


@_ways.register
def _of_select(op: Select, shapes: Sequence[Shape]) -> Iterator[Way]:
    yield Way((0, 0, 0))


@_ways.register
def _of_transpose(op: Transpose, shapes: Sequence[Shape]) -> Iterator[Way]:
    return (Way((old, new)) for new, old in enumerate(op.perm))


@_ways.register
def _of_reshape(op: Reshape, shapes: Sequence[Shape]) -> Iterator[Way]:
    """A share is the same run of flat indices on both sides."""
    old, new = shapes
    for a, b in itertools.product(range(len(old)), range(len(new))):
        units = math.prod(new[b + 1 :]), math.prod(old[a + 1 :])
        yield Way((a, b), units=units, may_pad=math.prod(old[:a]) == math.prod(new[:b]))


@_ways.register
def _of_slice(op: Slice, shapes: Sequence[Shape]) -> Iterator[Way]:
    for axis, (part, size) in enumerate(zip(op.ranges, shapes[0])):
        if part == range(size):
            yield Way((axis, axis))
        elif part.step == 1:
            yield Way((axis, axis), may_pad=False, edges=(part.start,))


@_ways.register
def _of_concat(op: Concat, shapes: Sequence[Shape]) -> Iterator[Way]:
    for axis in range(len(shapes[0])):
        yield Way((axis,) * len(shapes), may_pad=axis != op.axis)


@_ways.register
def _of_pad(op: Pad, shapes: Sequence[Shape]) -> Iterator[Way]:
    for axis, widths in enumerate(op.widths):
        yield Way((axis, axis), may_pad=not any(widths), edges=widths)


@_ways.register
def _of_reduce(op: Reduce, shapes: Sequence[Shape]) -> Iterator[Way]:
    for axis in range(len(shapes[0])):
        if axis in op.axes:
            yield Way((axis, None), Partial("sum" if op.kind == "mean" else op.kind))
        else:
            dropped = 0 if op.keepdims else sum(each < axis for each in op.axes)
            yield Way((axis, axis - dropped))


@_ways.register(Matmul | IntegerMatmul)
def _of_matmul(op: Op, shapes: Sequence[Shape]) -> Iterator[Way]:
    a, b, out = map(len, shapes)
    yield Way((None, b - 1, out - 1))
    yield Way((a - 1, b - 2, None), Partial())
    yield Way((a - 2, None, out - 2))
    yield from _along_all_but(shapes, out - 2, out - 1)


@_ways.register
def _of_conv(op: Conv, shapes: Sequence[Shape]) -> Iterator[Way]:
    if op.groups == 1:
        yield Way((None, 0, 1))
        yield Way((1, 1, None), Partial())
    else:
        filters = shapes[1][0] // op.groups
        yield Way((1, 0, 1), units=(shapes[1][1], filters, filters), in_one_round=True)
    yield Way((0, None, 0))


@_ways.register
def _of_pool(op: Pool, shapes: Sequence[Shape]) -> Iterator[Way]:
    yield from (Way((0, 0)), Way((1, 1)))


@_ways.register
def _of_gather(op: Gather, shapes: Sequence[Shape]) -> Iterator[Way]:
    table, index, _ = map(len, shapes)
    yield Way((op.axis, None, None), Partial(), in_one_round=True)
    for axis in range(table):
        if axis != op.axis:
            yield Way((axis, None, axis if axis < op.axis else axis + index - 1))
    for axis in range(index):
        yield Way((None, axis, op.axis + axis), may_pad=False)


@_ways.register
def _of_scatter_add(op: ScatterAdd, shapes: Sequence[Shape]) -> Iterator[Way]:
    yield Way((None, None, 0), in_one_round=True)
    yield from (Way((axis, None, axis)) for axis in range(1, len(shapes[0])))
    if len(shapes[1]) == 1:
        yield Way((0, 0, None), Partial(), may_pad=False)
