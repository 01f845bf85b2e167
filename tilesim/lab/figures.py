"""What is recorded of a plan: its totals, and each op's share of the gated ones."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from typing import Any

import tilesim as ts
from tilesim.base import catalog
from tilesim.lab.generation import decoder_figures, is_decoder
from tilesim.lowering.op import ViewOp
from tilesim.program.profile import SCALARS
from tilesim.strategies.gains import savings_record

Result = dict[str, Any]

GATED = ("cycles", "exchange_bytes", "total_bytes", "max_tile_bytes")
GATED_IF_THERE = ("prompt_cycles", "decode_cycles")  # of a decoder
# Memory that belongs to no op.
OVERHEADS = {"code_and_stack": "code and stack", "gaps": "gaps"}
IDENTITY = "id"  # in an op's share: a checksum of what the op is


def totals(plan: ts.Plan) -> Result:
    return {
        **{name: getattr(plan.profile, name) for name in SCALARS},
        "bytes_per_tile": plan.target.bytes_per_tile,
        "cost_revision": catalog.COST_REVISION,
    }


def figures(plan: ts.Plan) -> Result:
    notes = {
        **(decoder_figures(plan.together) if is_decoder(plan) else {}),
        "unused_chips": plan.profile.unused_chips,
        "savings": savings_record(plan.savings, plan.started_from, plan.profile.cycles),
    }
    return {**totals(plan), **{key: x for key, x in notes.items() if x}, "ops": _shares(plan)}


def _shares(plan: ts.Plan) -> dict[str, dict[str, int]]:
    """By op, in the order of the schedule and without zeros. The shares add up to the totals.

    An op's memory is what it made and is still live when each tile is at its fullest.
    """
    steps, memory = plan.profile.steps, plan.profile.memory
    shares: dict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        shares[step.label].update(cycles=step.cycles, exchange_bytes=step.exchange_bytes)
    held = [(label, memory.by_kind[kind], 0) for kind, label in OVERHEADS.items()]
    for variable, first, last in memory.lifetimes():
        if variable.kind == "always_live":
            held.append((f"constant {variable.name!r}", variable.bytes, variable.tiles.start))
            continue
        peaks = memory.peak_steps[variable.tiles]
        if (live := (first <= peaks) & (peaks <= last)).any():
            held.append((steps[first].label, variable.bytes * live, variable.tiles.start))
    for label, sizes, first_tile in held:
        tile = memory.fullest_tile - first_tile
        on_fullest = int(sizes[tile]) if 0 <= tile < len(sizes) else 0
        shares[label].update(total_bytes=int(sizes.sum()), max_tile_bytes=on_fullest)
    tensors = {tensor.name: tensor for tensor in plan.tensors}
    made = {step.label: tensors.get(step.name) for step in steps}
    made |= {f"constant {name!r}": tensor for name, tensor in tensors.items()}
    return {
        label: {**+share, IDENTITY: _identity(label, made.get(label))}
        for label, share in shares.items()
        if +share
    }


def _identity(label: str, made: ts.Tensor | None) -> int:
    """From an op's type, its shapes, and the names of the inputs and weights that it takes."""
    facts: list[object] = [label]
    if made is not None:
        taken = made.producer.inputs if made.producer else (made,)
        facts = [label.partition(" ")[0], made.shape, [(x.shape, _source(x)) for x in taken]]
    return zlib.crc32(ascii(facts).encode())


def _source(tensor: ts.Tensor) -> str | None:
    while tensor.producer and isinstance(tensor.producer.op, ViewOp):
        tensor = tensor.producer.inputs[0]
    return None if tensor.producer or tensor.name in tensor.graph.literals else tensor.name
