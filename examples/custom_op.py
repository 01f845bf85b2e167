"""An op of your own: RMS normalisation of each row.

python examples/custom_op.py
tilesim compare examples/custom_op.py:model --dim rows=4096
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import tilesim as ts
from tilesim.extend import Builder, Op, Role, Site, Spec, Value, fault, read, vertex, write
from tilesim.layouts import Layout

Floats = NDArray[np.float32]
VERTEX_CYCLES = 120
ROW_CYCLES = 30  # the square root and the division
ELEMENT_CYCLES = 3  # one pass to add the squares, and one to scale


@vertex
def rms_norm_rows(x: Floats, gain: Floats, out: Floats, epsilon: Floats) -> int:
    """One tile's rows. `read` and `write` make the same code serve float16."""
    width = len(gain)
    for start in range(0, len(x), width):
        squares = 0.0
        for i in range(start, start + width):
            if not math.isfinite(read(x, i)):
                return fault(0, i)
            squares += read(x, i) ** 2
        factor = 1 / math.sqrt(squares / width + epsilon[0])
        for i in range(width):
            write(out, start + i, read(x, start + i) * factor * read(gain, i))
    return 0


def whole_rows(site: Site) -> Layout:
    shape = site.inputs[0].shape
    return ts.layouts.linear(shape, site.target.tiles, grain=shape[1])


@dataclass(frozen=True)
class RmsNorm(Op):
    """`x / sqrt(mean(x * x, axis=1) + epsilon) * gain`."""

    epsilon: float = 1e-6

    def infer(self, x: ts.Tensor, gain: ts.Tensor) -> Spec:
        if x.ndim != 2 or x.dtype.kind != "f":
            raise ts.Error(f"rms_norm: {x!r} must be a matrix of float16 or float32")
        if (gain.shape, gain.dtype) != (x.shape[1:], x.dtype):
            raise ts.Error(f"rms_norm: {gain!r} must be {x.dtype} of shape {x.shape[1:]}")
        return Spec(x.shape, x.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=index == 0)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        return whole_rows(site) if index == 0 else None

    def lower(self, b: Builder, x: Value, gain: Value) -> Value:
        layout, width, workers = whole_rows(b.site), x.shape[1], b.target.workers
        out = b.allocate(layout, x.dtype)
        # The workers take turns, so a worker's cycle lasts one clock for each of them.
        rows_per_worker = np.ceil(layout.tile_elements / width / workers)
        cycles = VERTEX_CYCLES + workers * rows_per_worker * (ROW_CYCLES + ELEMENT_CYCLES * width)
        b.compute(
            rms_norm_rows,
            [b.fetch(x, layout), b.everywhere(gain, out)],
            [out],
            cycles,
            params=[self.epsilon],
            rules={0: "values must be finite"},
        )
        return out


def model(rows: int = 512, columns: int = 64) -> ts.Graph:
    """The input arrives transposed, so only `unwind` finds the op's wish."""
    g = ts.Graph()
    x = g.input("x", (columns, rows), "float32")
    gain = g.constant("gain", np.linspace(1, 2, columns, dtype=np.float32))
    g.output("y", RmsNorm()(ts.ops.transpose(x), gain))
    return g


def main() -> None:
    target = ts.Target.named("mk2", tiles=64)
    plans = {name: ts.compile(model(), target, name) for name in ("linear", "unwind")}
    for name, plan in plans.items():
        print(
            f"{name}: {plan.profile.cycles:,} cycles, {plan.profile.exchange_bytes:,} B exchanged"
        )
    print(plans["unwind"].explain("x"))
    y = plans["unwind"].run({"x": np.full((64, 512), 3.0)})["y"]
    print(f"A row of equal values becomes the gain: {y[0, 0]:.3f} to {y[0, -1]:.3f}")


if __name__ == "__main__":
    main()
