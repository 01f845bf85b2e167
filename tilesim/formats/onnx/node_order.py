"""Which of a graph's nodes its outputs need, and in what order."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Iterator

import onnx

from tilesim.base.errors import Error


def place(proto: onnx.NodeProto) -> str:
    if proto.name or not proto.output:
        return f"node {proto.name!r}"
    return f"node that makes {proto.output[0]!r}"


def label(proto: onnx.NodeProto) -> str:
    return f"{proto.op_type} {place(proto)}"


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in proto.attribute if attribute.HasField("g"))


def reads(proto: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    return [*filter(None, proto.input), *(x for each in subgraphs(proto) for x in captured(each))]


def captured(graph: onnx.GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(name for proto in graph.node for name in proto.output)
    used = [name for proto in graph.node for name in reads(proto)]
    used += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(used) if name not in own]


def needed_nodes(graph: onnx.GraphProto, given: Container[str]) -> list[onnx.NodeProto]:
    """In the file's order, which is the schedule, unless a node comes before one that it needs."""
    nodes, makers = list(graph.node), dict[str, int]()
    for position, proto in enumerate(nodes):
        for name in filter(None, proto.output):
            if name in makers or name in given:
                raise Error(f"{label(proto)}: its output {name!r} is defined twice")
            makers[name] = position
    for output in graph.output:
        if output.name not in makers and output.name not in given:
            raise Error(f"output {output.name!r}: no node, input or initializer defines it")
    needs: dict[int, list[int]] = {}
    waiting = [makers[output.name] for output in graph.output if output.name in makers]
    while waiting:
        if (position := waiting.pop()) in needs:
            continue
        names = reads(nodes[position])
        for name in names:
            if name not in makers and name not in given:
                raise Error(
                    f"{label(nodes[position])}: no node, input or initializer defines {name!r}"
                )
        needs[position] = [makers[name] for name in names if name in makers]
        waiting += needs[position]
    needs = dict(sorted(needs.items()))
    if all(earlier < position for position in needs for earlier in needs[position]):
        return [nodes[position] for position in needs]
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        raise Error(f"{label(nodes[cycle.args[1][0]])} is part of a cycle") from None
