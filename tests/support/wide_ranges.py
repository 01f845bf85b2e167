"""Random graphs whose values span 1e-8 to 1e12: in half, each is right or is refused.

All values are positive, so that no sum cancels, and rounding alone stays within a few percent.
"""

import numpy as np

import tilesim as ts
from tilesim import ops

SHAPE, TOLERANCE = (4, 8), 0.03


def _size(rng):
    """Half of them are ordinary, so that values get some way before they leave half's range."""
    return 10.0 ** (rng.uniform(-8, 12) if rng.random() < 0.5 else rng.uniform(-3, 3))


def _array(rng, shape):
    return (rng.uniform(0.5, 2, shape) * _size(rng)).astype(np.float32)


def _rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-12)


def _move(rng, g, number):
    """One function of two values, for tensors and for NumPy."""
    size, matrix, row = float(np.float32(_size(rng))), _array(rng, (8, 8)), _array(rng, (8,))
    name = f"w{number}"
    moves = [
        (lambda a, b: a * size,) * 2,
        (lambda a, b: a + size,) * 2,
        (lambda a, b: size / a,) * 2,
        (lambda a, b: a + b,) * 2,
        (lambda a, b: a * b,) * 2,
        (lambda a, b: a / b,) * 2,
        (lambda a, b: a * row,) * 2,
        (lambda a, b: a @ g.constant(name, matrix), lambda a, b: a @ matrix),
        (lambda a, b: a @ ops.transpose(b) @ b, lambda a, b: a @ b.T @ b),
        (lambda a, b: ops.sqrt(a), lambda a, b: np.sqrt(a)),
        (lambda a, b: ops.square(a), lambda a, b: a * a),
        (lambda a, b: ops.tanh(a), lambda a, b: np.tanh(a)),
        (lambda a, b: ops.log1p(a), lambda a, b: np.log1p(a)),
        (lambda a, b: ops.minimum(a, size), lambda a, b: np.minimum(a, size)),
        (lambda a, b: ops.clip(a, size, 1e3 * size), lambda a, b: np.clip(a, size, 1e3 * size)),
        (lambda a, b: b * a.sum(-1, keepdims=True),) * 2,
        (lambda a, b: ops.rms_norm(a, epsilon=1e-12), lambda a, b: _rms_norm(a)),
        (lambda a, b: ops.concat([a[:2], b[2:]]), lambda a, b: np.concatenate([a[:2], b[2:]])),
    ]
    return moves[rng.integers(len(moves))]


def check(seed):
    """Gives "right" or "refused", or raises."""
    rng, g = np.random.default_rng([seed, 16]), ts.Graph()
    feeds = {"x": (rng.uniform(0.5, 2, SHAPE) * _size(rng) ** 0.5).astype(np.float32)}
    values = [(g.input("x", SHAPE, "float32"), feeds["x"].astype(np.float64))]
    for number in range(rng.integers(1, 6)):
        on_tensors, on_arrays = _move(rng, g, number)
        (a, first), (b, second) = values[-1], values[rng.integers(len(values))]
        made = on_arrays(first, second)
        if made.min() > 1e-15 and made.max() < 1e15:  # so that float32 holds its squares
            values.append((on_tensors(a, b), made))
    result, wanted = values[-1]
    g.output("y", result)
    plan = ts.compile(g, ts.Target.named("mk2", tiles=4), precision="half")
    try:
        found = plan.run(feeds)["y"]
    except ts.Error as refusal:
        assert "keep_float" in str(refusal), refusal
        return "refused"
    np.testing.assert_allclose(found, wanted, rtol=0, atol=TOLERANCE * wanted.max())
    return "right"
