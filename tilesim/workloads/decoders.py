"""A decoder as two programs, one for the prompt and one for a step, with one cache between them."""

from __future__ import annotations

from collections.abc import Callable

import tilesim as ts
from tilesim import ops
from tilesim.base.limits import integer
from tilesim.graph.graph import Together
from tilesim.workloads.common import choice

PROMPT, DECODE = "prompt", "decode"


def decoder(
    step: Callable[[int], ts.Graph], prompt: int, context: int, decoding: int = 1
) -> ts.Graph:
    """One of the two, which is compiled together with the other.

    `step(count)` takes so many `tokens` at a `position`, and gives the `logits` of the next.
    """
    integer(prompt, "dim 'prompt'", 1)
    if prompt > context:
        raise ts.Error(f"a prompt of {prompt:,} tokens is beyond the context of {context:,}")
    graphs = {DECODE: step(1), PROMPT: step(prompt)}
    weights = {x.name: values for x, values in graphs[DECODE].constants.held.items()}
    for graph in graphs.values():
        for tensor in filter(graph.is_parameter, graph.constants):  # so that they are read once
            graph.constants.held[tensor] = weights.get(tensor.name, graph.constants.held[tensor])
        with graph.scope("head"):
            graph.output("token", ops.cast(ops.argmax(graph.outputs.pop("logits"), -1), "int32"))
        graph.cuts_tied_heads = True
        graph.together = Together(graphs, {DECODE: max(context - prompt, 1)})
    return graphs[DECODE if choice("decoding", decoding, range(2)) else PROMPT]
