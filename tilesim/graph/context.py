"""What a node takes from the `with` blocks that it is made in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Written(NamedTuple):
    """An op as the user wrote it: its type, and the name of its first result."""

    op: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"


class OpOptions(NamedTuple):
    """How an op is to be planned. They win over the options of `compile`."""

    partials: str | None = None
    memory_proportion: float | None = None
    keeps_float: bool = False
    folds: bool = False  # whether it may be worked out on the host, if it takes constants


class Placing(NamedTuple):
    """Where an op is to run."""

    chip: int | None = None
    backward: bool = False  # whether it is in a backward pass, or after one
    follows: str | None = None  # the forward tensor whose chip it takes, if it has none


@dataclass(frozen=True)
class Context:
    prefix: str = ""  # of the names that are made up for results
    scope: str = ""  # the path of the layer, by which profiles group ops
    part_of: Written | None = None  # the op that a pass made the node for
    options: OpOptions = OpOptions()
    placing: Placing = Placing()

    def with_options(self, **options: Any) -> Context:
        return replace(self, options=self.options._replace(**options))

    def with_placing(self, **placing: Any) -> Context:
        return replace(self, placing=self.placing._replace(**placing))

    def inside(self, outer: Context) -> Context:
        """For a node of a subgraph that is put in at `outer`."""
        own, around = self.options, outer.options
        options = OpOptions(
            own.partials or around.partials,
            own.memory_proportion or around.memory_proportion,
            own.keeps_float or around.keeps_float,
            own.folds,
        )
        placing = outer.placing
        if placing.chip is None:
            placing = placing._replace(chip=self.placing.chip)
        scope = "/".join(filter(None, (outer.scope, self.scope)))
        return Context(outer.prefix + self.prefix, scope, outer.part_of, options, placing)
