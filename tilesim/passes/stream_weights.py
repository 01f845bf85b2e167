"""Keep weights and the optimiser's states in Streaming Memory.

Afterwards each op fetches those that it takes, and each new value is stored as soon as it is made.
An op whose weight is too large to fetch at once is done in parts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilesim.base.members import Share
from tilesim.graph.blocks import Entry, nodes_of
from tilesim.graph.context import Context, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.hardware.target import Target
from tilesim.lowering.op import ViewOp
from tilesim.lowering.planner import Planner, is_split_pinned
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.indexing.tables import Gather
from tilesim.ops.loops.updates import Averaged, after_means
from tilesim.ops.operands import as_tensor
from tilesim.ops.quantization.bit_fields import Unpack
from tilesim.ops.streaming import Fetch, Store
from tilesim.ops.views.slices import concat
from tilesim.ops.windows.matrices import Matmul
from tilesim.passes.prune import prune
from tilesim.passes.rewriter import Rewriter, Rewritten
from tilesim.passes.sharing.on_shares import on_part
from tilesim.passes.sharing.ways import Division, divisions, even_divisions
from tilesim.program.program import Remote

# A bias or a norm's scale stays on the tiles, where it costs less than a fetch's latency.
LEAST_VECTOR_BYTES = 2**16
MOST_AT_ONCE = 1 / 4  # of a chip's memory


def stream_weights(graph: Graph, planner: Planner) -> Rewritten:
    return prune(graph).then(lambda pruned: _Streamer(pruned, planner).rewritten())


class _Streamer:
    def __init__(self, graph: Graph, planner: Planner) -> None:
        self._old, self._planner, self._rewriter = graph, planner, Rewriter(graph)
        self._graph = self._rewriter.graph
        self._remote = set(_streamed(graph))
        # These are made again for each op that takes them: the weights, and their views.
        self._lazy = set(self._remote)
        for node in graph.nodes:
            if self._only_prepares(node):
                self._lazy.update(node.outputs)
        # Only consecutive parts of one op share a fetch, since a loop may end between others.
        self._taker: Written | None = None
        self._fetched: dict[Tensor, Tensor] = {}
        self._stores: dict[Tensor, list[Tensor]] = defaultdict(list)  # the states of each value
        for state, value in graph.updates.items():
            if state in self._remote:
                self._stores[value].append(state)
        self._dummy = as_tensor(self._graph, "fetch", False)

    def rewritten(self) -> Rewritten:
        old, rewriter = self._old, self._rewriter
        for tensor in old.tensors:
            if tensor in self._remote:
                values, is_state = old.first_values(tensor), tensor in old.states
                self._graph.spread.remote[tensor.name] = Remote(*tensor.spec, values, is_state)
                self._graph.spread.notes[tensor.name] = ["It is held in Streaming Memory."]
            elif tensor.producer is None:
                rewriter.keep(tensor)
        casts: dict[Tensor, list[Node]] = defaultdict(list)
        for value in self._stores:
            if value.producer is not None and value.producer.op.name == "cast":
                casts[value.producer.inputs[0]].append(value.producer)
        for entry in old.root.body:
            self._add(entry)
            for result in (x for node in nodes_of(entry) for x in node.outputs):
                for node in casts.get(result, ()):  # or all new values would wait for the end
                    self._add(node)
        self._fetched = {}
        for tensor in (*old.outputs.values(), *old.updates.values()):
            if tensor not in rewriter.tensors:
                self._local(tensor, Context())
        return rewriter.finish()

    def _only_prepares(self, node: Node) -> bool:
        """A view of a weight, or the widening of one that is quantised."""
        if self._lazy.isdisjoint(node.inputs) or node.is_in_loop or node.function:
            return False
        if isinstance(node.op, ViewOp):
            return self._lazy.issuperset(node.inputs) and not isinstance(node.op, Averaged)
        is_fixed = all(x in self._lazy or _is_constant(x) for x in node.inputs)
        is_trained = self._old.training is not None
        return is_fixed and isinstance(node.op, Elementwise | Unpack) and not is_trained

    def _add(self, entry: Entry) -> None:
        nodes, rewriter = nodes_of(entry), self._rewriter
        if (
            not nodes
            or nodes[0].outputs[0] in self._lazy
            or nodes[0].outputs[0] in rewriter.tensors
        ):
            return
        if nodes[0].written != self._taker:
            self._taker, self._fetched = nodes[0].written, {}
        if len(nodes) > 1 or not self._add_in_parts(nodes[0]):
            local = {}
            for node in nodes:
                for tensor, role in zip(node.inputs, self._planner.roles(node)):
                    if tensor in self._lazy and (role.reads or tensor not in rewriter.tensors):
                        local[tensor] = self._local(tensor, node.context)
            for node in rewriter.nodes_in([entry]):
                rewriter.keep(node, local=local)
        for value in (x for node in nodes for x in node.outputs):
            for state in self._stores.get(value, ()):
                assert value.producer is not None
                with self._graph.within(_context("store", state, value.producer.context)):
                    Store(state.name)(rewriter.tensors[value])

    def _local(self, tensor: Tensor, near: Context) -> Tensor:
        """Fetched for the present op."""
        rewriter = self._rewriter
        if tensor not in self._lazy:
            return rewriter.tensors[tensor]
        if tensor in self._fetched:
            return self._fetched[tensor]
        if (node := tensor.producer) is None:
            made = self._fetch(tensor, [range(size) for size in tensor.shape], near)
        else:
            inputs = [self._local(each, near) for each in node.inputs]
            with self._graph.within(_remade(node, near)):
                made = node.op(*inputs)
        if tensor not in rewriter.tensors:
            rewriter.tensors[tensor] = self._graph.rename(made, tensor.name)
        if tensor in self._old.pinned:
            self._graph.pinned[made] = self._old.pinned[tensor]
        self._fetched[tensor] = made
        return made

    def _fetch(self, tensor: Tensor, box: Sequence[range], near: Context) -> Tensor:
        with self._graph.within(_context("fetch", tensor, near)):
            return Fetch(tensor.name, tensor.spec, tuple(box))(self._dummy)

    def _add_in_parts(self, node: Node) -> bool:
        """A matmul by columns of its weight, or a gather by columns of its table."""
        size = max((x.nbytes for x in node.inputs if x in self._lazy), default=0)
        count = _parts_for(size, self._planner.target)
        if count < 2 or not isinstance(node.op, Matmul | Gather) or node.is_in_loop:
            return False
        if is_split_pinned(node):
            return False
        division = next(filter(lambda x: self._divides(node, x), even_divisions(node, count)), None)
        if division is None or not isinstance(share := division.outputs[0], Share):
            return False
        parts, whole, graph = [], node.outputs[0], self._graph
        context = replace(node.context, prefix=f"{whole.name}/", part_of=node.written)
        for number in range(-(-whole.shape[share.axis] // share.block)):
            inputs = self._parts_of(node, division, number, node.context)
            with graph.within(context):  # and in no function, which would copy the part in
                parts.append(node.op(*inputs))
        with graph.within(context):
            self._rewriter.replace(node, [concat(parts, share.axis)])
        return True

    def _divides(self, node: Node, division: Division) -> bool:
        """Whether only weights are cut, and each part of them can be fetched by itself."""
        if not isinstance(division.outputs[0], Share):
            return False
        cut = [(x, y) for x, y in zip(node.inputs, division.inputs) if isinstance(y, Share)]
        return all(self._can_cut(*each) for each in cut)

    def _can_cut(self, tensor: Tensor, share: Share) -> bool:
        if share.rounds(tensor.shape) > 1:
            return False
        if tensor not in self._lazy:
            return _is_constant(tensor)
        node = tensor.producer
        return node is None or any(
            self._divides(node, each) for each in divisions(node, len(node.inputs), share)
        )

    def _parts_of(self, node: Node, division: Division, number: int, near: Context) -> list[Tensor]:
        return [
            self._part(x, form, number, near) if isinstance(form, Share) else self._local(x, near)
            for x, form in zip(node.inputs, division.inputs)
        ]

    def _part(self, tensor: Tensor, share: Share, number: int, near: Context) -> Tensor:
        box = [range(size) for size in tensor.shape]
        box[share.axis] = box[share.axis][number * share.block :][: share.block]
        if tensor not in self._lazy:
            with self._graph.within(replace(near, prefix=f"{tensor.name}/")):
                key = tuple(slice(each.start, each.stop) for each in box)
                part: Tensor = self._rewriter.tensors[tensor][key]
            return part
        if (node := tensor.producer) is None:
            return self._fetch(tensor, box, near)
        options = divisions(node, len(node.inputs), share)
        division = next(each for each in options if self._divides(node, each))
        inputs = self._parts_of(node, division, number, near)
        with self._graph.within(_remade(node, near)):
            return on_part(node, share, tuple(map(len, box)), inputs)[0]


def caches_of(graph: Graph) -> set[str]:
    """The states that each micro-batch changes. They stay on the tiles."""
    after_mean = after_means(graph)
    changing = {x.name for x, new in graph.updates.items() if new not in after_mean}
    return changing | graph.per_micro_batch | graph.spread.caches


def _streamed(graph: Graph) -> Iterator[Tensor]:
    """Indices are part of the program."""
    caches = caches_of(graph)
    states = (x for x in graph.states if x.name not in caches)
    for tensor in (*graph.constants, *states):
        is_number = tensor.dtype.kind == "f" or tensor.dtype.itemsize == 1
        is_matrix = sum(size > 1 for size in tensor.shape) > 1
        if is_number and tensor.size and (is_matrix or tensor.nbytes >= LEAST_VECTOR_BYTES):
            yield tensor


def _parts_for(size: int, target: Target) -> int:
    return -(-size // max(int(MOST_AT_ONCE * target.tiles * target.bytes_per_tile), 1))


def _is_constant(tensor: Tensor) -> bool:
    node = tensor.producer
    if node is not None and isinstance(node.op, ViewOp):
        return all(map(_is_constant, node.inputs))
    return tensor in tensor.graph.constants


def _remade(node: Node, near: Context) -> Context:
    name = node.outputs[0].name
    return replace(node.context, prefix=f"{name}/", part_of=node.written, placing=near.placing)


def _context(kind: str, tensor: Tensor, near: Context) -> Context:
    return Context(f"{tensor.name}/", near.scope, Written(kind, tensor.name), placing=near.placing)
