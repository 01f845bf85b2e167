"""LSTM, GRU and RNN, with the operands and the order of gates that ONNX gives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.arithmetic import multiply_add
from tilesim.ops.recurrent.layer import Named, Recurrent, add_layer
from tilesim.ops.views.axes import expand_dims
from tilesim.ops.views.slices import concat, split

__all__ = ["gru", "lstm", "rnn"]

ROLES = ("x", "weight", "recurrence", "bias", "lengths", "hidden", "cell", "peepholes")


@dataclass(frozen=True)
class Rnn(Recurrent):
    gates = 1

    def step(self, states: Sequence[Tensor], projected: Tensor, shared: Named) -> list[Tensor]:
        return [self.gate(states[0] @ shared["recurrence"] + projected, 0)]


@dataclass(frozen=True)
class Gru(Recurrent):
    """Its gates are update, reset and candidate."""

    linear_before_reset: bool
    gates = 3

    def prepared(self, given: Named) -> tuple[Tensor | None, dict[str, Tensor]]:
        bias, shared = super().prepared(given)
        if bias is None or not self.linear_before_reset:
            return bias, shared
        # The state's bias for the candidate is reset too, so it stays in the loop.
        _, _, of_input, _, _, of_state = split(given["bias"], 6, axis=1)
        bias = concat([*split(bias, 3, axis=1)[:2], of_input], 1)
        return bias, {**shared, "bias": expand_dims(of_state, 1)}

    def step(self, states: Sequence[Tensor], projected: Tensor, shared: Named) -> list[Tensor]:
        (hidden,), recurrence = states, shared["recurrence"]
        cut = [2 * hidden.shape[2]]
        for_gates, for_candidate = split(projected, cut, axis=2)
        if self.linear_before_reset:
            sums, recalled = split(hidden @ recurrence, cut, axis=2)
            update, reset = split(self.gate(sums + for_gates, 0), 2, axis=2)
            if "bias" in shared:
                recalled = recalled + shared["bias"]
            candidate = self.gate(multiply_add(reset, recalled, for_candidate), 1)
        else:
            of_gates, of_candidate = split(recurrence, cut, axis=2)
            update, reset = split(self.gate(hidden @ of_gates + for_gates, 0), 2, axis=2)
            candidate = self.gate((reset * hidden) @ of_candidate + for_candidate, 1)
        return [multiply_add(update, hidden - candidate, candidate)]


@dataclass(frozen=True)
class Lstm(Recurrent):
    """Its gates are input, output, forget and candidate."""

    input_forget: bool
    gates = 4
    states = ("hidden", "cell")

    def prepared(self, given: Named) -> tuple[Tensor | None, dict[str, Tensor]]:
        bias, shared = super().prepared(given)
        if "peepholes" in given:
            shared["peepholes"] = expand_dims(given["peepholes"], 1)
        return bias, shared

    def step(self, states: Sequence[Tensor], projected: Tensor, shared: Named) -> list[Tensor]:
        hidden, cell = states
        sums = hidden @ shared["recurrence"] + projected
        gates, candidate = split(sums, [3 * cell.shape[2]], axis=2)
        if "peepholes" in shared:
            into, out, forget = zip(*(split(x, 3, axis=2) for x in (shared["peepholes"], gates)))
            cell = self._cell(cell, self._peep(cell, *into), self._peep(cell, *forget), candidate)
            shown = self._peep(cell, *out)
        else:
            admitted, shown, kept = split(self.gate(gates, 0), 3, axis=2)
            cell = self._cell(cell, admitted, kept, candidate)
        return [shown * self.activate(cell, 2), cell]

    def _peep(self, cell: Tensor, peephole: Tensor, sums: Tensor) -> Tensor:
        return self.gate(multiply_add(cell, peephole, sums), 0)

    def _cell(self, cell: Tensor, admitted: Tensor, kept: Tensor, candidate: Tensor) -> Tensor:
        if self.input_forget:
            kept = 1 - admitted
        return multiply_add(kept, cell, admitted * self.gate(candidate, 1))


def rnn(
    x: Tensor,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    *,
    direction: str = "forward",
    activations: Sequence[Any] = ("tanh",),
    clip: float | None = None,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    """The hidden state at every step [steps, directions, batch, hidden], and the last one."""
    operands = dict(zip(ROLES, (x, weight, recurrence, bias, lengths, hidden)))
    return add_layer(Rnn, operands, direction, activations, 1, clip, batch_first)


def gru(
    x: Tensor,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    *,
    direction: str = "forward",
    activations: Sequence[Any] = ("sigmoid", "tanh"),
    clip: float | None = None,
    batch_first: bool = False,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    """As `rnn`. PyTorch's GRU is `linear_before_reset`."""
    operands = dict(zip(ROLES, (x, weight, recurrence, bias, lengths, hidden)))
    before = bool(linear_before_reset)
    return add_layer(Gru, operands, direction, activations, 2, clip, batch_first, before)


def lstm(
    x: Tensor,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    cell: Any = None,
    peepholes: Any = None,
    *,
    direction: str = "forward",
    activations: Sequence[Any] = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    batch_first: bool = False,
    input_forget: bool = False,
) -> tuple[Tensor, ...]:
    """As `rnn`, and then the last cell state."""
    operands = dict(zip(ROLES, (x, weight, recurrence, bias, lengths, hidden, cell, peepholes)))
    coupled = bool(input_forget)
    return add_layer(Lstm, operands, direction, activations, 3, clip, batch_first, coupled)
