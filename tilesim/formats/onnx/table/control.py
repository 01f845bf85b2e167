"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import BOOL, Array
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Operand, Stored
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.graph_builder import Bound, Building, Listed, single
from tilesim.formats.onnx.graph_writer import write_graph
from tilesim.formats.onnx.loop_counters import Endless, counted
from tilesim.formats.onnx.node import Names, OnnxNode
from tilesim.formats.onnx.node_order import captured
from tilesim.formats.onnx.refusals import Refused
from tilesim.formats.onnx.writer import Writer, declared
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.ops.loops.scans import MOST_ITERATIONS, Scan
from tilesim.ops.parameters import StandsFor

MOST_UNROLLED = 1024
# A body sees the values of smaller constants around it, such as shapes. Larger ones are shared.
SEEN_ELEMENTS = 64


def bound_names(node: OnnxNode, body: onnx.GraphProto, arguments: Sequence[Bound]) -> Names:
    """A subgraph's inputs, and what it takes from around it."""
    if len(body.input) != len(arguments):
        raise Error(f"its subgraph has {len(body.input)} inputs, and is given {len(arguments)}")
    around = {name: node.around.names[name] for name in captured(body)}
    return around | {each.name: x for each, x in zip(body.input, arguments)}


@converts("If")
def _if(node: OnnxNode) -> list[Bound]:
    then, otherwise = (node.attribute(f"{name}_branch", "GRAPH") for name in ("then", "else"))
    branch = then if node.known(0, "condition").item() else otherwise
    return node.around.inline(branch, bound_names(node, branch, []))


class _Body:
    """The graph of one step of a loop, with its inputs in the order that `Scan` wants."""

    def __init__(self, node: OnnxNode, carried: list[Tensor], sequences: list[Tensor]) -> None:
        self._node, self._operands = node, [*carried, *sequences]
        self._counts = len(carried), len(sequences)
        self.building = node.around.building.another()
        specs = [x.spec for x in carried] + [Spec(x.shape[1:], x.dtype) for x in sequences]
        self.arguments = [self._input(spec) for spec in specs]

    def _input(self, spec: Spec) -> Tensor:
        return self.building.graph.input(self.building.graph.fresh_name("argument"), *spec)

    def convert(self, body: onnx.GraphProto, arguments: Sequence[Operand]) -> list[Operand]:
        given, outer = dict(bound_names(self._node, body, arguments)), self._node.around.building
        for name in captured(body):
            if (value := given[name]) is None:
                continue
            x = single(value, f"{name!r}, which its body takes,")
            is_plain = isinstance(x, Stored) and x.stands_for is None and x.recipe is None
            is_seen = x.spec.size <= SEEN_ELEMENTS and (is_plain or not outer.may_be_trained(x))
            if is_seen and (values := outer.values(x)) is not None:
                seen = Stored(self.building.graph.fresh_name(name), x.spec, values)
                origins = [StandsFor(x.name)] if outer.may_be_trained(x) else []
                given[name] = self.building.with_origins(seen, origins)
            else:
                self._operands.append(outer.tensor(x))
                given[name] = self._input(self._operands[-1].spec)
        results = self._node.around.inline(body, given, self.building)
        return [single(x, "a result of its body") for x in results]

    def first_values(self) -> dict[Tensor, Array]:
        """Of the body's inputs, where they are known while loading and are no weights."""
        outer, inputs = self._node.around.building, self.building.graph.inputs.values()
        return {
            argument: array
            for argument, x in zip(inputs, self._operands)
            if not outer.may_be_trained(x) and (array := outer.array(x)) is not None
        }

    def repeated(self, results: Sequence[Operand], length: int) -> list[Tensor]:
        for number, result in enumerate(results):
            self.building.graph.output(f"result{number}", self.building.tensor(result))
        graph, outer = self.building.finished(), self._node.graph.context.scope
        if graph.states:
            raise Error("random ops, such as a Dropout that trains, are not supported in a scan")
        for each in graph.nodes:  # the loop's own scope is put in front of these
            scope = each.context.scope.removeprefix(outer).lstrip("/")
            each.context = replace(each.context, scope=scope)
        limits.integer(length, "the loop's length", 0, MOST_ITERATIONS)
        return list(Scan(graph, length, *self._counts).apply(*self._operands))


@converts("Scan")
def _scan(node: OnnxNode) -> list[Tensor]:
    operands, proto = node.variadic(), node.attribute("body", "GRAPH")
    count = limits.integer(node.integer("num_scan_inputs"), "num_scan_inputs", 1, len(operands))
    carried, sequences = operands[:-count], []
    for x, (axis, backward) in zip(operands[-count:], _scan_order(node, "input", count)):
        axis = limits.checked_axis(axis, x.ndim, "scan_input_axes")
        x = ops.transpose(x, [axis, *(other for other in range(x.ndim) if other != axis)])
        sequences.append(x[::-1] if backward else x)
    if len(lengths := {x.shape[0] for x in sequences}) > 1:
        raise Error(f"its sequences must have one length, found {sorted(lengths)}")
    body = _Body(node, carried, sequences)
    results = body.repeated(body.convert(proto, body.arguments), lengths.pop())
    last, stacked = results[: len(carried)], results[len(carried) :]
    for x, (axis, backward) in zip(stacked, _scan_order(node, "output", len(stacked))):
        perm = list(range(1, x.ndim))
        perm.insert(limits.checked_axis(axis, x.ndim, "scan_output_axes"), 0)
        last.append(ops.transpose(x[::-1] if backward else x, perm))
    return last


def _scan_order(node: OnnxNode, side: str, count: int) -> list[tuple[int, int]]:
    axes, directions = (node.ints(f"scan_{side}_{x}", [0] * count) for x in ("axes", "directions"))
    if not len(axes) == len(directions) == count:
        raise Error(f"scan_{side}_axes and scan_{side}_directions need {count} entries each")
    return list(zip(axes, directions))


@converts("Loop")
def _loop(node: OnnxNode) -> Sequence[Bound]:
    """A Repeat if all steps are alike. It is unrolled if shapes depend on the step."""
    proto = node.attribute("body", "GRAPH")
    length = max(int(node.known(0, "trip count").item()), 0) if node.given(0) else None
    if node.given(1) and not node.known(1, "condition").item():
        length = 0
    carried = [node.value(position) for position in range(2, len(proto.input))]
    most = MOST_ITERATIONS if length is None else length
    if length is None and not node.given(1):
        raise Error("it has neither a trip count nor a condition, so it never ends")
    around = [node.around.names[name] for name in captured(proto)]
    operands = [x for x in (*carried, *around) if x is not None]
    knows = node.around.building.is_known
    is_constant = all(not isinstance(x, Listed) and knows(x) for x in operands)
    if is_constant and (length is None or 0 < length <= MOST_UNROLLED):
        return _unrolled(node, proto, carried, most)  # which is then folded
    try:
        return _repeated(node, proto, [single(x, "what it carries") for x in carried], most)
    except Endless:
        raise
    except (Error, Refused):
        if not most:
            raise
        return _unrolled(node, proto, carried, most)


def _goes_on(node: OnnxNode, building: Building, condition: Operand) -> bool:
    """A loop that is given no condition ignores its body's."""
    if not node.given(1):
        return True
    if (known := building.array(condition)) is None:
        raise Error(
            "its length is data-dependent: the body's condition is known only when the model runs."
            " A plan is fixed at compile time, so give the loop a constant trip count"
            + node.how_to_fix(condition)
        )
    return bool(known.item())


def _known(building: Building, name: str, value: Any) -> Stored:
    return Stored.of(building.graph.fresh_name(name), np.asarray(value))


def _repeated(
    node: OnnxNode, proto: onnx.GraphProto, carried: list[Operand], length: int
) -> list[Operand]:
    outer = node.around.building
    initial = [outer.tensor(x) for x in (_known(outer, "step", np.int64(0)), *carried)]
    body = _Body(node, initial, [])
    step, *others = body.arguments
    condition, *results = body.convert(proto, [step, _known(body.building, "on", True), *others])
    results = [step + 1, *results]
    last: dict[Tensor, Array] = {}
    if node.given(1) and not body.building.is_known(condition):
        following = dict(zip(body.arguments, map(body.building.tensor, results)))
        count = counted(body.building.tensor(condition), following, body.first_values(), length)
        if count is None:
            raise Error("its condition depends on more than its counters")
        length, last = count
    elif not _goes_on(node, body.building, condition):
        length = min(length, 1)
    made: list[Operand] = [*body.repeated(results, length)]
    for position, argument in enumerate(body.arguments):
        if argument in last:
            made[position] = Stored.of("", last[argument])
    return made[1:]


def _unrolled(
    node: OnnxNode, proto: onnx.GraphProto, carried: list[Bound], length: int
) -> list[Bound]:
    building, collected = node.around.building, []
    for step in range(length):
        if step == MOST_UNROLLED:
            raise Error(
                f"its steps differ, so it is unrolled; the limit is {MOST_UNROLLED:,} steps"
            )
        counters = _known(building, "step", np.int64(step)), _known(building, "on", True)
        condition, *results = node.around.inline(
            proto, bound_names(node, proto, [*counters, *carried])
        )
        carried, entries = results[: len(carried)], results[len(carried) :]
        tensors = [building.tensor(single(x, "what it collects")) for x in entries]
        collected.append([ops.expand_dims(x, 0) for x in tensors])
        if not _goes_on(node, building, single(condition, "its condition")):
            break
    return [*carried, *(ops.concat(entries) for entries in zip(*collected))]


@exports(Scan)
def _write_scan(w: Writer, op: Scan, node: Node, xs: list[str]) -> Entry:
    body, own = onnx.GraphProto(name=w.fresh("body")), op.carried + op.sequences
    arguments = list(op.body.inputs.values())
    names = dict(zip(arguments[own:], xs[own:]))  # a body sees the names around it
    names.update({x: w.fresh(x.name) for x in op.body.tensors if x not in names})
    body.input.extend(declared(names[x], x.spec) for x in arguments[:own])
    operands = xs[:own]
    if not op.sequences:  # ONNX takes the length from a sequence
        operands.append(w.filled(0, [op.length], BOOL))
        body.input.append(declared(w.fresh("step"), Spec((), BOOL)))
    with w.into(body):
        record = write_graph(w, op.body, names)
        for x in op.body.outputs.values():
            body.output.append(declared(w.node("Identity", names[x]), x.spec))
    w.node("Scan", *operands, body=body, num_scan_inputs=len(operands) - op.carried)
    counts = {"length": op.length, "carried": op.carried, "sequences": op.sequences}
    return "scan", {"body": record, **counts}


@restores("scan")
def _restore_scan(
    *xs: Tensor, body: Graph, length: int, carried: int, sequences: int
) -> tuple[Tensor, ...]:
    limits.integer(length, "the length", 0, MOST_ITERATIONS)
    limits.integer(carried, "the number of carried tensors", 0, len(xs))
    limits.integer(sequences, "the number of sequences", 0, len(xs) - carried)
    wanted = [x.spec for x in body.inputs.values()]
    for position in range(carried, carried + sequences):
        wanted[position] = Spec((length, *wanted[position].shape), wanted[position].dtype)
    if wanted != [x.spec for x in xs]:
        raise Error("its inputs are not those of its body")
    return Scan(body, length, carried, sequences).apply(*xs)
