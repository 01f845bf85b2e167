"""Join a placement's fragments into one program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tilesim.base.constants import Values
from tilesim.graph.context import Loop, Written
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.builder import variable_bytes
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.overwrite_inputs import overwrite_dead_inputs
from tilesim.lowering.planner import Home, Placed
from tilesim.lowering.update_in_place import without_idle_copies, write_in_place
from tilesim.ops.links import Receive
from tilesim.program import tree
from tilesim.program.actions import Copy, Link, Preload, Stream
from tilesim.program.allocator import allocate
from tilesim.program.calls import share_code
from tilesim.program.program import Draft, Program, Purpose, Step
from tilesim.program.variables import Kind, Value, Variable
from tilesim.strategies.placement import Placement, source_home

UNREAD = -1  # in the place of the variable of an input whose values are not read
Part = Step | tree.Block[Step]


@dataclass(frozen=True)
class Assembly:
    program: Program
    purposes: dict[Node, Purpose]  # each node's steps have this very object
    in_place_notes: dict[Node, str]
    state_streams: dict[str, tuple[Step, Step]]  # to read and to set each state, between runs

    def steps_of(self, node: Node) -> list[int]:
        return self._positions.get(id(self.purposes.get(node)), [])

    @cached_property
    def _positions(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, step in enumerate(self.program.steps):
            positions.setdefault(id(step.purpose), []).append(position)
        return positions


def assemble(placement: Placement) -> Assembly:
    writer = _Writer(placement)
    draft = writer.draft()
    if placement.planner.inplace:
        draft, notes = _in_place(draft, writer)
    else:
        notes = dict.fromkeys(writer.may_overwrite, "It is out of place, because inplace=False.")
    return Assembly(allocate(share_code(draft)), writer.purposes, notes, writer.state_streams)


def _in_place(draft: Draft, writer: _Writer) -> tuple[Draft, dict[Node, str]]:
    direct: set[int] = set()
    if writer.updates:
        draft, direct = write_in_place(draft, writer.updates, dict(writer.may_overwrite.values()))
    others = {node: each for node, each in writer.may_overwrite.items() if each[0] not in direct}
    draft, notes = overwrite_dead_inputs(draft, others)
    for node in writer.may_overwrite.keys() - others.keys():
        notes[node] = "It runs in place, over the state that it updates."
    return without_idle_copies(draft), notes


class _Writer:
    """Numbers the variables, and binds each fragment's slots to them."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._target = placement, placement.planner.target
        self._arriving = placement.arrivals()
        self._variables: list[Variable] = []
        self._number: dict[Home, int] = {}
        self._constants: list[tuple[Step, Values]] = []
        self._preloads: list[tuple[Preload, Step]] = []
        self._loops: list[Loop] = []  # those that are open
        self._bodies: list[list[Part]] = [[]]  # the program's, then each open loop's
        self._steps = 0
        self.purposes: dict[Node, Purpose] = {}
        self.may_overwrite: dict[Node, tuple[int, Fragment]] = {}
        self.updates: list[int] = []  # the positions of the steps that overwrite states
        self.state_streams: dict[str, tuple[Step, Step]] = {}

    def draft(self) -> Draft:
        schedule = self._placement.schedule
        for tensor in schedule.tensors:
            if tensor.producer is None:
                self._add_source(tensor)
        nodes, loop = schedule.nodes, schedule.graph.micro_batch
        if loop is None:
            self._add_pass(nodes, self._arriving.get(None, []), schedule.outputs, ())
        else:
            looped = [i for i, node in enumerate(nodes) if loop in node.context.loops]
            first, end = (looped[0], looped[-1] + 1) if looped else (0, 0)
            self._add_nodes(nodes[:first])
            if len(schedule.graph.stage_chips) > 1:
                self._add_pipeline(nodes[first:end], loop)
            else:
                self._add_pass(
                    nodes[first:end], schedule.inputs.values(), schedule.outputs, (loop,)
                )
            self._add_nodes(nodes[end:])
        self._enter_loops(())
        body = tree.Sequence(tuple(self._bodies[0]))
        return Draft(self._target, self._variables, body, self._constants, self._preloads)

    def _add_pass(
        self,
        nodes: Sequence[Node],
        inputs: Iterable[Tensor],
        outputs: Iterable[str],
        loops: tuple[Loop, ...],
    ) -> None:
        """Outputs show the states' old values, so they leave before the first update."""
        end = next((i for i, node in enumerate(nodes) if node.op.writes_inputs), len(nodes))
        self._enter_loops(loops)
        self._stream_in(list(inputs))
        self._add_nodes(nodes[:end])
        self._enter_loops(loops)
        for name in outputs:
            tensor = self._placement.schedule.outputs[name]
            self._add_copies(tensor)
            self._add_step(self._stream("output", name, tensor, self._placement.placed[tensor]))
        self._add_nodes(nodes[end:])

    def _add_pipeline(self, nodes: Sequence[Node], loop: Loop) -> None:
        graph, bodies = self._placement.schedule.graph, []
        work: dict[int | None, list[Node]] = defaultdict(list)
        links: dict[int | None, list[Node]] = defaultdict(list)
        for node in nodes:
            section = links if isinstance(node.op, Receive) else work
            section[graph.place_of(node.outputs[0]).stage].append(node)
        self._enter_loops((loop,))
        for stage in range(len(graph.stage_chips)):
            if stage:
                self._add_nodes(links[stage])
                bodies.append(self._taken_body())
            inputs = [each for each in graph.inputs.values() if graph.places[each].stage == stage]
            outputs = [name for name, place in graph.output_places.items() if place.stage == stage]
            self._add_pass(work[stage], inputs, outputs, (loop,))
            self._enter_loops((loop,))
            bodies.append(self._taken_body())
        del self._loops[-1], self._bodies[-1]
        self._bodies[-1].append(tree.Pipeline(loop.count, graph.stage_chips, tuple(bodies)))

    def _taken_body(self) -> tree.Sequence[Step]:
        parts, self._bodies[-1] = self._bodies[-1], []
        return tree.Sequence(tuple(parts))

    def _add_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self._arriving:
                self._enter_loops(())
                self._stream_in(self._arriving[node])
            if node in self._placement.schedule.executed:
                self._enter_loops(node.context.loops)
                for tensor in node.inputs:
                    self._add_copies(tensor)
                self._add_node(node)

    def _add_source(self, tensor: Tensor) -> None:
        schedule, placed = self._placement.schedule, self._placement.streamed[tensor]
        values = schedule.graph.constants.held.get(tensor, schedule.graph.states.get(tensor))
        if values is not None and tensor not in schedule.read:
            return
        site = self._placement.planner.site_for()
        sizes = site.once(variable_bytes, placed.layout, tensor.dtype.itemsize)
        kind: Kind = "temporary" if values is None else "always_live"
        chip = self._placement.chip_of(tensor)
        self._declare(source_home(tensor), Variable(tensor.name, sizes, kind, chip))
        if values is not None:
            self._constants.append((self._stream("constant", tensor.name, tensor, placed), values))
        if tensor in schedule.graph.states:
            reading = self._stream("output", tensor.name, tensor, placed)
            self.state_streams[tensor.name] = reading, self._constants[-1][0]

    def _stream_in(self, inputs: list[Tensor]) -> None:
        placement = self._placement
        for tensor in inputs:
            self._add_step(self._stream("input", tensor.name, tensor, placement.streamed[tensor]))
        for tensor in inputs:
            if any(node.context.loops for node, _ in placement.schedule.consumers[tensor]):
                self._add_copies(tensor)  # once, and not at each iteration

    def _add_copies(self, tensor: Tensor) -> None:
        for node in self._placement.added_nodes(tensor):
            if self._placement.runs(node) and node not in self.purposes:
                self._add_node(node)

    def _add_node(self, node: Node) -> None:
        fragment, homes = self._placement.lowered[node]
        chip = self._placement.chip_of(node)
        for slot in range(fragment.borrowed, len(homes)):
            own, name = fragment.variable(slot), _name(node, fragment, slot)
            self._declare(homes[slot], Variable(name, own.bytes, own.kind, chip))
        bound = [self._number.get(home, UNREAD) for home in homes]
        self.purposes[node] = purpose = _purpose(node, self._placement.function_of(node), chip)
        if isinstance(node.op, Receive) and fragment.actions:
            self._add_link(Step(fragment.actions[0], bound, purpose))
            return
        self._bodies[-1] += tree.mapped(
            fragment.body, lambda each: Step(each, bound, purpose)
        ).parts
        if node.op.writes_inputs:
            self.updates += range(self._steps, self._steps + len(fragment.actions))
        if fragment.overwritable:
            self.may_overwrite[node] = self._steps + fragment.overwriting_step, fragment
        self._steps += len(fragment.actions)
        for preload in fragment.preloads:
            self._preloads.append((preload, Step(Copy((), None, self._target), bound, purpose)))

    def _add_link(self, step: Step) -> None:
        """Tensors that cross one after another share a transfer, and so its sync."""
        last = self._bodies[-1][-1] if self._bodies[-1] else None
        if not isinstance(last, Step) or last.chips != step.chips:
            self._add_step(step)
            return
        assert isinstance(last.action, Link) and isinstance(step.action, Link)
        self._bodies[-1][-1] = Step(
            last.action.joined(step.action, len(last.variables)),
            [*last.variables, *step.variables],
            replace(last.purpose, inputs=(*last.purpose.inputs, *step.purpose.inputs)),
        )

    def _add_step(self, step: Step) -> None:
        self._bodies[-1].append(step)
        self._steps += 1

    def _enter_loops(self, loops: tuple[Loop, ...]) -> None:
        """Close the open loops that are not among these, and open the rest."""
        while tuple(self._loops) != loops[: len(self._loops)]:
            body = tree.Sequence(tuple(self._bodies.pop()))
            self._bodies[-1].append(tree.Repeat(self._loops.pop().count, body))
        for loop in loops[len(self._loops) :]:
            self._loops.append(loop)
            self._bodies.append([])

    def _declare(self, home: Home, variable: Variable) -> None:
        self._number[home] = len(self._variables)
        self._variables.append(variable)

    def _stream(
        self, op: Literal["input", "constant", "output"], name: str, tensor: Tensor, placed: Placed
    ) -> Step:
        value = Value(placed.layout, tensor.dtype, tuple(range(len(placed.homes))), 0)
        action = Stream("stream_out" if op == "output" else "stream_in", name, value, self._target)
        bound = [self._number[home] for home in placed.homes]
        chip = self._placement.chip_of(tensor)
        return Step(action, bound, Purpose(op, name, inputs=(tensor.name,), chip=chip))


def _purpose(node: Node, function: Written | None, chip: int) -> Purpose:
    return Purpose(
        *node.written,
        part="" if node.context.part_of is None else node.op.name,
        scope=node.context.scope,
        inputs=tuple(tensor.name for tensor in node.inputs),
        input_shapes=tuple(tensor.shape for tensor in node.inputs),
        function=function,
        chip=chip,
    )


def _name(node: Node, fragment: Fragment, slot: int) -> str:
    result, origin = node.outputs[0].name, fragment.copies.get(slot)
    if origin is not None:
        return f"{node.inputs[origin].name} copy for {result}"
    kind = fragment.variable(slot).name
    return f"{result} {kind}" if kind else result
