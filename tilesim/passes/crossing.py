"""Add what takes tensors from chip to chip, and put a pipeline's nodes in the order of its stages.

Afterwards each node takes only tensors of its own chip and stage, and `graph.places` says where
each tensor is. The exceptions are a Receive, the reading of a ring buffer, and the tensors that are
there before the micro-batches begin.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tilesim.base.errors import Error
from tilesim.graph.context import Context, Loop, Place, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.ops.links import Receive, Send
from tilesim.ops.loops.entries import Carry, PutEntry, TakeEntry
from tilesim.ops.loops.updates import Update
from tilesim.ops.operands import as_tensor
from tilesim.passes.rewriter import Rewriter, Rewritten
from tilesim.passes.routes import Routes, is_remade


def cross(graph: Graph, planner: Planner) -> Rewritten:
    return _Crosser(Schedule(graph, planner), planner).rewritten()


class _Crosser:
    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self._schedule, self._planner, self._routes = schedule, planner, Routes(schedule, planner)
        self._old, self._rewriter = schedule.graph, Rewriter(schedule.graph)
        self._graph = self._rewriter.graph
        self._graph.micro_batch = self._old.micro_batch
        self._stages = [Place(chip, stage) for stage, chip in enumerate(self._routes.stage_chips)]
        self._graph.stage_chips = tuple(self._routes.stage_chips)
        self._at: dict[tuple[Tensor, Place], Tensor] = {}
        self._rings: dict[tuple[Tensor, Place], Tensor] = {}  # by the place that reads them
        self._counters: dict[Place, Tensor] = {}  # of a stage's micro-batches
        # By sender and receiver: the tensors that are ready to go.
        self._outgoing: dict[tuple[Place, Place], list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def rewritten(self) -> Rewritten:
        old, routes = self._old, self._routes
        sources = [each for each in self._schedule.tensors if each.producer is None]
        for tensor in sources:
            with self._making(routes.home(tensor)):
                self._rewriter.keep(tensor)
            self._at[tensor, routes.home(tensor)] = self._rewriter.tensors[tensor]
        self._dispatch(each for each in sources if routes.home(each).stage is None)
        nodes = [each for each in self._schedule.nodes if not routes.is_on_demand(each)]
        looped = [i for i, node in enumerate(nodes) if old.micro_batch in node.context.loops]
        if self._stages:
            first, end = (looped[0], looped[-1] + 1) if looped else (0, 0)
            self._add_in_turn(nodes[:first], outputs=())
            self._add_pipeline(nodes[first:end], sources)
            self._add_in_turn(nodes[end:], outputs=())
        else:
            self._add_in_turn(nodes, old.outputs.values())
        result = self._rewriter.finish()
        for name, tensor in old.outputs.items():
            result.graph.outputs[name] = self._found(tensor, routes.output_place(tensor))
            result.graph.output_places[name] = routes.output_place(tensor)
        return result

    def _add_in_turn(self, nodes: Sequence[Node], outputs: Iterable[Tensor]) -> None:
        self._add_work([each for each in nodes if not each.op.writes_inputs])
        for tensor in outputs:
            self._bring(tensor, self._routes.output_place(tensor))
        pairs = [pair for node in nodes for pair in _updated(node)]
        places = list(dict.fromkeys(self._routes.update_place(state) for state, _, _ in pairs))
        # All new values set out before any state changes, as one may be another state.
        for state, value, _ in pairs:
            self._bring(value, self._routes.update_place(state))
        for place in places:
            self._add_update(pairs, place)
        self._dispatch(result for _, _, result in pairs)

    def _add_pipeline(self, nodes: Sequence[Node], sources: Sequence[Tensor]) -> None:
        routes, work = self._routes, defaultdict(list)
        self._receive_all()
        for (_, place), onward in routes.onward.items():
            for reader in onward:
                if reader.chip == place.chip:
                    self._add_counter(place)
                    self._add_counter(reader)
        pairs = [pair for node in nodes for pair in _updated(node)]
        for node in nodes:
            if not node.op.writes_inputs:
                work[routes.home(node.outputs[0])].append(node)
        for before, place in zip([None, *self._stages], self._stages):
            if before is not None:
                self._receive(before, place)
            self._dispatch(each for each in sources if routes.home(each) == place)
            self._add_work(work[place])
            for tensor in self._old.outputs.values():
                if routes.output_place(tensor) == place:
                    self._bring(tensor, place)
            # What only passes through comes out of its ring now, and so sets out.
            for tensor, reader in list(self._rings):
                if reader == place:
                    self._bring(tensor, place)
            self._add_update(pairs, place)
        self._dispatch(result for _, _, result in pairs)

    def _add_work(self, nodes: Sequence[Node]) -> None:
        """Nothing is put inside a loop, or between the parts of one op."""
        for _, run in itertools.groupby(nodes, self._unit_of):
            unit = list(run)
            own = {output for node in unit for output in node.outputs}
            if self._stages and self._is_outside_loop(unit[0]) and not self._is_sent_on(own):
                self._receive_all()
            for node in unit:
                if node in self._schedule.executed:
                    for tensor, place in self._routes.needs(node, self._planner):
                        if tensor not in own:
                            self._bring(tensor, place)
            for node in unit:
                self._copy(node, self._routes.home(node.outputs[0]), node.context)
            self._dispatch(output for node in unit for output in node.outputs)

    def _is_outside_loop(self, node: Node) -> bool:
        return self._old.micro_batch not in node.context.loops

    def _unit_of(self, node: Node) -> Hashable:
        inner = [each for each in node.context.loops if each is not self._old.micro_batch]
        return inner[0] if inner else node.function or node

    def _copy(self, node: Node, place: Place, context: Context) -> None:
        inputs = [self._any(each, place, context) for each in node.inputs]
        names = [self._name(each, place) for each in node.outputs]
        with self._making(place), self._graph.within(context):
            made = self._graph.add_node(node.op, inputs, [x.spec for x in node.outputs], names)
        for old, new in zip(node.outputs, made.outputs):
            self._note(old, place, new)

    def _any(self, tensor: Tensor, place: Place, context: Context) -> Tensor:
        """A tensor whose values count has been brought here. Of any other, any copy will do."""
        if self._key(tensor, place) in self._at:
            return self._found(tensor, place)
        if tensor not in self._rewriter.tensors:
            node = tensor.producer
            assert node is not None
            if not self._routes.is_on_demand(node):
                raise Error(
                    f"the placement runs backward: an op on chip {place.chip} takes the layout of"
                    f" {tensor.name!r}, which a later stage of the pipeline makes"
                )
            self._copy(node, self._routes.home(tensor), replace(node.context, loops=context.loops))
        return self._rewriter.tensors[tensor]

    def _add_update(self, pairs: Sequence[tuple[Tensor, Tensor, Tensor]], place: Place) -> None:
        own = [each for each in pairs if self._routes.update_place(each[0]) == place]
        states = [self._found(state, place) for state, _, _ in own]
        values = [self._bring(value, place) for _, value, _ in own]
        with self._making(place, "update"):
            if place in self._counters:
                states.append(self._counters[place])
                values.append(self._counters[place] + 1)
            results = Update().apply(*states, *values) if states else ()
        for (_, _, old), new in zip(own, results):
            self._note(old, Place(place.chip), new)

    def _add_counter(self, place: Place) -> None:
        if place not in self._counters:
            with self._making(Place(place.chip)):
                self._counters[place] = Carry()(as_tensor(self._graph, "pipeline", np.int32(0)))

    def _dispatch(self, tensors: Iterable[Tensor], here: Place | None = None) -> None:
        """Put tensors that are new at a place into their rings and outgoing buffers."""
        for tensor in tensors:
            place = here or self._routes.home(tensor)
            for onward in self._routes.onward.get((tensor, place), ()):
                value = self._at[tensor, place]
                if onward.stage is None or place.stage is None:
                    self._outgoing[Place(place.chip), onward].append((tensor, value))
                elif onward.chip == place.chip:
                    with self._making(place, part_of=Written("stash", tensor.name)):
                        depth = onward.stage - place.stage + 1
                        ring = PutEntry(depth)(value, self._counters[place])
                    self._rings[tensor, onward] = self._named(ring, f"{tensor.name} ring buffer")
                else:
                    self._outgoing[place, onward].append((tensor, self._sent(tensor, value, place)))

    def _sent(self, tensor: Tensor, value: Tensor, place: Place) -> Tensor:
        with self._making(place, "links", Written("link", tensor.name)):
            sent = Send(waits=place.stage is not None)(value)
        return self._named(sent, f"{tensor.name} leaving chip {place.chip}")

    def _is_sent_on(self, tensors: Iterable[Tensor]) -> bool:
        return any(self._routes.onward.get((each, self._routes.home(each))) for each in tensors)

    def _receive_all(self) -> None:
        """Round a pipeline, links come early, so that the chips can then work at once."""
        for sender, receiver in list(self._outgoing):
            if sender.stage is None:
                self._receive(sender, receiver)

    def _receive(self, sender: Place, receiver: Place) -> None:
        """Everything that is ready goes in one transfer."""
        parcels = self._outgoing.pop((sender, receiver), [])
        if sender.stage is None:
            parcels = [(tensor, self._sent(tensor, value, sender)) for tensor, value in parcels]
        for tensor, sent in parcels:
            with self._making(receiver, "links", Written("link", tensor.name)):
                received = Receive(sender.chip, receiver.chip)(sent)
            self._note(tensor, receiver, self._graph.rename(received, self._name(tensor, receiver)))
        self._dispatch((tensor for tensor, _ in parcels), receiver)

    def _bring(self, wanted: Tensor, place: Place) -> Tensor:
        waiting = [wanted]
        while waiting:
            tensor = waiting.pop()
            if self._key(tensor, place) in self._at:
                continue
            if tensor in self._old.constants:
                self._hold_again(tensor, place.chip)
            elif (node := tensor.producer) and is_remade(tensor, self._routes.locations):
                if missing := [x for x in node.inputs if self._key(x, place) not in self._at]:
                    waiting += [tensor, *missing]
                else:
                    self._copy(node, place, replace(node.context, loops=self._loops(place)))
            elif (tensor, place) in self._rings:
                self._restore(tensor, place)
            else:
                self._receive(Place(self._routes.home(tensor).chip), Place(place.chip))
                assert self._key(tensor, place) in self._at, f"{tensor.name!r} has no route"
        return self._found(wanted, place)

    def _hold_again(self, constant: Tensor, chip: int) -> None:
        with self._making(Place(chip)):
            values = self._old.constants.held[constant]
            made = self._graph.hold(self._name(constant, Place(chip)), constant.spec, values)
        self._note(constant, Place(chip), made)

    def _restore(self, tensor: Tensor, place: Place) -> None:
        with self._making(place, part_of=Written("restore", tensor.name)):
            entry = TakeEntry()(self._rings[tensor, place], self._counters[place])
        self._note(tensor, place, self._named(entry, f"{tensor.name} restored"))
        self._dispatch([tensor], place)

    def _key(self, tensor: Tensor, place: Place) -> tuple[Tensor, Place]:
        """A chip's stages see what was there before them, and leave what they made for after."""
        home = self._routes.home(tensor)
        if place.stage is None and place.chip == home.chip and (tensor, home) in self._at:
            return tensor, home
        on_chip = tensor, Place(place.chip)
        return on_chip if on_chip in self._at else (tensor, place)

    def _found(self, tensor: Tensor, place: Place) -> Tensor:
        return self._at[self._key(tensor, place)]

    def _note(self, old: Tensor, place: Place, new: Tensor) -> None:
        self._at[old, place] = new
        self._rewriter.tensors.setdefault(old, new)
        is_free = new.producer is None or new.producer.op.free_outputs
        if old in self._old.pinned and is_free:
            self._graph.pinned[new] = self._old.pinned[old]

    def _name(self, tensor: Tensor, place: Place) -> str:
        if tensor not in self._rewriter.tensors:
            return tensor.name
        return self._graph.unused_name(f"{tensor.name} on chip {place.chip}")

    def _named(self, tensor: Tensor, name: str) -> Tensor:
        return self._graph.rename(tensor, self._graph.unused_name(name))

    def _loops(self, place: Place) -> tuple[Loop, ...]:
        loop = self._old.micro_batch
        return () if loop is None or place.stage is None else (loop,)

    @contextmanager
    def _making(
        self, place: Place, scope: str = "pipeline", part_of: Written | None = None
    ) -> Iterator[None]:
        """The tensors that are made inside are at this place."""
        graph, first = self._graph, len(self._graph.tensors)
        context = Context(f"{scope}/", scope, part_of=part_of, loops=self._loops(place))
        with graph.within(context):
            yield
        graph.places.update(dict.fromkeys(graph.tensors[first:], place))


def _updated(node: Node) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each state that the node updates, its new value, and the tensor that is the state after."""
    if not node.op.writes_inputs:
        return []
    return list(zip(node.inputs, node.inputs[len(node.outputs) :], node.outputs))
