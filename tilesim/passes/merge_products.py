"""Make one product of those that share an operand, such as attention's Q, K and V.

Their other operands are joined by a view, and each result is a slice. Equal elementwise ops that
follow all of them, such as their biases, are merged too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import is_alias
from tilesim.ops.views.slices import concat, split
from tilesim.ops.windows.convolution import Conv
from tilesim.passes.changes import Change, Uses, form_of, formula_of
from tilesim.passes.fuse_ops import is_product
from tilesim.passes.rewriter import Rewriter, Rewritten

MOST_VIEWS = 8  # between an operand and what it shows


class Side(NamedTuple):
    """The operand that differs. Its axis and that of the result are counted from the end."""

    operand: int
    axis: int
    result_axis: int


class Merge(NamedTuple):
    side: Side
    rows: list[list[Node]]  # the products, and then each set of ops that follow them


def find(graph: Graph) -> list[Change]:
    uses, changes, taken = Uses(graph), [], set[Node]()
    groups: dict[tuple[Side, Hashable], list[Node]] = defaultdict(list)
    for node in filter(is_product, uses.nodes):
        for side in _sides(node):
            shape = _without(node.inputs[side.operand].shape, side.axis)
            alike = node.op, node.context.options, uses.region[node], shape
            groups[side, (node.inputs[1 - side.operand], alike)].append(node)
    for (side, _), nodes in groups.items():
        nodes = [node for node in nodes if node not in taken]
        products = [x for x in nodes if _is_ready(x.inputs[side.operand], nodes[0])]
        if len(products) > 1:
            rows = [products]
            while following := _following(rows[-1], side, uses, products[0]):
                rows.append(following)
            taken.update(products)
            members = tuple(node for row in rows for node in row)
            changes.append(Change(members, tuple(map(form_of, members)), Merge(side, rows)))
    return changes


def _sides(node: Node) -> Iterator[Side]:
    if not isinstance(node.op, Conv):
        yield from (Side(1, -1, -1), Side(0, -2, -2))
    elif node.op.groups == 1:
        rank = node.outputs[0].ndim
        yield Side(1, -rank, 1 - rank)


def _without(shape: tuple[int, ...], axis: int) -> Hashable:
    return shape[:axis], shape[axis:][1:]


def _lengths(tensors: Sequence[Tensor], axis: int) -> list[int | None]:
    return [tensor.shape[axis] if tensor.ndim >= -axis else None for tensor in tensors]


def _is_ready(tensor: Tensor, first: Node, views: int = MOST_VIEWS) -> bool:
    """Whether it can be had where the first product is."""
    node = tensor.producer
    if node is None or node.order < first.order:
        return True
    return views > 0 and is_alias(node) and all(_is_ready(x, first, views - 1) for x in node.inputs)


def _following(row: Sequence[Node], side: Side, uses: Uses, first: Node) -> list[Node]:
    """The ops that take these results, if they can be one op on the merged result."""
    takers = [taker for node in row if (taker := uses.only_taker(node.outputs[0]))]
    if len(set(takers)) < len(row) or not all(map(formula_of, takers)):
        return []
    if len({(x.op, uses.region[x], x.inputs.index(y.outputs[0])) for x, y in zip(takers, row)}) > 1:
        return []
    results, axis = [node.outputs[0] for node in row], side.result_axis
    if any(taker.outputs[0].shape != result.shape for taker, result in zip(takers, results)):
        return []
    for operands in map(list, zip(*(taker.inputs for taker in takers))):
        if operands == results:
            continue
        is_shared = len(set(operands)) == 1 and _lengths(operands[:1], axis) in ([1], [None])
        is_joined = _lengths(operands, axis) == _lengths(results, axis)
        is_alike = len({(_without(x.shape, axis), x.ndim, x.dtype) for x in operands}) == 1
        is_ready = all(_is_ready(tensor, first) for tensor in operands)
        if not (is_alike and is_ready and (is_shared or is_joined)):
            return []
    return takers if uses.region[takers[0]] == uses.region[first] else []


def apply(graph: Graph, changes: Sequence[Change]) -> Rewritten:
    rewriter = Rewriter(graph)
    merges = {node: change.detail for change in changes for node in change.nodes}
    rewriter.keep_sources()
    for node in rewriter.nodes_in(graph.root.body):
        if node not in merges:
            rewriter.keep(node)
        elif node is merges[node].rows[0][0]:
            _merge(merges[node], rewriter)
    return rewriter.finish()


def _merge(merge: Merge, rewriter: Rewriter) -> None:
    graph, (side, (products, *rows)) = rewriter.graph, merge
    first, axis = products[0], side.result_axis
    stem = graph.unused_name(f"{first.written.name} and {len(products) - 1} more")

    def early(tensor: Tensor) -> Tensor:
        """A view that is made only later is made here too."""
        if tensor in rewriter.tensors or tensor.producer is None:
            return rewriter.tensors[tensor]
        return tensor.producer.op(*map(early, tensor.producer.inputs))

    def joined(operands: Sequence[Tensor], along: int) -> Tensor:
        return concat(list(map(early, operands)), along)

    with graph.within(replace(first.context, prefix=f"{stem}/", part_of=None)):
        inputs = [early(tensor) for tensor in first.inputs]
        inputs[side.operand] = joined([node.inputs[side.operand] for node in products], side.axis)
        merged, results = graph.rename(first.op(*inputs), stem), [x.outputs[0] for x in products]
        for row in rows:
            inputs = []
            for operands in map(list, zip(*(node.inputs for node in row))):
                if operands == results:
                    inputs.append(merged)
                elif _lengths(operands, axis) == _lengths(results, axis):
                    inputs.append(joined(operands, axis))
                else:
                    inputs.append(early(operands[0]))
            merged, results = row[0].op(*inputs), [node.outputs[0] for node in row]
        edges = np.cumsum([result.shape[axis] for result in results])[:-1].tolist()
        for column, part in zip(zip(products, *rows), split(merged, edges, axis)):
            rewriter.replace(column[-1], [part])
            rewriter.tensors.update({node.outputs[0]: part for node in column})
