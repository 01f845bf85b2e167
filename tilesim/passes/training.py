"""From a model to one step of its training: loss, gradients and the optimiser's update."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32, DType
from tilesim.base.errors import Error, unknown
from tilesim.base.options import CHOICES
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.ops import optimizers
from tilesim.ops.align import Align
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.losses import cross_entropy, mse_loss
from tilesim.ops.normalization.batch import FIRST_STATISTIC, BatchNorm, TrackedBatchNorm
from tilesim.passes.gradients import backward
from tilesim.passes.prune import prune
from tilesim.passes.rewriter import Rewriter

TARGET, LOSS = "target", "loss"


def training(
    graph: Graph,
    loss: Tensor | str,
    optimizer: str = "sgd",
    learning_rate: float = 0.01,
    weights: Sequence[Tensor | str] | None = None,
    recompute: bool = False,
) -> Graph:
    """A new graph for one step, with the output `loss`. Its weights are states."""
    if not isinstance(graph, Graph):
        raise Error(f"training: expected a Graph, found {type(graph).__name__}")
    if optimizer not in CHOICES["train"]:
        raise unknown("optimizer", optimizer, CHOICES["train"])
    rate = limits.real(learning_rate, "training: the learning rate")
    if not 0 <= rate < math.inf:
        raise Error(f"training: the learning rate must be finite and not negative, found {rate}")
    result = _result(graph, loss)
    trained = _default_weights(graph, result) if weights is None else _named(graph, weights)
    if not trained:
        cause = _why_no_weights(graph, result) if weights is None else "`weights` is empty"
        raise Error(f"training: there is nothing to train: {cause}")

    step = _forward(graph, result, trained, loss if isinstance(loss, str) else None)
    by_name = {each.name: each for each in step.states}
    states = [by_name[each.name] for each in trained]
    means = {}
    with step.scope("backward"):
        # Each gradient is moved to its weight as soon as it is whole, so that it waits there.
        for weight, grad in backward(step.outputs[LOSS], states):
            with step.serving(weight):
                means[weight] = Averaged()(Align()(grad, weight))
    with step.scope("update"):
        _optimize(step, means, optimizer, rate)
    step = prune(step).graph
    step.recomputes = bool(recompute)
    return step


def _result(graph: Graph, loss: Tensor | str) -> Tensor:
    """The loss, or the output that a named loss applies to."""
    if isinstance(loss, str):
        if loss not in CHOICES["loss"]:
            raise unknown("loss", loss, CHOICES["loss"])
        if not graph.outputs:
            raise Error(
                f"training: the loss {loss!r} applies to the first output, but there is none"
            )
        if TARGET in graph.inputs or any(each.name == TARGET for each in graph.states):
            raise Error(
                f"training: the loss {loss!r} adds an input {TARGET!r}, a name that is taken"
            )
        return next(iter(graph.outputs.values()))
    graph.require_own(loss, "training: the loss")
    if loss.size != 1 or loss.dtype.kind != "f":
        raise Error(
            f"training: the loss {loss.name!r} is {loss.dtype} of shape {loss.shape};"
            " it must be one float, such as a mean"
        )
    return loss


def _default_weights(graph: Graph, result: Tensor) -> list[Tensor]:
    """Running statistics are no weights, and neither are the arrays that ops were given."""
    varying = {result}
    for node in reversed(graph.nodes):
        if not varying.isdisjoint(node.outputs):
            inputs = (
                node.inputs[:FIRST_STATISTIC] if isinstance(node.op, BatchNorm) else node.inputs
            )
            varying.update(
                each
                for index, each in enumerate(inputs)
                if each.dtype.kind == "f" and node.op.varies_with(index)
            )
    return [
        each
        for each in graph.constants
        if each in varying and each.ndim and each.name not in graph.literals
    ]


def _why_no_weights(graph: Graph, result: Tensor) -> str:
    weighted = {x for x in graph.constants if x.dtype.kind == "f" and x.name not in graph.literals}
    cut_off: dict[Tensor, Node] = {}  # by the op at which a weight's gradient would stop
    for node in graph.nodes:
        taken = [index for index, each in enumerate(node.inputs) if each in weighted]
        if any(map(node.op.varies_with, taken)) and node.outputs[0].dtype.kind == "f":
            weighted.update(node.outputs)
        elif taken:
            cut_off.update(dict.fromkeys(node.outputs, node))
        elif blocker := next((cut_off[x] for x in node.inputs if x in cut_off), None):
            cut_off.update(dict.fromkeys(node.outputs, blocker))
    if result in cut_off:
        return f"no gradient flows from {result.name!r} through {cut_off[result].label}"
    return f"{result.name!r} depends on no float constant of rank 1 or more"


def _named(graph: Graph, weights: Iterable[Tensor | str]) -> list[Tensor]:
    if isinstance(weights, str | Tensor):
        weights = [weights]
    known = {each.name: each for each in (*graph.constants, *graph.states)}
    found = []
    for each in weights:
        if not isinstance(each, str):
            graph.require_own(each, "training: a weight")
        name = each if isinstance(each, str) else each.name
        if name not in known:
            raise unknown("weight", name, known)
        if known[name].dtype.kind != "f" or known[name] in graph.updates:
            raise Error(f"training: weight {name!r} must be a float that nothing else updates")
        found.append(known[name])
    return list(dict.fromkeys(found))


def _forward(graph: Graph, result: Tensor, trained: list[Tensor], loss: str | None) -> Graph:
    running = _running_statistics(graph, result).difference(trained)
    rewriter, changing = Rewriter(graph), running.union(trained).intersection(graph.constants)
    step = rewriter.graph

    def free_name(name: str) -> str:
        return step.fresh_name(name) if loss is not None and name == TARGET else name

    for entry in graph.in_order():
        if isinstance(entry, Tensor) and entry in graph.constants:
            hold = step.hold_state if entry in changing else step.hold
            name = entry.name if entry in changing else free_name(entry.name)
            rewriter.tensors[entry] = hold(name, entry.spec, graph.constants.held[entry])
        elif isinstance(entry, Node):
            with step.scope("forward"):
                rewriter.keep(entry, entry.context.inside(step.context))
            for output in entry.outputs:
                step.rename(rewriter.tensors[output], free_name(output.name))
        else:
            rewriter.keep(entry)
    rewriter.finish()
    step.outputs.clear()
    y = rewriter.tensors[result]
    with step.scope("forward"):
        if loss == "mse":
            y = mse_loss(y, step.input(TARGET, *y.spec))
        elif loss is not None:
            classes = max(y.shape[-1:], default=1) or 1
            y = cross_entropy(y, step.input(TARGET, y.shape[:-1], INT32, sample=(0, classes)))
    step.output(LOSS, y)
    # After the loss, so that a label which it refuses leaves them as they were.
    _track(step, {rewriter.tensors[each] for each in running})
    return prune(step).graph


def _running_statistics(graph: Graph, result: Tensor) -> set[Tensor]:
    """Those that `result` needs for nothing else: an exporter may merge equal initializers."""
    needed, found = {result}, set[Tensor]()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            first = FIRST_STATISTIC if isinstance(node.op, TrackedBatchNorm) else len(node.inputs)
            needed.update(node.inputs[:first])
            found.update(node.inputs[first:])
    return found.intersection([*graph.constants, *graph.states]).difference(needed, graph.updates)


def _track(step: Graph, running: set[Tensor]) -> None:
    """A layer that is applied twice updates its statistics twice."""
    latest: dict[Tensor, Tensor] = {}
    for node in list(step.nodes):
        if isinstance(node.op, TrackedBatchNorm):
            states, averages = node.inputs[FIRST_STATISTIC:], node.op.averages(node.inputs[0])
            for state, average, of_batch in zip(states, averages, node.outputs[1:]):
                if state in running:
                    with step.within(node.context):
                        latest[state] = average(latest.get(state, state), of_batch)
    for state, new in latest.items():
        step.update(state, new)


def _optimize(step: Graph, grads: dict[Tensor, Tensor], optimizer: str, rate: float) -> None:
    def state(name: str, shape: tuple[int, ...], dtype: DType, value: float) -> Tensor:
        first = np.broadcast_to(np.array(value, dtype), shape)
        return step.hold_state(name, Spec(shape, dtype), first)

    decays = []
    for number, beta in enumerate(optimizers.BETAS if optimizer == "adam" else (), 1):
        power = state(f"adam/beta{number} power", (), FLOAT, 1)
        with step.serving(next(iter(grads))):
            decays.append(optimizers.Decay(beta)(power))
        step.update(power, decays[-1])
    for weight, grad in grads.items():
        with step.serving(weight):
            if optimizer == "sgd":
                own, results = [], optimizers.Sgd(rate).apply(weight, grad)
            elif optimizer == "momentum":
                own = [state(f"{weight.name}/velocity", weight.shape, weight.dtype, 0)]
                results = optimizers.Momentum(rate).apply(weight, grad, *own)
            else:
                own = [
                    state(f"{weight.name}/{m}", weight.shape, FLOAT, 0) for m in ("mean", "square")
                ]
                results = optimizers.Adam(rate).apply(weight, grad, *own, *decays)
        for old, new in zip([weight, *own], results):
            step.update(old, new)
