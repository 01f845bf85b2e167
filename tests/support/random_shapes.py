"""For each family of ops, a graph of one op on seeded random shapes, the lopsided ones included."""

import math

import numpy as np

import tilesim as ts
from tilesim import ops

FAMILIES = {}


class Draw:
    """A graph, and random sizes and operands for it."""

    def __init__(self, seed):
        self.rng, self.graph = np.random.default_rng(seed), ts.Graph()
        self.dtype = self.choice("float32", "float16")
        self.floats = []

    def choice(self, *values):
        return values[self.rng.integers(len(values))]

    def size(self, most):
        """Each order of magnitude is as likely as another."""
        return int(np.clip(most ** self.rng.uniform(-0.1, 1.1), 1, most))

    def sizes(self, count, most=16_000_000):
        """They share a number of elements unevenly, so that often one has them all."""
        shares = self.rng.dirichlet([0.5] * count)
        return [round(each) for each in (most * self.rng.uniform(0.05, 1)) ** shares]

    def input(self, *shape, dtype=None):
        name = f"x{len(self.graph.inputs)} {shape}"
        tensor = self.graph.input(name, shape, dtype or self.dtype)
        self.floats += [] if dtype else [tensor]
        return tensor

    def index(self, *shape):
        return self.input(*shape, dtype="int32")

    def window(self, image):
        kernel = [self.size(min(size, 4096)) for size in image]
        return kernel, [self.choice(1, 1, 2, taps) for taps in kernel]


def family(function):
    FAMILIES[function.__name__] = function
    return function


def random_op(name, seed):
    """Every other graph has the op's gradients too."""
    draw = Draw(seed)
    y = FAMILIES[name](draw)
    draw.graph.output("y", y)
    if seed % 2 and draw.floats and y.dtype.kind == "f":
        grads = ts.gradients(y, draw.floats, draw.graph.input("seed", y.shape, y.dtype))
        for number, grad in enumerate(grads):
            draw.graph.output(f"gradient {number}", grad)
    return draw.graph


@family
def elementwise(d):
    shape = d.sizes(3)
    a, b = (d.input(*(d.choice(size, size, 1) for size in shape)) for _ in range(2))
    return d.choice(ops.add, ops.multiply, ops.maximum)(a, b)


@family
def views(d):
    x = ops.transpose(d.input(*d.sizes(3)), d.rng.permutation(3).tolist())
    return ops.relu(d.choice(x[::2], x[..., ::-1], ops.pad(x, 1), ops.concat([x, x * 2], -1)))


@family
def reductions(d):
    reduce = d.choice(ops.sum, ops.mean, ops.max, ops.logsumexp)
    return reduce(d.input(*d.sizes(3)), d.choice(0, 1, 2, (0, 2), None))


@family
def running_totals(d):
    return ops.cumsum(d.input(*d.sizes(3)), d.choice(0, 1, 2))


@family
def rankings(d):
    x, axis = d.input(*d.sizes(2)), d.choice(0, 1)
    return d.choice(ops.argmax(x, axis), ops.top_k(x, d.size(x.shape[axis]), axis)[0])


@family
def norms(d):
    x = d.input(*d.sizes(3))
    scale = d.input(x.shape[1])
    return d.choice(
        lambda: ops.softmax(x, d.choice(0, 1, 2)) * scale[:, None],
        lambda: ops.layer_norm(ops.transpose(x, (0, 2, 1)), scale, scale),
        lambda: ops.batch_norm_training(x, scale, scale)[0],
        lambda: ops.instance_norm(x, scale, scale),
    )()


@family
def matmul(d):
    groups, m, k, n = d.sizes(4, 100_000_000)
    return d.input(groups, m, k) @ d.input(*d.choice((groups,), ()), k, n)


@family
def integer_matmul(d):
    groups, m, k, n = d.sizes(4, 100_000_000)
    product, dtype = d.choice((ops.matmul, "int32"), (ops.matmul_integer, "int8"))
    return product(d.input(groups, m, k, dtype=dtype), d.input(k, n, dtype=dtype))


@family
def convolution(d):
    batch, groups, channels, *image = d.sizes(d.choice(4, 5), 3_000_000)
    kernel, strides = d.window(image)
    x, weight = (
        d.input(batch, groups * channels, *image),
        d.input(groups * d.size(64), channels, *kernel),
    )
    padding = [d.choice(0, taps // 2) for taps in kernel]
    return ops.conv(x, weight, None, strides, padding, groups=groups)


@family
def small_kernels(d):
    x = d.input(*d.sizes(4))
    kernel = [d.choice(1, 3, 3, 5, 7) for _ in range(2)]
    groups = d.choice(1, 1, x.shape[1])
    weight = d.input(
        groups if groups > 1 else d.size(min(2 * x.shape[1], 512)), x.shape[1] // groups, *kernel
    )
    return ops.conv(x, weight, None, d.choice(1, 1, 2), [taps // 2 for taps in kernel], 1, groups)


@family
def dilated_windows(d):
    x = d.input(*d.sizes(d.choice(3, 4), 3_000_000))
    kernel = [d.size(min(size, 40)) for size in x.shape[2:]]
    gaps = [d.size(max(size // taps, 1)) for size, taps in zip(x.shape[2:], kernel)]
    strides = [d.size(size) for size in x.shape[2:]]
    weight = d.input(d.size(16), x.shape[1], *kernel)
    return d.choice(
        ops.conv(x, weight, None, strides, 0, gaps), ops.max_pool(x, kernel, strides, 0, gaps)
    )


@family
def volumes(d):
    x = d.input(*d.sizes(5, 2_000_000))
    kernel = [d.size(min(size, 64)) for size in x.shape[2:]]
    strides = [d.choice(1, taps) for taps in kernel]
    return d.choice(
        lambda: ops.conv(x, d.input(d.size(16), x.shape[1], *kernel), None, strides),
        lambda: d.choice(ops.max_pool, ops.average_pool)(x, kernel, strides),
        lambda: ops.max_pool_with_indices(x, kernel, kernel)[1],
    )()


@family
def more_norms(d):
    batch, groups, members, width = d.sizes(4)
    x = d.input(batch, groups * members, width)
    return d.choice(
        lambda: ops.group_norm(x, groups),
        lambda: ops.rms_norm(x, d.input(width)),
        lambda: ops.lp_normalize(x, 1),
        lambda: ops.log_softmax(x, 1),
        lambda: ops.local_response_norm(x[:, :4096], d.size(64)),
    )()


@family
def losses(d):
    x = d.input(*d.sizes(2))
    return d.choice(ops.cross_entropy(x, d.index(x.shape[0])), ops.mse_loss(x, x * x))


@family
def masks(d):
    rows, columns = d.sizes(2)
    return d.choice(
        lambda: ops.one_hot(d.index(rows), columns),
        lambda: ops.tril(d.input(rows, columns)),
        lambda: ops.hardmax(d.input(rows, columns), d.choice(0, 1)),
        lambda: ops.dropout(d.input(rows, columns), step=d.index()),
    )()


@family
def pictures(d):
    batch, height, width = d.sizes(3, 2_000_000)
    return d.choice(
        lambda: ops.normalize_image(d.input(batch, height, width, 3), [0, 0, 0], [1, 1, 1]),
        lambda: ops.depth_to_space(d.input(batch, 4, height, width), 2),
        lambda: ops.pad(d.input(batch, height, width), d.size(16), d.choice("edge", "wrap")) * 2,
    )()


@family
def einsum(d):
    a, b, c = d.sizes(3)
    x = d.input(a, b, c)
    return d.choice(
        lambda: ops.einsum("abc,ac->b", x, d.input(a, c)),
        lambda: ops.einsum("abc,cb->ba", x, d.input(c, b)),
    )()


@family
def transposed_convolution(d):
    batch, channels, *image = d.sizes(d.choice(3, 4), 500_000)
    kernel = [d.size(32) for _ in image]
    x, weight = d.input(batch, channels, *image), d.input(channels, d.size(64), *kernel)
    return ops.conv_transpose(x, weight, None, d.choice(1, 2, 4))


@family
def pools(d):
    x = d.input(*d.sizes(d.choice(3, 4)))
    return d.choice(ops.max_pool, ops.average_pool, ops.lp_pool)(x, *d.window(x.shape[2:]))


@family
def resize(d):
    x = d.input(*d.sizes(4, 1_000_000))
    sizes = [d.size(min(4 * size, 4096)) for size in x.shape[2:]]
    mode = d.choice("nearest", "linear", "cubic")
    return ops.resize(x, sizes=sizes, mode=mode, antialias=mode != "nearest" and d.choice(0, 1))


@family
def gathers(d):
    rows, width = d.sizes(2)
    table, count = d.input(rows, width), d.size(max(4_000_000 // width, 1))
    return d.choice(
        lambda: ops.gather(table, d.index(count)),
        lambda: ops.gather_elements(table, d.index(count, width)),
        lambda: ops.dynamic_slice(table, d.index(), d.size(rows)),
    )()


@family
def scatters(d):
    count, width = d.sizes(2, 4_000_000)
    updates, rows = d.input(count, width), d.size(max(4_000_000 // width, 1))
    return d.choice(
        lambda: ops.scatter_add(updates, d.index(count), rows),
        lambda: ops.scatter_nd(d.input(rows, width), d.index(count, 1), updates),
        lambda: ops.dynamic_update_slice(d.input(rows + count, width), updates, d.index()),
    )()


@family
def splines(d):
    edges, inputs = d.sizes(2, 2_000_000)
    weight = d.input(d.size(125), inputs, d.size(256))
    terms = d.choice(2, 4, 8)
    x, basis = d.input(edges, inputs), d.input(edges, terms)
    return ops.spline_weighting(x, weight, basis, d.index(edges, terms))


@family
def attention(d):
    batch, heads, queries, keys = d.sizes(4, 2_000_000)
    width = d.size(128)
    query, key, value = (d.input(batch, heads, size, width) for size in (queries, keys, keys))
    return ops.attention(query, key, value, causal=d.choice(False, True))


@family
def recurrent(d):
    steps, batch, features = d.sizes(3, 1_000_000)
    hidden = d.size(512)
    weights = d.input(1, 3 * hidden, features), d.input(1, 3 * hidden, hidden)
    return ops.gru(d.input(steps, batch, features), *weights)[0]


@family
def scans(d):
    x = d.input(*d.sizes(2, 4_000_000))
    return ops.scan(lambda total, row: (total + row, total * row), [d.input(x.shape[1])], [x])[1]


@family
def quantization(d):
    x = d.input(*d.sizes(2), dtype="float32")
    return ops.dynamic_quantize(x)[0] if math.prod(x.shape) % 2 else ops.quantize(x, 0.5)
