"""Whether a run in half may have gone wrong, from the largest half that each op wrote.

A doubt is no fault yet: an infinity may vanish in a tanh, and a tiny term in a larger one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilesim.base.dtypes import HALF, Array
from tilesim.base.errors import Error
from tilesim.base.halves import LARGEST, LARGEST_BITS, SMALLEST, SMALLEST_BITS, way_out
from tilesim.compiler.assembly import Assembly
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Op, ViewOp
from tilesim.lowering.schedule import Schedule
from tilesim.ops.elementwise.fused import Fused
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.reductions.reduce import EXTREMES, Reduce
from tilesim.passes.float_needs import only_used_by
from tilesim.program.actions import Compute
from tilesim.program.program import Step

TOLERANCE = 0.01  # of a result's largest element
COARSE_TOLERANCE = 0.1  # of each element
MASKING = {"add", "subtract", "where", "maximum", "cast", "masked_add", "masked_where"}
# These can make zeros of operands that are not. Of other formulas, a zero is a true one.
SHRINKING = {"multiply", "multiply_add", "divide", "reciprocal", "square", "power", "exp", "cast"}


class Doubt(NamedTuple):
    label: str
    name: str  # that `keep_float` knows it by
    overflowed: bool

    def refusal(self, consequence: str) -> Error:
        what = f"gave sizes beyond {LARGEST:g}, the largest"
        if not self.overflowed:
            what = f"holds sizes below {SMALLEST:.2g}, the smallest with all its digits"
        kind = "overflows" if self.overflowed else "underflows"
        return Error(
            f"half precision {kind}: {self.label} {what} in float16, {consequence};"
            f" {way_out(self.name)}"
        )


class HalfWatch:
    def __init__(self, schedule: Schedule, assembly: Assembly) -> None:
        self._graph = schedule.graph
        masked = only_used_by(schedule.graph, _absorbs_minus_infinity, _hands_mask_on)
        self._rows: dict[Node, slice] = {}
        self.steps: list[Step] = []
        for node in schedule.nodes:
            is_mask = node.outputs[0] in masked and _hands_mask_on(node.op, 0)
            if node.outputs[0].dtype == HALF and not is_mask and not _only_picks(node.op):
                steps = [assembly.program.steps[each] for each in assembly.steps_of(node)]
                steps = [step for step in steps if _writes_halves(step)]
                if steps:
                    self._rows[node] = slice(len(self.steps), len(self.steps) + len(steps))
                    self.steps += steps

    def first_doubt(self, peaks: Array, backward: bool = False) -> Doubt | None:
        """In training, the loss scale answers for the backward pass, which is asked for alone."""
        of_steps = peaks.max(axis=1).tolist()
        of_nodes = {node: max(of_steps[rows]) for node, rows in self._rows.items()}
        is_scaled = self._graph.training is not None and self._graph.training.loss_scale
        doubts = []
        for node, peak in of_nodes.items():
            if is_scaled and backward != _is_backward(node):
                continue
            if peak >= LARGEST_BITS or (peak < SMALLEST_BITS and _has_shrunk(node, of_nodes)):
                name = node.context.placing.follows or node.written.name
                doubts.append(Doubt(node.written.label, name, peak >= LARGEST_BITS))
        return min(doubts, key=lambda doubt: not doubt.overflowed, default=None)


def agree(found: Array, wanted: Array, doubt: Doubt) -> bool:
    """Whether a result is as near to its float32 twin as rounding explains."""
    if wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    if not np.allclose(found, wanted, 0, TOLERANCE * sizes.max(initial=0), equal_nan=True):
        return False
    if not doubt.overflowed or not sizes.size:
        return True
    # An infinity may have spoilt one element, which much larger ones would hide.
    small = max(COARSE_TOLERANCE * float(np.quantile(sizes, 0.25, method="lower")), SMALLEST)
    return np.allclose(found, wanted, COARSE_TOLERANCE, small, equal_nan=True)


def _absorbs_minus_infinity(op: Op, index: int) -> bool:
    *before, last = _formulas(op)
    return (last == "exp" and MASKING.issuperset(before)) or (
        isinstance(op, Reduce) and op.kind == "max"
    )


def _only_picks(op: Op) -> bool:
    """It makes no new number, though a tile that holds only masked ones passes on an infinity."""
    return isinstance(op, Reduce) and op.kind in EXTREMES


def _hands_mask_on(op: Op, index: int) -> bool:
    return isinstance(op, ViewOp) or MASKING.issuperset(_formulas(op))


def _formulas(op: Op) -> list[str]:
    return [term.op.name for term in op.expression.terms] if isinstance(op, Fused) else [op.name]


def _writes_halves(step: Step) -> bool:
    calls = step.action.calls if isinstance(step.action, Compute) else ()
    return any(result.dtype == HALF for call in calls for result in call.outputs)


def _is_backward(node: Node) -> bool:
    return node.context.scope.partition("/")[0] in ("backward", "accumulate", "update")


def _has_shrunk(node: Node, peaks: Mapping[Node, int]) -> bool:
    if peaks[node]:
        return True
    if isinstance(node.op, Elementwise) and SHRINKING.isdisjoint(_formulas(node.op)):
        return False
    operands = [_maker(each) for each in node.inputs if each.dtype.kind == "f"]
    return bool(operands) and all(each is None or peaks.get(each, 1) for each in operands)


def _maker(tensor: Tensor) -> Node | None:
    while tensor.producer is not None and isinstance(tensor.producer.op, ViewOp):
        tensor = tensor.producer.inputs[0]
    return tensor.producer
