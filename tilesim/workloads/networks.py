"""Workloads with matmuls and convolutions."""

from __future__ import annotations

import math

import numpy as np

import tilesim as ts
from tilesim.workloads.common import choice, float_type, weights
from tilesim.workloads.images import prepared_image

LEARNING_RATE = 0.01


def remap_training(backward: int = 0, batch: int = 128, features: int = 256) -> ts.Graph:
    """Forward and backward through a remap; backward is 0 restore, 1 remap or 2 identity."""
    g, shape = ts.Graph(), (batch, features)
    x = g.input("x", shape, "float32", ts.layouts.blocked(shape, (1, 2)))
    mode = ("restore", "remap", "identity")[choice("backward", backward, range(3))]
    weight = weights(g, "weight", (features, features), features, "float32")
    y = ts.ops.relu(ts.ops.remap(x, backward=mode) @ weight)
    g.output("y", y)
    for name, grad in zip(
        ("x_grad", "weight_grad"), ts.gradients(y, [x, weight], g.input("seed", shape, "float32"))
    ):
        g.output(name, grad)
    return g


def mlp_training(
    batch: int = 256, features: int = 784, hidden: int = 1024, classes: int = 10, half: int = 0
) -> ts.Graph:
    """One step of gradient descent on a three-layer perceptron with a squared error."""
    g, dtype = ts.Graph(), float_type(half)
    x = g.input("x", (batch, features), dtype)
    parameters = []
    for layer, width in enumerate((hidden, hidden, classes)):
        with g.scope(f"layer{layer}"):
            weight = weights(g, f"weight{layer}", (x.shape[1], width), x.shape[1], dtype)
            bias = weights(g, f"bias{layer}", (width,), 100, dtype)
            x = (ts.ops.relu(x) if layer else x) @ weight + bias
            parameters += [weight, bias]
    loss = ts.ops.mean(ts.ops.square(x - g.input("labels", (batch, classes), dtype)))
    g.output("loss", loss)
    for parameter, grad in zip(parameters, ts.gradients(loss, parameters)):
        with g.scope(f"update({parameter.name})"):
            g.output(f"new_{parameter.name}", ts.ops.multiply_add(grad, -LEARNING_RATE, parameter))
    return g


def attention(
    batch: int = 1, sequence: int = 128, heads: int = 12, head_size: int = 64, half: int = 0
) -> ts.Graph:
    """Multi-head self-attention with its residual and layer normalisation."""
    g, ops, dtype, width = ts.Graph(), ts.ops, float_type(half), heads * head_size
    x = g.input("x", (batch, sequence, width), dtype)

    def projected(source: ts.Tensor, name: str) -> ts.Tensor:
        with g.scope(name):
            return ops.matmul(source, weights(g, f"{name}_weight", (width, width), width, dtype))

    query, key, value = (
        ops.transpose(ops.reshape(projected(x, name), (batch, sequence, heads, head_size)), perm)
        for name, perm in (("query", (0, 2, 1, 3)), ("key", (0, 2, 3, 1)), ("value", (0, 2, 1, 3)))
    )
    with g.scope("attend"):
        mixed = ops.softmax(query @ key / math.sqrt(max(head_size, 1))) @ value
    joined = ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), x.shape)
    g.output("attended", ops.layer_norm(x + projected(joined, "out")))
    return g


def resnet_block(
    batch: int = 1, height: int = 224, width: int = 224, channels: int = 64, half: int = 0
) -> ts.Graph:
    """The image pipeline, ResNet's stem, and one residual block."""
    g, ops, dtype = ts.Graph(), ts.ops, float_type(half)

    def layer(x: ts.Tensor, name: str, kernel: int, stride: int = 1) -> ts.Tensor:
        with g.scope(name):
            shape = channels, x.shape[1], kernel, kernel
            weight = weights(g, f"{name}_weight", shape, math.prod(shape[1:]), dtype)
            y = ops.conv(x, weight, strides=stride, padding=kernel // 2)
            return ops.batch_norm(y, *np.random.default_rng(kernel).uniform(0.5, 1, (4, channels)))

    pixels = ops.transpose(ops.cast(prepared_image(g, batch, height, width), dtype), (0, 3, 1, 2))
    stem = ops.max_pool(ops.relu(layer(pixels, "stem", 7, stride=2)), 3, strides=2, padding=1)
    g.output("features", ops.relu(stem + layer(ops.relu(layer(stem, "conv1", 3)), "conv2", 3)))
    return g
