"""Transposed convolution, as ordinary convolutions whose results interleave.

Along an axis, tap `k` takes input `i` to position `i * stride + k * dilation`. So the positions of
one phase (one remainder by the stride) are a convolution with only some taps, and no zeros are put
between the inputs. Phases that read the same inputs share a convolution, as more channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.operands import as_tensor
from tilesim.ops.views.axes import (
    broadcast_to,
    expand_dims,
    reshape,
    reverse,
    transpose,
    zeros_like,
)
from tilesim.ops.views.remap import remap
from tilesim.ops.views.slices import along, concat, index, pad
from tilesim.ops.windows.backward import Convolve, ConvWeightGradient, bias_gradient, convolved_to
from tilesim.ops.windows.window import Window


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

    def window(self, inputs: int) -> Window:
        """That of the convolution which goes back from the outputs to at least so many inputs."""
        window = Window(self.outputs, self.kernel, self.stride, self.dilation, self.start)
        end = (inputs - 1) * self.stride + window.reach - self.start
        return replace(window, after=max(end - self.outputs, 0))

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
    conv: Convolve
    spreads: tuple[Spread, ...]
    groups: int
    rearranges: bool = False  # weights that lie for the forward pass, into a temporary
    shares_code = aligns_gradients = True

    def infer(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Spec:
        sizes = (spread.outputs for spread in self.spreads)
        return Spec((x.shape[0], weight.shape[1] * self.groups, *sizes), x.dtype)

    def expand(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        if (widened := self._widened(x)) != self:
            return widened.expand(x, weight, *bias)
        covered = (len(spread.strides) * spread.stride for spread in self.spreads)
        y = reshape(self._interleaved(x, weight, ()), (*self.infer(x, weight).shape[:2], *covered))
        crop = [
            slice(each.start % each.stride, each.start % each.stride + each.outputs)
            for each in self.spreads
        ]
        y = index(y, (..., *crop))
        return y + reshape(bias[0], bias[0].shape + (1,) * len(crop)) if bias else y

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        """This op is the gradient of an ordinary convolution, which takes `grad` to `x`."""
        x, weight = node.inputs[:2]
        if index == 2:
            return bias_gradient(grad)
        if not x.size or not weight.size:
            return zeros_like(node.inputs[index])
        windows = tuple(spread.window(size) for spread, size in zip(self.spreads, x.shape[2:]))
        if index == 0:
            return convolved_to(x.shape[2:], self.conv, grad, weight, windows, self.groups)
        return ConvWeightGradient(self.conv, windows, self.groups)(grad, x)

    def _widened(self, x: Tensor) -> ConvTranspose:
        """Along an axis with one input any stride will do, and the widest makes each tap a channel.

        PopLibs' planner likewise flattens such a kernel into the output channels.
        """
        spreads = (
            replace(each, stride=each.kernel) if size == each.dilation == 1 else each
            for each, size in zip(self.spreads, x.shape[2:])
        )
        return replace(self, spreads=tuple(spreads))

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
            y = self.conv(x, self._kernel(weight, chosen), None, 1, padding, dilations, groups)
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
        kernel = reshape(kernel, (outputs, channels, *(phases.taps for phases in chosen)))
        return remap(kernel) if self.rearranges else kernel


def conv_gradient(
    conv: Convolve, node: Node, grad: Tensor, which: int, windows: Sequence[Window], groups: int
) -> Tensor:
    """Of an ordinary convolution's input, weight or bias."""
    x, weight = node.inputs[:2]
    grad = cast(grad, x.dtype)
    if which == 2:
        return bias_gradient(grad)
    if not x.size or not weight.size:
        return zeros_like(node.inputs[which])
    trimmed, unused = zip(*(window.trimmed() for window in windows))
    if which == 1:
        sums = ConvWeightGradient(conv, trimmed, groups)(x, grad)
        return sums if sums.shape == weight.shape else pad(sums, [(0, 0), (0, 0), *unused])
    if list(trimmed) != list(windows):
        used = (slice(first, first + w.kernel) for w, (first, _) in zip(trimmed, unused))
        weight = index(weight, (..., *used))
    spreads = (Spread(w.kernel, w.stride, w.dilation, w.before, w.size) for w in trimmed)
    return ConvTranspose(conv, tuple(spreads), groups, rearranges=True)(grad, weight)
