"""Whole networks, as their exporters write them. Their weights are made up only for a run."""

from __future__ import annotations

import math

import numpy as np

import tilesim as ts
from tilesim import ops
from tilesim.base.limits import integer
from tilesim.workloads.common import choice, late_weights

HEAD_SIZE = 64
VOCABULARY = 30_522
POSITIONS = 512
GPT2_VOCABULARY, GPT2_POSITIONS = 50_257, 1024
HEAD_PARTS = 8
CLASSES = 1000
# The blocks and the inner channels of each of ResNet-50's stages.
STAGES = ((3, 64), (4, 128), (6, 256), (3, 512))


def _dense(x: ts.Tensor, name: str, width: int) -> ts.Tensor:
    g, inputs = x.graph, x.shape[-1]
    with g.scope(name):
        weight = late_weights(g, "weight", (inputs, width), 1 / math.sqrt(inputs))
        return x @ weight + late_weights(g, "bias", (width,), 0.1)


def _conv(
    x: ts.Tensor, name: str, channels: int, kernel: int, stride: int, pad: int, normed: bool = False
) -> ts.Tensor:
    g, shape = x.graph, (channels, x.shape[1], kernel, kernel)
    with g.scope(name):
        weight = late_weights(g, "weight", shape, 1 / math.sqrt(math.prod(shape[1:])))
        bias = late_weights(g, "bias", (channels,), 0.1)
        if not normed:
            return ops.conv(x, weight, bias, stride, pad)
        scale = late_weights(g, "scale", (channels,), 0.1, 1)
        return ops.batch_norm_training(ops.conv(x, weight, None, stride, pad), scale, bias)[0]


def _norm(x: ts.Tensor, name: str, epsilon: float = 1e-12) -> ts.Tensor:
    g, shape = x.graph, x.shape[-1:]
    with g.scope(name):
        scale, bias = late_weights(g, "scale", shape, 0.1, 1), late_weights(g, "bias", shape, 0.1)
        return ops.layer_norm(x, scale, bias, epsilon=epsilon)


def _bottleneck(x: ts.Tensor, channels: int, stride: int, normed: bool) -> ts.Tensor:
    y = ops.relu(_conv(x, "conv1", channels, 1, 1, 0, normed))
    y = ops.relu(_conv(y, "conv2", channels, 3, stride, 1, normed))
    y = _conv(y, "conv3", 4 * channels, 1, 1, 0, normed)
    if y.shape != x.shape:
        x = _conv(x, "downsample", 4 * channels, 1, stride, 0, normed)
    return ops.relu(y + x)


def resnet50(batch: int = 1, size: int = 224, batch_norm: int = 0) -> ts.Graph:
    """torchvision's ResNet-50. Batch norm is folded away; batch_norm=1 keeps it, to train."""
    g, normed = ts.Graph(), bool(choice("batch_norm", batch_norm, range(2)))
    image = g.input("image", (batch, 3, size, size), "float32")
    x = ops.relu(_conv(image, "stem", 64, 7, 2, 3, normed))
    x = ops.max_pool(x, 3, strides=2, padding=1)
    for stage, (blocks, channels) in enumerate(STAGES, 1):
        for block in range(blocks):
            with g.scope(f"layer{stage}/{block}"):
                x = _bottleneck(x, channels, 2 if stage > 1 and block == 0 else 1, normed)
    g.output("logits", _dense(ops.mean(x, (2, 3)), "fc", CLASSES))
    return g


def _attention(x: ts.Tensor, mask: ts.Tensor | None = None) -> ts.Tensor:
    batch, tokens, width = x.shape

    def by_head(name: str, perm: tuple[int, ...]) -> ts.Tensor:
        shape = batch, tokens, width // HEAD_SIZE, HEAD_SIZE
        return ops.transpose(ops.reshape(_dense(x, name, width), shape), perm)

    with x.graph.scope("attention"):
        query, key = by_head("query", (0, 2, 1, 3)), by_head("key", (0, 2, 3, 1))
        value = by_head("value", (0, 2, 1, 3))
        scores = query @ key * (1 / math.sqrt(HEAD_SIZE))
        mixed = ops.softmax(scores if mask is None else scores + mask) @ value
        return _dense(ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), x.shape), "output", width)


def _feed_forward(x: ts.Tensor) -> ts.Tensor:
    width = x.shape[-1]
    return _dense(ops.gelu(_dense(x, "up", 4 * width), approximate=True), "down", width)


def _require_whole_heads(hidden: int) -> None:
    if hidden < 1 or hidden % HEAD_SIZE:
        raise ts.Error(f"dim 'hidden' is {hidden}; it must be a multiple of a head's {HEAD_SIZE}")


def bert(
    batch: int = 1, sequence: int = 128, layers: int = 12, hidden: int = 768, per_chip: int = 0
) -> ts.Graph:
    """BERT-base with a two-column head. BERT-large has layers=24 and hidden=1024.

    `per_chip` puts so many layers on each chip after the first, which has only the embeddings.
    """
    _require_whole_heads(hidden)
    integer(sequence, "dim 'sequence'", 1)
    g, shape = ts.Graph(), (batch, sequence)
    tokens = g.input("tokens", shape, "int32", sample=(0, VOCABULARY))
    segments, kept = g.input("segments", shape, "int32"), g.input("mask", shape, "bool")
    with g.scope("embeddings"):
        x = ops.gather(late_weights(g, "words", (VOCABULARY, hidden), 1), tokens)
        x += late_weights(g, "positions", (max(POSITIONS, sequence), hidden), 1)[:sequence]
        x += ops.gather(late_weights(g, "segments", (2, hidden), 1), segments)
        x = _norm(x, "norm")
        mask = ops.reshape(ops.where(kept, 0.0, -10_000.0), (batch, 1, 1, sequence))
    for layer in range(layers):
        with g.scope(f"layer{layer}"), g.options(chip=1 + layer // per_chip if per_chip else None):
            x = _norm(x + _attention(x, mask), "norm1")
            x = _norm(x + _feed_forward(x), "norm2")
    g.output("logits", _dense(x, "head", 2))
    return g


def gpt2(batch: int = 1, sequence: int = 128, layers: int = 12, hidden: int = 768) -> ts.Graph:
    """GPT-2. Medium has layers=24 and hidden=1024, large 36 and 1280, and XL 48 and 1600."""
    _require_whole_heads(hidden)
    integer(sequence, "dim 'sequence'", 1)
    g = ts.Graph()
    tokens = g.input("tokens", (batch, sequence), "int32", sample=(0, GPT2_VOCABULARY))
    with g.scope("embeddings"):
        words = late_weights(g, "words", (GPT2_VOCABULARY, hidden), 1 / math.sqrt(hidden))
        positions = late_weights(g, "positions", (max(GPT2_POSITIONS, sequence), hidden), 0.01)
        x = ops.gather(words, tokens) + positions[:sequence]
    future = np.triu(np.full((sequence, sequence), -10_000, np.float32), 1)
    mask = g.constant("causal mask", future)
    g.literals.add(mask.name)
    for layer in range(layers):
        with g.scope(f"layer{layer}"):
            x += _attention(_norm(x, "norm1", 1e-5), mask)
            x += _feed_forward(_norm(x, "norm2", 1e-5))
    # The tied weights lie as the embedding wants them, so the head rearranges a part at a time.
    with g.scope("head"):
        x, part = _norm(x, "norm", 1e-5), math.ceil(GPT2_VOCABULARY / HEAD_PARTS)
        starts = range(0, GPT2_VOCABULARY, part)
        logits = [x @ ops.transpose(words[start : start + part]) for start in starts]
        g.output("logits", ops.concat(logits, -1))
    return g


def vit(
    batch: int = 1, size: int = 224, patch: int = 16, layers: int = 12, hidden: int = 768
) -> ts.Graph:
    """ViT-B/16. ViT-L/16 has layers=24 and hidden=1024."""
    _require_whole_heads(hidden)
    g = ts.Graph()
    image = g.input("image", (batch, 3, size, size), "float32")
    with g.scope("embeddings"):
        patches = _conv(image, "patches", hidden, patch, patch, 0)
        count = math.prod(patches.shape[2:])
        x = ops.transpose(ops.reshape(patches, (batch, hidden, count)), (0, 2, 1))
        first = ops.broadcast_to(late_weights(g, "class", (1, 1, hidden), 1), (batch, 1, hidden))
        x = ops.concat([first, x], 1) + late_weights(g, "positions", (1, count + 1, hidden), 1)
    for layer in range(layers):
        with g.scope(f"layer{layer}"):
            x += _attention(_norm(x, "norm1"))
            x += _feed_forward(_norm(x, "norm2"))
    g.output("logits", _dense(_norm(x, "norm")[:, 0], "head", CLASSES))
    return g
