"""The gradients of pools, along one axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilesim.base.dtypes import FLOAT, Array
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.resampling.taps import weighted
from tilesim.ops.views.axes import broadcast_to, expand_dims, reshape, zeros_like
from tilesim.ops.views.slices import along, concat, index
from tilesim.ops.windows.volumes import padded_along
from tilesim.ops.windows.window import Window

# Beyond so many taps for each input, a table of them, or a step for each, is too large.
MOST_TAPS = 16

Slide = Callable[[Tensor, int, Window], Tensor]  # a pool along one axis


def spread_over_windows(
    grad: Tensor, axis: int, window: Window, shares: Array, sums: Slide
) -> Tensor:
    """Along one axis, each output gives its share of `grad` to every input in its window."""
    if window.kernel > MOST_TAPS * window.stride:
        return _summed_back(grad, axis, window, shares, sums)
    outputs, taps = np.indices((window.outputs, window.kernel))
    inputs = outputs * window.stride + taps * window.dilation - window.before
    inside = (inputs >= 0) & (inputs < window.size)
    outputs = outputs[inside]
    return weighted(grad, axis, window.size, inputs[inside], outputs, shares[outputs])


def _summed_back(grad: Tensor, axis: int, window: Window, shares: Array, sums: Slide) -> Tensor:
    """The same as a pool, over the shares with zeros between them."""
    later = (1,) * (grad.ndim - axis - 1)
    parts = expand_dims(cast(grad, FLOAT) * shares.astype(FLOAT).reshape(-1, *later), axis + 1)
    spaced = padded_along(parts, axis + 1, 0, window.stride - 1)
    size = window.outputs * window.stride
    spaced = reshape(spaced, (*grad.shape[:axis], size, *grad.shape[axis + 1 :]))
    end = window.before + window.size
    back = Window(size, window.kernel, 1, window.dilation, window.reach - 1, max(end - size, 0))
    totals = index(sums(spaced, axis, back), along(axis, slice(window.before, end)))
    return cast(totals, grad.dtype)


def to_first_maxima(
    grad: Tensor, x: Tensor, maxima: Tensor, axis: int, window: Window, largest: Slide
) -> Tensor:
    """Each output's `grad` goes to the first input of its window that is its maximum."""
    stages = [window] if window.kernel <= MOST_TAPS else _in_pairs(window)
    levels = [x]
    for stage in stages[:-1]:
        levels.append(largest(levels[-1], axis, stage))
    for stage, inputs in zip(reversed(stages), reversed(levels)):
        grad, maxima = _tap_by_tap(grad, inputs, maxima, axis, stage), inputs
    return grad


def _in_pairs(window: Window) -> list[Window]:
    """Pools of two taps that together make it. Each doubles what is covered; the last overlaps."""
    covered = [2**level for level in range((window.kernel - 1).bit_length())]
    gaps = [min(taps, window.kernel - taps) * window.dilation for taps in covered]
    stages: list[Window] = []
    spacing = 1  # of a stage's inputs, in those of the first
    for level, gap in enumerate(gaps):
        stride = math.gcd(window.stride, *gaps[level + 1 :])
        ends = Window(stages[-1].outputs) if stages else window
        stages.append(replace(ends, kernel=2, stride=stride // spacing, dilation=gap // spacing))
        spacing = stride
    return stages


def _tap_by_tap(grad: Tensor, x: Tensor, maxima: Tensor, axis: int, window: Window) -> Tensor:
    """What is left of `grad` goes to those inputs that are their window's maximum."""
    padded = padded_along(x, axis, window.before, window.after, -math.inf)
    span = (window.outputs - 1) * window.stride + 1
    longest_delay = (window.reach - 1) // window.stride
    phases: dict[int, Tensor] = {}  # for the inputs of each remainder by the stride
    for start in range(0, window.reach, window.dilation):
        part = grad
        if start < window.reach - 1:
            values = index(padded, along(axis, slice(start, start + span, window.stride)))
            is_lower = values < maxima
            part, grad = where(is_lower, 0, grad), where(is_lower, grad, 0)
        delay, phase = divmod(start, window.stride)
        part = padded_along(part, axis, delay, longest_delay - delay)
        phases[phase] = phases[phase] + part if phase in phases else part
    parts = []
    for phase, following in itertools.pairwise([*sorted(phases), window.stride]):
        parts.append(expand_dims(phases[phase], axis + 1))
        if unreached := following - phase - 1:
            shape = (*parts[-1].shape[: axis + 1], unreached, *x.shape[axis + 1 :])
            parts.append(broadcast_to(zeros_like(parts[-1]), shape))
    length = (window.outputs + longest_delay) * window.stride
    interleaved = concat(parts, axis + 1)
    whole = reshape(interleaved, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    end = window.before + window.size
    whole = padded_along(whole, axis, 0, max(end - length, 0))
    return index(whole, along(axis, slice(window.before, end)))
