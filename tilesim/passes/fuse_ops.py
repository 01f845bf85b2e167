"""Make one node of elementwise ops that only feed each other, and of the product before them."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from tilesim.graph.blocks import Function
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.kernels.expressions import MAX_OPERANDS, MOST_CALLS, MOST_INPUTS
from tilesim.lowering.planner import is_split_pinned
from tilesim.ops.elementwise.fused import Expression, Fused, Term
from tilesim.ops.elementwise.half_formulas import SATURATING
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.finished import Finished
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.changes import Change, Uses, form_of, formula_of
from tilesim.passes.rewriter import Rewriter, Rewritten

# A run in half takes the lowest number in their results for a mask, and not for an overflow.
MASKS = [formula.name for formula in SATURATING.values()]


def is_product(node: Node) -> bool:
    has_work = all(tensor.size for tensor in (*node.inputs, *node.outputs))
    return type(node.op) in (Matmul, Conv) and has_work and not is_split_pinned(node)


def find(graph: Graph) -> list[Change]:
    """Each group grows back from its last node. A product, if it has one, is its first."""
    uses, taken, changes = Uses(graph), set[Node](), []
    products = _products_behind(uses)
    for last in reversed(uses.nodes):
        if formula_of(last) and last not in taken and last.outputs[0].size:
            if len(group := _group(last, uses, products)) > 1:
                changes.append(Change(group, tuple(map(form_of, group))))
            taken.update(group)
    return changes[::-1]


def _products_behind(uses: Uses) -> dict[Node, Node]:
    """For each node, the latest product whose sums it could finish."""
    behind: dict[Node, Node] = {}
    for node in uses.nodes:
        if is_product(node):
            behind[node] = node
        elif formula_of(node) not in ("", *MASKS):
            makers = [x.producer for x in node.inputs if x.shape == node.outputs[0].shape]
            makers = [x for x in makers if x and all(map(formula_of, uses.takers[x.outputs[0]]))]
            if found := [behind[each] for each in makers if each in behind]:
                behind[node] = max(found, key=lambda product: product.order)
    return behind


def _group(last: Node, uses: Uses, products: dict[Node, Node]) -> tuple[Node, ...]:
    """The latest candidate is judged first, since by then all its takers have been."""
    graph, product, group = last.outputs[0].graph, products.get(last), {last}
    waiting = [-x.producer.order for x in last.inputs if x.producer]
    heapq.heapify(waiting)
    while waiting:
        node = graph.nodes[-heapq.heappop(waiting)]
        if node in group or not (formula_of(node) or node is product):
            continue
        (result,) = node.outputs
        is_alike = result.shape == last.outputs[0].shape and uses.region[node] == uses.region[last]
        is_unstored = uses.is_within(result, group) and product not in uses.takers[result]
        is_free = is_unstored and products.get(node, product) is product
        if is_alike and is_free and (node is product or _fits_a_vertex([node, *group])):
            group.add(node)
            for tensor in node.inputs if node is not product else ():
                if tensor.producer:
                    heapq.heappush(waiting, -tensor.producer.order)
    return tuple(sorted(group, key=lambda node: (node is not product, node.order)))


def _fits_a_vertex(nodes: Sequence[Node]) -> bool:
    terms = [node for node in nodes if formula_of(node)]
    inputs, size = _inputs_of(terms), nodes[0].outputs[0].size
    broadcasts = {tensor.shape for tensor in inputs if 1 < tensor.size < size}
    return len(terms) < MOST_CALLS and len(inputs) <= MOST_INPUTS and len(broadcasts) < MAX_OPERANDS


def _inputs_of(terms: Sequence[Node]) -> list[Tensor]:
    return list(dict.fromkeys(x for node in terms for x in node.inputs if x.producer not in terms))


def apply(graph: Graph, changes: Sequence[Change]) -> Rewritten:
    """A result that is no longer stored stands for its group's, where it is worked out."""
    rewriter = Rewriter(graph)
    groups = {node: change.nodes for change in changes for node in change.nodes}
    needed = set(Uses(graph).nodes)  # another node could take a result that is no longer stored
    for entry in rewriter.entries():
        if not isinstance(entry, Node) or (entry in needed and entry not in groups):
            rewriter.keep(entry)
        elif entry in groups and entry is groups[entry][-1]:
            result = _fused(groups[entry], rewriter)
            rewriter.tensors.update({node.outputs[0]: result for node in groups[entry]})
    return rewriter.finish()


def _fused(group: Sequence[Node], rewriter: Rewriter) -> Tensor:
    first, last, graph = group[0], group[-1], rewriter.graph
    terms = [node for node in group if formula_of(node)]
    inputs = sorted(_inputs_of(terms), key=lambda x: (x.producer is not first, -x.size))
    number = {x: place for place, x in enumerate([*inputs, *(node.outputs[0] for node in terms)])}
    expression = Expression(
        tuple(Term(_op_of(node), tuple(map(number.__getitem__, node.inputs))) for node in terms),
        tuple(tensor.spec for tensor in inputs),
    )
    (result,), own = last.outputs, _op_of(last)
    op: Fused | Finished = Fused(own.formula, own.dtype, expression)
    context, block = last.context, None
    if isinstance(first.op, Matmul | Conv):
        op, inputs = Finished(first.op, expression), [*first.inputs, *inputs[1:]]
        context = replace(first.context, part_of=first.written)
        block = Function(first.written) if graph.block.function is None else None
    with graph.within(context), graph.inside(block) if block else nullcontext():
        made = graph.add_node(
            op, [rewriter.tensors[x] for x in inputs], [result.spec], [result.name]
        )
    return made.outputs[0]


def _op_of(node: Node) -> Elementwise:
    assert isinstance(node.op, Elementwise)
    return node.op
