"""Copy each tensor over the links to the chips that read it.

In a pipeline a tensor moves one stage a beat, unless it has been on the chip before. Afterwards
only a Receive reads from another chip.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tilesim.graph.blocks import Entry, Pipeline, Stage, Stream, Transfer, nodes_of
from tilesim.graph.context import Context, Placing, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.ops.links import Receive, Send
from tilesim.passes.rewriter import Rewriter, Rewritten


def insert_transfers(graph: Graph, planner: Planner) -> Rewritten:
    return _Inserter(graph, planner).rewritten()


def home_stages(graph: Graph, pipeline: Pipeline) -> dict[Tensor, int]:
    """Where a micro-batch's tensors start: its inputs, its results and the states it changes."""
    homes = {}
    for number, stage in enumerate(pipeline.stages):
        for entry in stage.body:
            if isinstance(entry, Stream) and entry.kind == "input":
                homes[graph.inputs[entry.name]] = number
        for node in nodes_of(stage):
            homes.update(dict.fromkeys([x.state for x in node.writes] or node.outputs, number))
    return homes


def read_by(graph: Graph, entry: Entry, planner: Planner, among: set[Tensor]) -> Iterator[Tensor]:
    """Those of the tensors whose values, and not only whose layouts, the entry takes."""
    if isinstance(entry, Stream) and entry.kind == "output":
        yield from among & {graph.outputs[entry.name]}
    for node in nodes_of(entry):
        if not among.isdisjoint(node.inputs):
            taken = zip(node.inputs, planner.roles(node))
            yield from (tensor for tensor, role in taken if role.reads and tensor in among)


class _Inserter:
    def __init__(self, graph: Graph, planner: Planner) -> None:
        self._old, self._planner, self._rewriter = graph, planner, Rewriter(graph)
        self._graph = self._rewriter.graph
        chips = {tensor.place.chip for tensor in graph.tensors}
        self._elsewhere = {c: {x for x in graph.tensors if x.place.chip != c} for c in chips}
        self._arrived: dict[int, dict[Tensor, Tensor]] = defaultdict(dict)  # by chip

    def rewritten(self) -> Rewritten:
        self._rewriter.keep_sources()
        body = self._old.root.body
        for position, entry in enumerate(body):
            if isinstance(entry, Pipeline):
                self._add_pipeline(entry)
                continue
            # A new value may be another chip's state, so all set out before the first update.
            is_update = isinstance(entry, Node) and entry.writes
            for taker in body[position:] if is_update else [entry]:
                for node in nodes_of(taker):
                    chip = node.outputs[0].place.chip
                    self._bring(self._remote(node, chip), chip)
            self._keep(entry)
        return self._rewriter.finish()

    def _add_pipeline(self, pipeline: Pipeline) -> None:
        stages, homes = pipeline.stages, home_stages(self._old, pipeline)
        leaving: list[dict[Tensor, None]] = [{} for _ in stages]  # at the end of each stage's beat
        for number, stage in enumerate(stages):
            remote = [x for entry in stage.body for x in self._remote(entry, stage.chip)]
            self._bring((x for x in remote if x not in homes), stage.chip)
            for tensor in (x for x in remote if x in homes):
                for sender in _senders(stages, homes[tensor], number):
                    leaving[sender][tensor] = None
        sent: dict[Tensor, Tensor] = {}
        with self._graph.inside(Pipeline(pipeline.count)):
            for number, stage in enumerate(stages):
                if number:
                    with self._graph.inside(Transfer(stages[number - 1].chip, stage.chip)):
                        for tensor, buffer in sent.items():
                            self._receive(tensor, buffer, stage.chip)
                with self._graph.inside(Stage(stage.chip)):
                    # What comes from an earlier stage of this chip is at hand only at the end.
                    early = [x for x in leaving[number] if homes[x] == number or x in sent]
                    sent = self._add_stage(stage, early, leaving[number])

    def _add_stage(
        self, stage: Stage, early: Sequence[Tensor], leaving: Iterable[Tensor]
    ) -> dict[Tensor, Tensor]:
        """Each tensor goes into its outgoing buffer as soon as it is there."""
        sent: dict[Tensor, Tensor] = {}

        def send(tensors: Iterable[Tensor]) -> None:
            for tensor in tensors:
                if tensor not in sent:
                    sent[tensor] = self._send(tensor, stage.chip, waits=True)

        for entry in stage.body:
            if isinstance(entry, Stream) and entry.kind == "input":
                self._keep(entry)
                continue
            send(x for x in early if x in self._rewriter.tensors)
            if isinstance(entry, Stream) or (isinstance(entry, Node) and entry.writes):
                send(leaving)
            self._keep(entry, stage.chip)
        send([*early, *leaving])
        return sent

    def _remote(self, entry: Entry, chip: int) -> Iterator[Tensor]:
        return read_by(self._old, entry, self._planner, self._elsewhere.get(chip, set()))

    def _bring(self, tensors: Iterable[Tensor], chip: int) -> None:
        for tensor in tensors:
            if tensor not in self._arrived[chip]:
                with self._graph.inside(Transfer(tensor.place.chip, chip)):
                    self._receive(tensor, self._send(tensor, tensor.place.chip, waits=False), chip)

    def _send(self, tensor: Tensor, chip: int, waits: bool) -> Tensor:
        value = self._arrived[chip].get(tensor, self._rewriter.tensors[tensor])
        with self._graph.within(_linking(tensor, chip)):
            sent = Send(waits)(value)
        name = self._graph.unused_name(f"{tensor.name} leaving chip {chip}")
        return self._graph.rename(sent, name)

    def _receive(self, tensor: Tensor, sent: Tensor, chip: int) -> None:
        name = self._rewriter.name_of_copy(tensor, chip)
        with self._graph.within(_linking(tensor, chip)):
            received = self._graph.rename(Receive(sent.place.chip, chip)(sent), name)
        if tensor.place.chip != chip:
            self._arrived[chip].setdefault(tensor, received)

    def _keep(self, entry: Entry, chip: int = 0) -> None:
        if isinstance(entry, Stream) and entry.kind == "output":
            self._rewriter.show(entry.name, self._arrived[chip])
        for node in self._rewriter.nodes_in([entry]):
            self._rewriter.keep(node, local=self._arrived[node.outputs[0].place.chip])


def _senders(stages: Sequence[Stage], home: int, wanted: int) -> Iterator[int]:
    """The stages that send a tensor on its way. It waits on a chip that it has been on before."""
    chips = [stage.chip for stage in stages]
    while wanted != home:
        earlier = chips.index(chips[wanted])
        if home <= earlier < wanted:
            wanted = earlier
        else:
            wanted -= 1
            yield wanted


def _linking(tensor: Tensor, chip: int) -> Context:
    return Context("links/", "links", Written("link", tensor.name), placing=Placing(chip))
