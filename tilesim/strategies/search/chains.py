"""Choose the ops' options together, by dynamic programming along the schedule.

An option that costs more can leave its result where a later op, or the trunk that a branch
rejoins, wants it. A state is the layouts of the tensors that are still to be read. Of the ways to
reach a state only the cheapest is kept, and of the states only the few cheapest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilesim.base import progress
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import is_alias
from tilesim.lowering.planner import Placed, is_split_pinned
from tilesim.strategies.gains import Kind
from tilesim.strategies.search.editor import Editor, Move

STATES = 3


class _Choice(NamedTuple):
    node: Node
    option: Hashable
    earlier: _Choice | None


class _State(NamedTuple):
    cycles: int
    moved: dict[Tensor, Placed]  # the live tensors that lie otherwise than in the placement
    last: _Choice | None

    @property
    def key(self) -> Hashable:
        return frozenset((tensor, placed.layout.key) for tensor, placed in self.moved.items())


def best_chain(editor: Editor) -> Move:
    """The options of the cheapest way through the whole schedule."""
    placement = editor.placement
    nodes = placement.schedule.nodes
    last_reader = {tensor: node for node in nodes for tensor in node.inputs}
    states = [_State(0, {}, None)]
    for position, node in enumerate(nodes):
        progress.report("Planning chains", position, len(nodes))
        dead = {
            each for each in (*node.inputs, *node.outputs) if last_reader.get(each, node) is node
        }
        cheapest: dict[Hashable, _State] = {}
        following = [each for state in states for each in _following(editor, node, state, dead)]
        for state in sorted(following, key=lambda each: each.cycles):
            cheapest.setdefault(state.key, state)
        states = list(cheapest.values())[:STATES]
    options: dict[Node, Hashable] = {}
    choice = states[0].last if states else None
    while choice is not None:
        options[choice.node], choice = choice.option, choice.earlier
    subjects = tuple(tensor for node in options for tensor in (*node.inputs, *node.outputs))
    text = f"{len(options):,} ops take splits that suit the ops around them"
    return Move(Kind.CHAINS, subjects, text, options=options)


def _following(editor: Editor, node: Node, state: _State, dead: set[Tensor]) -> Iterator[_State]:
    placement = editor.placement
    site = placement.site(node)
    present = site.option
    inputs = [state.moved.get(tensor, placement.placed[tensor]) for tensor in node.inputs]
    options = [present]
    is_open = not is_alias(node) and not is_split_pinned(node)
    if is_open and all(tensor.size for tensor in (*node.inputs, *node.outputs)):
        options += node.op.options(site.changed(option=None), [each.layout for each in inputs])
    for option in dict.fromkeys(options):
        try:
            lowered = placement.planner.lower(
                node,
                site.changed(option=option),
                _with_followers(editor, node, option, inputs),
                placement.output_layouts(node),
            )
        except Error:  # the op refuses this way
            continue
        moved = {tensor: placed for tensor, placed in state.moved.items() if tensor not in dead}
        for index, tensor in enumerate(node.outputs):
            made = lowered.output(index)
            is_new = made.layout.key != placement.made[tensor].layout.key
            if is_new and tensor not in dead and tensor not in placement.remaps:
                moved[tensor] = made
        cycles = node.times * lowered.fragment.cycles if placement.runs(node) else 0
        last = state.last if option == present else _Choice(node, option, state.last)
        yield _State(state.cycles + cycles, moved, last)


def _with_followers(
    editor: Editor, node: Node, option: Hashable, inputs: list[Placed]
) -> list[Placed]:
    """A free tensor that only this op takes will lie as the op wants it."""
    planner, inputs = editor.placement.planner, list(inputs)
    for follower in editor.followers.get(node, ()):
        index = follower.index
        if follower.tensor.size != node.inputs[index].size or len(inputs[index].homes) > 1:
            continue
        known = {other: inputs[other].layout for other in planner.roles(node)[index].waits_on}
        if (wish := planner.wish(node, index, known, option)) is not None:
            inputs[index] = Placed(wish, inputs[index].homes)
    return inputs
