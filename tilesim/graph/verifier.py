"""What must hold of every graph. With TILESIM_VERIFY=1, as in the tests, each pass checks it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilesim.graph.blocks import (
    Block,
    Function,
    Loop,
    MicroBatches,
    Pipeline,
    Stage,
    Stream,
    Transfer,
    leaves_of,
    nodes_of,
)
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor


def verify(graph: Graph) -> None:
    """A fault here is tilesim's own, so it is no `Error`."""
    for check in (_tensors, _order, _results, _streams):
        for fault in check(graph):
            raise AssertionError(f"a pass has left a faulty graph: {fault}")
    for fault in _blocks(graph.root):
        raise AssertionError(f"a pass has left a faulty graph: {fault}")


def _tensors(graph: Graph) -> Iterator[str]:
    for name, count in Counter(each.name for each in graph.tensors).items():
        if count > 1:
            yield f"{count} tensors are named {name!r}"
    for x in graph.tensors:
        kinds = x.producer, graph.inputs.get(x.name) is x, x in graph.constants, x in graph.states
        if sum(map(bool, kinds)) != 1:
            yield f"{x.name!r} is not just one of a result, an input, a constant and a state"


def _order(graph: Graph) -> Iterator[str]:
    if nodes_of(graph.root) != graph.nodes:
        yield "its bodies do not hold its nodes in their order"
    made, overwritten = {x for x in graph.tensors if x.producer is None}, set[Tensor]()
    for node in graph.nodes:
        for x in node.inputs:
            if x not in made:
                yield f"{node.label} takes {x.name!r}, which is not made before it in this graph"
        for state, value, _ in node.writes:
            if state in overwritten or state.spec != value.spec:
                yield f"{node.label} writes {state.name!r} again, or with another shape or dtype"
            overwritten.add(state)
        made.update(node.outputs)


def _results(graph: Graph) -> Iterator[str]:
    for x in (*graph.outputs.values(), *graph.updates.values(), *graph.pinned):
        if x.graph is not graph:
            yield f"{x.name!r} belongs to another graph"
    for state, new in graph.updates.items():
        if state not in graph.states or state.spec != new.spec:
            yield f"{new.name!r} cannot update {state.name!r}"


def _streams(graph: Graph) -> Iterator[str]:
    streams = Counter(each for each in leaves_of(graph.root.body) if isinstance(each, Stream))
    wanted = [Stream("input", name) for name in graph.inputs]
    wanted += [Stream("output", name) for name in graph.outputs]
    if streams and streams != Counter(wanted):
        yield "its bodies stream some inputs and outputs, but not each of them once"


def _blocks(block: Block) -> Iterator[str]:
    for entry in block.body:
        if isinstance(entry, Node) and entry.block is not block:
            yield f"{entry.label} lies in a body that is not its block's"
        if not isinstance(entry, Block):
            continue
        if isinstance(entry, Function) and block.function is not None:
            yield f"the function of {entry.written.label} lies in another"
        if isinstance(entry, MicroBatches) and block.is_in_loop:
            yield "the micro-batches lie in a loop"
        if isinstance(entry, Loop):
            yield from _loop(entry)
        if isinstance(entry, Stage):
            strays = (x for x in nodes_of(entry) if x.outputs[0].place.chip != entry.chip)
            yield from (f"{x.label} is in a stage of another chip" for x in strays)
        yield from _blocks(entry)


def _loop(loop: Loop) -> Iterator[str]:
    if isinstance(loop, Pipeline):
        kinds = [type(each) for each in loop.body]
        if kinds not in ([Stage, Transfer] * (len(kinds) // 2) + [Stage], [Stage] * len(kinds)):
            yield "a pipeline's stages and transfers do not take turns"
    nodes = nodes_of(loop)
    if nodes:
        # A value of one iteration leaves only through the loop's last node, or as a state.
        own = {x for node in nodes[:-1] if not node.writes for x in node.outputs}
        for later in nodes[0].outputs[0].graph.nodes[nodes[-1].order + 1 :]:
            if not own.isdisjoint(later.inputs):
                yield f"{later.label} takes a tensor from inside a loop"
