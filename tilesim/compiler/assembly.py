"""Join a placement's fragments into one program."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.compiler.overwriting import overwrite_dead_inputs
from tilesim.dtypes import Array
from tilesim.graph.graph import Node, Tensor
from tilesim.lowering.builder import Fragment
from tilesim.lowering.planner import Home, Placed
from tilesim.program.allocator import allocate
from tilesim.program.program import Copy, Preload, Program, Step, Stream, Value, Variable, aligned
from tilesim.strategies.placement import Placement


@dataclass(frozen=True)
class Assembly:
    program: Program
    steps_of: dict[Node | Tensor, range]
    in_place_notes: dict[Node | Tensor, str]


def assemble(placement: Placement) -> Assembly:
    schedule, target = placement.schedule, placement.planner.target
    variables: list[Variable] = []
    number: dict[Home, int] = {}
    steps: list[Step] = []
    constants: list[tuple[Step, Array]] = []
    preloads: list[tuple[Preload, Step]] = []
    steps_of: dict[Node | Tensor, range] = {}
    may_overwrite: dict[Node | Tensor, tuple[int, Fragment]] = {}

    def stream(tensor: Tensor, placed: Placed, op: str, name: str) -> Step:
        value = Value(placed.layout, tensor.dtype, tuple(range(len(placed.homes))), 0)
        action = Stream("stream_out" if op == "output" else "stream_in", name, value, target)
        return Step(action, [number[home] for home in placed.homes], op, name, (tensor.name,))

    def emit(owner: Node | Tensor, op: str, inputs: tuple[Tensor, ...], name: str) -> None:
        fragment, homes = placement.lowered[owner]
        for home, variable in zip(homes[fragment.borrowed :], fragment.variables):
            number[home] = len(variables)
            variables.append(
                Variable(_name(fragment, home[1], name, inputs), variable.bytes, variable.kind)
            )
        bound = [number.get(home, -1) for home in homes]  # -1: an input that is not read
        names, shapes = tuple(x.name for x in inputs), tuple(x.shape for x in inputs)
        steps_of[owner] = range(len(steps), len(steps) + len(fragment.actions))
        steps.extend(Step(action, bound, op, name, names, shapes) for action in fragment.actions)
        loading = Step(Copy((), None, target), bound.copy(), op, name)
        preloads.extend((preload, loading) for preload in fragment.preloads)
        if fragment.overwritable:
            may_overwrite[owner] = len(steps) - 1, fragment

    def emit_remaps(tensors: tuple[Tensor, ...]) -> None:
        for tensor in tensors:
            if tensor in placement.lowered and tensor in schedule.read:
                emit(tensor, "remap", (tensor,), f"{tensor.name} remapped")

    sources = tuple(tensor for tensor in schedule.tensors if tensor.producer is None)
    for tensor in sources:
        values, placed = schedule.graph.constants.get(tensor), placement.made[tensor]
        if values is None or tensor in schedule.read:
            number[placed.homes[0]] = len(variables)
            sizes = aligned(placed.layout.tile_elements * tensor.dtype.itemsize)
            variables.append(
                Variable(tensor.name, sizes, "temporary" if values is None else "always_live")
            )
            if values is None:
                steps.append(stream(tensor, placed, "input", tensor.name))
            else:
                constants.append((stream(tensor, placed, "constant", tensor.name), values))
    for tensor in schedule.tensors:
        node = tensor.producer
        if node is not None and node in schedule.executed and tensor is node.outputs[0]:
            emit_remaps(tuple(x for x in dict.fromkeys(node.inputs) if x not in steps_of))
            emit(node, node.op.name, node.inputs, tensor.name)
    for name, tensor in schedule.outputs.items():
        emit_remaps((tensor,) * (tensor not in steps_of))
        steps.append(stream(tensor, placement.placed[tensor], "output", name))

    notes = overwrite_dead_inputs(variables, steps, may_overwrite, placement.planner.inplace)
    return Assembly(allocate(target, variables, steps, constants, preloads), steps_of, notes)


def _name(fragment: Fragment, own: int, result: str, inputs: tuple[Tensor, ...]) -> str:
    kind = fragment.variables[own].name
    origin = fragment.copies.get(fragment.borrowed + own)
    if origin is not None:
        return f"{inputs[origin].name} copy for {result}"
    return f"{result} {kind}" if kind else result
