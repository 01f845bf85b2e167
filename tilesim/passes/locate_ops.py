"""Give each op a chip, where the user or the split has given one only to some.

A backward op goes with the forward op that it serves, and any other with its inputs. Inputs,
constants and states are loose: they go where they are first needed. So do their views, and what is
made from constants alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilesim.base.errors import Error
from tilesim.display.text import counted
from tilesim.graph.context import Placing
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.owners import Owners, is_alias
from tilesim.passes.rewriter import Rewriter, Rewritten


class Location(NamedTuple):
    chip: int = 0
    backward: bool = False

    @property
    def turn(self) -> tuple[bool, int]:
        """Data flows up the chips, and its gradient back down."""
        return self.backward, -self.chip if self.backward else self.chip


class Locations:
    """`chosen` has chips for ops that have none of their own."""

    def __init__(self, graph: Graph, chosen: Mapping[Node, int] = {}) -> None:
        self.loose = {tensor for tensor in graph.tensors if tensor.producer is None}
        self.sources = set(self.loose)  # with their loose views
        self._fixed = set(graph.constants)  # the same in every run
        self._resident = {*graph.constants, *graph.states}
        self._named = {tensor.name: tensor for tensor in graph.tensors}
        self._found: dict[Tensor, Location] = {}
        for node in graph.nodes:
            if self._loosens(node):
                self.loose.update(node.outputs)
                if is_alias(node) and self.sources.issuperset(node.inputs):
                    self.sources.update(node.outputs)
            elif not node.writes:
                location = self._locate(node, chosen.get(node, node.context.placing.chip))
                self._found.update(dict.fromkeys(node.outputs, location))
                self._attract(node.inputs, location)
            else:
                self._follow_update(node)
        self._owners = Owners(graph.nodes, lambda node: self.is_remade(node.outputs[0]))

    def is_remade(self, tensor: Tensor) -> bool:
        """Whether a view is made again where it is needed, so that only what it shows travels."""
        node = tensor.producer
        if node is None or not is_alias(node):
            return False
        return tensor in self.sources or sum(each.size for each in node.inputs) <= tensor.size

    def travelling(self, tensor: Tensor) -> Iterable[Tensor]:
        """What must cross for the tensor to be read on another chip."""
        return self._owners[tensor]

    def __getitem__(self, entry: Tensor | Node) -> Location:
        return self._found.get(entry.outputs[0] if isinstance(entry, Node) else entry, Location())

    def _loosens(self, node: Node) -> bool:
        context, inputs = node.context, node.inputs
        if is_alias(node) and self._resident.issuperset(inputs):
            self._resident.update(node.outputs)
        elif context.placing != Placing() or node.writes:
            return False
        if self._fixed.issuperset(inputs):
            self._fixed.update(node.outputs)
            return True
        return is_alias(node) and self.loose.issuperset(inputs)

    def _locate(self, node: Node, chip: int | None) -> Location:
        firm = [self[each] for each in node.inputs if each not in self.loose]
        latest = max(firm or map(self.__getitem__, node.inputs), key=_turn, default=Location())
        backward = node.context.placing.backward or any(each.backward for each in firm)
        served = self._named.get(node.context.placing.follows or "")
        if chip is not None:
            return Location(chip, backward)
        if served is None:
            return Location(latest.chip, backward)
        if served in self.loose and served.producer is not None and latest.backward:
            # A view's gradient may be added to one that has already come further back.
            return Location(min(self[served].chip, latest.chip), True)
        return Location(self[served].chip, True)

    def _follow_update(self, node: Node) -> None:
        """A state that nothing reads goes with its new value."""
        for state, value, result in node.writes:
            if state not in self._found:
                self._attract([state], self[value])
            self._attract([value], self[state])
            self._found[result] = self[state]

    def _attract(self, tensors: tuple[Tensor, ...] | list[Tensor], location: Location) -> None:
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            is_sooner = tensor not in self._found or location.turn < self._found[tensor].turn
            if tensor in self.loose and is_sooner:
                self._found[tensor] = location
                if tensor.producer is not None:
                    waiting += [*tensor.producer.inputs, *tensor.producer.outputs]


def _turn(location: Location) -> tuple[bool, int]:
    return location.turn


def locate(graph: Graph, chosen: Mapping[Node, int]) -> Rewritten:
    """Write the chips into the nodes, so that later passes hand them on."""
    locations, rewriter = Locations(graph, chosen), Rewriter(graph)
    for entry in rewriter.entries():
        if isinstance(entry, Node) and entry.outputs[0] not in locations.loose:
            chip, backward = locations[entry]
            rewriter.keep(entry, replace(entry.context, placing=Placing(chip, backward)))
        else:
            rewriter.keep(entry)
    return rewriter.finish()


def placed_ops(graph: Graph) -> list[Node]:
    """Those that a split gives a chip. All others follow them."""
    found = Locations(graph)
    return [x for x in graph.nodes if x.outputs[0] not in found.loose and not found[x].backward]


def is_placed(graph: Graph) -> bool:
    return any(node.context.placing.chip is not None for node in graph.nodes)


def require_chips(graph: Graph, chips: int) -> None:
    for node in graph.nodes:
        if (chip := node.context.placing.chip) is not None and chip >= chips:
            raise Error(
                f"{node.label} is placed on chip {chip}, but the target has"
                f" {counted(chips, 'chip')}, counted from 0; give it more, with"
                f" --chips {chip + 1} or Target.named(name, chips={chip + 1})"
            )
