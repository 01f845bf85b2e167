"""Put each tensor on its chip, and make the micro-batches of several chips a pipeline of stages.

A constant is held by each chip that needs it, and a view is made again wherever it is needed, so
that only what it shows has to travel. Afterwards a node may still take tensors of other chips,
and of earlier stages.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilesim.base.errors import Error
from tilesim.graph.blocks import Entry, MicroBatches, Pipeline, Stage, nodes_of, with_streams
from tilesim.graph.context import Context, Placing
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Place, Tensor, Write
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.ops.loops.updates import Update
from tilesim.passes.locate_ops import Location, Locations
from tilesim.passes.rewriter import Rewriter, Rewritten


class RunsBackward(Error):
    """A pipeline would have to take a tensor back to an earlier stage."""


class Spot(NamedTuple):
    chip: int
    stage: int | None = None  # None outside a pipeline


def outline_stages(graph: Graph, planner: Planner) -> Rewritten:
    return _Outliner(Schedule(graph, planner), planner).rewritten()


class _Outliner:
    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self._schedule, self._planner, self._old = schedule, planner, schedule.graph
        self._locations, self._rewriter = Locations(self._old), Rewriter(self._old)
        self._graph = self._rewriter.graph
        # Views of inputs, constants and states are made only where they are needed.
        self._made = {x for x in schedule.nodes if x.outputs[0] not in self._locations.sources}
        self._copies: dict[tuple[Tensor, Spot], Tensor] = {}
        self._stages: dict[Tensor, int] = {}  # of what each micro-batch has its own of
        self._chips: list[int] = []  # of each stage

    def rewritten(self) -> Rewritten:
        old, rewriter = self._old, self._rewriter
        for tensor in self._schedule.tensors:
            if tensor.producer is None:
                rewriter.keep(tensor)
                rewriter.tensors[tensor].place = Place(self._locations[tensor].chip)
        outputs: dict[str, Tensor] = {}
        for entry in old.root.body:
            if isinstance(entry, MicroBatches):
                outputs = self._add_pipeline(entry)
            elif isinstance(entry, Node) and entry.writes:
                outputs = outputs or self._outputs(old.outputs)
                self._add_updates(entry.writes)
            elif nodes := self._nodes_of(entry):
                self._add(entry, Spot(self._location_of(nodes).chip))
        outputs = outputs or self._outputs(old.outputs)
        for name, tensor in outputs.items():
            rewriter.show(name, {old.outputs[name]: tensor})
        return rewriter.finish()

    def _add_pipeline(self, loop: MicroBatches) -> dict[str, Tensor]:
        """A stage for each chip that is used, and for training one more on the way back."""
        old, locations, graph = self._old, self._locations, self._graph
        nodes = self._nodes_of(loop)
        firm = [locations[x] for x in nodes if x.outputs[0] not in locations.loose]
        self._chips = sorted({each.chip for each in firm}) or [0]
        if any(each.backward for each in firm):
            self._chips += self._chips[-2::-1]
        writes = [write for node in nodes for write in node.writes]
        for tensor in (*old.inputs.values(), *(write.state for write in writes)):
            self._stages[tensor] = self._stage_at(locations[tensor])
            if tensor.producer is None:
                self._rewriter.tensors[tensor].place = Place(self._chips[self._stages[tensor]])
        work = self._work_of_stages(loop)
        for state, value, _ in writes:
            self._require_in_time(value, self._stages[state], f"the update of state {state.name!r}")
        shown_in = {
            name: max(self._stage_at(locations[x]), self._latest([x]))
            for name, x in old.outputs.items()
        }
        outputs: dict[str, Tensor] = {}
        with graph.inside(Pipeline(loop.count)):
            for number, chip in enumerate(self._chips):
                with graph.inside(Stage(chip)) as stage:
                    spot = Spot(chip, number)
                    for entry in work[number]:
                        self._add(entry, spot)
                    own = self._outputs([x for x in old.outputs if shown_in[x] == number], spot)
                    self._add_updates([x for x in writes if self._stages[x.state] == number], spot)
                    inputs = [name for name, x in old.inputs.items() if self._stages[x] == number]
                    stage.body[:] = with_streams(stage.body, inputs, own)
                    outputs |= own
        return outputs

    def _work_of_stages(self, loop: MicroBatches) -> dict[int, list[Entry]]:
        """A sum of gradients is made as far back as the last of them has come."""
        work = defaultdict(list)
        for entry in loop.body:
            nodes = self._nodes_of(entry)
            if not nodes or nodes[0].writes:
                continue
            location = self._location_of(nodes)
            stage = self._stage_at(location)
            for node in nodes:
                if location.backward:
                    stage = max(stage, self._latest(self._read_by(node)))
                for tensor in self._read_by(node):
                    self._require_in_time(tensor, stage, node.label)
            self._stages.update((x, stage) for node in nodes for x in node.outputs)
            work[stage].append(entry)
        return work

    def _stage_at(self, location: Location) -> int:
        stage = self._chips.index(location.chip) if location.chip in self._chips else 0
        return len(self._chips) - 1 - stage if location.backward else stage

    def _latest(self, tensors: Iterable[Tensor]) -> int:
        shown = (each for tensor in tensors for each in self._locations.travelling(tensor))
        return max((self._stages.get(each, 0) for each in shown), default=0)

    def _require_in_time(self, tensor: Tensor, stage: int, taker: str) -> None:
        if (later := self._latest([tensor])) > stage:
            raise RunsBackward(
                f"the placement runs backward: {taker} on chip {self._chips[stage]} (stage {stage})"
                f" takes {tensor.name!r} from chip {self._chips[later]} (stage {later}). With"
                " micro-batches the chips form a pipeline, in which data only moves on to later"
                " stages; place the ops in the order of their chips, or leave micro_batches out"
            )

    def _nodes_of(self, entry: Entry) -> list[Node]:
        return [node for node in nodes_of(entry) if node in self._made]

    def _location_of(self, nodes: Sequence[Node]) -> Location:
        """Nothing comes between the parts of one op, or into a loop."""
        firm = (node for node in nodes if node.outputs[0] not in self._locations.loose)
        return self._locations[next(firm, nodes[-1])]

    def _read_by(self, node: Node) -> list[Tensor]:
        if node not in self._schedule.executed:
            return []
        return [x for x, role in zip(node.inputs, self._planner.roles(node)) if role.reads]

    def _add(self, entry: Entry, spot: Spot) -> None:
        nodes = self._nodes_of(entry)
        own = {output for node in nodes for output in node.outputs}
        for tensor in (x for node in nodes for x in self._read_by(node) if x not in own):
            self._local(tensor, spot)
        for node in self._rewriter.nodes_in([entry]):
            if node in self._made:
                self._copy(node, spot)

    def _add_updates(self, writes: Sequence[Write], spot: Spot | None = None) -> None:
        """One for each chip. All new values are at hand before any state changes."""
        operands: dict[int, list[tuple[Write, Tensor]]] = defaultdict(list)
        for write in writes:
            chip = self._rewriter.tensors[write.state].place.chip
            operands[chip].append((write, self._local(write.value, spot or Spot(chip))))
        for chip, own in operands.items():
            states = [self._rewriter.tensors[write.state] for write, _ in own]
            with self._graph.within(Context("update/", "update", placing=Placing(chip))):
                results = Update().apply(*states, *(value for _, value in own))
            self._rewriter.tensors.update(zip((write.result for write, _ in own), results))

    def _outputs(self, names: Iterable[str], spot: Spot | None = None) -> dict[str, Tensor]:
        tensors = {name: self._old.outputs[name] for name in names}
        return {
            name: self._local(x, spot or Spot(self._locations[x].chip))
            for name, x in tensors.items()
        }

    def _local(self, wanted: Tensor, spot: Spot) -> Tensor:
        """The tensor itself if it has to travel, and else a copy or a view that is made here."""
        waiting = [wanted]
        while waiting:
            tensor = waiting.pop()
            if self._found(tensor, spot) is not None:
                continue
            if tensor.producer is None:
                name = self._rewriter.name_of_copy(tensor, spot.chip)
                held = self._graph.hold(name, tensor.spec, self._old.constants.held[tensor])
                held.place = Place(spot.chip)
                self._note(tensor, Spot(spot.chip), held)
            elif missing := [x for x in tensor.producer.inputs if self._found(x, spot) is None]:
                waiting += [tensor, *missing]
            else:
                self._copy(tensor.producer, spot)
        found = self._found(wanted, spot)
        assert found is not None
        return found

    def _found(self, tensor: Tensor, spot: Spot) -> Tensor | None:
        for place in (spot, Spot(spot.chip)):
            if (tensor, place) in self._copies:
                return self._copies[tensor, place]
        first = self._rewriter.tensors.get(tensor)
        if tensor in self._old.constants:
            return first if first is not None and first.place.chip == spot.chip else None
        return None if self._locations.is_remade(tensor) else first

    def _copy(self, node: Node, spot: Spot) -> None:
        inputs = [self._operand(each, spot) for each in node.inputs]
        names = [self._rewriter.name_of_copy(each, spot.chip) for each in node.outputs]
        made = self._graph.add_copy(node, inputs, node.context.with_placing(chip=spot.chip), names)
        for old, new in zip(node.outputs, made.outputs):
            self._note(old, spot, new)

    def _operand(self, tensor: Tensor, spot: Spot) -> Tensor:
        """One whose values count has been made local. Of any other, any copy will do."""
        if (found := self._found(tensor, spot)) is not None:
            return found
        if tensor in self._rewriter.tensors:
            return self._rewriter.tensors[tensor]
        if tensor not in self._locations.sources:
            raise RunsBackward(
                f"the placement runs backward: an op on chip {spot.chip} takes the layout of"
                f" {tensor.name!r}, which a later stage of the pipeline makes"
            )
        return self._local(tensor, spot)

    def _note(self, old: Tensor, spot: Spot, new: Tensor) -> None:
        self._copies[old, spot] = new
        self._rewriter.tensors.setdefault(old, new)
        if old in self._old.pinned:
            self._graph.pinned[new] = self._old.pinned[old]
