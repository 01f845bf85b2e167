"""The text of `plan.explain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.compiler.assembly import Assembly, variable_name
from tilesim.compiler.printed_names import Held
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import ViewOp
from tilesim.lowering.planner import is_split_pinned
from tilesim.ops.links import Receive
from tilesim.ops.views.pin import Pin
from tilesim.program.actions import Copy, Delivery
from tilesim.program.profile import Profile
from tilesim.program.program import Step
from tilesim.strategies.placement import Placement

MOST_COPIES = 8


def explain(placement: Placement, assembly: Assembly, tensor: Tensor) -> str:
    held = placement.made[tensor].layout.tile_elements * tensor.dtype.itemsize
    head = f"{tensor.name!r}: {tensor.dtype} {tensor.shape} {_spread(held)}"
    if placement.planner.target.chips > 1:
        head += f", on chip {placement.chip_of(tensor)}"
    lines = [*placement.schedule.graph.spread.notes.get(tensor.name, ())]
    lines += _origin(placement, assembly, tensor)
    if tensor.producer is not None and isinstance(tensor.producer.op, Pin):
        lines = [*_pinned(placement, assembly, tensor.producer)]
    lines += [gain.sentence for gain in placement.gains if tensor in gain.subjects]
    kept = list(_kept_copies(placement, tensor))
    none = "It causes no copies in a run." if kept else "It causes no copies."
    lines += [*kept, *(_copies(placement, assembly, tensor) or [none])]
    return "\n".join([head, *(f"  {line}" for line in lines)])


def explain_variable(placement: Placement, assembly: Assembly, held: Held) -> str:
    """With the tensor that it belongs to."""
    node, subject = held.node, held.subject
    if placement.is_added(node):
        subject = node.inputs[0]
        what = f"a copy of {subject.name!r} for all its consumers"
    elif held.slot in held.fragment.copies:
        what = f"a copy of {subject.name!r} for {node.label}"
    else:
        what = f"a variable of {node.label}"
    stays = ", kept between runs" if held.variable.kind == "always_live" else ""
    name = variable_name(node, held.fragment, held.slot)
    head = f"{name!r}: {what}{stays}, {_spread(held.variable.bytes)}"
    return f"{head}\n\n{explain(placement, assembly, subject)}"


def _spread(sizes: Ints) -> str:
    tiles = f"{np.count_nonzero(sizes):,} of {len(sizes):,} tiles"
    return f"on {tiles}, at most {sizes.max():,} B on one"


def _pinned(placement: Placement, assembly: Assembly, node: Node) -> Iterator[str]:
    (source,), cycles = node.inputs, placement.lowered[node].fragment.cycles
    if cycles:
        yield f"It is pinned, so {source.name!r} is remapped to it in {cycles:,} cycles. As made:"
    else:
        yield f"It is pinned, and {source.name!r} lies so already:"
    yield from (f"  {line}" for line in _origin(placement, assembly, source))


def _kept_copies(placement: Placement, tensor: Tensor) -> Iterator[str]:
    """Those of this tensor, and those that the op which makes it keeps of others."""
    family, takers = _family(placement, tensor)
    nodes = dict.fromkeys([*filter(None, [tensor.producer]), *takers])
    for node in filter(placement.runs, nodes):
        fragment = placement.lowered[node].fragment
        for preload in fragment.preloads:
            source = node.inputs[preload.source.origin or 0]
            if source in family or node is tensor.producer:
                sizes = fragment.variable(preload.destination.slots[0]).bytes
                yield (
                    f"Between runs {node.label} keeps a copy of {source.name!r}:"
                    f" {sizes.sum():,} B {_spread(sizes)}."
                )


def explain_members(placement: Placement) -> str:
    options, graph, lines = placement.planner.options, placement.schedule.graph, []
    if (options.replicas or 1) > 1:
        meeting = "meet in all-reduces of their gradients" if graph.training else "never meet"
        lines.append(f"{options.replicas} replicas run this plan, and {meeting}.")
    if options.tensor_parallel > 1:
        spread = graph.spread
        lines.append(
            nothing_shared_note(placement) or f"{options.tensor_parallel} chips share ops."
        )
        for name in dict.fromkeys([*spread.sources, *spread.meetings]):
            lines.append(f"  {name!r}: {' '.join(spread.notes[name])}")
    return "\n".join(lines)


def nothing_shared_note(placement: Placement) -> str:
    count, spread = placement.planner.options.tensor_parallel, placement.schedule.graph.spread
    if count == 1 or spread.sources or spread.outputs or spread.meetings:
        return ""
    return (
        "Nothing can be split: the graph has no matmul, convolution or table that can be divided,"
        f" so each of the {count} tensor-parallel chips does all the work."
    )


def explain_chips(placement: Placement, profile: Profile, reasons: Iterable[str]) -> str:
    stages = max((stretch.stages.stop for stretch in profile.pipeline), default=0)
    used = sum(chip.used for chip in profile.chips)
    way = (
        f"form a pipeline of {stages} stages"
        if stages > 1
        else "each work as soon as they have their operands"
    )
    head = f"{used} chips {way}." if used > 1 else "One chip does all the work."
    lines = list(reasons)
    for chip in profile.chips:
        if chip.used:
            lines.append(
                f"Chip {chip.chip} is busy for {chip.busy_cycles:,} of {profile.cycles:,} cycles,"
                f" sends {chip.sent_bytes:,} B, and needs {chip.max_tile_bytes:,} B on a tile."
            )
    if note := profile.unused_chips_note():
        lines.append(note)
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
    if root is tensor and root in placement.reasons:
        yield from placement.reasons[root].lines()
    elif root in placement.reasons:
        yield f"That goes back to {root.name!r}:"
        yield from (f"  {line}" for line in placement.reasons[root].lines())
    elif root.producer is not None:
        subject = (
            "Its layout" if root is tensor else f"That goes back to {root.name!r}, whose layout"
        )
        yield f"{subject} is made by {root.producer.label}."
    if node is None:
        return
    yield from placement.lowered[node].fragment.notes
    if is_split_pinned(node):
        yield "Its split is pinned."
    if isinstance(node.op, ViewOp) and placement.planner.inplace:
        yield "It is a view in place: an alias."
    elif isinstance(node.op, ViewOp):
        yield "It is out of place, because inplace=False."
    elif node in assembly.in_place_notes:
        yield assembly.in_place_notes[node]


def _family(placement: Placement, tensor: Tensor) -> tuple[set[Tensor], dict[Node, None]]:
    """The tensor with those that take after it, and the nodes that take any of them."""
    family, members = {tensor}, [tensor]
    takers: dict[Node, None] = {}
    for member in members:
        takers.update(dict.fromkeys(placement.added_nodes(member)))
        for node, _ in placement.schedule.consumers[member]:
            takers[node] = None
            for out in node.outputs:
                if out not in family and member in _followed(placement, out):
                    family.add(out)
                    members.append(out)
    return family, takers


def _copies(placement: Placement, assembly: Assembly, tensor: Tensor) -> list[str]:
    """The copies of this tensor, and of those that take after it."""
    family, takers = _family(placement, tensor)
    found = []
    for node in takers:
        if isinstance(node.op, Receive):
            size = node.inputs[0].size * tensor.dtype.itemsize
            text = f"  {size:,} B cross from chip {node.op.sender} to chip {node.op.receiver}"
            found.append((-size, -1, f"{text}, for {node.outputs[0].name!r}"))
        for index in assembly.steps_of(node):
            step = assembly.program.steps[index]
            for each in step.action.deliveries if isinstance(step.action, Copy) else ():
                if each.source.origin is not None and node.inputs[each.source.origin] in family:
                    text = _copy_text(index, step, each, assembly.program.times[index])
                    found.append((-each.cost.exchange_bytes - each.cost.copy_bytes, index, text))
    if not found:
        return []
    lines = ["Copies that it causes:", *(text for *_, text in sorted(found)[:MOST_COPIES])]
    if len(found) > MOST_COPIES:
        lines.append(f"  and {len(found) - MOST_COPIES:,} smaller ones")
    return lines


def _copy_text(index: int, step: Step, delivery: Delivery, times: int) -> str:
    cost = delivery.cost
    text = (
        f"  step {index}: {step.tensor_behind(delivery.source)!r} for {step.label}:"
        f" {cost.exchange_bytes:,} B exchanged, {cost.copy_bytes:,} B on-tile,"
        f" in a step of {step.action.cost.cycles:,} cycles"
    )
    return text if times == 1 else f"{text}, {times:,} times"
