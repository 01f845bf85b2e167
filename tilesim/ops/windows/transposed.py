"""Transposed convolution, as ordinary convolutions whose results interleave.

Along an axis, tap `k` takes input `i` to position `i * stride + k * dilation`. So the positions of
one phase (one remainder by the stride) are a convolution with only some taps, and no zeros are put
between the inputs. Phases that read the same inputs share a convolution, as more channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilesim import limits
from tilesim.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite, graph_of
from tilesim.ops.operands import as_tensor, require_float
from tilesim.ops.views.axes import broadcast_to, expand_dims, reshape, reverse, transpose
from tilesim.ops.views.slicing import along, concat, index
from tilesim.ops.windows.arguments import Sizes, checked_windows
from tilesim.ops.windows.convolution import conv


class Phases(NamedTuple):
    """Neighbouring phases with equally many taps, which read the same inputs."""

    number: int
    first_tap: int  # of the first phase; that of each other is one more
    taps: int
    delay: int  # in strides


@dataclass(frozen=True)
class Spread:
    """How one axis is spread out. The output is positions `start` to `start + outputs`."""

    kernel: int
    stride: int
    dilation: int
    start: int
    outputs: int

    @property
    def tap_step(self) -> int:
        """Between the taps of one phase."""
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def input_step(self) -> int:
        """Between the inputs that those taps read."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def strides(self) -> range:
        """The whole strides that cover the output."""
        return range(self.start // self.stride, -(-(self.start + self.outputs) // self.stride))

    def phases(self) -> list[Phases]:
        """All of them in order. Those that no tap reaches have no taps."""
        firsts = range(min(self.kernel, self.tap_step))
        found: list[Phases] = []
        covered = 0
        for phase, tap in sorted((tap * self.dilation % self.stride, tap) for tap in firsts):
            if phase > covered:
                found.append(Phases(phase - covered, 0, 0, 0))
            taps = len(range(tap, self.kernel, self.tap_step))
            if found and self.dilation == 1 and found[-1].taps == taps:
                found[-1] = found[-1]._replace(number=found[-1].number + 1)
            else:
                found.append(Phases(1, tap, taps, tap * self.dilation // self.stride))
            covered = phase + 1
        if covered < self.stride:
            found.append(Phases(self.stride - covered, 0, 0, 0))
        return found

    def inputs(self, phases: Phases) -> range:
        """Those that the phases read, some of which may lie outside the axis."""
        first = self.strides.start - phases.delay - (phases.taps - 1) * self.input_step
        return range(first, self.strides.stop - phases.delay)

    def taps(self, weight: Tensor, axis: int, phases: Phases) -> Tensor:
        """The kernel's axis as two: the taps of a phase, backwards, and the phases."""
        if phases.number * phases.taps == self.kernel:
            outer, inner = weight.shape[:axis], weight.shape[axis + 1 :]
            return reverse(reshape(weight, (*outer, phases.taps, phases.number, *inner)), [axis])
        firsts = range(phases.first_tap, phases.first_tap + phases.number)
        parts = [index(weight, along(axis, slice(tap, None, self.tap_step))) for tap in firsts]
        return reverse(concat([expand_dims(part, axis + 1) for part in parts], axis + 1), [axis])


@dataclass(frozen=True)
class ConvTranspose(Composite):
    spreads: tuple[Spread, ...]
    groups: int

    def infer(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Spec:
        sizes = (spread.outputs for spread in self.spreads)
        return Spec((x.shape[0], weight.shape[1] * self.groups, *sizes), x.dtype)

    def expand(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        covered = (len(spread.strides) * spread.stride for spread in self.spreads)
        y = reshape(self._interleaved(x, weight, ()), (*self.infer(x, weight).shape[:2], *covered))
        crop = [
            slice(each.start % each.stride, each.start % each.stride + each.outputs)
            for each in self.spreads
        ]
        y = index(y, (..., *crop))
        return y + reshape(bias[0], bias[0].shape + (1,) * len(crop)) if bias else y

    def _interleaved(self, x: Tensor, weight: Tensor, chosen: tuple[Phases, ...]) -> Tensor:
        """[N, groups, M / groups, strides, phases, ...], with only `chosen` on the first axes."""
        if len(chosen) == len(self.spreads):
            return self._convolved(x, weight, chosen)
        phases = self.spreads[len(chosen)].phases()
        parts = [self._interleaved(x, weight, (*chosen, each)) for each in phases]
        return concat(parts, 4 + 2 * len(chosen))

    def _convolved(self, x: Tensor, weight: Tensor, chosen: Sequence[Phases]) -> Tensor:
        rank, groups, columns = len(chosen), self.groups, weight.shape[1]
        strides = [len(spread.strides) for spread in self.spreads]
        numbers = [phases.number for phases in chosen]
        read = [spread.inputs(phases) for spread, phases in zip(self.spreads, chosen)]
        padding = [(max(-r.start, 0), max(r.stop - size, 0)) for r, size in zip(read, x.shape[2:])]
        x = index(x, (..., *(slice(max(r.start, 0), max(r.stop, 0)) for r in read)))
        shape = (x.shape[0], groups, *numbers, columns, *strides)
        if x.size and all(phases.taps for phases in chosen):
            dilations = [spread.input_step for spread in self.spreads]
            y = conv(x, self._kernel(weight, chosen), None, 1, padding, dilations, groups)
            y = reshape(y, shape)
        else:
            y = broadcast_to(as_tensor(x.graph, self.name, np.zeros((), x.dtype)), shape)
        pairs = [axis for each in range(rank) for axis in (3 + rank + each, 2 + each)]
        return transpose(y, [0, 1, 2 + rank, *pairs])

    def _kernel(self, weight: Tensor, chosen: Sequence[Phases]) -> Tensor:
        """An ordinary convolution's, whose output channels are [groups, phases..., M / groups]."""
        channels = weight.shape[0] // self.groups
        kernel = reshape(weight, (self.groups, channels, *weight.shape[1:]))
        for axis, (spread, phases) in enumerate(zip(self.spreads, chosen)):
            kernel = spread.taps(kernel, 3 + 2 * axis, phases)
        kernel = transpose(kernel, [0, *range(4, kernel.ndim, 2), 2, 1, *range(3, kernel.ndim, 2)])
        outputs = math.prod(kernel.shape[: 2 + len(chosen)])
        return reshape(kernel, (outputs, channels, *(phases.taps for phases in chosen)))


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    strides: Sizes = 1,
    padding: Any = 0,
    dilations: Sizes = 1,
    groups: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """`x` [N, C, ...] with `weight` [C, M / groups, ...], in one to three dimensions.

    `padding` is cut from the output's ends, and `output_padding` is added after it.
    """
    name = "conv_transpose"
    graph = graph_of(name, x, weight)
    x = as_tensor(graph, name, x, getattr(weight, "dtype", None))
    weight = as_tensor(graph, name, weight, x.dtype)
    require_float(name, x=x, weight=weight)
    groups = limits.integer(groups, f"{name}: groups", 1)
    what = f"{name}: x {x.name!r} {x.shape} and weight {weight.name!r} {weight.shape}"
    if weight.ndim != x.ndim:
        raise Error(f"{what} must have the same rank")
    # These windows are checked as of one tap, for a kernel need not fit the input.
    windows = checked_windows(name, x, 1, strides, padding, dilations)
    kernel = limits.integers(weight.shape[2:], f"{name}: the kernel", 1)
    if x.shape[1] != weight.shape[0] or x.shape[1] % groups:
        raise Error(f"{what} must have channels C and [C, M / groups], with {groups=} dividing C")
    extras = limits.integers(output_padding, f"{name}: output_padding", 0)
    if len(extras) not in (1, len(kernel)):
        raise Error(f"{name}: output_padding {extras} needs one entry for each of {kernel}")
    spreads = []
    for window, taps, extra in zip(windows, kernel, np.broadcast_to(extras, len(kernel)).tolist()):
        positions = (window.size - 1) * window.stride + (taps - 1) * window.dilation + 1 + extra
        outputs = positions - window.before - window.after
        if outputs < 1:
            raise Error(f"{what} give {positions} positions, and padding {padding!r} leaves none")
        spreads.append(Spread(taps, window.stride, window.dilation, window.before, outputs))
    op = ConvTranspose(tuple(spreads), groups)
    if bias is None:
        return op(x, weight)
    bias = as_tensor(graph, name, bias, x.dtype)
    require_float(name, x=x, bias=bias)
    if bias.shape != (wanted := (weight.shape[1] * groups,)):
        raise Error(f"{name}: bias {bias.name!r} has shape {bias.shape}, not {wanted}")
    return op(x, weight, bias)
