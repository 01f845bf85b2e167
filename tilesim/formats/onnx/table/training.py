"""What only training needs: the parts of a step, and the origins of a model's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from tilesim.base import limits
from tilesim.base.dtypes import FLOAT
from tilesim.base.errors import unknown
from tilesim.formats.onnx.entries import Entry, exports, restores
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.kernels.labels import IGNORED
from tilesim.lowering.op import Op
from tilesim.ops import optimizers
from tilesim.ops.align import Align
from tilesim.ops.loops.updates import Averaged
from tilesim.ops.losses import CheckedLabels
from tilesim.ops.operands import as_tensor
from tilesim.ops.optimizers import Coefficient, coefficient
from tilesim.ops.parameters import FoldedFrom, Form, Precomputed, SkipsRow, StandsFor, Untrainable

restores("averaged")(Averaged())
restores("align")(Align())
restores("precomputed")(Precomputed())


@exports(Averaged, Align, Precomputed, Coefficient, StandsFor, SkipsRow, FoldedFrom, Untrainable)
def _write_identity(w: Writer, op: Op, node: Node, xs: list[str]) -> Entry:
    w.node("Identity", xs[0])
    match op:
        case Coefficient(idle):
            return "coefficient", {"idle": idle}
        case StandsFor(parameter, form, is_trained):
            return "stands_for", {"parameter": parameter, "form": form, "trained": is_trained}
        case SkipsRow(row):
            return "skips_row", {"row": row}
        case Untrainable(reason):
            return "untrainable", {"reason": reason}
        case FoldedFrom(parameters):
            return "folded_from", {"parameters": parameters}
    return {Averaged: "averaged", Align: "align", Precomputed: "precomputed"}[type(op)], {}


@restores("coefficient")
def _restore_coefficient(x: Tensor, idle: float) -> Tensor:
    return Coefficient(limits.real(idle, "its idle value"))(x)


@restores("stands_for")
def _restore_stands_for(x: Tensor, parameter: str, form: Form, trained: bool) -> Tensor:
    if form not in get_args(Form):
        raise unknown("form of a parameter", form, get_args(Form))
    return StandsFor(str(parameter), form, bool(trained))(x)


@restores("skips_row")
def _restore_skips_row(x: Tensor, row: int) -> Tensor:
    return SkipsRow(limits.integer(row, "the row", 0))(x)


@restores("untrainable")
def _restore_untrainable(x: Tensor, reason: str) -> Tensor:
    return Untrainable(str(reason))(x)


@restores("folded_from")
def _restore_folded_from(x: Tensor, parameters: Sequence[str]) -> Tensor:
    return FoldedFrom(tuple(map(str, parameters)))(x)


@exports(CheckedLabels)
def _write_labels(w: Writer, op: CheckedLabels, node: Node, xs: list[str]) -> None:
    """It is only ever a part of a cross-entropy."""
    dtype = node.inputs[0].dtype
    if dtype.kind == "u":
        w.node("Identity", *xs)
    else:
        is_ignored = w.node("Equal", *xs, w.constant(IGNORED, dtype))
        w.node("Where", is_ignored, w.constant(0, dtype), *xs)


# In format 2 the rate is a field of each of these composites.


@restores("Sgd")
def _restore_sgd(weight: Tensor, grad: Tensor, rate: float) -> Tensor:
    return optimizers.Sgd(False, False)(weight, grad, coefficient(grad.graph, -rate, 0))


@restores("Momentum")
def _restore_momentum(*xs: Tensor, rate: float) -> tuple[Tensor, ...]:
    graph = xs[0].graph
    numbers = coefficient(graph, optimizers.MOMENTUM, 1), coefficient(graph, -rate, 0)
    return optimizers.Momentum(False, False).apply(*xs, *numbers)


@restores("Adam")
def _restore_adam(*xs: Tensor, rate: float) -> tuple[Tensor, ...]:
    numbers = optimizers.adam_coefficients(as_tensor(xs[0].graph, "adam", rate, FLOAT), xs[4:])
    return optimizers.Adam(False, False).apply(*xs[:4], *numbers)


@restores("Decay")
def _restore_decay(power: Tensor, beta: float) -> Tensor:
    return power * coefficient(power.graph, beta, 1)
