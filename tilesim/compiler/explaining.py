"""The text of `plan.explain`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tilesim.compiler.assembly import Assembly
from tilesim.graph.graph import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.program.program import Copy
from tilesim.strategies.placement import Placement

MOST_COPIES = 8


def explain(placement: Placement, assembly: Assembly, tensor: Tensor) -> str:
    held = placement.made[tensor].layout.tile_elements
    head = (
        f"{tensor.name!r}: {tensor.dtype} {tensor.shape} on {np.count_nonzero(held):,} of"
        f" {len(held):,} tiles, at most {held.max() * tensor.dtype.itemsize:,} B on one"
    )
    lines = [*_origin(placement, assembly, tensor)]
    lines += [text for tensors, text in placement.moves if tensor in tensors]
    lines += _copies(placement, assembly, tensor)
    return "\n".join([head, *(f"  {line}" for line in lines)])


def _followed(placement: Placement, tensor: Tensor) -> tuple[Tensor, ...]:
    """The tensors whose layouts this one takes after."""
    node = tensor.producer
    if node is None or node.op.free_outputs:
        return ()
    if isinstance(node.op, ViewOp):
        return node.inputs
    origin = placement.lowered[node].fragment.outputs[node.outputs.index(tensor)].origin
    return () if origin is None else (node.inputs[origin],)


def _origin(placement: Placement, assembly: Assembly, tensor: Tensor) -> Iterator[str]:
    node, root = tensor.producer, tensor
    if followed := _followed(placement, tensor):
        assert node is not None
        names = ", ".join(repr(x.name) for x in followed)
        yield f"Its layout follows {names} through {node.label}."
        while followed:
            root, followed = followed[0], _followed(placement, followed[0])
    if root in placement.reasons:
        if root is not tensor:
            yield f"That goes back to {root.name!r}:"
        yield from ("  " * (root is not tensor) + line for line in placement.reasons[root]())
    elif root.producer is not None:
        subject = (
            "Its layout" if root is tensor else f"That goes back to {root.name!r}, whose layout"
        )
        yield f"{subject} is made by {root.producer.label}."
    if node is None:
        return
    yield from placement.lowered[node].fragment.notes
    if isinstance(node.op, ViewOp):
        alias = placement.planner.inplace
        yield (
            "It is a view in place: an alias."
            if alias
            else "It is out of place, because inplace=False."
        )
    elif node in assembly.in_place_notes:
        yield assembly.in_place_notes[node]


def _copies(placement: Placement, assembly: Assembly, tensor: Tensor) -> list[str]:
    """The copies of this tensor, and of those that take after it."""
    family, found = [tensor], []
    owners: dict[Node | Tensor, None] = {}
    for member in family:
        owners[member] = None
        for node, _ in placement.schedule.consumers[member]:
            owners[node] = None
            heirs = [out for out in node.outputs if member in _followed(placement, out)]
            family += [out for out in heirs if out not in owners]
            owners.update(dict.fromkeys(heirs))
    for owner in owners:
        inputs = owner.inputs if isinstance(owner, Node) else (owner,)
        for index in assembly.steps_of.get(owner, ()):
            step = assembly.program.steps[index]
            for move in step.action.moves if isinstance(step.action, Copy) else ():
                if move.source.origin is not None and inputs[move.source.origin] in owners:
                    cost = move.cost
                    text = (
                        f"  step {index}: {step.tensor_behind(move.source)!r} for {step.label}:"
                        f" {cost.exchange_bytes:,} B exchanged, {cost.copy_bytes:,} B on-tile,"
                        f" in a step of {step.action.cost.cycles:,} cycles"
                    )
                    found.append((-cost.exchange_bytes - cost.copy_bytes, index, text))
    if not found:
        return ["It causes no copies."]
    more = [f"  and {len(found) - MOST_COPIES:,} smaller ones"] * (len(found) > MOST_COPIES)
    return ["Copies that it causes:", *(text for *_, text in sorted(found)[:MOST_COPIES]), *more]
