"""Seeded graphs of one gather, scatter or spline op, whose tensors take a given room."""

import math

import numpy as np

import tilesim as ts
from tilesim import ops

KINDS = ("gather", "scatter_add", "scatter_max", "elements", "spline_weighting", "spline_layer")


def _weight(g, *shape):
    return g.constant("weight", np.broadcast_to(np.float32(0.5), shape))


def _index(g, rng, shape, end):
    if rng.random() < 0.5 or math.prod(shape) > 300_000:
        return g.input("index", shape, "int32")
    skewed = rng.random(shape) ** rng.choice([1, 8])
    return g.constant("index", (skewed * end).astype(np.int32))


def table_graph(seed, elements):
    """The graph and its description. Each of its largest tensors has up to `elements`."""
    rng, g = np.random.default_rng(seed), ts.Graph()

    def size(most):
        """Mostly near the most, where plans fail."""
        power = rng.choice([rng.random(), rng.uniform(0.97, 1)], p=[0.3, 0.7])
        return max(int(max(most, 1) ** power), 1)

    kind, width = KINDS[seed % len(KINDS)], int(4096 ** rng.random())
    rows, count = size(elements // width), size(elements // (width + 1))
    sizes = rows, count, width
    if kind == "gather":
        y = ops.gather(_weight(g, rows, width), _index(g, rng, (count,), rows))
    elif kind == "scatter_add":
        y = ops.scatter_add(_weight(g, count, width), _index(g, rng, (count,), rows), rows)
    elif kind == "scatter_max":
        index, updates = _index(g, rng, (count, 1), rows), g.input("u", (count, width), "float32")
        y = ops.scatter_nd(_weight(g, rows, width), index, updates, "max")
    elif kind == "elements":
        y = ops.gather_elements(_weight(g, width, rows), _index(g, rng, (width, count), rows), 1)
    else:
        inputs, outputs, terms = int(1024 ** rng.random()), int(1024 ** rng.random()), 4
        kernels = size(min(elements // (inputs * outputs), 4096))
        edges = size(elements // (max(inputs, outputs) + 2 * terms))
        x, sizes = g.input("x", (edges, inputs), "float32"), (kernels, inputs, outputs, edges)
        if kind == "spline_weighting":
            basis, index = g.input("b", (edges, 4), "float32"), g.input("i", (edges, 4), "int32")
        else:  # with a gradient for every operand
            pseudo = g.constant("pseudo", np.broadcast_to(np.float32(0.5), (edges, 2)))
            basis, index = ops.spline_basis(pseudo, [kernels, 1], [1, 1], 1)
            x = x * g.constant("scale", np.ones(inputs, np.float32))
        y = ops.spline_weighting(x, _weight(g, kernels, inputs, outputs), basis, index)
    g.output("y", y)
    optimizer = rng.choice(["", "", "sgd", "adam"])
    return (
        ts.training(g, "mse", str(optimizer)) if optimizer else g
    ), f"{kind} {sizes} {optimizer}"
