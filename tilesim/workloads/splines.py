"""Workloads from SplineCNN."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import tilesim as ts
from tilesim.workloads.common import choice, weights

NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (0, -1), (-1, 0), (-1, -1))
MOST_MESH_EDGES = 50_000_000


def spline_weighting(
    edges: int = 100_000,
    in_channels: int = 32,
    out_channels: int = 32,
    kernels: int = 25,
    splines: int = 4,
) -> ts.Graph:
    """The weighting step of a SplineCNN layer."""
    g = ts.Graph()
    x = g.input("x", (edges, in_channels), "float32")
    weight = g.input("weight", (kernels, in_channels, out_channels), "float32")
    basis = g.input("basis", (edges, splines), "float32", sample=(0, 1))
    index = g.input("index", (edges, splines), "int32", sample=(0, max(kernels, 1)))
    g.output("weighted", ts.ops.spline_weighting(x, weight, basis, index))
    return g


class Mesh(NamedTuple):
    nodes: int
    target: Any
    source: Any
    pseudo: Any


def checked_edges(edges: int) -> int:
    if not 0 <= edges <= MOST_MESH_EDGES:
        raise ts.Error(f"dim 'edges' is {edges:,}; the generated mesh has 0 to {MOST_MESH_EDGES:,}")
    return edges


def torus_mesh(edges: int, dimensions: int) -> Mesh:
    """The first `edges` directed edges of a bumpy, triangulated torus, with offsets in [0, 1]."""
    side = max(3, math.ceil(math.sqrt(checked_edges(edges) / len(NEIGHBOURS))))
    target, direction = np.divmod(np.arange(edges, dtype=np.int32), len(NEIGHBOURS))
    down, across = np.array(NEIGHBOURS, np.int32)[direction].T
    source = (target // side + down) % side * side + (target + across) % side
    bumps = np.random.default_rng(0).uniform(-0.3, 0.3, (2, side * side))
    u, v = (np.indices((side, side)).reshape(2, -1) + bumps) * (2 * np.pi / side)
    points = np.stack([(2 + np.cos(v)) * np.cos(u), (2 + np.cos(v)) * np.sin(u), np.sin(v)], axis=1)
    offsets = (points[source] - points[target])[:, :dimensions]
    pseudo = offsets / (2 * np.abs(offsets).max(initial=1e-9)) + 0.5
    return Mesh(side * side, target, source, pseudo.astype(np.float32))


def spline_conv(
    edges: int = 100_000,
    in_channels: int = 32,
    out_channels: int = 32,
    kernel_size: int = 5,
    degree: int = 1,
    dimensions: int = 2,
) -> ts.Graph:
    """A whole SplineCNN layer on a surface mesh: gather, basis, weighting, scatter and mean."""
    g, ops = ts.Graph(), ts.ops
    mesh = torus_mesh(edges, choice("dimensions", dimensions, range(1, 4)))
    x = g.input("x", (mesh.nodes, in_channels), "float32")
    shape = kernel_size**dimensions, in_channels, out_channels
    weight = weights(g, "weight", shape, in_channels, "float32")
    pseudo = g.constant("pseudo", mesh.pseudo)
    basis, index = ops.spline_basis(pseudo, [kernel_size] * dimensions, [1] * dimensions, degree)
    messages = ops.spline_weighting(
        ops.gather(x, g.constant("source", mesh.source)), weight, basis, index
    )
    total = ops.scatter_add(messages, g.constant("target", mesh.target), mesh.nodes)
    arriving = np.maximum(np.bincount(mesh.target, minlength=mesh.nodes), 1)
    g.output("features", total * g.constant("share", (1 / arriving[:, None]).astype(np.float32)))
    g.literals |= {"pseudo", "share"}  # the mesh is not learnt
    return g
