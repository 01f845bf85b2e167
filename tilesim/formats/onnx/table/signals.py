"""Fourier transforms."""

from __future__ import annotations

import numpy as np

from tilesim import ops
from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import apply
from tilesim.formats.onnx.table.gathers import known_integer
from tilesim.graph.tensor import Tensor
from tilesim.ops.fourier import LONGEST, Dft


@converts("DFT")
def _dft(node: OnnxNode) -> Tensor:
    x, inverse, onesided = node[0], node.flag("inverse"), node.flag("onesided")
    if node.opset < 20:
        axis = node.integer("axis", 1)
    else:
        axis = known_integer(node, 2, "axis") if node.given(2) else -2
    axis, last = limits.checked_axis(axis, x.ndim, "its axis"), x.ndim - 1
    if axis == last:
        raise Error("its axis is the last, which holds the real and imaginary parts")
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if node.given(1):
        length = known_integer(node, 1, "dft_length")
    order = [*(each for each in range(last) if each != axis), axis, last]
    y = Dft(length, inverse, onesided)(ops.transpose(x, order))
    return ops.transpose(y, np.argsort(order).tolist())


@converts("STFT")
def _stft(node: OnnxNode) -> Tensor:
    x, window = node[0], node.optional(2)
    if x.ndim == 2:  # as PyTorch's exporters write a real signal
        x = x[..., None]
    if x.ndim != 3:
        raise Error(f"its signal has shape {x.shape}; it must be [batch, samples, 1 or 2]")
    hop = limits.integer(known_integer(node, 1, "frame_step"), "its frame_step", 1)
    length = x.shape[1] if window is None else window.size
    if node.given(3):
        length = known_integer(node, 3, "frame_length")
    limits.integer(length, "the length of a frame", 1, min(x.shape[1], LONGEST))
    frames = _frames(x, length, hop)
    if window is not None:
        if window.shape != (length,):
            raise Error(f"its window has shape {window.shape}, and a frame {length} samples")
        frames = apply("multiply", frames, window[:, None])
    return Dft(length, False, node.flag("onesided", True))(frames)


def _frames(x: Tensor, length: int, hop: int) -> Tensor:
    """A view [batch, frames, length, parts], joined from stretches of `hop` samples."""
    batch, samples, parts = x.shape
    count = (samples - length) // hop + 1
    if count == 1:
        return x[:, None, :length]
    pieces = []
    for first in range(0, length, hop):
        width, last = min(hop, length - first), first + (count - 1) * hop
        earlier = ops.reshape(x[:, first:last], (batch, count - 1, hop, parts))[:, :, :width]
        pieces.append(ops.concat([earlier, x[:, None, last : last + width]], 1))
    return ops.concat(pieces, 2)
