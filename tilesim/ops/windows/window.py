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


class Piece(NamedTuple):
    """Evenly spaced inputs, and where they lie in a tile's block. Sizes are one for each tile."""

    start: Any
    length: Any
    step: int
    local_start: Any
    local_step: int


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
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @cached_property
    def live_taps(self) -> range:
        """From the first to the last tap that falls in the input for some output."""
        first = ceil_div(self.before - (self.outputs - 1) * self.stride, self.dilation)
        end = ceil_div(self.before + self.size, self.dilation)
        return range(max(first, 0), min(end, self.kernel))

    def hits(self, start: Any, count: Any) -> Ints:
        """`[live tap, block]`: for how many of a block's outputs the tap lies in the input."""
        low, high = self._outputs_hit(np.array(self.live_taps, np.int64)[:, None], start, count)
        hits: Ints = high - low
        return hits

    def likely_pairs(self, count: Any) -> Any:
        """About how many taps of the busiest block of `count` outputs lie in the input."""
        each = min(len(self.live_taps), ceil_div(self.size, self.dilation))
        return np.minimum(count * each, self._all_pairs)

    @cached_property
    def _all_pairs(self) -> int:
        return int(self.hits(0, self.outputs).sum())

    def inputs_for(self, outputs: Any) -> Any:
        """About how many inputs a block of so many outputs reads."""
        span = (outputs - 1) * self.stride + self.reach
        gapless = np.minimum(span, self.size) if self.kernel > 1 else outputs
        return np.minimum(gapless, outputs * self.kernel) if self.kernel <= MOST_PIECES else gapless

    def reading(self, start: Ints, count: Ints) -> Reading:
        """For blocks of outputs. What lies between the taps is left out."""
        most = int(count.max())
        step = (
            math.gcd(self.stride if most > 1 else 0, self.dilation if self.kernel > 1 else 0) or 1
        )
        span = ((count - 1) * self.stride + self.reach - 1) // step + 1
        if self.kernel <= MOST_PIECES and self.kernel * most < min(span.max(), self.size):
            if (most - 1) * self.stride < self.dilation:
                return self._tap_by_tap(start, count, stride=1, dilation=count)
            if self.reach <= self.stride:
                return self._tap_by_tap(start, count, stride=self.kernel, dilation=1)
        origin = start * self.stride - self.before
        low, high = (np.clip(ceil_div(edge - origin, step), 0, span) for edge in (0, self.size))
        piece = Piece(origin + low * step, high - low, step, 0, 1)
        return Reading(
            [piece], high - low, self.stride // step or 1, self.dilation // step or 1, -low
        )

    def _tap_by_tap(self, start: Ints, count: Ints, stride: int, dilation: Any) -> Reading:
        """The block keeps the inputs' order, so the padding is at its two ends."""
        taps = np.arange(self.kernel)[:, None]
        low, high = self._outputs_hit(taps, start, count)
        first = -low.sum(axis=0)
        inputs = (start + low) * self.stride - self.before + taps * self.dilation
        places = first + low * stride + taps * dilation
        pieces = [
            Piece(inputs[tap], high[tap] - low[tap], self.stride, places[tap], stride)
            for tap in range(self.kernel)
        ]
        return Reading(pieces, (high - low).sum(axis=0), stride, dilation, first)

    def _outputs_hit(self, taps: Ints, start: Any, count: Any) -> tuple[Ints, Ints]:
        """For each tap, the range of a block's outputs for which it lies in the input."""
        shift = self.before - taps * self.dilation
        low = np.clip(ceil_div(shift, self.stride) - start, 0, count)
        high = np.clip(ceil_div(shift + self.size, self.stride) - start, low, count)
        return low, high

    def owns(self, start: Any, count: Any) -> tuple[Any, Any]:
        """The start and the length of the inputs near some outputs. Blocks cover them once."""

        def edge(output: Any) -> Any:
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
