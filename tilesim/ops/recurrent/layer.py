"""What the recurrent layers share: their checks, and the loop around a cell.

Both directions go through one loop, as a batch of two, so their steps cost one launch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tilesim.base import limits
from tilesim.base.dtypes import INT32
from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.elementwise.comparisons import clip, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.loops.scans import scan
from tilesim.ops.operands import as_tensor, require_float, require_rank, tensor
from tilesim.ops.recurrent.activations import Activation, activated, checked_activation
from tilesim.ops.views.axes import broadcast_to, expand_dims, reshape, reverse, transpose
from tilesim.ops.views.slices import concat, split

# Whether each direction runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
Named = Mapping[str, Tensor]


@dataclass(frozen=True)
class Recurrent(Composite):
    """Inside a step, states are [directions, batch, hidden], and gates lie side by side."""

    roles: tuple[str, ...]  # of the inputs
    direction: str
    activations: tuple[tuple[Activation, ...], ...]  # for each direction
    limit: float | None  # of what goes into a gate's activation

    gates: ClassVar[int]
    states: ClassVar[tuple[str, ...]] = ("hidden",)

    def step(self, states: Sequence[Tensor], projected: Tensor, shared: Named) -> list[Tensor]:
        """The next states, from the input's part of the gates."""
        raise NotImplementedError

    def prepared(self, given: Named) -> tuple[Tensor | None, dict[str, Tensor]]:
        """The bias to add before the loop, and what all steps share."""
        shared = {"recurrence": transpose(given["recurrence"], (0, 2, 1))}
        if "bias" not in given:
            return None, shared
        of_input, of_state = split(given["bias"], 2, axis=1)
        return of_input + of_state, shared

    def activate(self, x: Tensor, number: int) -> Tensor:
        own = [each[number] for each in self.activations]
        if len(set(own)) == 1:
            return activated(x, own[0])
        return concat([activated(*pair) for pair in zip(split(x, len(own)), own)])

    def gate(self, x: Tensor, number: int) -> Tensor:
        return self.activate(x if self.limit is None else clip(x, -self.limit, self.limit), number)

    def infer(self, *inputs: Tensor) -> list[Spec]:
        given = dict(zip(self.roles, inputs, strict=True))
        x, lengths = given["x"], given.pop("lengths", None)
        require_float(self.name, **given)
        require_rank(self.name, "x", x, "steps, batch, features")
        require_rank(self.name, "recurrence", given["recurrence"], "directions, gates, hidden")
        (steps, batch, features), hidden = x.shape, given["recurrence"].shape[2]
        directions, gates = len(DIRECTIONS[self.direction]), self.gates * hidden
        state = directions, batch, hidden
        wanted = {
            "x": x.shape,
            "recurrence": (directions, gates, hidden),
            "weight": (directions, gates, features),
            "bias": (directions, 2 * gates),
            "peepholes": (directions, 3 * hidden),
            **dict.fromkeys(self.states, state),
        }
        for role, each in given.items():
            if each.shape != wanted[role]:
                raise Error(
                    f"{self.name}: {role} {each.name!r} has shape {each.shape}; for x {x.shape},"
                    f" {hidden} hidden and direction {self.direction!r} it must be {wanted[role]}"
                )
        if lengths is not None and (lengths.shape != (batch,) or lengths.dtype.kind not in "iu"):
            raise Error(f"{self.name}: lengths {lengths!r} must be integers of shape {(batch,)}")
        return [Spec((steps, *state), x.dtype), *(Spec(state, x.dtype) for _ in self.states)]

    def expand(self, *inputs: Tensor) -> list[Tensor]:
        given = dict(zip(self.roles, inputs))
        x, (steps, *state) = given["x"], self.infer(*inputs)[0].shape
        with x.graph.folding():
            bias, shared = self.prepared(given)
        sequences = [self._in_time(self._projected(x, given["weight"], bias))]
        if "lengths" in given:
            times = np.arange(steps, dtype=INT32).reshape(steps, 1, 1, 1)
            running = expand_dims(cast(given["lengths"], INT32), 1) > times
            sequences.append(self._in_time(broadcast_to(running, (steps, *state[:2], 1))))
        zeros = broadcast_to(as_tensor(x.graph, self.name, 0, x.dtype), state)
        initial = [given.get(role, zeros) for role in self.states]

        def body(*arguments: Tensor) -> list[Tensor]:
            old, (projected, *rest) = arguments[: len(initial)], arguments[len(initial) :]
            new = self.step(old, projected, dict(zip(shared, rest[-len(shared) :])))
            if "lengths" not in given:
                return [*new, new[0]]
            is_running = rest[0]
            kept = [where(is_running, *pair) for pair in zip(new, old)]
            return [*kept, where(is_running, new[0], 0)]

        *last, outputs = scan(body, initial, sequences, list(shared.values()))
        return [self._in_time(outputs), *last]

    def _projected(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The input's part of the gates at all steps: [steps, directions, batch, gates]."""
        directions, gates, features = weight.shape
        y = x @ transpose(reshape(weight, (directions * gates, features)))
        y = transpose(reshape(y, (*x.shape[:2], directions, gates)), (0, 2, 1, 3))
        return y if bias is None else y + expand_dims(bias, 1)

    def _in_time(self, x: Tensor) -> Tensor:
        """[steps, directions, ...] in the order in which each direction runs, or back."""
        backwards = DIRECTIONS[self.direction]
        parts = split(x, len(backwards), axis=1)
        return concat([reverse(x, [0]) if back else x for x, back in zip(parts, backwards)], 1)


def add_layer(
    kind: type[Recurrent],
    operands: Mapping[str, Any],
    direction: str,
    activations: Sequence[Any],
    count: int,
    limit: float | None,
    batch_first: bool,
    *fields: Any,
) -> tuple[Tensor, ...]:
    """`count` is the number of activations in a cell, and `fields` are those that `kind` adds."""
    name = kind.__name__.lower()
    dtype, graph = tensor(name, operands["x"]).dtype, graph_of(name, *operands.values())
    if not isinstance(direction, str) or direction not in DIRECTIONS:
        raise unknown(f"{name} direction", direction, DIRECTIONS)
    directions = len(DIRECTIONS[direction])
    listed = activations if isinstance(activations, list | tuple) else [activations]
    if len(listed) not in (count, count * directions):
        raise Error(f"{name}: it takes {count} activations, or as many for each direction")
    checked = [checked_activation(name, each) for each in listed] * directions
    by_direction = tuple(tuple(checked[n * count : (n + 1) * count]) for n in range(directions))
    if limit is not None and not (limit := limits.real(limit, f"{name}: clip")) > 0:
        raise Error(f"{name}: clip must be positive, found {limit}")
    given = {}
    for role, operand in operands.items():
        if operand is not None or role in ("weight", "recurrence"):
            given[role] = as_tensor(graph, name, operand, None if role == "lengths" else dtype)
            if batch_first and role in ("x", *kind.states) and given[role].ndim == 3:
                given[role] = transpose(given[role], (1, 0, 2))
    op = kind(tuple(given), direction, by_direction, limit, *fields)
    outputs, *last = op.apply(*given.values())
    if batch_first:
        return transpose(outputs, (2, 0, 1, 3)), *(transpose(each, (1, 0, 2)) for each in last)
    return outputs, *last
