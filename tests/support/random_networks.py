"""Seeded random networks of real layers at awkward sizes, to be spread over chips.

One chip's plan of the same graph is the reference; other tests hold that one to NumPy.
"""

import math

import numpy as np

import tilesim as ts
from tests.support.running import run_on_garbage
from tilesim import ops


class RandomNetwork:
    """Activations are [batch, tokens, width]."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.g, self.rows = ts.Graph(), self.size(5, 24)
        self.options = {
            "replicas": self.pick([None, None, 1, 2, 3]),
            "tensor_parallel": self.pick([1, 2, 2, 3, 4]),
            "micro_batches": self.pick([None, None, 2, 3]),
            "weight_memory": self.pick(["tiles", "streaming"]),
            "io_tiles": self.pick([0, 0, 32]),
        }
        self.stages, self.tiles = self.pick([1, 1, 2, 3]), self.pick([1, 3, 8, 16])
        tokens = self.g.input("tokens", (self.size(1, 3), self.size(2, 6)), "int32")
        table = self.weight(self.rows, self.size(4, 13))
        x = ops.gather(table, tokens)
        for _ in range(self.size(1, 4)):
            x = self.pick(LAYERS)(self, x)
        if rng.random() < 0.5:
            x = self.dense(x, table.shape[1]) @ ops.transpose(table)
        self.g.output("y", x)
        self.graph, self.trains = self.g, rng.random() < 0.5
        if self.trains:
            if rng.random() < 0.5:
                loss = ops.mean(ops.square(x - 1))
            else:
                loss = ops.cross_entropy(x, ops.cast(tokens > 0, "int32"))
            self.graph = ts.training(
                self.g,
                loss,
                self.pick(["sgd", "momentum"]),
                0.1,
                recompute=rng.random() < 0.3,
                clip_norm=self.pick([None, 0.3]),
            )

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, low, high):
        return int(self.rng.integers(low, high))

    def weight(self, *shape):
        values = self.rng.standard_normal(shape, np.float32) / math.sqrt(max(shape))
        return self.g.constant(self.g.fresh_name("w"), values)

    def dense(self, x, width):
        if self.rng.random() < 0.5:
            return x @ ops.transpose(self.weight(width, x.shape[-1]))
        return x @ self.weight(x.shape[-1], width) + self.weight(width)

    def check(self, strategy="unwind", bytes_per_tile=638_976):
        options, rng = self.options, self.rng
        replicas, batches = options["replicas"] or 1, options["micro_batches"] or 1
        chips = self.stages * replicas * options["tensor_parallel"]
        tiles = self.tiles + options["io_tiles"]
        target = ts.Target.named("mk2", tiles=tiles, chips=chips, bytes_per_tile=bytes_per_tile)
        plan = ts.compile(self.graph, target, strategy, **options)
        assert sum(step.cycles for step in plan.profile.steps) == plan.profile.cycles
        # Replicas average their gradients, as further micro-batches would.
        one = ts.Target.named("mk2", tiles=4)
        reference = ts.compile(self.graph, one, micro_batches=replicas * batches)
        for run in range(1 + self.trains):
            tokens = rng.integers(-self.rows, self.rows, plan.inputs["tokens"].shape, np.int32)
            wanted = reference.run({"tokens": tokens.reshape(reference.inputs["tokens"].shape)})
            found = [plan.run({"tokens": tokens}, allow_overflow=True)]
            found += [] if run else [run_on_garbage(plan, {"tokens": tokens})]
            for name, array in wanted.items():
                for each in found:
                    _compare(each[name].reshape(array.shape), array, name)
        assert plan.states == reference.states
        for name in reference.states:
            if name != "dropout/step" or replicas == 1:
                _compare(plan.state(name, replicas - 1), reference.state(name), name)
        return plan


def _compare(found, wanted, what):
    allowed = 2e-4 * max(np.abs(wanted).max(), 1)
    np.testing.assert_allclose(found, wanted, 0, allowed, err_msg=what, strict=True)


def feed_forward(n, x):
    hidden = ops.gelu(n.dense(x, n.size(3, 20)))
    if n.rng.random() < 0.5:
        hidden = hidden * n.dense(x, hidden.shape[-1])
    return x + n.dense(dropped(n, hidden), x.shape[-1])


def dropped(n, x):
    return ops.dropout(x, 0.25) if n.options["replicas"] in (None, 1) else x


def attention(n, x):
    shared, group, size = n.size(1, 6), n.pick([1, 1, 2]), n.pick([2, 4])
    widths = [shared * group * size, shared * size, shared * size]
    if n.rng.random() < 0.5:
        parts = ops.split(n.dense(x, sum(widths)), np.cumsum(widths)[:2], -1)
    else:
        parts = [n.dense(x, width) for width in widths]
    q, k, v = (ops.transpose(ops.reshape(y, (*x.shape[:2], -1, size)), (0, 2, 1, 3)) for y in parts)
    angles = n.rng.uniform(0, 3, (x.shape[1], size // 2)).astype(np.float32)
    q, k = (ops.rotary_embedding(y, np.cos(angles), np.sin(angles)) for y in (q, k))
    y = ops.transpose(dropped(n, ops.attention(q, k, v, causal=True)), (0, 2, 1, 3))
    return x + n.dense(ops.reshape(y, (*x.shape[:2], -1)), x.shape[-1])


def norm(n, x):
    y = n.dense(x, n.size(4, 12))
    return n.pick([ops.layer_norm, ops.rms_norm])(y, n.weight(y.shape[-1]) + 1)


def over_features(n, x):
    y = n.dense(x, n.size(4, 12))
    function = n.pick([ops.sum, ops.mean, ops.max, ops.min])
    return n.pick([ops.softmax, ops.tanh])(y) + function(y, -1, keepdims=True) / 4


def views(n, x):
    y = n.dense(x, n.pick([6, 12]))
    return n.pick(
        [
            lambda: ops.concat([y, ops.tanh(y)], -1),
            lambda: ops.pad(y, [(0, 0), (0, 0), (n.pick([1, 6]), 6)]),
            lambda: y[..., ::-1] + ops.cumsum(y, 1),
            lambda: y[..., 1:5],
            lambda: ops.reshape(ops.transpose(y, (0, 2, 1)), y.shape),
        ]
    )()


def convolution(n, x):
    channels = n.size(3, 9)
    y = ops.conv(ops.transpose(x, (0, 2, 1)), n.weight(channels, x.shape[-1], 3), padding=1)
    y = ops.conv(ops.tanh(y), n.weight(channels, 1, 3), padding=1, groups=channels)
    y = ops.conv(ops.average_pool(y, 1), n.weight(n.size(3, 9), channels, 1))
    return ops.transpose(y, (0, 2, 1))


def recurrence(n, x):
    width = x.shape[-1]
    inner, outer = n.weight(width, 6), n.weight(6, width)

    def step(state, row, inner, outer):
        state = ops.tanh((state + row) @ inner) @ outer
        return [state, state]

    rows = ops.transpose(x, (1, 0, 2))
    return ops.transpose(ops.scan(step, [rows[0]], [rows], [inner, outer])[1], (1, 0, 2))


LAYERS = (feed_forward, attention, attention, norm, over_features, views, convolution, recurrence)
