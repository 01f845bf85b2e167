"""Reverse-mode gradients, added to the graph as ordinary ops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilesim.errors import Error
from tilesim.graph.graph import Node, Tensor
from tilesim.ops.elementwise.functions import add
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import broadcast_to
from tilesim.ops.views.remapping import RemapLike


def gradients(y: Tensor, xs: Sequence[Tensor], seed: Any = 1.0) -> list[Tensor]:
    """For each of `xs`, the gradient of `sum(y * seed)`: zero if `y` does not depend on it."""
    graph = tensor("gradients", y).graph
    xs = list(xs) if isinstance(xs, Iterable) and not isinstance(xs, Tensor) else [xs]
    for each in (y, *xs, *[seed] * isinstance(seed, Tensor)):
        graph.require_own(each, "gradients")
        require_float("gradients", tensor=each)
    _refuse_folded(y, xs)
    path = _path(y, xs)
    for node, _ in path:
        if not node.op.has_gradient or len(node.outputs) > 1:
            raise Error(f"gradients: {node.label} has no gradient, and {y.name!r} depends on it")
    start = as_tensor(graph, "gradients", seed, y.dtype)
    if start.dtype != y.dtype or start.shape not in ((), y.shape):
        raise Error(
            f"gradients: the seed is {start.dtype} of shape {start.shape};"
            f" it must be like {y.name!r}: {y.dtype} of shape {y.shape}"
        )
    grads = {y: broadcast_to(start, y.shape)}
    for node, indices in path:
        with graph.scope(f"grad({node.outputs[0].name})"):
            for index in indices:
                x, part = node.inputs[index], node.op.gradient(node, grads[node.outputs[0]], index)
                grads[x] = add(grads[x], part) if x in grads else part

    def zeros(x: Tensor) -> Tensor:
        return as_tensor(graph, "gradients", np.broadcast_to(np.zeros((), x.dtype), x.shape))

    return [grads[x] if x in grads else zeros(x) for x in xs]


def _refuse_folded(y: Tensor, xs: Sequence[Tensor]) -> None:
    """No node leads from a folded constant to its result, so its gradient would pass for zero."""
    wanted = set(xs)
    for result, constants in y.graph.folded.items():
        found = next((each for each in constants if each in wanted), None)
        if found is not None and (result is y or _path(y, [result])):
            raise Error(
                f"gradients: the constant {found.name!r} was folded into {result.name!r},"
                " so it has no gradient; make it an input"
            )


def _path(y: Tensor, xs: Sequence[Tensor]) -> list[tuple[Node, list[int]]]:
    """The nodes between `xs` and `y`, last first, each with its inputs that lie between them."""
    varying, forward = set(xs), []
    for node in y.graph.nodes:
        read = node.inputs[:1] if isinstance(node.op, RemapLike) else node.inputs
        if indices := [index for index, x in enumerate(read) if x in varying]:
            varying.update(out for out in node.outputs if out.dtype.kind == "f")
            forward.append((node, indices))
    needed, path = {y}, []
    for node, indices in reversed(forward):
        if needed.intersection(node.outputs):
            needed.update(node.inputs[index] for index in indices)
            path.append((node, indices))
    return path
