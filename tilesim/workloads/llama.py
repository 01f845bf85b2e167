"""A Llama decoder with its cache on the chip. Its weights are made up only for a run."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

import tilesim as ts
from tilesim import ops
from tilesim.base.limits import integer
from tilesim.graph.tensor import Spec
from tilesim.workloads.common import choice, late_weights
from tilesim.workloads.decoders import decoder

ROPE_BASE = 10_000


class Shape(NamedTuple):
    batch: int
    context: int
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    inner: int
    vocabulary: int
    tied: int


def llama(
    batch: int = 1,
    prompt: int = 32,
    context: int = 256,
    layers: int = 30,
    hidden: int = 576,
    heads: int = 9,
    kv_heads: int = 3,
    inner: int = 1536,
    vocabulary: int = 49_152,
    tied: int = 1,
    decoding: int = 1,
) -> ts.Graph:
    """A Llama with its cache, of SmolLM2-135M's shape; decoding=0 is the prompt's program.

    Llama-3-8B has layers=32, hidden=4096, heads=32, kv_heads=8, inner=14336, vocabulary=128256
    and tied=0.
    """
    if min(hidden, heads, kv_heads) < 1 or hidden % (2 * heads) or heads % kv_heads:
        raise ts.Error(
            f"dims hidden={hidden}, heads={heads} and kv_heads={kv_heads} make no Llama: kv_heads"
            " must divide heads, and each head must get an even part of hidden"
        )
    integer(batch, "dim 'batch'", 1)
    shape = Shape(batch, context, layers, hidden, heads, kv_heads, inner, vocabulary, tied)
    return decoder(partial(step_graph, shape), prompt, context, decoding)


def step_graph(shape: Shape, prompt: int) -> ts.Graph:
    batch, context, layers, hidden, heads, kv_heads, inner, vocabulary, tied = shape
    g = ts.Graph()
    tokens = g.input("tokens", (batch, prompt), "int32", sample=(0, vocabulary))
    position = g.input("position", (), "int32", sample=(0, context - prompt + 1))
    places = position + np.arange(prompt, dtype=np.int32)
    is_visible = ops.reshape(places, (prompt, 1)) >= np.arange(context, dtype=np.int32)
    angles = _angles(g, places, context, hidden // heads)
    with g.scope("embeddings"):
        words = late_weights(g, "words", (vocabulary, hidden), 1 / math.sqrt(hidden))
        x = ops.gather(words, tokens)
    for layer in range(layers):
        with g.scope(f"layer{layer}"):
            x += _attention(_norm(x, "norm1"), heads, kv_heads, position, angles, is_visible)
            y = _norm(x, "norm2")
            gate = _linear(y, "gate", inner)
            x += _linear(gate * ops.sigmoid(gate) * _linear(y, "up", inner), "down", hidden)
    x = _norm(x[:, -1], "norm")
    if choice("tied", tied, range(2)):
        with g.scope("head"):
            logits = x @ ops.transpose(words)
    else:
        logits = _linear(x, "head", vocabulary)
    g.output("logits", logits)
    return g


def _linear(x: ts.Tensor, name: str, width: int) -> ts.Tensor:
    with x.graph.scope(name):
        return x @ late_weights(x.graph, "weight", (x.shape[-1], width), x.shape[-1] ** -0.5)


def _norm(x: ts.Tensor, name: str) -> ts.Tensor:
    with x.graph.scope(name):
        return ops.rms_norm(x, late_weights(x.graph, "scale", x.shape[-1:], 0.1, 1))


def _angles(g: ts.Graph, places: ts.Tensor, context: int, size: int) -> list[ts.Tensor]:
    """The cosine and the sine for each new token."""
    table = np.arange(context)[:, None] * ROPE_BASE ** (-np.arange(0, size, 2) / size)
    with g.scope("rotary"):
        return [ops.gather(each(table).astype(np.float32), places) for each in (np.cos, np.sin)]


def _attention(
    x: ts.Tensor,
    heads: int,
    kv_heads: int,
    position: ts.Tensor,
    angles: list[ts.Tensor],
    is_visible: ts.Tensor,
) -> ts.Tensor:
    g, (batch, tokens, hidden) = x.graph, x.shape
    size = hidden // heads

    def by_head(name: str, count: int) -> ts.Tensor:
        y = ops.reshape(_linear(x, name, count * size), (batch, tokens, count, size))
        return ops.transpose(y, (0, 2, 1, 3))

    def cached(name: str, new: ts.Tensor) -> ts.Tensor:
        shape = batch, kv_heads, is_visible.shape[-1], size
        zeros = np.broadcast_to(np.float32(0), shape)
        cache = g.hold_state(g.fresh_name(name), Spec(shape, new.dtype), zeros)
        g.per_micro_batch.add(cache.name)
        g.update(cache, ops.dynamic_update_slice(cache, new, position, 2))
        return g.updates[cache]

    with g.scope("attention"):
        cos, sin = angles
        query = ops.rotary_embedding(by_head("query", heads), cos, sin)
        keys = cached("keys", ops.rotary_embedding(by_head("key", kv_heads), cos, sin))
        mixed = ops.attention(query, keys, cached("values", by_head("value", kv_heads)), is_visible)
        return _linear(ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), x.shape), "output", hidden)
