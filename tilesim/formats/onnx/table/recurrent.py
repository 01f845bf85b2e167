"""LSTM, GRU and RNN."""

from __future__ import annotations

from typing import Any

from tilesim import ops
from tilesim.base.errors import Error, unknown
from tilesim.formats.onnx.entries import converts
from tilesim.formats.onnx.node import OnnxNode
from tilesim.graph.tensor import Tensor
from tilesim.ops.recurrent.activations import ACTIVATIONS, Activation
from tilesim.ops.recurrent.layer import DIRECTIONS

# ONNX writes LeakyRelu for leaky_relu, and exporters differ in case.
NAMES = {name.replace("_", ""): name for name in ACTIVATIONS}


def _activations(node: OnnxNode) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has such a parameter."""
    waiting = [node.attribute(f"activation_{name}", "FLOATS", []) for name in ("alpha", "beta")]
    found = []
    for text in node.attribute("activations", "STRINGS", []):
        if (spelled := text.decode(errors="replace").lower()) not in NAMES:
            raise unknown("activation", spelled, NAMES)
        pairs = zip(waiting, ACTIVATIONS[NAMES[spelled]][1])
        numbers = [given.pop(0) if given else default for given, default in pairs]
        found.append((NAMES[spelled], *numbers))
    return found


def _keywords(node: OnnxNode) -> dict[str, Any]:
    hidden = node[2].shape[-1:]
    if node.has("hidden_size") and hidden != (declared := node.integer("hidden_size"),):
        raise Error(f"hidden_size {declared} is not that of {node[2].name!r} {node[2].shape}")
    keywords: dict[str, Any] = {
        "direction": node.choice("direction", tuple(DIRECTIONS)),
        "clip": node.number("clip") if node.has("clip") else None,
        "batch_first": node.flag("layout"),
    }
    if activations := _activations(node):
        keywords["activations"] = activations
    return keywords


def _operands(node: OnnxNode, count: int) -> list[Any]:
    return [*node.first(3), *map(node.optional, range(3, count))]


@converts("RNN")
def _rnn(node: OnnxNode) -> tuple[Tensor, ...]:
    keywords = _keywords(node)
    # The schema's default names two, whatever the direction.
    if "activations" in keywords and keywords["direction"] != "bidirectional":
        del keywords["activations"][1:2]
    return ops.rnn(*_operands(node, 6), **keywords)


@converts("GRU")
def _gru(node: OnnxNode) -> tuple[Tensor, ...]:
    before = bool(node.integer("linear_before_reset", 0))
    return ops.gru(*_operands(node, 6), linear_before_reset=before, **_keywords(node))


@converts("LSTM")
def _lstm(node: OnnxNode) -> tuple[Tensor, ...]:
    return ops.lstm(*_operands(node, 8), input_forget=node.flag("input_forget"), **_keywords(node))
