"""What only a step of training holds. The optimisers are saved as all composite ops are."""

from __future__ import annotations

from tilesim.formats.onnx.entries import Entry, exports, restores
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node
from tilesim.ops import optimizers as optimizers
from tilesim.ops.align import Align
from tilesim.ops.loops.updates import Averaged

restores("averaged")(Averaged())
restores("align")(Align())


@exports(Averaged)
def _write_averaged(w: Writer, op: Averaged, node: Node, xs: list[str]) -> Entry:
    w.node("Identity", *xs)
    return "averaged", {}


@exports(Align)
def _write_align(w: Writer, op: Align, node: Node, xs: list[str]) -> Entry:
    w.node("Identity", xs[0])
    return "align", {}
