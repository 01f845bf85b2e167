"""The moves of a random program. Each adds steps after `x` and gives the last, or else None."""

import numpy as np

from tests.support import oracle
from tests.support.twins import ACTIVATIONS

ANYWHERE = """abs negative square relu sigmoid gelu tanh erf exp expm1 sin cos arctan sinh cosh
    arcsinh floor ceil trunc round sign"""
# Each has a map of the line into the part of its domain where it is not steep.
IN_A_DOMAIN = {
    **dict.fromkeys(["sqrt", "log", "log1p", "reciprocal", "arccosh"], lambda m, x: x * x + 1.5),
    **dict.fromkeys(["tan", "arcsin", "arccos", "arctanh"], lambda m, x: m.tanh(x) * 0.8),
}
UNARY = [*ANYWHERE.split(), *IN_A_DOMAIN, *ACTIVATIONS]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum"]
BY_A_POSITIVE = ["divide", "mod", "fmod"]


def _calling(name, *settings, **keywords):
    return lambda m, *xs: getattr(m, name)(*xs, *settings, **keywords)


def _number(p, low, high):
    return int(p.rng.integers(low, high))


def _axis(p, x):
    return _number(p, 0, x.ndim)


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _of_rank(p, x, rank):
    """`x`, with its prime factors dealt at random among so many axes."""
    if x.ndim == rank:
        return x
    shape, left, factor = [1] * rank, x.size, 2
    while left > 1:
        if left % factor:
            factor += 1
        else:
            shape[_number(p, 0, rank)] *= factor
            left //= factor
    return p.step(_calling("reshape", shape), x)


def _ranked(p, x):
    return x if x.ndim else _of_rank(p, x, 1)


def _broadcastable(p, x):
    if p.rng.random() < 0.5:
        return p.partner(x.shape)
    shape = tuple(size if p.rng.random() < 0.5 else 1 for size in x.shape)
    return p.partner(shape[_number(p, 0, x.ndim + 1) :])


def _joined(m, results):
    return m.concat([m.reshape(each, (-1,)) for each in results])


def detached(m, x):
    return m.detach(x)


def detach(p, x):
    return p.step(lambda m, a, b: a * b, x, p.step(detached, x))


def view(p, x):
    index, shape = oracle.random_slices(p.rng, x.shape), oracle.random_reshape(p.rng, x.shape)
    wider = [_number(p, 1, 4) if size == 1 else size for size in (1, *x.shape)]
    views = [
        _calling("transpose", p.rng.permutation(x.ndim).tolist()),
        _calling("reverse", [axis for axis in range(x.ndim) if p.rng.random() < 0.5]),
        _calling("reshape", shape),
        _calling("broadcast_to", wider),
        _calling("remap", backward=p.pick(["restore", "remap", "identity"])),
        lambda m, x: m.squeeze(m.expand_dims(x, -1)),
        lambda m, x: x[index],
    ]
    return p.step(p.pick(views), x)


def concat(p, x):
    if not x.ndim:
        return None
    axis = _axis(p, x)
    other, cut = (
        p.partner(_resized(x.shape, axis, _number(p, 0, 4))),
        _number(p, 0, x.shape[axis] + 1),
    )
    return p.step(lambda m, x, y: m.concat([y, *m.split(x, [cut], axis)[::-1]], axis), x, other)


def pad(p, x):
    x = _ranked(p, x)
    widths = (p.rng.integers(0, 3, (x.ndim, 2)) * (p.rng.random((x.ndim, 1)) < 0.6)).tolist()
    return p.step(_calling("pad", widths, p.pick(["constant", "edge", "reflect", "wrap"])), x)


def unary(p, x):
    name = p.pick(UNARY)
    if name in IN_A_DOMAIN:
        x = p.step(IN_A_DOMAIN[name], x)
    return p.step(_calling(name, *ACTIVATIONS[name][0] if name in ACTIVATIONS else ()), x)


def binary(p, x):
    name, other = p.pick([*BINARY, *BINARY, *BY_A_POSITIVE, "power"]), _broadcastable(p, x)
    if name in BINARY:
        return p.step(_calling(name), *[x, other][:: p.pick([1, -1])])
    other = p.step(lambda m, y: y * y + 1, other)
    return p.step(_calling(name), *[x, other][:: -1 if name == "power" else 1])


def ternary(p, x):
    functions = [
        _calling("multiply_add"),
        lambda m, x, a, b: m.where(x > a, b, x * a),
        lambda m, x, a, b: m.clip(x, a - 1.5, b + 1.5),
    ]
    return p.step(p.pick(functions), x, _broadcastable(p, x), _broadcastable(p, x))


def _axes(p, x):
    return tuple(axis for axis in range(x.ndim) if p.rng.random() < 0.5)


def total(p, x):
    return p.step(_calling("sum", _axes(p, x), keepdims=p.pick([False, True])), x)


def reduction(p, x):
    name = p.pick(["mean", "max", "min", "prod", "logsumexp"])
    return p.step(_calling(name, _axes(p, x), keepdims=p.pick([False, True])), x)


def along_an_axis(p, x):
    x = _ranked(p, x)
    name, axis = p.pick(["cumsum", "cumprod", "softmax", "log_softmax", "hardmax"]), _axis(p, x)
    return p.step(_calling(name, axis), x)


def ranking(p, x):
    x = _ranked(p, x)
    count = _number(p, 1, x.shape[-1] + 1)
    return p.step(lambda m, x: m.top_k(x, count)[0], x)


def triangle(p, x):
    x = _of_rank(p, x, max(x.ndim, 2))
    return p.step(_calling(p.pick(["tril", "triu"]), _number(p, -2, 3)), x)


def _too_few_for_half(p, x):
    """Over so few elements a variance may be near 0, which magnifies rounding in the gradient."""
    return p.precision == "half" and x.shape[-1] < 4


def norm(p, x):
    x, order = _ranked(p, x), _number(p, 1, 4)
    if _too_few_for_half(p, x):
        return None
    scale, bias = p.partner(x.shape[-1:]), p.partner(x.shape[-1:])
    functions = [
        _calling("layer_norm"),
        lambda m, x, scale, bias: m.rms_norm(x, scale),
        lambda m, x, scale, bias: m.lp_normalize(x, -1, order),
    ]
    return p.step(p.pick(functions), x, scale, bias)


def channel_norm(p, x):
    if p.rng.random() < 0.15:
        return p.step(_calling("local_response_norm", _number(p, 1, 5), 0.5), _of_rank(p, x, 2))
    x = _of_rank(p, x, 3)
    if _too_few_for_half(p, x):
        return None
    groups = _divisor(p, x.shape[1])
    functions = [
        _calling("instance_norm"),
        lambda m, x, *rest: m.group_norm(x, groups, *rest),
        lambda m, x, *rest: _joined(m, m.group_norm_with_statistics(x, groups, *rest)),
        lambda m, x, a, b: m.batch_norm(x, a, b, a * b, b * b + 1),
        lambda m, *xs: _joined(m, m.batch_norm_training(*xs)),
    ]
    return p.step(p.pick(functions), x, p.partner(x.shape[1:2]), p.partner(x.shape[1:2]))


def _divisor(p, number):
    return p.pick([each for each in range(1, number + 1) if number % each == 0])


def loss(p, x):
    if p.rng.random() < 0.4:
        return p.step(_calling("mse_loss"), x, p.partner(x.shape))
    x = _ranked(p, x)
    return p.step(_calling("cross_entropy"), x, p.indices(x.shape[:-1], 0, x.shape[-1]))


def dropout(p, x):
    rate, seed = p.pick([0.1, 0.5]), _number(p, 0, 4)
    return p.step(lambda m, x, step: m.dropout(x, rate, seed, step), x, p.counter)


def by_rows(p, x):
    x = _ranked(p, x)
    axis, size = _axis(p, x), _number(p, 1, 9)
    if p.rng.random() < 0.4:
        return p.step(_calling("scatter_add", size), x, p.indices(x.shape[:1], 0, size))
    index = p.indices(oracle.random_shape(p.rng)[:2], -x.shape[axis], x.shape[axis])
    return p.step(_calling("gather", axis), x, index)


def _reduction(p):
    return p.pick(["none", "add", "mul", "max", "min"])


def by_elements(p, x):
    x = _ranked(p, x)
    axis = _axis(p, x)
    index = p.indices(_resized(x.shape, axis, _number(p, 1, 5)), -x.shape[axis], x.shape[axis])
    if p.rng.random() < 0.4:
        return p.step(_calling(p.pick(["gather_elements", "take_along_axis"]), axis), x, index)
    scatter = _calling("scatter_elements", axis, _reduction(p))
    return p.step(scatter, x, index, p.partner(index.shape))


def by_coordinates(p, x):
    x = _ranked(p, x)
    sizes, count = np.array(x.shape[: _axis(p, x) + 1]), _number(p, 1, 6)
    index = p.indices((count, len(sizes)), -sizes, sizes)
    if p.rng.random() < 0.4:
        return p.step(_calling("gather_nd", 0), x, index)
    updates = p.partner((count, *x.shape[len(sizes) :]))
    return p.step(_calling("scatter_nd", _reduction(p)), x, index, updates)


def at_an_offset(p, x):
    if not x.ndim:
        return None
    axis = _axis(p, x)
    size = _number(p, 0, x.shape[axis] + 1)
    offset = p.indices((), 0, x.shape[axis] - size + 1)
    if p.rng.random() < 0.4:
        return p.step(_calling("dynamic_slice", size, axis), x, offset)
    update = p.partner(_resized(x.shape, axis, size))
    return p.step(_calling("dynamic_update_slice", axis), x, update, offset)


def cache(p, x):
    """`x` goes into a longer state."""
    x = _ranked(p, x)
    axis, spare = _axis(p, x), _number(p, 1, 6)
    state = p.source(_resized(x.shape, axis, x.shape[axis] + spare), "state")
    return p.step(_calling("dynamic_update_slice", axis), state, x, p.indices((), 0, spare + 1))


def matmul(p, x):
    if not x.ndim:
        return None
    batch = tuple(size if p.rng.random() < 0.6 else 1 for size in x.shape[:-2])[_number(p, 0, 3) :]
    return p.step(_calling("matmul"), x, p.partner((*batch, x.shape[-1], _number(p, 1, 20))))


def einsum(p, x):
    x = _of_rank(p, x, 3)
    equation = p.pick(["abc,cd->dba", "abc,bd->ad", "abc,ac->ab", "abc,dd->b", "abc,ba->"])
    sizes = dict(zip("abcd", (*x.shape, _number(p, 1, 5))))
    other = p.partner((sizes[equation[4]], sizes[equation[5]]))
    return p.step(lambda m, x, y: m.einsum(equation, x, y), x, other)


def _window(p, x):
    """A kernel that fits, and its strides, padding and dilations."""
    strides, dilations = (p.rng.integers(1, top, x.ndim - 2).tolist() for top in (4, 3))
    padding = (p.rng.integers(0, 2, (x.ndim - 2, 2)) * _number(p, 0, 2)).tolist()
    longest = [(n + sum(ends) - 1) // d + 1 for n, ends, d in zip(x.shape[2:], padding, dilations)]
    return [_number(p, 1, min(each, 3) + 1) for each in longest], strides, padding, dilations


def _spatial(p, x):
    return x if x.ndim >= 3 else _of_rank(p, x, p.pick([3, 4, 4, 5]))


def conv(p, x):
    x = _spatial(p, x)
    (kernel, *settings), groups = _window(p, x), _divisor(p, x.shape[1])
    weight = p.partner((groups * p.pick([1, 1, 2, 5]), x.shape[1] // groups, *kernel))
    return p.step(_calling("conv", *settings, groups), x, weight, p.partner(weight.shape[:1]))


def conv_transpose(p, x):
    x = _of_rank(p, x, 3)
    stride, groups, each = _number(p, 1, 4), _divisor(p, x.shape[1]), _number(p, 1, 4)
    weight = p.partner((x.shape[1], each, _number(p, 1, 5)))
    padding = [(_number(p, 0, min(x.shape[2], 2)), 0)]
    settings = stride, padding, _number(p, 1, 3), groups, _number(p, 0, stride)
    return p.step(_calling("conv_transpose", *settings), x, weight, p.partner((groups * each,)))


def pool(p, x):
    x, name = _spatial(p, x), p.pick(["max_pool", "average_pool", "lp_pool", "with indices"])
    settings = _window(p, x)
    if name == "with indices":
        return p.step(lambda m, x: m.max_pool_with_indices(x, *settings)[0], x)
    return p.step(_calling(name, *settings), x)


def resize(p, x):
    x, mode = _spatial(p, x), p.pick(["nearest", "linear", "cubic"])
    # At a whole factor no output lies midway between two inputs.
    sizes = [n * _number(p, 1, 4) if mode == "nearest" else _number(p, 1, 9) for n in x.shape[2:]]
    return p.step(_calling("resize", sizes, mode=mode), x)


def blocks(p, x):
    x = _of_rank(p, x, 4)
    if x.shape[2] % 2 == x.shape[3] % 2 == 0:
        return p.step(_calling("space_to_depth", 2), x)
    return p.step(lambda m, x: m.depth_to_space(m.concat([x, -x, x * x, x], 1), 2), x)


def attention(p, x):
    q = _of_rank(p, x, 4)
    batch, heads, _, width = q.shape
    shape = batch, _divisor(p, heads), _number(p, 1, 6)
    operands = q, p.partner((*shape, width)), p.partner((*shape, 3)), p.partner(shape[-1:])
    keywords = {"causal": p.pick([False, True]), "softcap": p.pick([0, 2.0])}
    if p.rng.random() < 0.7:
        return p.step(_calling("attention", **keywords), *operands)
    return p.step(lambda m, *xs: _joined(m, m.attention_with_scores(*xs, **keywords)), *operands)


def rotary(p, x):
    x = _of_rank(p, x, 4)
    if x.shape[3] < 2:
        return None
    shape = x.shape[2], _number(p, 1, x.shape[3] // 2 + 1)
    return p.step(_calling("rotary_embedding"), x, p.partner(shape), p.partner(shape))


def recurrent(p, x):
    x = _of_rank(p, x, 3)
    if x.shape[0] > 8:
        return None
    (name, gates), hidden = p.pick([("rnn", 1), ("gru", 3), ("lstm", 4)]), _number(p, 1, 4)
    width, layer = gates * hidden, _calling(name, direction=p.pick(["forward", "reverse"]))
    shapes = (1, width, x.shape[2]), (1, width, hidden), (1, 2 * width)
    return p.step(lambda m, *xs: _joined(m, layer(m, *xs)), x, *map(p.partner, shapes))


def scan(p, x):
    x, result = _ranked(p, x), _number(p, 0, 2)
    if x.shape[0] > 8:
        return None

    def loop(m, rows, first, weight):
        def step(state, row, weight):
            return m.tanh(state * weight + row), state * row

        return m.scan(step, [first], [rows], [weight])[result]

    return p.step(loop, x, p.partner(x.shape[1:]), p.partner(x.shape[2:]))


def image(p, x):
    if x.size % 3:
        return None
    x = p.step(_calling("reshape", (-1, 3)), x)
    return p.step(_calling("normalize_image", 0.5), x, p.partner((3,)), p.partner((3,)))


def spline(p, x):
    x, dims, degree = _of_rank(p, x, 2), _number(p, 1, 3), _number(p, 1, 4)
    settings = [4] * dims, p.rng.integers(0, 2, dims).tolist(), degree

    def layer(m, x, pseudo, weight):
        return m.spline_weighting(x, weight, *m.spline_basis(m.sigmoid(pseudo), *settings))

    weight = p.partner((4**dims, x.shape[1], _number(p, 1, 12)))
    return p.step(layer, x, p.partner((x.shape[0], dims)), weight)


ON_EMPTY = [view, concat, binary, total, dropout, at_an_offset, matmul]
MOVES = [
    *ON_EMPTY,
    *(view, view, view, pad, detach, binary, ternary, unary, unary, unary, unary, unary),
    *(reduction, along_an_axis, ranking, triangle, norm, channel_norm, channel_norm, loss),
    *(by_rows, by_elements, by_coordinates, cache, einsum, conv, conv, conv_transpose, pool),
    *(resize, blocks, attention, rotary, recurrent, scan, image, spline),
]
