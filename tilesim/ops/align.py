"""Bring a gradient to where its forward tensor lies."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.lowering.builder import Builder
from tilesim.ops.views.remap import RemapLike
from tilesim.program.variables import Value


@dataclass(frozen=True)
class Align(RemapLike):
    """A remap that copies nothing if its input already lies like the other."""

    mixes_precisions = True

    def lower(self, b: Builder, x: Value, *like: Value) -> Value:
        if len(x.slots) == 1 and x.layout.key == like[0].layout.key:
            return x
        return super().lower(b, x, *like)
