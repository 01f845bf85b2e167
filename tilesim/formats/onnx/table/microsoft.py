"""The fused ops that ONNX Runtime's optimiser writes. They are loaded as their parts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilesim import ops
from tilesim.base.dtypes import INT32, Array
from tilesim.base.errors import Error, unknown
from tilesim.formats.onnx.entries import CONVERTERS, MICROSOFT, converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import filled, fitting, floats, plus, same_dtype
from tilesim.formats.onnx.table.matrices import gemm, product
from tilesim.formats.onnx.table.normalization import statistics
from tilesim.formats.onnx.table.norms import inverse_root_mean_square
from tilesim.graph.tensor import Tensor

# The activations that it fuses, and the attributes that their parameters stand for.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "Selu": ("alpha", "gamma"),
}


@converts("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def _gelu(node: OnnxNode) -> Tensor:
    x = floats(node[0])
    if node.op_type != "Gelu":
        x = plus(x, node.optional(1))
    return ops.gelu(x, approximate=node.op_type == "FastGelu")


@converts("QuickGelu", domain=MICROSOFT)
def _quick_gelu(node: OnnxNode) -> Tensor:
    x, alpha = floats(node[0]), node.number("alpha", 1.702)
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@converts("FusedConv", domain=MICROSOFT)
def _fused_conv(node: OnnxNode) -> Tensor:
    y = CONVERTERS["", "Conv"](node)
    assert isinstance(y, Tensor)
    y = plus(y, node.optional(3))
    if not node.has("activation"):
        return y
    name = node.choice("activation", list(ACTIVATIONS))
    given: Sequence[float] = node.attribute("activation_params", "FLOATS", [])
    if len(given) != len(ACTIVATIONS[name]):
        raise Error(f"{name} takes {len(ACTIVATIONS[name])} activation_params, found {given}")
    if name == "Clip":
        return node.standard(name, y, *(filled(y, bound) for bound in given))
    return node.standard(name, y, **dict(zip(ACTIVATIONS[name], given)))


@converts("FusedGemm", domain=MICROSOFT)
def _fused_gemm(node: OnnxNode) -> Tensor:
    y, name = gemm(node), node.attribute("activation", "STRING").decode(errors="replace")
    if name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    given = [each for each in ACTIVATIONS[name] if node.has(f"activation_{each}")]
    return node.standard(name, y, **{each: node.number(f"activation_{each}") for each in given})


def _turned(x: Tensor, batch: bool, matrix: bool) -> Tensor:
    """With `batch`, the first axis is the matrix's rows, and moves behind the batch axes."""
    if x.ndim < 2:
        return x
    perm = [*range(1, x.ndim - 1), 0, x.ndim - 1] if batch else list(range(x.ndim))
    return ops.transpose(x, [*perm[:-2], perm[-1], perm[-2]] if matrix else perm)


@converts("FusedMatMul", domain=MICROSOFT)
def _fused_matmul(node: OnnxNode) -> Tensor:
    a = _turned(node[0], node.flag("transBatchA"), node.flag("transA"))
    b = _turned(node[1], node.flag("transBatchB"), node.flag("transB"))
    return ops.cast(product(a, b, node.number("alpha", 1)), a.dtype)


@converts("SkipLayerNormalization", domain=MICROSOFT)
def _skip_layer_normalization(node: OnnxNode) -> list[Tensor]:
    total = plus(plus(floats(node[0]), node[1]), node.optional(4))
    scale, bias = fitting(node[2], "gamma", total.shape), node.optional(3)
    same_dtype(total, scale)
    if bias is not None:
        same_dtype(total, fitting(bias, "beta", total.shape))
    epsilon = node.number("epsilon", 1e-12)
    y = ops.layer_norm(total, scale, bias, -1, epsilon)
    return [y, *statistics(total, [-1], epsilon), total]


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_simplified_layer_normalization(node: OnnxNode) -> list[Tensor | Array]:
    total, epsilon = (
        plus(plus(floats(node[0]), node[1]), node.optional(3)),
        node.number("epsilon", 1e-12),
    )
    same_dtype(total, fitting(node[2], "gamma", total.shape))
    y, mean = (
        ops.rms_norm(total, node[2], -1, epsilon),
        np.zeros((*total.shape[:-1], 1), np.float32),
    )
    return [y, mean, inverse_root_mean_square(total, [-1], epsilon), total]


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def _embed_layer_normalization(node: OnnxNode) -> list[Tensor | Array]:
    ids, words, places = node[0], floats(node[2]), node[3]
    if ids.ndim != 2:
        raise Error(f"its input_ids have shape {ids.shape}; they must be [batch, positions]")
    if not node.given(8) and ids.shape[1] > places.shape[0]:
        raise Error(f"it has {ids.shape[1]} tokens, and embeds only {places.shape[0]} positions")
    placed = ops.gather(places, node[8]) if node.given(8) else places[: ids.shape[1]]
    total = plus(ops.gather(words, ids), placed)
    if node.given(1) or node.given(4):
        total = plus(total, ops.gather(node[4], node[1]))
    scale, bias = fitting(node[5], "gamma", total.shape), fitting(node[6], "beta", total.shape)
    same_dtype(total, scale, bias)
    y = ops.layer_norm(total, scale, bias, -1, node.number("epsilon", 1e-12))
    node.integer("mask_index_type", 0)  # it bears only on shape inference
    if not node.given(7):
        return [y, np.zeros(ids.shape[:1], INT32), total]
    return [y, ops.cast(ops.sum(ops.equal(node[7], 1), 1), INT32), total]
