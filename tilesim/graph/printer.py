"""A graph as text, for `print(g)`."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator
from typing import Any

from tilesim.base.plain import plain
from tilesim.display.text import visible
from tilesim.graph.blocks import Block, Entry, Stream
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor

INDENT = "  "


def graph_text(graph: Graph) -> str:
    lines = [f"input {_declared(x)}" for x in graph.inputs.values()]
    lines += [f"constant {_declared(x)}" for x in graph.constants]
    lines += [f"state {_declared(x)}" for x in graph.states]
    lines += [line for entry in graph.root.body for line in _lines(entry)]
    lines += [f"update {_name(state)} = {_name(new)}" for state, new in graph.updates.items()]
    lines += [f"output {visible(name)} = {_name(x)}" for name, x in graph.outputs.items()]
    return "\n".join(lines)


def _lines(entry: Entry) -> Iterator[str]:
    if isinstance(entry, Stream):
        yield f"stream {entry.kind} {visible(entry.name)}"
    elif isinstance(entry, Block):
        fields = [f"{x.name}={_value(getattr(entry, x.name))}" for x in _fields(entry) if x.init]
        yield f"{type(entry).__name__}({', '.join(fields)}):"
        yield from (INDENT + line for inner in entry.body for line in _lines(inner))
    else:
        yield from _node_lines(entry)


def _node_lines(node: Node) -> Iterator[str]:
    attributes = {each.name: getattr(node.op, each.name) for each in _fields(node.op)}
    bodies = [each for each in attributes.values() if isinstance(each, Graph)]
    arguments = [_name(each) for each in node.inputs]
    arguments += [
        f"{name}={_value(value)}"
        for name, value in attributes.items()
        if name not in ("formula", "dtype") and not isinstance(value, Graph)
    ]
    line = f"{', '.join(map(_declared, node.outputs))} = {node.op.name}({', '.join(arguments)})"
    if node.writes:
        line += f" writes {', '.join(_name(each.state) for each in node.writes)}"
    yield line + (":" if bodies else "")
    for body in bodies:
        yield from textwrap.indent(graph_text(body), INDENT).splitlines()


def _fields(record: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()


def _value(value: Any) -> str:
    return visible(getattr(value, "label", None) or textwrap.shorten(str(plain(value)), 60))


def _declared(tensor: Tensor) -> str:
    place = f" on chip {tensor.place.chip}" if tensor.place.chip else ""
    return f"{_name(tensor)}: {tensor.dtype}{list(tensor.shape)}{place}"


def _name(tensor: Tensor) -> str:
    return f"%{visible(tensor.name)}"
