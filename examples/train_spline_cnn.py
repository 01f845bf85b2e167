"""Train a small SplineCNN, wholly on the tiles, to find which way a field on a mesh slopes."""

import numpy as np

import tilesim as ts
from tilesim import ops

SIDE, HIDDEN, KERNEL, STEPS = 12, 8, 3, 60
NODES = SIDE * SIDE
rng = np.random.default_rng(0)

# A grid that wraps round. Each node gets an edge from itself and from its eight neighbours.
rows, columns, down, across = np.mgrid[:SIDE, :SIDE, -1:2, -1:2].reshape(4, -1)
TARGETS = (rows * SIDE + columns).astype(np.int32)
SOURCES = ((rows + down) % SIDE * SIDE + (columns + across) % SIDE).astype(np.int32)
PSEUDO = (np.stack([down, across], axis=1) / 2.01 + 0.5).astype(np.float32)


def spline_layer(x, name, channels):
    shape = KERNEL * KERNEL, x.shape[1], channels
    weight = x.graph.constant(name, 0.1 * rng.standard_normal(shape, np.float32))
    basis, index = ops.spline_basis(x.graph.inputs["pseudo"], [KERNEL] * 2, [1, 1], 1)
    messages = ops.spline_weighting(ops.gather(x, SOURCES), weight, basis, index)
    return ops.scatter_add(messages, TARGETS, NODES)


def model():
    g = ts.Graph()
    field = g.input("field", (NODES, 1), "float32")
    g.input("pseudo", PSEUDO.shape, "float32", sample=(0, 1))
    g.output("logits", spline_layer(ops.relu(spline_layer(field, "first", HIDDEN)), "second", 2))
    return g


def sample():
    """A node's label says whether the field is higher on its right than on its left."""
    field = rng.standard_normal((SIDE, SIDE), np.float32)
    rises = np.roll(field, -1, axis=1) > np.roll(field, 1, axis=1)
    return {"field": field.reshape(NODES, 1), "pseudo": PSEUDO, "target": rises.ravel()}


if __name__ == "__main__":
    step = ts.training(model(), "cross-entropy", "adam", learning_rate=0.03)
    plan = ts.compile(step, ts.Target.named("mk2", tiles=16))
    losses = [plan.run(sample())["loss"].item() for _ in range(STEPS)]
    print(f"loss {losses[0]:.2f} at first, {losses[-1]:.2f} after {STEPS} steps")
    assert losses[-1] < losses[0] / 3
