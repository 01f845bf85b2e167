"""How a kernel slides along one axis, and which inputs a tile's block of outputs then reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.hardware.vertex_costs import ceil_div

# A window with gaps is fetched tap by tap, unless it has more taps than this.
MOST_PIECES = 16
# The blocks at the two ends own the inputs past their windows' middles, if there are no more.
MOST_OVERHANG = 16


class Piece(NamedTuple):
    """Evenly spaced inputs, and where they lie in a tile's block. Sizes are one for each tile."""

    start: Any
    length: Any
    step: int
    local_start: Any
    local_step: Any


Span = tuple[Any, Any]  # a start and a length, for each tile


class Reading(NamedTuple):
    """The inputs of some blocks of outputs, and the window as a vertex sees it in those inputs."""

    pieces: list[Piece]
    extent: Any
    stride: Any
    dilation: Any
    first: Any  # where the first window starts; negative inside the padding


@dataclass(frozen=True)
class Window:
    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return int(self._reach_of(self.kernel))

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @cached_property
    def live_taps(self) -> range:
        """From the first to the last tap that falls in the input for some output."""
        first = ceil_div(self.before - (self.outputs - 1) * self.stride, self.dilation)
        end = ceil_div(self.before + self.size, self.dilation)
        return range(max(first, 0), min(end, self.kernel))

    def trimmed(self) -> tuple[Window, tuple[int, int]]:
        """Without the taps that only ever meet padding, and how many those are at each end."""
        live = self.live_taps or range(self.kernel)
        first = min(live.start, self.before // self.dilation)
        last = min(self.kernel - live.stop, self.after // self.dilation)
        before, after = self.before - first * self.dilation, self.after - last * self.dilation
        kernel = self.kernel - first - last
        return replace(self, kernel=kernel, before=before, after=after), (first, last)

    def hits(self, outputs: Span, taps: Span) -> Ints:
        """`[tap, block]`: for how many of a block's outputs each live tap lies in the input."""
        first = np.maximum(taps[0], self.live_taps.start)
        end = np.minimum(taps[0] + taps[1], self.live_taps.stop)
        low, high = self._outputs_hit(outputs, (first, np.maximum(end - first, 0)))
        hits: Ints = high - low
        return hits

    def likely_pairs(self, count: Any, taps: Any) -> Any:
        """About how many taps of the busiest block of `count` outputs lie in the input."""
        each = np.minimum(taps, min(len(self.live_taps), ceil_div(self.size, self.dilation)))
        return np.minimum(count * each, self._all_pairs)

    @cached_property
    def _all_pairs(self) -> int:
        return int(self.hits((0, self.outputs), (0, self.kernel)).sum())

    def inputs_for(self, outputs: Any, taps: Any) -> Any:
        """About how many inputs a block of so many outputs and taps reads."""
        if self.kernel == 1:
            return outputs
        gapless = np.minimum((outputs - 1) * self.stride + self._reach_of(taps), self.size)
        return np.where(taps <= MOST_PIECES, np.minimum(gapless, outputs * taps), gapless)

    def reading(self, outputs: Span, taps: Span) -> Reading:
        """For blocks of outputs and of taps. What lies between the taps is left out."""
        (start, count), kernel = outputs, int(taps[1].max())
        most = int(count.max())
        step = math.gcd(self.stride if most > 1 else 0, self.dilation if kernel > 1 else 0) or 1
        span = ((count - 1) * self.stride + self._reach_of(taps[1]) - 1) // step + 1
        if kernel <= MOST_PIECES and kernel * most < min(span.max(), self.size):
            if (most - 1) * self.stride < self.dilation:
                return self._tap_by_tap(outputs, taps, stride=1, dilation=count)
            if self._reach_of(kernel) <= self.stride:
                return self._tap_by_tap(outputs, taps, stride=taps[1], dilation=1)
        origin = start * self.stride - self.before + taps[0] * self.dilation
        low, high = (np.clip(ceil_div(edge - origin, step), 0, span) for edge in (0, self.size))
        piece = Piece(origin + low * step, high - low, step, 0, 1)
        return Reading(
            [piece], high - low, self.stride // step or 1, self.dilation // step or 1, -low
        )

    def _reach_of(self, taps: Any) -> Any:
        return (taps - 1) * self.dilation + 1

    def _tap_by_tap(self, outputs: Span, taps: Span, stride: Any, dilation: Any) -> Reading:
        """The block keeps the inputs' order, so the padding is at its two ends."""
        low, high = self._outputs_hit(outputs, taps)
        own, first = np.arange(len(low))[:, None], -low.sum(axis=0)
        inputs = (outputs[0] + low) * self.stride - self.before + (taps[0] + own) * self.dilation
        places = first + low * stride + own * dilation
        pieces = [
            Piece(start, length, self.stride, place, stride)
            for start, length, place in zip(inputs, high - low, places)
        ]
        return Reading(pieces, (high - low).sum(axis=0), stride, dilation, first)

    def _outputs_hit(self, outputs: Span, taps: Span) -> tuple[Ints, Ints]:
        """`[tap, block]`: the range of a block's outputs for which its tap lies in the input."""
        own = np.arange(np.max(taps[1]))[:, None]
        start, count = outputs[0], outputs[1] * (own < taps[1])
        shift = self.before - (taps[0] + own) * self.dilation
        low = np.clip(ceil_div(shift, self.stride) - start, 0, count)
        high = np.clip(ceil_div(shift + self.size, self.stride) - start, low, count)
        return low, high

    def owns(self, start: Any, count: Any) -> tuple[Any, Any]:
        """The start and the length of the inputs near some outputs. Blocks cover them once."""

        def edge(output: Any) -> Any:
            if self.size - self.outputs * self.stride > MOST_OVERHANG:
                return output * self.size // self.outputs
            middle = np.clip(output * self.stride - self.before + self.reach // 2, 0, self.size)
            return np.where(output == 0, 0, np.where(output == self.outputs, self.size, middle))

        return edge(start), edge(start + count) - edge(start)

    def part(self, outputs: range, halo: bool) -> tuple[Window, range]:
        """The window that makes some outputs from a range of the inputs, and that range.

        Without `halo` the range is what those outputs own.
        """
        low = outputs.start * self.stride - self.before
        high = low + (len(outputs) - 1) * self.stride + self.reach
        if halo:
            first = min(max(low, 0), self.size - 1)
            end = min(max(high, first + 1), self.size)
        else:
            first, length = map(int, self.owns(outputs.start, len(outputs)))
            end = first + length
        window = replace(self, size=end - first, before=first - low, after=high - end)
        return window, range(first, end)
