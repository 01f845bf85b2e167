"""What the op that makes a tensor wants of its inputs, and its ways to split the work."""

from __future__ import annotations

from collections.abc import Sequence

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.base.plain import plain
from tilesim.compiler.names import Names
from tilesim.graph.split import Split, subject_of
from tilesim.graph.tensor import Node, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.op import Way
from tilesim.ops.windows.finished import Finished
from tilesim.strategies.placement import Placement
from tilesim.strategies.search.wishes import consumers_of, wish_of


def wish(placement: Placement, names: Names, tensor: Tensor | str, index: int) -> Layout | None:
    made = names.given(tensor)
    if made.producer is None:
        raise Error(f"wish: no op makes {made.name!r}; give the result of the op that takes it")
    inputs = made.producer.inputs
    listed = ", ".join(f"{place} is {each.name!r}" for place, each in enumerate(inputs))
    what = f"wish: the index of an input of {made.producer.label} ({listed})"
    index = limits.integer(index, what, 0, len(inputs) - 1)
    parts = [_stand_in(names, node) for node in _parts(names, made)]
    taking = consumers_of(placement, names.find(inputs[index]), among=parts)
    taking.sort(key=lambda consumer: consumer.index != index)
    return next(filter(None, (wish_of(placement, each) for each in taking)), None)


def splits(placement: Placement, names: Names, tensor: Tensor | str) -> list[Split]:
    made, found = names.given(tensor), []
    subject = subject_of(made)
    for node in _parts(names, made):
        part = node.outputs[0].name.removeprefix(made.name)
        for option, cycles, size, chosen in _ways_of_part(placement, node, _stand_in(names, node)):
            text = "its own first choice" if option is None else str(option)
            figures = round(cycles), round(size), chosen
            found.append(Split(text, *figures, part, plain(option), subject))
    return sorted(found, key=lambda split: (split.cycles, split.bytes))


def _parts(names: Names, made: Tensor) -> list[Node]:
    """The nodes that do an op's work, before any search changed them."""
    names.find(made)  # which refuses a tensor that is not in the plan
    found = [
        node
        for node in names.unchanged.nodes
        if made.name in (node.written.name, node.outputs[0].name)
        and node.outputs[0].name.startswith(made.name)
    ]
    return found or list(filter(None, [made.producer]))


def _stand_in(names: Names, node: Node) -> Node | None:
    return names.planned(node.outputs[0]).producer


def _ways_of_part(placement: Placement, node: Node, stand_in: Node | None) -> Sequence[Way]:
    """A product that was merged with others has its own ways still, and uses none of them."""
    if stand_in is not None and stand_in in placement.lowered:
        doing = stand_in.op.product if isinstance(stand_in.op, Finished) else stand_in.op
        if doing == node.op:
            return _ways(placement, stand_in)
    return [way._replace(is_chosen=False) for way in node.op.splits(placement.planner.site(node))]


def _ways(placement: Placement, node: Node) -> list[Way]:
    """By the op's own estimates. What it offers besides, or uses, is priced as it would run."""
    if not all(tensor.size for tensor in (*node.inputs, *node.outputs)):
        return []
    site, inputs = placement.site(node), [placement.placed[tensor] for tensor in node.inputs]
    ways, others = list(node.op.splits(site)), [site.option]
    if any(way.is_chosen for way in ways):
        return ways
    for tight in () if ways else (False, True):
        asked = site.changed(option=None, tight=tight)
        others += [None, *node.op.options(asked, [each.layout for each in inputs])]
    if not ways and all(isinstance(each, int | None) for each in others):
        return []  # a plain number is a choice of input, and no split
    for option in dict.fromkeys(others):
        free = placement.output_layouts(node)
        made = placement.planner.lower(node, site.changed(option=option), inputs, free).fragment
        ways.append(Way(option, made.cycles, made.live_bytes.max(), option == site.option))
    return ways
