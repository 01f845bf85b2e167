"""Where PopART's roles are narrower than those that the ops state, and its order of tensors."""

from __future__ import annotations

from tilesim.base.dtypes import BOOL
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import Role, ViewOp
from tilesim.lowering.planner import Planner
from tilesim.lowering.schedule import Schedule
from tilesim.ops.elementwise.op import Elementwise
from tilesim.ops.views.slices import Pad


class PopartRoles:
    def __init__(self, schedule: Schedule, planner: Planner) -> None:
        self._planner = planner
        # The inputs, constants and results that each tensor is a view of, and their last readers.
        self._roots: dict[Tensor, frozenset[Tensor]] = {}
        self._last_read: dict[Tensor, float] = {}
        for tensor in schedule.tensors:
            node = tensor.producer
            if node is not None and isinstance(node.op, ViewOp):
                self._roots[tensor] = frozenset().union(*(self._roots[x] for x in node.inputs))
            else:
                self._roots[tensor] = frozenset([tensor])
        for node in schedule.nodes:
            for tensor in node.inputs:
                self._last_read.update(dict.fromkeys(self._roots[tensor], node.order))
        for tensor in (*schedule.outputs.values(), *schedule.graph.constants):
            self._last_read.update(dict.fromkeys(self._roots.get(tensor, ()), float("inf")))

    def __call__(self, node: Node) -> list[Role]:
        roles, op = self._planner.roles(node), node.op
        if isinstance(op, Pad):
            return [Role()]
        if not isinstance(op, Elementwise):
            return roles
        compares = op.dtype == BOOL and node.inputs[0].dtype != BOOL
        if compares or op.name in ("cast", "where"):
            return [Role()] * len(roles)
        unwinding = [index for index, role in enumerate(roles) if role.unwinds]
        if op.name == "add":
            unwinding = [index for index in unwinding if self._is_overwritten(node, index)][:1]
        return [
            Role(unwinds=index in unwinding) if role.unwinds else role
            for index, role in enumerate(roles)
        ]

    def _is_overwritten(self, node: Node, index: int) -> bool:
        roots = self._roots[node.inputs[index]]
        return self._planner.inplace and all(self._last_read[x] == node.order for x in roots)


def by_first_consumer(schedule: Schedule, tensors: list[Tensor]) -> list[Tensor]:
    def first_use(tensor: Tensor) -> tuple[float, int]:
        uses = ((node.order, index) for node, index in schedule.consumers[tensor])
        return min(uses, default=(float("inf"), 0))

    return sorted(tensors, key=first_use)
