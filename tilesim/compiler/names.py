"""The way between the user's tensors and those of the graph that the passes made of them."""

from __future__ import annotations

from collections.abc import Mapping

from tilesim.base.errors import Error, unknown
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.lowering.schedule import Schedule
from tilesim.passes.rewriter import Rewritten
from tilesim.strategies.rewrites import Rewrites


class Names:
    """As they were at compile time."""

    def __init__(
        self, written: Graph, folded: Graph, rewritten: Rewritten, schedule: Schedule
    ) -> None:
        self.written, self.folded, self._schedule = written, folded, schedule
        self.inputs, self.outputs = dict(written.inputs), dict(written.outputs)
        # The schedule before any search changed its graph, and what became of its tensors.
        self.unchanged, self.fates = schedule, dict[str, str]()
        self._later: Mapping[Tensor, Tensor] = {}
        self._compiled = dict(rewritten.tensors)
        self._written = {
            new: old
            for old, new in self._compiled.items()
            if (new.name, new.shape) == (old.name, old.shape)
        }
        self._named = {
            **self.outputs,
            **{tensor.name: tensor for tensor in (*schedule.tensors, *written.tensors)},
        }

    def after(self, rewrites: Rewrites, schedule: Schedule) -> Names:
        """Once a search has changed the graph. Each earlier name still leads to a tensor."""
        later = rewrites.result.tensors
        mapped = {old: later[now] for old, now in self._compiled.items() if now in later}
        names = Names(self.written, self.folded, Rewritten(schedule.graph, mapped), schedule)
        names._named = {**rewrites.named, **names._named}
        names.unchanged, names.fates = self._schedule, rewrites.fates()
        names._later = later
        return names

    def planned(self, tensor: Tensor) -> Tensor:
        """What stands for a tensor of the unchanged schedule."""
        return self._later.get(tensor, tensor)

    def as_written(self, tensor: Tensor) -> Tensor:
        """The user's own tensor, unless a pass made this one."""
        return self._written.get(tensor, tensor)

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def given(self, tensor: Tensor | str) -> Tensor:
        """The user's tensor, or else the schedule's, by its name or by an output's name."""
        if isinstance(tensor, str):
            if tensor not in self._named:
                raise unknown("tensor", tensor, self._named)
            tensor = self._named[tensor]
        if not isinstance(tensor, Tensor) or tensor.graph is not self._schedule.graph:
            self.written.require_own(tensor, "the plan")
        return tensor

    def find(self, tensor: Tensor | str) -> Tensor:
        """The tensor of the schedule that stands for one that is given."""
        tensor = self.given(tensor)
        found = self._compiled.get(tensor, tensor)
        if found not in self._schedule.consumers:
            why = "no output needs it" + " once the search has changed the graph" * bool(self.fates)
            raise Error(f"tensor {tensor.name!r} is not in the plan, because {why}")
        return found
