"""A strategy of your own: deal each tensor to the tiles in blocks, round and round.

python examples/block_cyclic.py
tilesim compare image-pipeline --strategy unwind,examples/block_cyclic.py:block_cyclic
"""

from __future__ import annotations

import math

import tilesim as ts
from tilesim.layouts import Layout

BLOCK_BYTES = 256


def block_cyclic(tensor: ts.Tensor, target: ts.Target) -> Layout | None:
    """Block `k` goes to tile `k mod tiles`. A tensor of one block or less is left to `unwind`."""
    block = BLOCK_BYTES // tensor.dtype.itemsize
    if tensor.size <= block:
        return None
    rounds = math.ceil(tensor.size / (block * target.tiles))
    dealt = ts.layouts.blocked((rounds, target.tiles, block), (1, target.tiles, 1))
    flat = dealt.reshape([rounds * target.tiles * block])
    return flat.slice([slice(tensor.size)]).reshape(tensor.shape)


def main() -> None:
    g = ts.Graph()
    a, b = (g.input(name, (256, 256), "float32") for name in "ab")
    g.output("product", a @ b)
    target = ts.Target.named("mk2", tiles=64)
    for plan in (ts.compile(g, target, "unwind"), ts.compile(g, target, block_cyclic)):
        print(f"{plan.strategy}: {plan.profile.cycles:,} cycles")
        print(plan.explain("a"))


if __name__ == "__main__":
    main()
