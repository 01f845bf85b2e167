"""Seeded random graphs of the exact ops, each built beside its NumPy result.

Values are small whole numbers, so sums are exact in any order and results compare bit for bit.
`random_programs` has the ops that round, and gradients and states.
"""

import numpy as np

import tilesim as ts
from tests.support import oracle, references, twins
from tests.support.running import run_on_garbage
from tilesim import ops

STRATEGIES = ("linear", "direct", "unwind", "search", "search-memory")
LARGEST_SIZE = 3000
LARGEST_VALUE = 40


class RandomGraph:
    def __init__(self, seed, dtypes=("float32", "float16", "int32"), more_moves=()):
        moves = [*MOVES, *more_moves]
        self.rng = rng = np.random.default_rng(seed)
        self.tiles = int(rng.choice([1, 2, 3, 5, 8, 16, 37, 64, 200, 1472], p=[0.11] * 9 + [0.01]))
        self.dtype = np.dtype(rng.choice(dtypes))
        self.graph, self.inputs, self.values = ts.Graph(), {}, {}
        self.source(oracle.random_shape(rng))
        for _ in range(rng.integers(1, 12)):
            tensors = [x for x in self.values if x.dtype == self.dtype]
            x = tensors[-1] if rng.random() < 0.6 else tensors[rng.integers(len(tensors))]
            made = moves[rng.integers(len(moves))](self, x, self.values[x])
            if made is not None and made[0].size <= LARGEST_SIZE:
                self.keep(*made)
        tensors = list(self.values)
        chosen = [
            tensors[-1],
            *(tensors[i] for i in rng.integers(len(tensors), size=rng.integers(4))),
        ]
        self.expected = {f"out{i}": self.values[x] for i, x in enumerate(chosen)}
        for name, x in zip(self.expected, chosen):
            self.graph.output(name, x)

    def keep(self, tensor, value):
        if np.abs(value).max(initial=0) > LARGEST_VALUE:
            tensor, value = ops.clip(tensor, -3, 3), np.clip(value, -3, 3)
        assert (tensor.shape, tensor.dtype) == (value.shape, value.dtype)
        self.values[tensor] = np.asarray(value)

    def source(self, shape, values=None):
        rng, name = self.rng, f"t{len(self.graph.tensors)}"
        if values is None:
            values = rng.integers(-2, 3, shape).astype(self.dtype)
        layout = oracle.random_layout(rng, shape, self.tiles) if rng.random() < 0.3 else None
        if rng.random() < 0.25:
            tensor = self.graph.constant(name, values, layout)
        else:
            tensor, self.inputs[name] = self.graph.input(name, shape, values.dtype, layout), values
        self.values[tensor] = values
        return tensor, values

    def partner(self, shape):
        """A tensor of this shape: often one that the graph already has."""
        known = [x for x in self.values if x.shape == shape and x.dtype == self.dtype]
        if known and self.rng.random() < 0.6:
            x = known[self.rng.integers(len(known))]
            return x, self.values[x]
        return self.source(shape)

    def indices(self, shape, low, high):
        return self.source(shape, self.rng.integers(low, high, shape).astype(np.int32))

    def check(self, strategy, inplace):
        """Compare with NumPy: on garbage, and on two plain runs."""
        plan = ts.compile(self.graph, ts.Target.named("mk2", tiles=self.tiles), strategy, inplace)
        runs = [plan.run(self.inputs, allow_overflow=True) for _ in range(2)]
        for result in (*runs, run_on_garbage(plan, self.inputs)):
            for name, expected in self.expected.items():
                np.testing.assert_array_equal(result[name], expected, strict=True)
        return plan


def transpose(g, x, v):
    perm = g.rng.permutation(x.ndim).tolist()
    return ops.transpose(x, perm), v.transpose(perm)


def reverse(g, x, v):
    dims = [axis for axis in range(x.ndim) if g.rng.random() < 0.5]
    return ops.reverse(x, dims), np.flip(v, dims)


def reshape(g, x, v):
    shape = oracle.random_reshape(g.rng, x.shape)
    return ops.reshape(x, shape), v.reshape(shape)


def sliced(g, x, v):
    index = oracle.random_slices(g.rng, x.shape)
    return x[index], v[index]


def concat(g, x, v):
    if not x.ndim:
        return None
    axis, parts = int(g.rng.integers(x.ndim)), [(x, v)]
    for _ in range(g.rng.integers(1, 3)):
        size = x.shape[axis] if g.rng.random() < 0.5 else int(g.rng.integers(4))
        parts.insert(g.rng.integers(2), g.partner((*x.shape[:axis], size, *x.shape[axis + 1 :])))
    tensors, values = zip(*parts)
    return ops.concat(tensors, axis), np.concatenate(values, axis)


def diamond(g, x, v):
    if not x.ndim:
        return None
    axis = int(g.rng.integers(x.ndim))
    cut = [int(g.rng.integers(x.shape[axis] + 1))]
    (a, b), (c, d) = ops.split(x, cut, axis), np.split(v, cut, axis)
    if g.rng.random() < 0.5:
        other, value = g.partner(a.shape)
        a, c = a + other, c + value
    return ops.concat([b, a], axis), np.concatenate([d, c], axis)


def broadcast(g, x, v):
    shape = [int(g.rng.integers(1, 4)) if size == 1 else size for size in (1, *x.shape)][-5:]
    return (ops.broadcast_to(x, shape), np.broadcast_to(v, shape)) if x.ndim < 5 else None


def pad(g, x, v):
    if not x.ndim:
        return None
    widths = (g.rng.integers(0, 4, (x.ndim, 2)) * (g.rng.random((x.ndim, 1)) < 0.6)).tolist()
    mode = (
        str(g.rng.choice(["constant", "constant", "edge", "reflect", "wrap"]))
        if x.size
        else "constant"
    )
    options = {"constant_values": 2} if mode == "constant" else {}
    return ops.pad(x, widths, mode, **options), np.pad(v, widths, mode, **options)


def remap(g, x, v):
    like = [None, g.partner(x.shape)[0], oracle.random_layout(g.rng, x.shape, g.tiles)]
    return ops.remap(x, like[g.rng.integers(3)]), v


def unary(g, x, v):
    if g.rng.random() < 0.25:
        return ops.cast(ops.cast(x, "int16"), x.dtype), v.astype(np.int16).astype(v.dtype)
    return (ops.relu(x), np.maximum(v, 0)) if g.rng.random() < 0.6 else (-x, -v)


def _broadcastable(g, x):
    if g.rng.random() < 0.6:
        return g.partner(x.shape)
    shape = tuple(size if g.rng.random() < 0.5 else 1 for size in x.shape)
    return g.partner(shape[g.rng.integers(x.ndim + 1) :])


def binary(g, x, v):
    name = str(g.rng.choice(["add", "subtract", "multiply", "maximum"]))
    pairs = [(x, v), _broadcastable(g, x)][:: g.rng.choice([1, -1])]
    tensors, values = zip(*pairs)
    return getattr(ops, name)(*tensors), getattr(np, name)(*values)


def where(g, x, v):
    (a, b), (c, d) = _broadcastable(g, x), _broadcastable(g, x)
    return ops.where(x > a, c, x), np.where(v > b, d, v)


def reduction(g, x, v):
    axes = tuple(axis for axis in range(x.ndim) if g.rng.random() < 0.5)
    keep = bool(g.rng.integers(2))
    if x.size and g.rng.random() < 0.4:
        return ops.max(x, axes, keep), v.max(axes, keepdims=keep)
    return ops.cast(ops.sum(x, axes, keep), x.dtype), v.sum(axes, np.float64, keepdims=keep).astype(
        v.dtype
    )


def gather(g, x, v):
    axis = int(g.rng.integers(max(x.ndim, 1)))
    if not 0 < x.ndim < 5 or not x.shape[axis]:
        return None
    index, picks = g.indices(oracle.random_shape(g.rng)[:2], -x.shape[axis], x.shape[axis])
    return ops.gather(x, index, axis), np.take(v, picks, axis)


def scatter_add(g, x, v):
    if not x.ndim:
        return None
    size = int(g.rng.integers(1, 9))
    index, picks = g.indices(x.shape[:1], 0, size)
    return ops.scatter_add(x, index, size), references.scatter_add(v, picks, size)


def by_elements(g, x, v):
    axis = int(g.rng.integers(max(x.ndim, 1)))
    if not x.ndim or not x.shape[axis]:
        return None
    shape = (*x.shape[:axis], int(g.rng.integers(5)), *x.shape[axis + 1 :])
    narrow = tuple(size if g.rng.random() < 0.7 else min(size, 1) for size in shape)
    index, picks = g.indices(narrow, -x.shape[axis], x.shape[axis])
    index, picks = ops.broadcast_to(index, shape), np.broadcast_to(picks, shape)
    if g.rng.random() < 0.4:
        return ops.gather_elements(x, index, axis), np.take_along_axis(v, picks, axis)
    (updates, values), result = g.partner(shape), v.copy()
    places = list(np.indices(shape))
    places[axis] = picks
    name, function = [("add", np.add), ("max", np.maximum)][g.rng.integers(2)]
    function.at(result, tuple(places), values)
    return ops.scatter_elements(x, index, updates, axis, name), result


def by_coordinates(g, x, v):
    if not x.ndim or not x.size:
        return None
    sizes = np.array(x.shape[: g.rng.integers(x.ndim) + 1])
    index, picks = g.indices((int(g.rng.integers(6)), len(sizes)), -sizes, sizes)
    if g.rng.random() < 0.5:
        return ops.gather_nd(x, index), v[tuple(picks.T)]
    (updates, values), result = g.partner(v[tuple(picks.T)].shape), v.copy()
    for place, value in zip(picks, values):
        result[tuple(place)] = value
    return ops.scatter_nd(x, index, updates), result


def along_an_axis(g, x, v):
    if not x.ndim:
        return None
    axis, kind = int(g.rng.integers(x.ndim)), g.rng.integers(3)
    if kind == 0 or not x.shape[axis]:
        totals = np.cumsum(v, axis, np.float64).astype(v.dtype)
        return ops.cast(ops.cumsum(x, axis), x.dtype), totals
    if kind == 1:
        return ops.cast(ops.argmax(x, axis), x.dtype), np.argmax(v, axis).astype(v.dtype)
    count = int(g.rng.integers(x.shape[axis] + 1))
    return ops.top_k(x, count, axis, largest=False)[0], np.sort(v, axis).take(range(count), axis)


def matmul(g, x, v):
    if not x.ndim:
        return None
    batch = tuple(size if g.rng.random() < 0.6 else 1 for size in x.shape[:-2])[g.rng.integers(3) :]
    other, value = g.partner((*batch, x.shape[-1], int(g.rng.integers(1, 40))))
    return x @ other, (v.astype(np.float64) @ value).astype(v.dtype)


def window(g, x, v):
    if x.ndim not in (3, 4) or x.dtype.kind != "f" or not x.size:
        return None
    kernel, strides, dilations = (g.rng.integers(1, top, x.ndim - 2).tolist() for top in (4, 4, 3))
    padding = (g.rng.integers(0, 3, (x.ndim - 2, 2)) * g.rng.integers(2)).tolist()
    if any(
        (k - 1) * d >= n + sum(p) for k, d, n, p in zip(kernel, dilations, x.shape[2:], padding)
    ):
        return None
    if g.rng.random() < 0.25:
        view = references.windows(v, kernel, strides, padding, dilations, -np.inf)
        expected = view.max(tuple(range(x.ndim, view.ndim))).astype(v.dtype)
        return ops.max_pool(x, kernel, strides, padding, dilations), expected
    groups = int(g.rng.choice([d for d in range(1, x.shape[1] + 1) if x.shape[1] % d == 0]))
    weight, value = g.partner(
        (groups * int(g.rng.choice([1, 1, 3, 18])), x.shape[1] // groups, *kernel)
    )
    expected = references.conv(v, value, strides, padding, dilations, groups)
    return ops.conv(x, weight, None, strides, padding, dilations, groups), expected


def normalize(g, x, v):
    if x.dtype.kind != "f" or not x.size or x.size % 3:
        return None
    if x.ndim < 2 or x.shape[-1] != 3:
        x, v = ops.reshape(x, (-1, 3)), v.reshape(-1, 3)
    arguments = [1, 0, -1], [1, -1, 2], 2.0
    return ops.normalize_image(x, *arguments), references.normalize_image(v, *arguments)


def spline(g, x, v):
    if x.ndim != 2 or x.dtype.kind != "f":
        return None
    # At the knots a linear basis is all zeros and ones.
    shape = len(v), int(g.rng.integers(1, 3))
    pseudo, at = g.source(shape, (g.rng.integers(0, 3, shape) / 2).astype(v.dtype))
    arguments = [3] * shape[1], [1] * shape[1], 1
    weight, value = g.partner((3 ** shape[1], v.shape[1], int(g.rng.integers(1, 40))))
    expected = references.spline_weighting(v, value, *references.spline_basis(at, *arguments))
    return ops.spline_weighting(x, weight, *ops.spline_basis(pseudo, *arguments)), expected


def logic(g, x, v):
    (a, b), (c, d) = _broadcastable(g, x), _broadcastable(g, x)
    test, connective = (
        str(g.rng.choice(COMPARISONS)),
        f"logical_{g.rng.choice(['and', 'or', 'xor'])}",
    )
    last = str(g.rng.choice(["logical_not", "logical_not", "isnan", "isinf"]))

    def formula(m, x, a, c):
        return getattr(m, connective)(getattr(m, test)(x, a), getattr(m, last)(c))

    return ops.cast(formula(ops, x, a, c), x.dtype), formula(np, v, b, d).astype(v.dtype)


def bits(g, x, v):
    name, dtype = str(g.rng.choice(ON_BITS)), str(g.rng.choice(["int8", "int32", "int64"]))
    other, value = g.indices(_broadcastable(g, x)[0].shape, 0, 4)
    result = ops.bitwise_not(getattr(ops, name)(ops.cast(x, dtype), ops.cast(other, dtype)))
    with np.errstate(divide="ignore"):
        expected = ~getattr(np, name)(v.astype(dtype), value.astype(dtype))
    return ops.cast(result, x.dtype), expected.astype(v.dtype)


def at_an_offset(g, x, v):
    if not x.ndim:
        return None
    axis = int(g.rng.integers(x.ndim))
    size = int(g.rng.integers(x.shape[axis] + 1))
    offset, at = g.indices((), 0, x.shape[axis] - size + 1)
    if g.rng.random() < 0.4:
        return ops.dynamic_slice(x, offset, size, axis), twins.dynamic_slice(v, at, size, axis)
    update, value = g.partner((*x.shape[:axis], size, *x.shape[axis + 1 :]))
    expected = twins.dynamic_update_slice(v, value, at, axis)
    return ops.dynamic_update_slice(x, update, offset, axis), expected


def positions(g, x, v):
    if not 0 < x.ndim < 5 or not x.size:
        return None
    axis, depth = int(g.rng.integers(x.ndim)), int(g.rng.integers(1, 6))
    marks = ops.one_hot(ops.argmin(x, axis), depth)
    return ops.cast(marks, x.dtype), (v.argmin(axis)[..., None] == range(depth)).astype(v.dtype)


def quantization(g, x, v):
    if x.dtype != np.float32 or not x.size:
        return None
    if g.rng.random() < 0.5:
        return ops.dequantize(ops.quantize(x, 2.0, 3), 2.0, 3), 2 * np.round(v / 2).clip(-3, 252)
    # These ends make the scale 1.
    flat = ops.concat([ops.reshape(x, (-1,)), g.source((2,), np.float32([-100, 155]))[0]])
    return ops.reshape(ops.dequantize(*ops.dynamic_quantize(flat))[:-2], x.shape), v


def packed_bytes(g, x, v):
    if not x.ndim:
        return None
    axis, dtype = int(g.rng.integers(x.ndim)), g.rng.choice(["int8", "uint8"])
    packed = v.astype(np.int8).view(dtype)
    fields = np.stack([packed << 4 >> 4, packed >> 4], axis + 1)
    result = ops.unpack(ops.cast(ops.cast(x, "int8"), dtype), 4, axis)
    return ops.cast(result, x.dtype), fields.reshape(result.shape).astype(v.dtype)


def integer_products(g, x, v):
    if x.ndim not in (2, 3, 4) or not x.size:
        return None
    small, shifted = ops.cast(x, "int8"), np.trunc(v.astype(np.float64)) - 1
    if x.ndim == 2:
        other, value = g.indices((x.shape[1], int(g.rng.integers(1, 9))), 0, 4)
        result = ops.matmul_integer(small, ops.cast(other, "uint8"), 1, 2)
        return ops.cast(result, x.dtype), (shifted @ (value - 2)).astype(v.dtype)
    other, value = g.indices((3, x.shape[1], *[2] * (x.ndim - 2)), 0, 4)
    settings = [1] * (x.ndim - 2), [(1, 0)] * (x.ndim - 2), [1] * (x.ndim - 2), 1
    result = ops.conv_integer(small, ops.cast(other, "uint8"), 1, 2, *settings)
    return ops.cast(result, x.dtype), references.conv(shifted, value - 2, *settings).astype(v.dtype)


COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ON_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "mod", "fmod"]
# Their many vertices take long to compile, so only the soak has them.
SOAK_MOVES = [logic, bits, at_an_offset, at_an_offset, positions, quantization, integer_products]
SOAK_MOVES += [packed_bytes]
MOVES = [
    transpose,
    reverse,
    reshape,
    sliced,
    concat,
    diamond,
    broadcast,
    pad,
    remap,
    unary,
    binary,
    binary,
    where,
    reduction,
    gather,
    scatter_add,
    by_elements,
    by_coordinates,
    along_an_axis,
    matmul,
    window,
    window,
    normalize,
    spline,
]
