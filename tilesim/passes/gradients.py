"""Reverse-mode gradients, added to the graph as ordinary ops."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilesim.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Composite, Op, stand_ins
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import broadcast_to


class _Link(NamedTuple):
    """A node that gradients flow through, and the inputs that they flow to."""

    node: Node
    indices: list[int]


def gradients(y: Tensor, xs: Sequence[Tensor], seed: Any = 1.0) -> list[Tensor]:
    """For each of `xs`, the gradient of `sum(y * seed)`: zero if `y` does not depend on it."""
    graph = tensor("gradients", y).graph
    xs = list(xs) if isinstance(xs, Iterable) and not isinstance(xs, Tensor) else [xs]
    for each in [y, *xs, seed] if isinstance(seed, Tensor) else [y, *xs]:
        graph.require_own(each, "gradients")
        require_float("gradients", tensor=each)
    path = _path(graph.nodes, xs, [y])
    for link in path:
        if not _is_differentiable(link):
            raise Error(
                f"gradients: {link.node.label} has no gradient, and {y.name!r} depends on it"
            )
    start = as_tensor(graph, "gradients", seed, y.dtype)
    if start.dtype != y.dtype or start.shape not in ((), y.shape):
        raise Error(
            f"gradients: the seed is {start.dtype} of shape {start.shape};"
            f" it must be like {y.name!r}: {y.dtype} of shape {y.shape}"
        )
    grads = {y: broadcast_to(start, y.shape)}
    for link in path:
        with graph.scope(f"grad({link.node.outputs[0].name})"):
            _flow(link, grads)

    def zeros(x: Tensor) -> Tensor:
        return as_tensor(graph, "gradients", np.broadcast_to(np.zeros((), x.dtype), x.shape))

    return [grads[x] if x in grads else zeros(x) for x in xs]


def _path(nodes: Sequence[Node], xs: Collection[Tensor], ys: Collection[Tensor]) -> list[_Link]:
    """Those of `nodes` that lie between `xs` and `ys`, last first."""
    varying, forward = set(xs), []
    for node in nodes:
        indices = [i for i, x in enumerate(node.inputs) if x in varying and node.op.varies_with(i)]
        if indices:
            varying.update(out for out in node.outputs if out.dtype.kind == "f")
            forward.append(_Link(node, indices))
    needed, path = set(ys), []
    for link in reversed(forward):
        if needed.intersection(link.node.outputs):
            needed.update(link.node.inputs[index] for index in link.indices)
            path.append(link)
    return path


def _is_differentiable(link: _Link) -> bool:
    node, op = link.node, link.node.op
    if op.has_gradient:
        return len(node.outputs) == 1 or type(op).gradients is not Op.gradients
    if isinstance(op, Composite):
        _, inner = _inner_path(op, stand_ins(node.inputs), link.indices)
        return all(map(_is_differentiable, inner))
    return False


def _inner_path(
    op: Composite, inputs: Sequence[Tensor], indices: Sequence[int]
) -> tuple[list[Tensor], list[_Link]]:
    """Expand a composite that has no gradient of its own: its results, and the path to them."""
    nodes = inputs[0].graph.nodes
    before = len(nodes)
    results = op.expanded(inputs)
    return results, _path(nodes[before:], [inputs[index] for index in indices], results)


def _flow(link: _Link, grads: dict[Tensor, Tensor]) -> None:
    """Add to `grads` what flows from a node's outputs to its inputs."""
    node, op = link.node, link.node.op
    arriving = [grads.get(output) for output in node.outputs]
    if all(grad is None for grad in arriving):
        return
    if isinstance(op, Composite) and not op.has_gradient:
        results, inner = _inner_path(op, node.inputs, link.indices)
        for result, grad in zip(results, arriving):
            _accumulate(grads, result, grad)
        for each in inner:
            _flow(each, grads)
        return
    parts = iter(op.gradients(node, arriving, link.indices))
    for index in link.indices:
        part: Any = next(parts, "nothing")
        if part is not None and not isinstance(part, Tensor):
            raise Error(f"gradients: {node.label} gave {part!r} as the gradient of input {index}")
        _accumulate(grads, node.inputs[index], part)


def _accumulate(grads: dict[Tensor, Tensor], x: Tensor, part: Tensor | None) -> None:
    if part is not None:
        grads[x] = grads[x] + part if x in grads else part
