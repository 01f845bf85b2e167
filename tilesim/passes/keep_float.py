"""Mark the ops, layers and tensors that the option `keep_float` names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilesim.base.errors import unknown
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node
from tilesim.passes.rewriter import Rewriter, Rewritten


def keep_float(graph: Graph, names: Sequence[str]) -> Rewritten:
    """A backward op is kept with its forward op."""
    if not names:
        return Rewritten.unchanged(graph)
    known = {name: None for node in graph.nodes for name in _names_of(node)}
    known.update((tensor.name, None) for tensor in graph.tensors)
    for name in names:
        if name not in known and name not in graph.outputs:
            raise unknown("op or layer to keep in float32", name, known)
    wanted = {*names, *(graph.outputs[name].name for name in names if name in graph.outputs)}
    kept = {x.name for node in graph.nodes if wanted & set(_names_of(node)) for x in node.outputs}
    rewriter = Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and kept & {
            entry.outputs[0].name,
            entry.context.placing.follows,
        }:
            rewriter.keep(entry, entry.context.with_options(keeps_float=True))
        else:
            rewriter.keep(entry)
    rewriter.graph.kept_float.update(x.name for x in graph.tensors if x.name in wanted)
    return rewriter.finish()


def _names_of(node: Node) -> Iterator[str]:
    """Its results, its type, and each layer that it lies in, as a path from any layer above."""
    yield from (each.name for each in node.outputs)
    yield node.op.name
    scope = node.context.scope
    for parts in (scope.split("/"), scope.removeprefix("forward/").split("/")):
        for end in range(1, len(parts) + 1):
            yield "/".join(parts[:end])
            yield ".".join(parts[:end])
