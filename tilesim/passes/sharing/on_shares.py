"""What one member does of an op that is divided."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilesim.base.constants import Values
from tilesim.base.dtypes import BOOL
from tilesim.base.limits import Shape
from tilesim.base.members import ByMember, Ring, Share, by_rank
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.ops.collectives import OwnRows, rank_in
from tilesim.ops.dropout_masks import Dropout, MemberDropout
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.indexing.grouped import SumRows
from tilesim.ops.indexing.tables import Gather, ScatterAdd
from tilesim.ops.normalization.moments import scaled
from tilesim.ops.operands import as_tensor
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import Broadcast, Reshape, Transpose, reshape
from tilesim.ops.views.slices import Concat, Pad, Slice, concat
from tilesim.ops.windows.convolution import Conv
from tilesim.passes.sharing.ways import Division, Partial

NEUTRAL = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}


def on_shares(node: Node, division: Division, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    op, result, whole = node.op, division.outputs[0], node.outputs[0].shape
    if isinstance(result, Partial):
        return [_term(node, division, inputs, result.kind)]
    assert isinstance(result, Share)
    graph = inputs[0].graph
    if isinstance(op, Dropout):
        step = result.block * math.prod(whole[result.axis + 1 :])
        own = MemberDropout(op.rate, op.seed, whole, result)
        return [own.at_rank(inputs, Ring(result.members), step)]
    if isinstance(op, ScatterAdd) and result.axis == 0:
        rank = rank_in(graph, Ring(result.members))
        rows = OwnRows(op.size, result.block, op.from_end)(inputs[1], rank)
        return [SumRows(result.block + 1)(inputs[0], rows)[:-1]]  # the last row takes the others'
    return on_part(node, result, result.shape(whole), inputs)


def on_part(node: Node, share: Share, shape: Shape, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Where each part of the result needs only the same part of the inputs."""
    op, axis = node.op, share.axis
    if isinstance(op, Reshape | Broadcast):
        op = replace(op, shape=shape)
    elif isinstance(op, Concat):
        return [concat(list(inputs), op.axis)]
    elif isinstance(op, Slice):
        start = op.ranges[axis].start // share.members
        own = range(start, start + shape[axis])
        op = Slice((*op.ranges[:axis], own, *op.ranges[axis + 1 :]))
    elif isinstance(op, Pad):
        before, after = (each // share.members for each in op.widths[axis])
        op = replace(op, widths=(*op.widths[:axis], (before, after), *op.widths[axis + 1 :]))
    elif isinstance(op, Conv) and op.groups > 1:
        op = replace(op, groups=inputs[0].shape[1] // inputs[1].shape[1])
    return op.apply(*inputs)


def _term(node: Node, division: Division, inputs: Sequence[Tensor], kind: str) -> Tensor:
    op, first = node.op, division.inputs[0]
    if isinstance(op, Gather):
        assert isinstance(first, Share)
        return _own_rows(op, first, node.inputs[0].shape, *inputs)
    masked = [
        _without_padding(x, form, old.shape, kind) if isinstance(form, Share) else x
        for x, form, old in zip(inputs, division.inputs, node.inputs)
    ]
    term = op(*masked)
    if isinstance(op, Reduce) and op.kind == "mean":
        return scaled(term, masked[0].size / node.inputs[0].size)
    return term


def _own_rows(op: Gather, share: Share, whole: Shape, table: Tensor, index: Tensor) -> Tensor:
    """A row that is another member's counts as zero."""
    rank = rank_in(table.graph, Ring(share.members))
    rows = OwnRows(whole[op.axis], share.block, op.from_end)(index, rank)
    is_own = reshape(rows >= 0, (*index.shape, *[1] * (table.ndim - op.axis - 1)))
    return where(is_own, op(table, rows), as_tensor(table.graph, "gather", 0, table.dtype))


def _without_padding(x: Tensor, share: Share, whole: Shape, kind: str) -> Tensor:
    """Whatever the ops before have made of the padding must not count."""
    if not share.padding(whole) or (kind == "sum" and _is_padded_with_zeros(x)):
        return x
    shape = (share.block, *[1] * (x.ndim - share.axis - 1))
    inside = np.arange(share.period).reshape(share.members, *shape) < whole[share.axis]
    is_inside = _hold(x.graph, "is inside", Spec(shape, BOOL), by_rank(inside, Ring(share.members)))
    neutral = kind == "min" or kind == "prod" if x.dtype == BOOL else NEUTRAL[kind]
    return where(is_inside, x, as_tensor(x.graph, "padding", neutral, x.dtype))


def _is_padded_with_zeros(x: Tensor) -> bool:
    while x.producer is not None and isinstance(x.producer.op, Reshape | Transpose):
        x = x.producer.inputs[0]
    return isinstance(x.graph.constants.held.get(x), ByMember)


def _hold(graph: Graph, stem: str, spec: Spec, values: Values) -> Tensor:
    return graph.hold(graph.fresh_name(stem), spec, values)
