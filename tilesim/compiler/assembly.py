"""Join a placement's fragments into one program."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tilesim.base.constants import Values
from tilesim.graph import blocks
from tilesim.graph.context import Written
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.builder import variable_bytes
from tilesim.lowering.drop_homes import without_unread_homes
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.overwrite_inputs import overwrite_dead_inputs
from tilesim.lowering.planner import Home, Placed
from tilesim.lowering.update_in_place import without_idle_copies, write_in_place
from tilesim.program import tree
from tilesim.program.actions import Copy, Link, Preload, Stream
from tilesim.program.allocator import allocate
from tilesim.program.calls import share_code
from tilesim.program.program import Draft, Program, Purpose, Step
from tilesim.program.variables import Kind, Value, Variable
from tilesim.strategies.placement import Placement, source_home
from tilesim.strategies.run_order import run_order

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
    return assemble_together([placement], {})[0]


def assemble_together(
    placements: Sequence[Placement], keys: Mapping[Tensor, Hashable]
) -> list[Assembly]:
    """Constants and states with equal keys are one variable."""
    variables: Sequence[Variable] = []
    shared = dict[Hashable, int]()
    written = []
    for placement in placements:
        writer = _Writer(placement, list(variables), keys, shared)
        draft = writer.draft()
        if placement.planner.inplace:
            draft, notes = _in_place(draft, writer)
        else:
            notes = dict.fromkeys(
                writer.may_overwrite, "It is out of place, because inplace=False."
            )
        draft = share_code(draft)
        if homeless := {x.name for x in placement.schedule.free if placement.may_lose_home(x)}:
            draft = without_unread_homes(draft, homeless)
        variables = draft.variables
        written.append((draft, writer, notes))
    programs = allocate([replace(draft, variables=variables) for draft, _, _ in written])
    return [
        Assembly(program, writer.purposes, notes, writer.state_streams)
        for program, (_, writer, notes) in zip(programs, written)
    ]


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

    def __init__(
        self,
        placement: Placement,
        variables: list[Variable],
        keys: Mapping[Tensor, Hashable],
        shared: dict[Hashable, int],
    ) -> None:
        self._placement, self._target = placement, placement.planner.target
        self._io_tiles = placement.planner.options.io_tiles
        self._variables, self._keys, self._shared = variables, keys, shared
        self._number: dict[Home, int] = {}
        self._constants: list[tuple[Step, Values]] = []
        self._preloads: list[tuple[Preload, Step]] = []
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
        body = self._body(run_order(self._placement))
        return Draft(
            self._target,
            self._variables,
            body,
            self._constants,
            self._preloads,
            self._io_tiles,
            self._placement.planner.options.members,
            schedule.graph.spread.remote,
        )

    def _body(self, entries: Iterable[blocks.Entry]) -> tree.Sequence[Step]:
        return tree.Sequence(tuple(part for entry in entries for part in self._parts(entry)))

    def _parts(self, entry: blocks.Entry) -> Iterator[Part]:
        match entry:
            case blocks.Stream(kind, name):
                yield from self._stream_parts(kind, name)
            case blocks.Pipeline(count) if len(entry.body) > 1:
                bodies = tuple(self._body([each]) for each in entry.body)
                yield tree.Pipeline(count, tuple(stage.chip for stage in entry.stages), bodies)
            case blocks.Loop(count):
                if (body := self._body(entry.body)).parts:
                    yield tree.Repeat(count, body)
            case blocks.Transfer():
                yield from _with_one_sync(self._body(entry.body).parts)
            case blocks.Block():
                yield from self._body(entry.body).parts
            case Node() if entry in self._placement.schedule.executed:
                for tensor in entry.inputs:
                    yield from self._copies(tensor)
                yield from self._node_parts(entry)

    def _add_source(self, tensor: Tensor) -> None:
        schedule, placed = self._placement.schedule, self._placement.streamed[tensor]
        values = schedule.graph.constants.held.get(tensor, schedule.graph.states.get(tensor))
        if values is not None and tensor not in schedule.read:
            return
        site = self._placement.planner.site_for()
        sizes = site.once(variable_bytes, placed.layout, tensor.dtype.itemsize)
        kind: Kind = "temporary" if values is None else "always_live"
        chip = self._placement.chip_of(tensor)
        home, key = source_home(tensor), self._keys.get(tensor, tensor)
        is_new = key not in self._shared
        if is_new:
            self._declare(home, Variable(tensor.name, sizes, kind, chip))
        self._number[home] = self._shared.setdefault(key, len(self._variables) - 1)
        if values is None:
            return
        loading = self._stream("constant", tensor.name, tensor, placed)
        if is_new:
            self._constants.append((loading, values))
        if tensor in schedule.graph.states:
            reading = self._stream("output", tensor.name, tensor, placed)
            self.state_streams[tensor.name] = reading, loading

    def _stream_parts(self, kind: Literal["input", "output"], name: str) -> Iterator[Part]:
        placement, schedule = self._placement, self._placement.schedule
        tensor = (schedule.inputs if kind == "input" else schedule.outputs)[name]
        if kind == "output":
            yield from self._copies(tensor)
        placed = (placement.streamed if kind == "input" else placement.placed)[tensor]
        self._steps += 1
        yield self._stream(kind, name, tensor, placed)
        if any(node.is_in_loop for node, _ in schedule.consumers[tensor]):
            yield from self._copies(tensor)  # once, and not at each iteration

    def _copies(self, tensor: Tensor) -> Iterator[Part]:
        for node in self._placement.added_nodes(tensor):
            if self._placement.runs(node) and node not in self.purposes:
                yield from self._node_parts(node)

    def _node_parts(self, node: Node) -> Iterable[Part]:
        fragment, homes = self._placement.lowered[node]
        chip = self._placement.chip_of(node)
        for slot in range(fragment.borrowed, len(homes)):
            own, name = fragment.variable(slot), variable_name(node, fragment, slot)
            self._declare(homes[slot], Variable(name, own.bytes, own.kind, chip))
        bound = [self._number.get(home, UNREAD) for home in homes]
        self.purposes[node] = purpose = _purpose(node, self._placement.function_of(node), chip)
        if node.writes:
            self.updates += range(self._steps, self._steps + len(fragment.actions))
        if fragment.overwritable:
            self.may_overwrite[node] = self._steps + fragment.overwriting_step, fragment
        self._steps += len(fragment.actions)
        for preload in fragment.preloads:
            self._preloads.append((preload, Step(Copy((), None, self._target), bound, purpose)))
        return tree.mapped(fragment.body, lambda each: Step(each, bound, purpose)).parts

    def _declare(self, home: Home, variable: Variable) -> None:
        self._number[home] = len(self._variables)
        self._variables.append(variable)

    def _stream(
        self, op: Literal["input", "constant", "output"], name: str, tensor: Tensor, placed: Placed
    ) -> Step:
        value = Value(placed.layout, tensor.dtype, tuple(range(len(placed.homes))), 0)
        kind: Literal["stream_in", "stream_out"] = "stream_out" if op == "output" else "stream_in"
        action = Stream(kind, name, value, self._target, self._io_tiles)
        bound = [self._number[home] for home in placed.homes]
        chip = self._placement.chip_of(tensor)
        return Step(action, bound, Purpose(op, name, inputs=(tensor.name,), chip=chip))


def _with_one_sync(parts: Sequence[Part]) -> list[Part]:
    """Each tensor of a transfer has a step for its own time on the links. The largest syncs."""
    links = [(x, x.action) for x in parts if isinstance(x, Step) and isinstance(x.action, Link)]
    links.sort(key=lambda each: -each[1].cost.link_bytes)
    others = [x for x in parts if not isinstance(x, Step) or not isinstance(x.action, Link)]
    later = [replace(step, action=replace(link, syncs=False)) for step, link in links[1:]]
    return [*others, *(step for step, _ in links[:1]), *later]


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


def variable_name(node: Node, fragment: Fragment, slot: int) -> str:
    result, origin = node.outputs[0].name, fragment.copies.get(slot)
    if origin is not None:
        return f"{node.inputs[origin].name} copy for {result}"
    kind = fragment.variable(slot).name
    return f"{result} {kind}" if kind else result
