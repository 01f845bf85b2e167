"""Where each tensor is made, and the way that it takes to wherever else it is needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tilesim.base.errors import Error
from tilesim.graph.context import Place
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule, is_alias
from tilesim.passes.locate_ops import Location, Locations


def is_remade(tensor: Tensor, locations: Locations) -> bool:
    """Whether a view is made again where it is needed, so that only what it shows travels."""
    node = tensor.producer
    if node is None or not is_alias(node):
        return False
    return tensor in locations.sources or sum(each.size for each in node.inputs) <= tensor.size


class Routes:
    """`onward` has, for a tensor at a place, the places that it goes to next.

    Chips that take turns have one place each. A pipeline has a stage for each chip that is used,
    and for training another for each of them but the last, on the way back.
    """

    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self._graph, self.locations = schedule.graph, Locations(schedule.graph)
        looped = [each for each in schedule.nodes if self._is_looped(each)]
        firm = [x for node in looped for x in node.outputs if x not in self.locations.loose]
        self._used = sorted({self.locations[each].chip for each in firm}) or [0]
        self.stage_chips = [] if self._graph.micro_batch is None else list(self._used)
        if any(self.locations[each].backward for each in firm):
            self.stage_chips += self._used[-2::-1]
        self._changing = {
            state
            for node in looped
            if node.op.writes_inputs
            for state in node.inputs[: len(node.outputs)]
        }
        self.onward: dict[tuple[Tensor, Place], list[Place]] = defaultdict(list)
        self._reached: set[tuple[Tensor, Place]] = set()
        for node in schedule.nodes:
            if node in schedule.executed and not self.is_on_demand(node):
                for tensor, place in self.needs(node, planner):
                    self._route(tensor, place, node)
        for tensor in schedule.outputs.values():
            self._route(tensor, self.output_place(tensor), tensor.producer)

    def is_on_demand(self, node: Node) -> bool:
        """A view of inputs, constants or states is made only where it is needed."""
        return node.outputs[0] in self.locations.sources

    def home(self, tensor: Tensor) -> Place:
        """A place with no stage serves every stage on its chip."""
        node, location = tensor.producer, self.locations[tensor]
        if node is None:
            changes = tensor in self._changing or tensor.name in self._graph.inputs
            return self._stage_of(location) if changes else Place(location.chip)
        if self._is_looped(node) and not node.op.writes_inputs:
            return self._stage_of(location)
        return Place(location.chip)

    def output_place(self, tensor: Tensor) -> Place:
        return self._stage_of(self.locations[tensor])

    def update_place(self, state: Tensor) -> Place:
        if state in self._changing:
            return self._stage_of(self.locations[state])
        return self.home(state)

    def needs(self, node: Node, planner: Planner) -> Iterator[tuple[Tensor, Place]]:
        """The inputs whose values it reads, and where."""
        if node.op.writes_inputs:
            states, values = node.inputs[: len(node.outputs)], node.inputs[len(node.outputs) :]
            yield from zip(values, map(self.update_place, states))
            return
        for tensor, role in zip(node.inputs, planner.roles(node)):
            if role.reads:
                yield tensor, self.home(node.outputs[0])

    def _is_looped(self, node: Node) -> bool:
        return self._graph.micro_batch in node.context.loops

    def _stage_of(self, location: Location) -> Place:
        if not self.stage_chips:
            return Place(location.chip)
        stage = self._used.index(location.chip) if location.chip in self._used else 0
        if location.backward:
            stage = len(self.stage_chips) - 1 - stage
        return Place(self.stage_chips[stage], stage)

    def _route(self, needed: Tensor, wanted: Place, taker: Node | None) -> None:
        waiting = [(needed, wanted)]
        while waiting:
            tensor, place = key = waiting.pop()
            if key in self._reached or tensor in self._graph.constants:
                continue
            self._reached.add(key)
            home = self.home(tensor)
            if is_remade(tensor, self.locations):
                assert tensor.producer is not None
                waiting += [(each, place) for each in tensor.producer.inputs]
            elif home.stage is None or place.stage is None:
                if home.chip != place.chip and Place(place.chip) not in self.onward[tensor, home]:
                    self.onward[tensor, home].append(Place(place.chip))
            elif home.stage > place.stage:
                raise _backward_flow(needed, home, taker, place)
            elif home != place:
                # It waits on this chip if it has been here before, and else comes over the link.
                earlier = self.stage_chips.index(place.chip)
                stage = earlier if home.stage <= earlier < place.stage else place.stage - 1
                before = Place(self.stage_chips[stage], stage)
                self.onward[tensor, before].append(place)
                waiting.append((tensor, before))


def _backward_flow(tensor: Tensor, home: Place, taker: Node | None, place: Place) -> Error:
    assert taker is not None
    who = taker.label
    if taker.op.writes_inputs:
        values = taker.inputs[len(taker.outputs) :]
        names = [repr(state.name) for state, new in zip(taker.inputs, values) if new is tensor]
        who = f"the update of state {', '.join(names)}, which is read"
    return Error(
        f"the placement runs backward: {who} on chip {place.chip} (stage {place.stage}) takes"
        f" {tensor.name!r} from chip {home.chip} (stage {home.stage}). With micro-batches the"
        " chips form a pipeline, in which data only moves on to later stages; place the ops in"
        " the order of their chips, or leave micro_batches out"
    )
