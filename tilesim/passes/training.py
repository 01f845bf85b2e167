"""From a model to one step of its training: loss, gradients and the optimiser's update."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilesim.base import limits
from tilesim.base.dtypes import INT32
from tilesim.base.errors import Error, unknown
from tilesim.base.options import CHOICES
from tilesim.graph.graph import Graph, Training
from tilesim.graph.tensor import Node, Tensor
from tilesim.ops.align import Align
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.losses import cross_entropy, mse_loss
from tilesim.ops.normalization.batch import FIRST_STATISTIC, TrackedBatchNorm
from tilesim.ops.operands import as_tensor
from tilesim.passes.class_axis import find_class_axis
from tilesim.passes.gradients import backward
from tilesim.passes.optimizer_step import Recipe, update_weights
from tilesim.passes.prune import prune
from tilesim.passes.restore_parameters import restore_parameters
from tilesim.passes.rewriter import Rewriter
from tilesim.passes.trained_weights import default_weights, named_weights

TARGET, LOSS = "target", "loss"


def training(
    graph: Graph,
    loss: Tensor | str,
    optimizer: str = "sgd",
    learning_rate: float = 0.01,
    weights: Sequence[Tensor | str] | None = None,
    recompute: bool = False,
    *,
    master_weights: bool = True,
    weight_decay: float = 0,
    clip_norm: float | None = None,
    class_axis: int | None = None,
) -> Graph:
    """A new graph for one step, with the output `loss`. Its weights are states."""
    if not isinstance(graph, Graph):
        raise Error(f"training: expected a Graph, found {type(graph).__name__}")
    if optimizer not in CHOICES["train"]:
        raise unknown("optimizer", optimizer, CHOICES["train"])
    recipe = Recipe(
        optimizer,
        _amount(learning_rate, "the learning rate"),
        _amount(weight_decay, "weight_decay"),
        None if clip_norm is None else _amount(clip_norm, "clip_norm"),
    )
    written = _result(graph, loss)
    model, restored = restore_parameters(graph)
    result = restored[written]
    if weights is None:
        trained = default_weights(model, result)
    else:
        trained = named_weights(graph, model, weights)

    step = _forward(model, result, trained, loss if isinstance(loss, str) else None, class_axis)
    by_name = {each.name: each for each in step.states}
    states = [by_name[each.name] for each in trained]
    means = {}
    with step.scope("backward"):
        seed = as_tensor(step, "training", 1.0, step.outputs[LOSS].dtype)
        # Each gradient is moved to its weight as soon as it is whole, so that it waits there.
        for weight, grad in backward(step.outputs[LOSS], states, seed):
            with step.serving(weight):
                means[weight] = Averaged()(Align()(grad, weight))
    with step.scope("update"):
        update_weights(step, means, recipe)
    names = tuple(each.name for each in states)
    step.training = Training(names, seed.name, bool(recompute), bool(master_weights))
    return prune(step).graph


def _amount(value: float, what: str) -> float:
    number = limits.real(value, f"training: {what}")
    if not 0 <= number < math.inf:
        raise Error(f"training: {what} must be finite and not negative, found {number}")
    return number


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


def _forward(
    graph: Graph, result: Tensor, trained: list[Tensor], loss: str | None, class_axis: int | None
) -> Graph:
    running = _running_statistics(graph, result).difference(trained)
    rewriter, changing = Rewriter(graph), running.union(trained).intersection(graph.constants)
    step = rewriter.graph

    def free_name(name: str) -> str:
        return step.fresh_name(name) if loss is not None and name == TARGET else name

    for entry in rewriter.entries():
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
            y = _cross_entropy(y, find_class_axis(y) if class_axis is None else class_axis)
    step.output(LOSS, y)
    # After the loss, so that a label which it refuses leaves them as they were.
    _track(step, {rewriter.tensors[each] for each in running})
    return prune(step).graph


def _cross_entropy(scores: Tensor, axis: int) -> Tensor:
    step, shape = scores.graph, list(scores.shape or (1,))
    axis = limits.checked_axis(axis, len(shape), "training: class_axis")
    classes = shape.pop(axis)
    step.input_notes[TARGET] = (
        f"The scores have shape {scores.shape}, and their classes are taken from axis {axis};"
        " give ts.training a class_axis if they lie on another"
    )
    labels = step.input(TARGET, shape, INT32, sample=(0, classes or 1))
    return cross_entropy(scores, labels, axis)


def _running_statistics(graph: Graph, result: Tensor) -> set[Tensor]:
    """Those that `result` needs for nothing else."""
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
