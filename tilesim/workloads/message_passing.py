"""The exchange at the heart of a graph network, on a mesh whose nodes may be shuffled."""

from __future__ import annotations

import math

import numpy as np

import tilesim as ts
from tilesim.base.dtypes import Array
from tilesim.workloads.common import choice
from tilesim.workloads.splines import NEIGHBOURS, checked_edges


def mesh_edges(edges: int, shuffle: bool) -> tuple[int, Array]:
    """The number of nodes, and the `[2, E]` sources and targets, sorted by target.

    The mesh is a triangulated torus. Its nodes wind round it as one helix, so any number will do.
    """
    nodes = max(math.ceil(checked_edges(edges) / len(NEIGHBOURS)), 1)
    steps = np.array(NEIGHBOURS) @ (math.isqrt(nodes), 1)
    target, direction = np.divmod(np.arange(edges), len(steps))
    ends = np.stack([(target + steps[direction]) % nodes, target])
    if shuffle:
        ends = np.random.default_rng(0).permutation(nodes)[ends]
    return nodes, ends[:, np.argsort(ends[1], kind="stable")].astype(np.int32)


def message_passing(edges: int = 100_000, features: int = 32, shuffle: int = 0) -> ts.Graph:
    """Each node of a mesh sums its neighbours' features: a gather and a scatter-add."""
    g = ts.Graph()
    nodes, ends = mesh_edges(edges, bool(choice("shuffle", shuffle, range(2))))
    x = g.input("x", (nodes, features), "float32")
    messages = ts.ops.gather(x, g.constant("source", ends[0]))
    g.output("sums", ts.ops.scatter_add(messages, g.constant("target", ends[1]), nodes))
    return g
