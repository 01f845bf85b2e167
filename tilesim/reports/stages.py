"""The table of a pipeline's stages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tilesim.program.profile import Profile, StepProfile
from tilesim.program.tree import Outline

MOST_LAYERS = 6
# What training and a pipeline put around the model's own layers.
AROUND = re.compile(
    r"^((forward|backward|recompute|pipeline|links|accumulate|update)(/|$)|grad\(/?)*"
)
# Up to the first level with a number, or else the first level.
LAYER = re.compile(r"[^0-9():]*[0-9]+(?=/|$)|[^/():]+")


class Stage(NamedTuple):
    """Cycles are for one micro-batch."""

    chip: int
    layers: str
    ops: int
    cycles: int
    link_cycles: int


def stages_of(profile: Profile) -> list[Stage]:
    if (pipeline := Outline(profile.timing.body).pipeline) is None:
        return []
    bodies = [[profile.steps[x] for x in Outline(body).leaves] for body in pipeline.bodies]
    cycles = [sum(step.busy_cycles for step in body) // pipeline.count for body in bodies] + [0]
    stages = []
    for number, chip in enumerate(pipeline.chips):
        steps = [step for step in bodies[2 * number] if step.busy_cycles]
        ops = len({step.label for step in steps})
        stages.append(Stage(chip, _layers(steps), ops, *cycles[2 * number : 2 * number + 2]))
    return stages


def _layers(steps: Sequence[StepProfile]) -> str:
    found = (LAYER.match(AROUND.sub("", step.scope).lstrip("/")) for step in steps)
    names = list(dict.fromkeys(each[0] for each in found if each))
    if len(names) > MOST_LAYERS:
        names[MOST_LAYERS // 2 : -2] = [f"… {len(names) - MOST_LAYERS // 2 - 2:,} more …"]
    return ", ".join(names)
