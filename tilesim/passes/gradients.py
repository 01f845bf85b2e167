"""Reverse-mode gradients, added to the graph as ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Composite, Op, stand_ins
from tilesim.ops.align import Align
from tilesim.ops.loops.scans import Scan, scan
from tilesim.ops.operands import as_tensor, require_float, tensor
from tilesim.ops.views.axes import broadcast_to, reverse, zeros_like
from tilesim.passes.copy_subgraph import copied

_Grads = Sequence[Tensor | None]  # for each output of a node; None is zero
_Parts = Iterable[tuple[Tensor, Tensor | None]]  # inputs, and what flows to them


class _Link(NamedTuple):
    """A node that gradients flow through, and the inputs that they flow to."""

    node: Node
    indices: list[int]


def gradients(y: Tensor, xs: Sequence[Tensor], seed: Any = 1.0) -> list[Tensor]:
    """For each of `xs`, the gradient of `sum(y * seed)`: zero if `y` does not depend on it."""
    xs = list(xs) if isinstance(xs, Iterable) and not isinstance(xs, Tensor) else [xs]
    found = dict(backward(y, xs, seed, aligned=False))
    return [found[x] for x in xs]


def backward(
    y: Tensor, xs: Sequence[Tensor], seed: Any = 1.0, aligned: bool = True
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of `xs` with its gradient, as soon as the ops that make that are in the graph.

    If `aligned`, the gradients of convolutions and the like come to lie like their inputs. Then
    the elementwise ops between them exchange nothing, and equal layers meet equal layouts.
    """
    graph = tensor("gradients", y).graph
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
    last_link = {link.node.inputs[index]: link for link in path for index in link.indices}
    waiting = dict.fromkeys(xs)
    for link in path:
        result = link.node.outputs[0]
        with graph.scope(f"grad({result.name})"), graph.serving(result):
            _flow(link, grads, aligned)
        for x in link.node.inputs:
            if x in waiting and x in grads and last_link.get(x) is link:
                del waiting[x]
                yield x, grads[x]
    for x in waiting:
        zeros = np.broadcast_to(np.zeros((), x.dtype), x.shape)
        yield x, grads[x] if x in grads else as_tensor(graph, "gradients", zeros)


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
    if isinstance(op, Scan):
        arguments = list(op.body.inputs.values())
        varying = [arguments[index] for index in _varying_in_loop(op, link)]
        return all(map(_is_differentiable, _path(op.body.nodes, varying, op.body.outputs.values())))
    if isinstance(op, Composite):
        inputs = stand_ins(node.inputs)
        results = op.expanded(inputs)
        inner = _path(inputs[0].graph.nodes, [inputs[index] for index in link.indices], results)
        return all(map(_is_differentiable, inner))
    return False


def _flow(link: _Link, grads: dict[Tensor, Tensor], aligned: bool = False) -> None:
    """Add to `grads` what flows from a node's outputs to its inputs."""
    node, op = link.node, link.node.op
    arriving = [grads.get(output) for output in node.outputs]
    if all(grad is None for grad in arriving):
        return
    graph, context = node.outputs[0].graph, node.context
    with graph.options(
        partials=context.options.partials,
        memory_proportion=context.options.memory_proportion,
        precision="model" if context.options.keeps_float else None,
    ):
        if isinstance(op, Scan):
            parts = _through_loop(op, link, arriving)
        elif isinstance(op, Composite) and not op.has_gradient:
            found = _pulled_back(op.expanded, node.inputs, link.indices, arriving, node.outputs)
            parts = found.items()
        else:
            parts = _own_gradients(link, arriving)
        for x, part in parts:
            if aligned and op.aligns_gradients and part is not None:
                part = Align()(part, x)
            _accumulate(grads, x, part)


def _own_gradients(link: _Link, arriving: _Grads) -> _Parts:
    node = link.node
    parts = iter(node.op.gradients(node, arriving, link.indices))
    for index in link.indices:
        part: Any = next(parts, "nothing")
        if part is not None and not isinstance(part, Tensor):
            raise Error(f"gradients: {node.label} gave {part!r} as the gradient of input {index}")
        yield node.inputs[index], part


def _pulled_back(
    forward: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    indices: Sequence[int],
    arriving: _Grads,
    outputs: Sequence[Tensor] = (),
) -> dict[Tensor, Tensor]:
    """The gradients of some inputs of a function, whose `outputs` may be at hand.

    They are found in a spare graph, so that only what they need of the function is done again.
    """
    outer = [*inputs, *(grad for grad in arriving if grad is not None)]
    inner = dict(zip(outer, stand_ins(outer)))
    results = forward([inner[x] for x in inputs])
    varying = {inputs[index]: inner[inputs[index]] for index in indices}
    path = _path(inner[inputs[0]].graph.nodes, varying.values(), results)
    grads: dict[Tensor, Tensor] = {}
    for result, grad in zip(results, arriving):
        if grad is not None:
            _accumulate(grads, result, inner[grad])
    for link in path:
        _flow(link, grads)
    found = {x: grads[stand_in] for x, stand_in in varying.items() if stand_in in grads}
    given = dict(zip(results, outputs)) | {stand_in: x for x, stand_in in inner.items()}
    return dict(zip(found, copied(list(found.values()), given, inputs[0].graph)))


def _varying_in_loop(op: Scan, link: _Link) -> list[int]:
    """A carried float may come to vary although its first value does not."""
    carried = [index for index in range(op.carried) if link.node.inputs[index].dtype.kind == "f"]
    return sorted({*carried, *link.indices})


def _through_loop(op: Scan, link: _Link, arriving: _Grads) -> _Parts:
    """One loop collects what was carried into each step, and another goes back over the steps."""
    inputs, shared_from = link.node.inputs, op.carried + op.sequences
    sequences, shared = inputs[op.carried : shared_from], inputs[shared_from:]
    results, varying = list(op.body.outputs.values()), _varying_in_loop(op, link)
    carried = [index for index in varying if index < op.carried]
    stacked = [index for index in varying if op.carried <= index < shared_from]
    summed = [index for index in varying if index >= shared_from]
    collected = {i: g for i, g in enumerate(arriving) if i >= op.carried and g is not None}

    def step(arguments: Sequence[Tensor], count: int | None = None) -> list[Tensor]:
        given = dict(zip(op.body.inputs.values(), arguments))
        return copied(results[:count], given, arguments[0].graph)

    def remembering(*arguments: Tensor) -> list[Tensor]:
        return [*step(arguments, op.carried), *arguments[: op.carried]]

    def backward(*arguments: Tensor) -> list[Tensor]:
        rest = iter(arguments)
        of_results, totals = dict(zip(carried, rest)), dict(zip(summed, rest))
        of_results.update(zip(collected, rest))
        own = list(rest)
        found = _pulled_back(step, own, varying, [of_results.get(i) for i in range(len(results))])
        parts = {i: found[own[i]] if own[i] in found else zeros_like(own[i]) for i in varying}
        return [
            *(parts[index] for index in carried),
            *(totals[index] + parts[index] for index in summed),
            *(parts[index] for index in stacked),
        ]

    history = []
    if op.carried:
        history = scan(remembering, inputs[: op.carried], sequences, shared, op.length)
    last = [zeros_like(inputs[i]) if (grad := arriving[i]) is None else grad for i in carried]
    totals = [zeros_like(inputs[index]) for index in summed]
    steps = [reverse(x, [0]) for x in (*collected.values(), *history[op.carried :], *sequences)]
    ends = scan(backward, [*last, *totals], steps, shared, op.length)
    for index, part in zip([*carried, *summed, *stacked], ends):
        if index in link.indices:
            yield inputs[index], reverse(part, [0]) if index in stacked else part


def _accumulate(grads: dict[Tensor, Tensor], x: Tensor, part: Tensor | None) -> None:
    if part is not None:
        grads[x] = grads[x] + part if x in grads else part
