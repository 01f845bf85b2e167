"""The gradients of pools, along one axis."""

from __future__ import annotations

import math

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.comparisons import where
from tilesim.ops.resampling.taps import weighted
from tilesim.ops.views.axes import expand_dims, reshape, zeros_like
from tilesim.ops.views.slices import along, concat, index, pad
from tilesim.ops.windows.window import Window


def spread_over_windows(grad: Tensor, axis: int, window: Window, shares: Array) -> Tensor:
    """Along one axis, each output gives its share of `grad` to every input in its window."""
    outputs, taps = np.indices((window.outputs, window.kernel))
    inputs = outputs * window.stride + taps * window.dilation - window.before
    inside = (inputs >= 0) & (inputs < window.size)
    outputs = outputs[inside]
    return weighted(grad, axis, window.size, inputs[inside], outputs, shares[outputs])


def to_first_maxima(grad: Tensor, x: Tensor, maxima: Tensor, axis: int, window: Window) -> Tensor:
    """Tap by tap, what is left of `grad` goes to those inputs that are their window's maximum."""
    padded = _padded(x, axis, window.before, window.after, -math.inf)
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
        part = _padded(part, axis, delay, longest_delay - delay)
        phases[phase] = phases[phase] + part if phase in phases else part
    parts = [phases[n] if n in phases else zeros_like(phases[0]) for n in range(window.stride)]
    length = (window.outputs + longest_delay) * window.stride
    interleaved = concat([expand_dims(part, axis + 1) for part in parts], axis + 1)
    whole = reshape(interleaved, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    end = window.before + window.size
    whole = _padded(whole, axis, 0, max(end - length, 0))
    return index(whole, along(axis, slice(window.before, end)))


def _padded(x: Tensor, axis: int, before: int, after: int, fill: float = 0) -> Tensor:
    widths = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
    return pad(x, widths, constant_values=fill)
