"""Activations. Their attributes become operands, and so are saved by simpler nodes."""

from __future__ import annotations

import math

from tilesim import ops
from tilesim.base.dtypes import FLOAT, DType
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.formulas import plain, writes
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import FLOATS, apply, fitting, floats, numbers
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Tensor
from tilesim.ops.elementwise.activations import GELU_CUBIC, GELU_SCALE
from tilesim.ops.elementwise.piecewise import SELU_ALPHA, SELU_GAMMA

plain("HardSwish", "hard_swish", FLOATS)
plain("Mish", "mish", FLOATS)
plain("Sigmoid", "sigmoid", FLOATS)
plain("Softplus", "softplus", FLOATS)
plain("Softsign", "softsign", FLOATS)

# Each one's formula, and its attributes with their defaults.
WITH_SETTINGS = {
    "Celu": ("celu", {"alpha": 1.0}),
    "Elu": ("elu", {"alpha": 1.0}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Selu": ("selu", {"alpha": SELU_ALPHA, "gamma": SELU_GAMMA}),
    "ThresholdedRelu": ("thresholded_relu", {"alpha": 1.0}),
}


@converts(*WITH_SETTINGS)
def _with_settings(node: OnnxNode) -> Tensor:
    formula, defaults = WITH_SETTINGS[node.op_type]
    settings = [node.number(name, default) for name, default in defaults.items()]
    return apply(formula, floats(node[0]), *settings)


@converts("Relu")
def _relu(node: OnnxNode) -> Tensor:
    return ops.relu(numbers(node[0]))


@writes("relu")
def _write_relu(w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node("Relu", *xs) if dtype.kind == "f" else w.node("Max", *xs, w.constant(0, dtype))


@writes("relu_gradient")
def _write_relu_gradient(w: Writer, dtype: DType, xs: list[str]) -> str:
    zero = w.constant(0, dtype)
    return w.node("Where", w.node("Greater", xs[1], zero), xs[0], zero)


@converts("Gelu")
def _gelu(node: OnnxNode) -> Tensor:
    return ops.gelu(floats(node[0]), node.choice("approximate", ("none", "tanh")) == "tanh")


writes("gelu")(lambda w, dtype, xs: w.node("Gelu", *xs))
writes("gelu_tanh")(lambda w, dtype, xs: w.node("Gelu", *xs, approximate="tanh"))


def _times(w: Writer, x: str, factor: float) -> str:
    return w.node("Mul", x, w.constant(factor, FLOAT))


def _gated_gradient(w: Writer, dtype: DType, grad: str, x: str, gate: str, slope: str) -> str:
    """Of `x * (1 + gate) / 2`, where `x`, the gate and its slope are float32."""
    doubled = w.node("Sum", w.constant(1, FLOAT), gate, w.node("Mul", x, slope))
    return w.node("Mul", grad, w.cast(_times(w, doubled, 0.5), FLOAT, dtype))


@writes("gelu_gradient")
def _write_gelu_gradient(w: Writer, dtype: DType, xs: list[str]) -> str:
    x = w.cast(xs[1], dtype, FLOAT)
    gate = w.node("Erf", _times(w, x, math.sqrt(0.5)))
    bell = w.node("Exp", _times(w, w.node("Mul", x, x), -0.5))
    return _gated_gradient(w, dtype, xs[0], x, gate, _times(w, bell, GELU_SCALE))


@writes("gelu_tanh_gradient")
def _write_gelu_tanh_gradient(w: Writer, dtype: DType, xs: list[str]) -> str:
    x, scale = w.cast(xs[1], dtype, FLOAT), w.constant(GELU_SCALE, FLOAT)
    curve = _times(w, w.node("Mul", x, x), GELU_CUBIC * GELU_SCALE)
    gate = w.node("Tanh", w.node("Mul", x, w.node("Add", scale, curve)))
    outer = w.node("Sub", w.constant(1, FLOAT), w.node("Mul", gate, gate))
    slope = w.node("Mul", outer, w.node("Add", scale, _times(w, curve, 3)))
    return _gated_gradient(w, dtype, xs[0], x, gate, slope)


@converts("Swish")
def _swish(node: OnnxNode) -> Tensor:
    x, alpha = floats(node[0]), node.number("alpha", 1)
    return ops.swish(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


writes("swish")(lambda w, dtype, xs: w.node("Mul", *xs, w.node("Sigmoid", *xs)))


@converts("PRelu")
def _prelu(node: OnnxNode) -> Tensor:
    x = numbers(node[0])
    return apply("prelu", x, fitting(node[1], "slope", x.shape))


@converts("Shrink")
def _shrink(node: OnnxNode) -> Tensor:
    x = numbers(node[0])
    wide = x if x.dtype.kind == "f" else ops.cast(x, FLOAT)
    shrunk = apply("shrink", wide, node.number("lambd", 0.5), node.number("bias", 0))
    return ops.cast(shrunk, x.dtype)


@writes("shrink")
def _write_shrink(w: Writer, dtype: DType, xs: list[str]) -> str:
    x, threshold, bias = xs
    above = w.node(
        "Where", w.node("Greater", x, threshold), w.node("Sub", x, bias), w.constant(0, dtype)
    )
    return w.node(
        "Where", w.node("Less", x, w.node("Neg", threshold)), w.node("Add", x, bias), above
    )


def _below_zero(w: Writer, dtype: DType, x: str, curve: str, factor: str) -> str:
    is_negative = w.node("Less", x, w.constant(0, dtype))
    return w.node("Where", is_negative, w.node("Mul", curve, factor), x)


@writes("leaky_relu")
@writes("prelu")
def _write_sloped(w: Writer, dtype: DType, xs: list[str]) -> str:
    return _below_zero(w, dtype, xs[0], xs[0], xs[1])


@writes("elu")
def _write_elu(w: Writer, dtype: DType, xs: list[str]) -> str:
    return _below_zero(w, dtype, xs[0], w.node("Elu", xs[0]), xs[1])


writes("selu")(lambda w, dtype, xs: w.node("Mul", _write_elu(w, dtype, xs), xs[2]))


@writes("celu")
def _write_celu(w: Writer, dtype: DType, xs: list[str]) -> str:
    curve = w.node("Sub", w.node("Exp", w.node("Div", *xs)), w.constant(1, dtype))
    return _below_zero(w, dtype, xs[0], curve, xs[1])


@writes("hard_sigmoid")
def _write_hard_sigmoid(w: Writer, dtype: DType, xs: list[str]) -> str:
    line = w.node("Add", w.node("Mul", *xs[:2]), xs[2])
    return w.node("Clip", line, w.constant(0, dtype), w.constant(1, dtype))


@writes("thresholded_relu")
def _write_thresholded_relu(w: Writer, dtype: DType, xs: list[str]) -> str:
    return w.node("Where", w.node("Greater", *xs), xs[0], w.constant(0, dtype))
