"""A profile's steps added up by type of op, by op and by layer."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilesim.program.profile import StepProfile

# A slash in brackets parts nothing: `grad(layer1/y)` is one level.
LEVEL = re.compile(r"(?:\([^()]*\)|[^/])+")
LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9/]*$)")
LONGEST_SERIES = 4
SHOWN_PARTS, NEARLY_ALL = 8, 0.9


@dataclass(frozen=True)
class Total:
    """Some ops together, with the copies that they cause.

    As in a step, `cycles` and its three phases are those that the run waits for. `busy_cycles` and
    the figures after it have all the work, which is more in a pipeline.
    """

    name: str
    ops: int
    cycles: int
    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    busy_cycles: int
    copy_cycles: int  # all of its copy steps: exchanges, their syncs, and copies within tiles
    exchange_bytes: int
    macs: int
    peak_cycles: float

    @classmethod
    def of(cls, name: str, steps: Sequence[StepProfile]) -> Total:
        return cls(
            name,
            ops=len({step.label for step in steps}),
            cycles=sum(step.cycles for step in steps),
            compute_cycles=sum(step.compute_cycles for step in steps),
            exchange_cycles=sum(step.exchange_cycles for step in steps),
            sync_cycles=sum(step.sync_cycles for step in steps),
            busy_cycles=sum(step.busy_cycles for step in steps),
            copy_cycles=sum(step.busy_cycles for step in steps if step.kind != "compute"),
            exchange_bytes=sum(step.exchange_bytes for step in steps),
            macs=sum(step.macs for step in steps),
            peak_cycles=sum(step.peak_cycles for step in steps),
        )

    @property
    def copy_share(self) -> float:
        return self.copy_cycles / self.busy_cycles if self.busy_cycles else 0.0

    @property
    def peak_use(self) -> float:
        """The share of its cycles that its multiply-accumulates need at the chip's peak rate."""
        return self.peak_cycles / self.busy_cycles if self.busy_cycles else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "copy_share": self.copy_share, "peak_use": self.peak_use}


def grouped_totals(
    steps: Iterable[StepProfile], names: Callable[[StepProfile], Iterable[str]]
) -> list[Total]:
    """The costliest first. A step that takes cycles counts towards each of its `names`."""
    groups = defaultdict(list)
    for step in steps:
        if step.busy_cycles:
            for name in names(step):
                groups[name].append(step)
    found = [Total.of(name, members) for name, members in groups.items()]
    return sorted(found, key=lambda total: -total.busy_cycles)


def type_of(step: StepProfile) -> list[str]:
    return [step.op]


def op_of(step: StepProfile) -> list[str]:
    return [step.label]


def layers_of(step: StepProfile) -> list[str]:
    """The paths of the layers that hold the step, from the outermost."""
    return [step.scope[: level.end()] for level in LEVEL.finditer(step.scope)]


def main_layers(steps: Sequence[StepProfile]) -> list[Total]:
    """Layers that do not overlap. One with over half of all cycles gives way to its parts."""
    steps = _with_series_merged([step for step in steps if step.busy_cycles])
    cycles = {layer.name: layer.busy_cycles for layer in grouped_totals(steps, layers_of)}
    whole = sum(step.busy_cycles for step in steps)
    parts: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        for layer, part in itertools.pairwise(layers_of(step)):
            parts[layer].add(part)

    @functools.cache
    def gives_way(layer: str) -> bool:
        """Not to many small parts, among which it would vanish from a table or a chart."""
        sizes = sorted((cycles[part] for part in parts[layer]), reverse=True)
        is_dust = sum(sizes[SHOWN_PARTS:]) > cycles[layer] / 3
        return bool(sizes) and cycles[layer] > whole * (NEARLY_ALL if is_dust else 1 / 2)

    def main_layer(step: StepProfile) -> list[str]:
        layers = layers_of(step)
        for layer in layers:
            if not gives_way(layer):
                return [layer]
        return [f"{layers[-1]} (its own ops)" if layers else "(in no layer)"]

    return grouped_totals(steps, main_layer)


def _with_series_merged(steps: Sequence[StepProfile]) -> list[StepProfile]:
    """Many numbered layers become one, as `layer*`, or they would fill a table with one fact."""
    # An op that a file gives a layer of its own is no block.
    blocks = {layer for step in steps for layer in layers_of(step)[:-1]}
    blocks |= {layer.name for layer in grouped_totals(steps, layers_of) if layer.ops > 1}
    series = Counter(LAST_NUMBER.sub("*", block) for block in blocks)

    def merged(level: re.Match[str]) -> str:
        path = level.string[: level.end()]
        if series[LAST_NUMBER.sub("*", path)] > LONGEST_SERIES:
            return LAST_NUMBER.sub("*", level[0])
        return level[0]

    return [replace(step, scope=LEVEL.sub(merged, step.scope)) for step in steps]
