"""Let what a chip's backward stage needs of its forward stage wait in a ring buffer.

Afterwards a stage reads only its own tensors, its rings, and what was there before the pipeline.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tilesim.graph.blocks import Entry, Pipeline, Stage, Stream, nodes_of
from tilesim.graph.context import Context, Placing, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.ops.links import Send
from tilesim.ops.loops.entries import Carry, PutEntry, TakeEntry
from tilesim.ops.loops.updates import Update
from tilesim.ops.operands import as_tensor
from tilesim.passes.insert_transfers import home_stages, read_by
from tilesim.passes.rewriter import Rewriter, Rewritten


def insert_rings(graph: Graph, planner: Planner) -> Rewritten:
    for entry in graph.root.body:
        if isinstance(entry, Pipeline):
            return _Inserter(graph, planner, entry).rewritten()
    return Rewritten.unchanged(graph)


class _Inserter:
    def __init__(self, graph: Graph, planner: Planner, pipeline: Pipeline) -> None:
        self._old, self._planner, self._pipeline = graph, planner, pipeline
        self._rewriter = Rewriter(graph)
        self._graph, homes = self._rewriter.graph, home_stages(graph, pipeline)
        for number, transfer in enumerate(pipeline.body[1::2], 1):
            homes.update((node.outputs[0], number) for node in nodes_of(transfer))
        # For each stage: what it stashes, with the ring's depth, and what it restores.
        self._stashed: dict[int, dict[Tensor, int]] = defaultdict(dict)
        self._restored: dict[int, set[Tensor]] = defaultdict(set)
        for number, stage in enumerate(pipeline.stages):
            earlier = {x for x, home in homes.items() if home < number}
            for tensor in (
                x for entry in stage.body for x in read_by(graph, entry, planner, earlier)
            ):
                self._stashed[homes[tensor]][tensor] = number - homes[tensor] + 1
                self._restored[number].add(tensor)
        self._rings: dict[Tensor, Tensor] = {}

    def rewritten(self) -> Rewritten:
        self._rewriter.keep_sources()
        for entry in self._old.root.body:
            if entry is self._pipeline:
                self._add_pipeline()
            else:
                self._keep(entry, {})
        return self._rewriter.finish()

    def _add_pipeline(self) -> None:
        graph, counters = self._graph, {}  # of the micro-batches of each stage that has a ring
        for number, stage in enumerate(self._pipeline.stages):
            if self._stashed[number] or self._restored[number]:
                with graph.within(_context(stage)):
                    start = as_tensor(graph, "pipeline", np.int32(0))
                    counters[number] = Carry()(start)
                start.place = counters[number].place
        with graph.inside(Pipeline(self._pipeline.count)):
            for position, entry in enumerate(self._pipeline.body):
                if isinstance(entry, Stage):
                    with graph.inside(Stage(entry.chip)):
                        self._add_stage(entry, position // 2, counters.get(position // 2))
                else:
                    self._keep(entry, {})

    def _add_stage(self, stage: Stage, number: int, counter: Tensor | None) -> None:
        graph, made = self._graph, self._rewriter.tensors
        waiting, local = dict(self._stashed[number]), dict[Tensor, Tensor]()

        def stash() -> None:
            for tensor in [each for each in waiting if each in made]:
                assert counter is not None
                with graph.within(_context(stage, Written("stash", tensor.name))):
                    ring = PutEntry(waiting.pop(tensor))(made[tensor], counter)
                self._rings[tensor] = self._named(ring, f"{tensor.name} ring buffer")

        for entry in stage.body:
            is_sending = isinstance(entry, Node) and isinstance(entry.op, Send)
            if not is_sending and not (isinstance(entry, Stream) and entry.kind == "input"):
                stash()
            for tensor in read_by(self._old, entry, self._planner, self._restored[number]):
                if tensor not in local and counter is not None:
                    with graph.within(_context(stage, Written("restore", tensor.name))):
                        taken = TakeEntry()(self._rings[tensor], counter)
                    local[tensor] = self._named(taken, f"{tensor.name} restored")
            self._keep(entry, local)
        stash()
        if counter is not None:
            with graph.within(Context("update/", "update", placing=Placing(stage.chip))):
                Update().apply(counter, counter + 1)

    def _keep(self, entry: Entry, local: dict[Tensor, Tensor]) -> None:
        if isinstance(entry, Stream) and entry.kind == "output":
            self._rewriter.show(entry.name, local)
        for node in self._rewriter.nodes_in([entry]):
            self._rewriter.keep(node, local=local)

    def _named(self, tensor: Tensor, name: str) -> Tensor:
        return self._graph.rename(tensor, self._graph.unused_name(name))


def _context(stage: Stage, part_of: Written | None = None) -> Context:
    return Context("pipeline/", "pipeline", part_of, placing=Placing(stage.chip))
