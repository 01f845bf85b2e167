"""Keep only checkpoints from the forward pass, and run each segment again for its backward ops."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.graph.context import Context, Placing
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import Owners, live_bytes
from tilesim.passes.locate_ops import Locations
from tilesim.passes.rewriter import Rewriter, Rewritten

AGAIN = Context("recompute/", "recompute", placing=Placing(backward=True))
Segment = tuple[int, int]  # a chip, and a number on that chip


def recompute(graph: Graph, is_pipelined: bool) -> Rewritten:
    forward = list(itertools.takewhile(lambda node: not node.context.placing.backward, graph.nodes))
    locations = Locations(graph)

    def local_inputs(node: Node) -> list[Tensor]:
        """What came from another chip is a checkpoint here, whatever that chip does with it."""
        return [each for each in node.inputs if locations[each].chip == locations[node].chip]

    wanted = {tensor for node in graph.nodes[len(forward) :] for tensor in local_inputs(node)}
    segment, lasting = _segments(locations, forward, wanted, is_pipelined)
    kept = {
        tensor
        for node in forward
        for tensor in local_inputs(node)
        if tensor.producer is not None and segment[tensor.producer] != segment[node]
    }
    again: dict[Segment, list[Node]] = {}
    needed = wanted - kept
    for node in reversed(forward):
        if segment[node] not in lasting and not needed.isdisjoint(node.outputs):
            again.setdefault(segment[node], []).insert(0, node)
            needed.update(set(local_inputs(node)) - kept)

    rewriter, remade = Rewriter(graph), dict[Tensor, Tensor]()

    def added(node: Node, context: Context, names: list[str]) -> Iterator[tuple[Tensor, Tensor]]:
        local = {each: remade[each] for each in local_inputs(node) if each in remade}
        inputs = [local.get(each, rewriter.tensors[each]) for each in node.inputs]
        made = rewriter.graph.add_copy(node, inputs, context, names)
        for old, new in zip(node.outputs, made.outputs):
            if old in graph.pinned:
                rewriter.graph.pinned[new] = graph.pinned[old]
            for name, way in graph.pinned_splits.items():
                if f"{name}/".startswith(f"{old.name}/"):
                    rewriter.graph.pinned_splits[new.name + name.removeprefix(old.name)] = way
        return zip(node.outputs, made.outputs)

    for entry in rewriter.entries():
        if not isinstance(entry, Node) or entry in segment:
            rewriter.keep(entry)
            continue
        for tensor in local_inputs(entry):
            if tensor in needed and tensor.producer in segment:
                for node in again.pop(segment[tensor.producer], ()):
                    names = [rewriter.graph.fresh_name(f"{x.name} again") for x in node.outputs]
                    made = added(node, node.context.inside(AGAIN), names)
                    remade.update({old: new for old, new in made if old not in kept})
        rewriter.tensors.update(added(entry, entry.context, [x.name for x in entry.outputs]))
    return rewriter.finish()


def _segments(
    locations: Locations, forward: Sequence[Node], wanted: set[Tensor], is_pipelined: bool
) -> tuple[dict[Node, Segment], set[Segment]]:
    """Each node's segment, and those whose backward ops are the next that their chip runs."""
    on_chip = defaultdict(list)
    for node in forward:
        on_chip[locations[node].chip].append(node)
    segment, lasting = {}, set()
    for later_chips, chip in enumerate(sorted(on_chip, reverse=True)):
        # A checkpoint waits in a ring buffer for as many micro-batches as are under way.
        depth = 2 * later_chips + 1 if is_pipelined else 1
        crossing, saved = _sizes(on_chip[chip], wanted)
        cuts = _best_cuts(depth * crossing, saved, working=np.maximum(crossing[:-1], crossing[1:]))
        for position, node in enumerate(on_chip[chip]):
            segment[node] = chip, bisect.bisect_right(cuts, position)
        if depth == 1:
            lasting.add((chip, len(cuts)))
    return segment, lasting


def _sizes(forward: Sequence[Node], wanted: set[Tensor]) -> tuple[Ints, Ints]:
    """The bytes that cross a cut before each node, and those of each that backward ops need."""
    owners = Owners(forward)
    made = {x: place for place, node in enumerate(forward) for x in node.outputs}
    last_read = {x: place for place, node in enumerate(forward) for x in owners.of_all(node.inputs)}
    lives = ((made[x] + 1, last, x.nbytes) for x, last in last_read.items() if x in made)
    saved = np.zeros(len(forward), np.int64)
    for tensor in owners.of_all(wanted).intersection(made):
        saved[made[tensor]] += tensor.nbytes
    return live_bytes(lives, len(forward) + 1), saved


def _best_cuts(crossing: Ints, saved: Ints, working: Ints) -> list[int]:
    """While a node's backward ops run, the earlier checkpoints and its segment so far are live.

    So are the gradients of the tensors that are live around it, which are its `working` bytes.
    """
    before = np.concatenate([[0], np.cumsum(saved)])
    best: list[int] = []
    too_low, enough = 0, int((before[1:] + working).max(initial=0))
    while enough - too_low > enough // 100 + 1:
        peak = (too_low + enough) // 2
        if (cuts := _cuts_within(crossing, before, working, peak)) is None:
            too_low = peak
        else:
            best, enough = cuts, peak
    return best


def _cuts_within(crossing: Ints, before: Ints, working: Ints, peak: int) -> list[int] | None:
    """For each place in turn, the fewest bytes of checkpoints that allow a cut there."""
    held, previous = np.full(len(before), np.inf), np.zeros(len(before), np.int64)
    held[0] = 0
    highest = np.zeros_like(before)  # in the segment from each earlier place to this one
    for place in range(1, len(before)):
        highest[:place] = np.maximum(highest[:place], before[place] + working[place - 1])
        fits = held[:place] + highest[:place] - before[:place] <= peak
        candidates = np.where(fits, held[:place], np.inf)
        previous[place] = candidates.argmin()
        held[place] = candidates.min() + crossing[place]
    if held[-1] == np.inf:
        return None
    cuts, place = [], int(previous[-1])
    while place:
        cuts.append(place)
        place = int(previous[place])
    return cuts[::-1]
