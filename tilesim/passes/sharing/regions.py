"""Choose how the members divide each op.

A way to divide a large op is unwound, forward and back, through every op that can follow it with
no collective. That gives a region. Those that save the most for each cycle of collectives go first.
"""

from __future__ import annotations

import heapq
import itertools
import math
import statistics
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tilesim.base.dtypes import HALF
from tilesim.base.members import Share
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.hardware.target import Target
from tilesim.lowering.op import ViewOp
from tilesim.ops.indexing.tables import Gather
from tilesim.ops.quantization.integer_matmul import IntegerMatmul
from tilesim.ops.views.axes import Reshape, Transpose
from tilesim.ops.windows.convolution import Conv
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.sharing.ways import Division, Form, Partial, divisions, even_divisions

# An op or a weight below this share of the median is small, and is divided only if that saves time.
SMALL = 1 / 16
ELEMENTS_PER_CYCLE = 2  # of a tile, in a plain elementwise op


class Forms:
    """What follows for each tensor from the nodes that are divided."""

    def __init__(self, graph: Graph, given: Mapping[str, Share | None]) -> None:
        self.graph = graph
        self.given = {
            x: given[x.name] for x in (*graph.constants, *graph.states) if x.name in given
        }
        self.divided: ChainMap[Node, Division] = ChainMap()
        self.takers: dict[Tensor, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for index, tensor in enumerate(node.inputs):
                self.takers[tensor].append((node, index))
        self.states_of: dict[Tensor, list[Tensor]] = defaultdict(list)  # that a value updates
        for state, value in graph.updates.items():
            self.states_of[value].append(state)
        self.shown = set(graph.outputs.values())

    def made(self, tensor: Tensor) -> Form:
        """An input, a constant or a state is shared out if all its takers want the same share."""
        node = tensor.producer
        if tensor in self.given:
            return self.given[tensor]
        if node is None:
            form, *others = self._taken(tensor) or [None]
            return form if isinstance(form, Share) and not others else None
        return (
            self.divided[node].outputs[node.outputs.index(tensor)] if node in self.divided else None
        )

    def wanted(self, tensor: Tensor) -> set[Form]:
        return self._taken(tensor) | set(map(self.made, self.states_of.get(tensor, ())))

    def _taken(self, tensor: Tensor) -> set[Form]:
        return {
            self.divided[node].inputs[index] if node in self.divided else None
            for node, index in self.takers[tensor]
        }


def choose_forms(
    graph: Graph, members: int, target: Target, given: Mapping[str, Share | None]
) -> Forms:
    forms = Forms(graph, given)
    _Chooser(forms, members, target).divide_large_ops()
    _put_off_sums(forms)
    return forms


@dataclass
class _Region:
    seed: Node
    divided: dict[Node, Division]
    saved: float = 0
    paid: float = 0


class _Chooser:
    def __init__(self, forms: Forms, members: int, target: Target) -> None:
        self._forms, self._members, self._target = forms, members, target
        graph = forms.graph
        self._fixed = {*graph.constants, *graph.states}  # what no input changes
        for node in graph.nodes:
            if self._fixed.issuperset(node.inputs):
                self._fixed.update(node.outputs)
        self._seeds = [node for node in graph.nodes if self._may_be_large(node)]
        weights = [x for node in self._seeds for x in node.inputs if x in self._fixed]
        usual_bytes = statistics.median([x.nbytes for x in weights] or [0])
        self._weights = {x for x in weights if x.nbytes >= SMALL * usual_bytes}
        worth = {node: self._worth(node) for node in self._seeds}
        least = SMALL * statistics.median(worth.values() or [0])
        self._large = {node for node in self._seeds if worth[node] >= least}

    def divide_large_ops(self) -> None:
        divided = self._forms.divided
        while True:
            count, numbers = len(divided), itertools.count()
            regions = self._without_parts(list(self._regions()))
            waiting = [(self._rank(each), next(numbers), each) for each in regions]
            heapq.heapify(waiting)
            while waiting:
                rank, _, region = heapq.heappop(waiting)
                if region.seed in divided:
                    continue
                region = self._region(region.seed, region.divided[region.seed])
                if self._rank(region) > rank:  # another region has taken some of its ops
                    heapq.heappush(waiting, (self._rank(region), next(numbers), region))
                elif self._is_worthwhile(region):
                    divided.update(region.divided)
            if len(divided) == count:
                return

    def _regions(self) -> Iterable[_Region]:
        seen: set[tuple[Node, Division]] = set()
        # An even cut of a weight may not suit its quantised blocks, which a reshape knows.
        makers = (node for x in self._seeds for y in self._weights_of(x) for node in _makers_of(y))
        for node in (*self._seeds, *(x for x in makers if isinstance(x.op, Reshape))):
            fixed = [x for x in node.inputs if x in self._fixed]
            for division in even_divisions(node, self._members):
                is_new = (node, division) not in seen and self._is_open(node, division)
                if is_new and _divides_one_of(fixed, node, division):
                    region = self._region(node, division)
                    seen.update(region.divided.items())
                    yield region

    def _without_parts(self, regions: list[_Region]) -> Iterable[_Region]:
        """A region gives way to one with its ops and further large ones, for one more walk at most.

        Those would need a collective of their own. So a fused QKV is divided by heads.
        """
        walk = (self._members - 1) * self._target.ring_sync_cycles
        large: dict[Node, list[tuple[_Region, set[Node]]]] = defaultdict(list)
        for region in regions:
            nodes = self._large.intersection(region.divided)
            for node in nodes:
                large[node].append((region, nodes))
        for region in regions:
            own = self._large.intersection(region.divided)
            if not any(
                own < nodes and other.saved > region.saved and other.paid <= region.paid + walk
                for other, nodes in large[region.seed]
            ):
                yield region

    def _rank(self, region: _Region) -> float:
        # Of two that save alike for what they pay, the added cycle favours the larger.
        return -region.saved / (max(region.paid, 0) + self._target.ring_sync_cycles + 1)

    def _region(self, seed: Node, division: Division) -> _Region:
        forms, region = self._forms, _Region(seed, self._unwound(seed, division))
        tensors = {x for node in region.divided for x in (*node.inputs, *node.outputs)}
        ordered = sorted(tensors, key=lambda each: each.order)
        before, outer = sum(map(self._meeting_cycles, ordered)), forms.divided
        forms.divided = outer.new_child(region.divided)
        region.paid = sum(map(self._meeting_cycles, ordered)) - before
        region.saved = -sum(self._unspared(node, own) for node, own in region.divided.items())
        forms.divided = outer
        for node, own in region.divided.items():
            spared = max(map(_spared, (*node.inputs, *node.outputs), own.forms))
            region.saved += self._worth(node) * spared
        return region

    def _unspared(self, node: Node, division: Division) -> float:
        """The worth of a weight that is cut only once it is widened, and so is held whole."""
        size, divided = 0.0, self._forms.divided
        for x, form in zip(node.inputs, division.inputs):
            if x in self._weights_of(node) and any(y not in divided for y in _makers_of(x)):
                size += x.nbytes * _spared(x, form)
        return self._target.cycles_for(size, self._target.streaming_gb_per_second)

    def _unwound(self, seed: Node, first: Division) -> dict[Node, Division]:
        forms, region = self._forms, dict[Node, Division]()
        waiting, seen = deque[tuple[Tensor, Share]](), set[Tensor]()

        def add(node: Node, division: Division) -> None:
            region[node] = division
            operands = zip((*node.inputs, *node.outputs), division.forms)
            waiting.extend((x, form) for x, form in operands if isinstance(form, Share))

        def follows(node: Node, operand: int, share: Share) -> bool:
            if node not in region:
                for division in divisions(node, operand, share):
                    if self._is_open(node, division):
                        add(node, division)
                        break
            return node in region and region[node].forms[operand] == share

        add(seed, first)
        while waiting:
            tensor, share = waiting.popleft()
            if tensor in seen:
                continue
            seen.add(tensor)
            maker = tensor.producer
            if maker and not follows(maker, len(maker.inputs) + maker.outputs.index(tensor), share):
                continue
            for taker, index in forms.takers[tensor]:
                follows(taker, index, share)
            waiting.extend((state, share) for state in forms.states_of.get(tensor, ()))
            if tensor in forms.graph.updates:
                waiting.append((forms.graph.updates[tensor], share))
        return region

    def _is_open(self, node: Node, division: Division) -> bool:
        """To leave an op's weight whole would be what replicas do."""
        is_free = node not in self._forms.divided
        return is_free and _divides_one_of(self._weights_of(node), node, division)

    def _is_worthwhile(self, region: _Region) -> bool:
        return region.saved > region.paid or not self._large.isdisjoint(region.divided)

    def _may_be_large(self, node: Node) -> bool:
        if isinstance(node.op, Gather):
            return node.inputs[0] in self._fixed and node.inputs[0].dtype.kind != "b"
        return isinstance(node.op, Matmul | IntegerMatmul | Conv)

    def _weights_of(self, node: Node) -> list[Tensor]:
        return [x for x in node.inputs if x in self._weights] if self._may_be_large(node) else []

    def _worth(self, node: Node) -> float:
        """Its cycles, and for its memory those that it would take to stream its weights."""
        size, target = sum(x.nbytes for x in self._weights_of(node)), self._target
        return self._cycles(node) + target.cycles_for(size, target.streaming_gb_per_second)

    def _cycles(self, node: Node) -> float:
        """A rough figure, which only has to rank."""
        target, out, first = self._target, node.outputs[0], node.inputs[0]
        rate = target.half_macs if first.dtype == HALF else target.float_macs
        if isinstance(node.op, Matmul | IntegerMatmul):
            cycles = out.size * first.shape[-1] / rate
        elif isinstance(node.op, Conv):
            cycles = out.size * math.prod(node.inputs[1].shape[1:]) / rate
        elif isinstance(node.op, ViewOp):
            cycles = 0
        else:
            cycles = max(out.size, first.size) / ELEMENTS_PER_CYCLE
        return node.times * cycles / target.tiles

    def _meeting_cycles(self, tensor: Tensor) -> float:
        """Of the collectives that the tensor needs. An output counts as wanted whole."""
        made, target, members = self._forms.made(tensor), self._target, self._members
        wanted = self._forms.wanted(tensor) | ({None} if tensor in self._forms.shown else set())
        if made is None or wanted <= {made}:
            return 0
        # Each way round the ring carries half of a piece.
        wire = target.cycles_for(tensor.nbytes / members / 2, target.link_gb_per_second)
        walks = 2 if isinstance(made, Partial) and None in wanted else 1
        times = tensor.producer.times if tensor.producer else 1
        return times * walks * (members - 1) * (target.ring_sync_cycles + wire)


def _divides_one_of(weights: list[Tensor], node: Node, division: Division) -> bool:
    """Or there are none."""
    return not weights or any(x in weights and y for x, y in zip(node.inputs, division.inputs))


def _makers_of(weight: Tensor) -> Iterator[Node]:
    """The ops that make it from what is stored, the last first."""
    while (node := weight.producer) is not None:
        yield node
        weight = max(node.inputs, key=lambda x: x.size)


def _spared(tensor: Tensor, form: Form) -> float:
    """The share of a tensor that a member does not have."""
    return 1 - math.prod(form.shape(tensor.shape)) / tensor.size if isinstance(form, Share) else 0


def _put_off_sums(forms: Forms) -> None:
    """Partial sums that are only added to one another need one all-reduce between them."""
    onward = _chains(forms)
    terms: dict[Tensor, set[Tensor]] = {}  # the partial sums behind a tensor
    for node in forms.graph.nodes:
        out = node.outputs[0]
        terms[out] = {out} if forms.made(out) == Partial() else set()
        terms[out].update(*(terms.get(x, ()) for x in node.inputs if x in onward))
    put_off: set[Node] = set()
    for node in reversed(forms.graph.nodes):
        out = node.outputs[0]
        behind = [x for x in node.inputs if x in onward and terms.get(x)]
        if len(behind) > 1 or (behind and onward.get(out) in put_off):
            put_off.add(node)
            forms.divided[node] = Division((Partial(),) * len(node.inputs), (Partial(),))


def _chains(forms: Forms) -> Mapping[Tensor, Node]:
    """Each tensor that only one node takes, which is whole and would hand a partial sum on."""
    onward = {}
    for tensor, takers in forms.takers.items():
        if len(takers) != 1 or tensor in forms.shown or tensor in forms.states_of:
            continue
        node = takers[0][0]
        is_sum = node.op.name == "add" and all(x.spec == node.outputs[0].spec for x in node.inputs)
        is_linear = node.op.is_built_in and (is_sum or isinstance(node.op, Reshape | Transpose))
        if is_linear and node not in forms.divided and tensor.dtype.kind == "f":
            onward[tensor] = node
    return onward
