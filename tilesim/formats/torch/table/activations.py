"""The activations that have settings."""

from __future__ import annotations

from tilesim import ops
from tilesim.formats.torch.call import Call, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@converts("gelu")
def _gelu(c: Call, x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate == "tanh")


@converts("leaky_relu")
def _leaky_relu(c: Call, x: Tensor, slope: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, slope)


@converts("rrelu")
def _random_slope(
    c: Call, x: Tensor, low: float = 1 / 8, high: float = 1 / 3, is_training: bool = False
) -> Tensor:
    if is_training:
        raise Unsupported("only its eval mode is supported")
    return ops.leaky_relu(x, (low + high) / 2)


@converts("prelu")
def _prelu(c: Call, x: Tensor, slope: Tensor) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2)) if x.ndim else ()
    return ops.prelu(x, ops.reshape(c.tensor(slope), shape))


@converts("elu")
def _elu(c: Call, x: Tensor, alpha: float = 1) -> Tensor:
    return ops.elu(x, alpha)


@converts("celu")
def _celu(c: Call, x: Tensor, alpha: float = 1) -> Tensor:
    return ops.celu(x, alpha)


@converts("hardtanh")
def _hardtanh(c: Call, x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return ops.clip(x, c.tensor(low), c.tensor(high))


@converts("softplus")
def _softplus(c: Call, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = _times(x, beta)
    y = _times(ops.softplus(scaled), 1 / beta)
    # From 20 on, float32 cannot tell the two apart.
    return y if threshold >= 20 else ops.where(scaled > threshold, x, y)


@converts("log_sigmoid_forward")
def _log_sigmoid(c: Call, x: Tensor) -> list[Tensor]:
    return [-ops.softplus(-x)]


@converts("softmax", "_softmax", "special_softmax", "log_softmax", "_log_softmax")
def _softmax(c: Call, x: Tensor, dim: int, dtype: object = None) -> Tensor:
    function = ops.log_softmax if "log" in c.name else ops.softmax
    return ops.reshape(function(ops.reshape(c.tensor(x), x.shape or (1,)), dim), x.shape)
