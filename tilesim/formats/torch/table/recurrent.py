"""LSTM, GRU and RNN. Each layer is one loop, and its weights are views of torch's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tilesim import ops
from tilesim.formats.torch.call import Call, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor

# The op, and for each of its gates, which of torch's that is.
LAYERS: dict[str, tuple[Callable[..., tuple[Tensor, ...]], tuple[int, ...]]] = {
    "lstm": (ops.lstm, (0, 3, 1, 2)),
    "gru": (functools.partial(ops.gru, linear_before_reset=True), (1, 0, 2)),
    "rnn_tanh": (ops.rnn, (0,)),
    "rnn_relu": (functools.partial(ops.rnn, activations=["relu"]), (0,)),
}


@converts(*LAYERS)
def _recurrent(
    c: Call,
    x: Tensor,
    first_states: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    if not isinstance(has_biases, bool):
        raise Unsupported("packed sequences are not supported")
    function, order = LAYERS[c.name]
    directions, each = 1 + is_bidirectional, 4 if has_biases else 2
    if len(parameters) != layers * directions * each:
        raise Unsupported("proj_size is not supported")
    states = [first_states] if isinstance(first_states, Tensor) else first_states
    x, last_states = ops.transpose(x, (1, 0, 2)) if batch_first else x, []
    for layer in range(layers):
        if layer and is_training:
            x = ops.dropout(x, dropout)
        own = parameters[layer * directions * each : (layer + 1) * directions * each]
        weight, recurrence, *biases = (_stacked(own[kind::each], order) for kind in range(each))
        y, *last = function(
            x,
            weight,
            recurrence,
            ops.concat(biases, 1) if biases else None,
            None,
            *(state[layer * directions : (layer + 1) * directions] for state in states),
            direction="bidirectional" if is_bidirectional else "forward",
        )
        x = ops.reshape(ops.transpose(y, (0, 2, 1, 3)), (*x.shape[:2], -1))
        last_states.append(last)
    x = ops.transpose(x, (1, 0, 2)) if batch_first else x
    return [x, *(ops.concat(kind) for kind in zip(*last_states))]


def _stacked(by_direction: Sequence[Tensor], order: Sequence[int]) -> Tensor:
    gates = [ops.split(x, len(order)) for x in by_direction]
    return ops.concat([ops.concat([own[gate] for gate in order])[None] for own in gates])
