"""Greedy text from a decoder's two plans, and the figures that go with it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import tilesim as ts
from tilesim.workloads.decoders import DECODE, PROMPT


def is_decoder(plan: ts.Plan) -> bool:
    return set(plan.together) == {PROMPT, DECODE}


def greedy_tokens(
    plans: Mapping[str, ts.Plan], prompt: Sequence[int], count: int, ends: Collection[int] = ()
) -> Iterator[int]:
    """Every sequence of the batch has the same prompt. One of `ends` is the last token."""
    plan, tokens, position = plans[PROMPT], list(prompt), 0
    for _ in range(count):
        given = {"tokens": np.array(tokens), "position": np.array(position)}
        inputs = {name: np.broadcast_to(given[name], x.shape) for name, x in plan.inputs.items()}
        token = int(plan.run(inputs)["token"].flat[0])
        yield token
        if token in ends:
            return
        plan, tokens, position = plans[DECODE], [token], position + len(tokens)


def decoder_figures(plans: Mapping[str, ts.Plan]) -> dict[str, Any]:
    """Times include the streams. Bytes are of all chips together."""
    prompt, decode = plans[PROMPT].profile, plans[DECODE].profile
    weights, caches = plans[DECODE].resident_bytes
    return {
        "prompt_cycles": prompt.cycles,
        "decode_cycles": decode.cycles,
        "first_token_seconds": prompt.total_seconds,
        "token_seconds": decode.total_seconds,
        "tokens_per_second": plans[DECODE].outputs["token"].size / decode.total_seconds,
        "weight_bytes": weights,
        "cache_bytes": caches,
    }
