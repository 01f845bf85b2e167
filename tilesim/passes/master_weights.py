"""Keep small updates of weights from being rounded away in half.

With master weights the optimiser keeps its float32 states, and the model reads copies in half that
are states too. Without, the optimiser gets a key by which to round its halves at random.
"""

from __future__ import annotations

from tilesim.base.dtypes import FLOAT, INT32
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.optimizers import Optimizer
from tilesim.passes.optimizer_step import new_state
from tilesim.passes.rewriter import Rewriter, Rewritten
from tilesim.passes.scale_loss import UPDATE


def protect_updates(graph: Graph) -> Rewritten:
    steps = [node for node in graph.nodes if isinstance(node.op, Optimizer)]
    if graph.training is None or not steps:
        return Rewritten.unchanged(graph)
    return _with_masters(graph, steps) if graph.training.master_weights else _with_keys(graph)


def _with_masters(graph: Graph, steps: list[Node]) -> Rewritten:
    """The copy stands for the weight, so it has the weight's layout and its place in profiles."""
    rewriter, masters = Rewriter(graph), dict[Tensor, Tensor]()
    new, weights = rewriter.graph, {node.inputs[0] for node in steps}
    for entry in rewriter.entries():
        if isinstance(entry, Node) and isinstance(entry.op, Optimizer):
            weight, (copy, *others) = entry.inputs[0], rewriter.inputs_of(entry)
            with new.within(entry.context):
                results = entry.op.apply(masters.get(weight, copy), *others)
            rewriter.replace(entry, results)
            if weight in masters:
                new.update(masters[weight], results[0])
            new.kept_float.update(each.name for each in entry.inputs[2 : 2 + entry.op.moments])
            continue
        rewriter.keep(entry)
        if isinstance(entry, Tensor) and entry in weights and entry.dtype == FLOAT:
            name = new.unused_name(f"{entry.name}/master")
            masters[entry] = new.hold_state(name, entry.spec, graph.states[entry])
            new.masters[entry.name] = name
            new.kept_float.add(name)
    return rewriter.finish()


def _with_keys(graph: Graph) -> Rewritten:
    rewriter = Rewriter(graph)
    new, keys = rewriter.graph, list[Tensor]()
    for entry in rewriter.entries():
        if not isinstance(entry, Node) or not isinstance(entry.op, Optimizer):
            rewriter.keep(entry)
            continue
        if not keys:
            count = new_state(new, "rounding/step", (), INT32, 0)
            with new.within(UPDATE), new.serving(rewriter.tensors[entry.inputs[0]]):
                keys.append(count + 1)
            new.update(count, keys[0])
        with new.within(entry.context):
            rewriter.replace(entry, entry.op.apply(*rewriter.inputs_of(entry), *keys))
    return rewriter.finish()
