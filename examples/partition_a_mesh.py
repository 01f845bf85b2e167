"""Message passing on a mesh: in the nodes' own order, shuffled, and shuffled but partitioned.

python examples/partition_a_mesh.py
"""

from __future__ import annotations

import tilesim as ts
from tilesim.workloads.message_passing import mesh_edges, message_passing

EDGES, FEATURES = 100_000, 32


def main(edges: int = EDGES, tiles: int = 1472) -> None:
    target = ts.Target.named("mk2", tiles=tiles)
    own, shuffled, pinned = (message_passing(edges, FEATURES, shuffle) for shuffle in (0, 1, 1))
    nodes, ends = mesh_edges(edges, shuffle=True)
    pinned.pin("x", ts.layouts.partitioned((nodes, FEATURES), ends, tiles))
    plans = {
        "any order, under popart": ts.compile(shuffled, target, "popart"),
        "the nodes' own order": ts.compile(own, target),
        "shuffled": ts.compile(shuffled, target),
        "shuffled, with a pinned partition": ts.compile(pinned, target),
        "shuffled, with the search's partition": ts.compile(shuffled, target, "search-layouts"),
    }
    print(f"{'':38}{'cycles':>9}{'exchanged B':>14}")
    for name, plan in plans.items():
        print(f"{name:38}{plan.profile.cycles:9,}{plan.profile.exchange_bytes:14,}")
    print(plan.explain("x"))


if __name__ == "__main__":
    main()
