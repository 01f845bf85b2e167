"""`NUMPY` has functions of `ops` with the same arguments, in float64, for finite differences."""

import math
from types import SimpleNamespace

import numpy as np

from tests.support import references

erf = np.vectorize(math.erf)
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate=False):
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / math.sqrt(2)))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def layer_norm(x, scale=1, bias=0, axis=-1):
    deviation = np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    return (x - x.mean(axis, keepdims=True)) / deviation * scale + bias


def group_norm_with_statistics(x, groups, scale, bias):
    grouped = x.reshape(len(x), groups, -1)
    y = layer_norm(grouped).reshape(x.shape) * scale[:, None] + bias[:, None]
    return y, grouped.mean(-1), 1 / np.sqrt(grouped.var(-1) + 1e-5)


def batch_norm(x, scale, bias, mean, variance):
    return ((x.mT - mean) / np.sqrt(variance + 1e-5) * scale + bias).mT


def batch_norm_training(x, scale, bias):
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    return batch_norm(x, scale, bias, mean, variance), mean, variance


def local_response_norm(x, size, alpha):
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2)])
    means = np.lib.stride_tricks.sliding_window_view(squares, size, 1).mean(-1)
    return x / (1 + alpha * means) ** 0.75


def cross_entropy(logits, labels):
    return -np.log(np.take_along_axis(softmax(logits), np.array(labels)[..., None], -1)).mean()


def attention_with_scores(q, k, v, mask, causal, softcap):
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + mask
    shares = softmax(np.where(np.tri(*scores.shape[2:]) >= causal, scores, -np.inf))
    return shares @ v, shares


def scattered(x, places, updates, reduction):
    out = x.copy()
    if reduction == "none":
        out[places] = updates
    else:
        UFUNCS[reduction].at(out, places, updates)
    return out


def scatter_elements(x, index, updates, axis, reduction):
    places = list(np.indices(np.shape(index)))
    places[axis] = np.array(index)
    return scattered(x, tuple(places), updates, reduction)


def gather_nd(x, index, batch_dims):
    if batch_dims:
        return np.stack([gather_nd(*pair, batch_dims - 1) for pair in zip(x, index)])
    return x[tuple(np.moveaxis(index, -1, 0))]


def dynamic_slice(x, offset, size, axis):
    return x.take(np.arange(size) + offset, axis)


def dynamic_update_slice(x, update, offset, axis):
    before, _, after = np.split(x, [offset, offset + update.shape[axis]], axis)
    return np.concatenate([before, update, after], axis)


def conv(x, weight, bias, *settings):
    y = references.conv(x, weight, *settings)
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def conv_transpose(x, weight, bias, stride, padding, dilation, groups, extra):
    """In one dimension."""
    length = (x.shape[2] - 1) * stride + (weight.shape[2] - 1) * dilation + 1 + extra
    y = np.zeros((len(x), groups, weight.shape[1], length))
    for channel, place, tap in np.ndindex(*x.shape[1:], weight.shape[2]):
        product = np.outer(x[:, channel, place], weight[channel, :, tap])
        y[:, channel * groups // x.shape[1], :, place * stride + tap * dilation] += product
    ((before, after),) = padding
    return y.reshape(len(x), -1, length)[..., before : length - after] + bias[:, None]


def pool(reduce, fill):
    def pooled(x, *settings):
        return reduce(references.windows(x, *settings, fill), tuple(range(2 - x.ndim, 0)))

    return pooled


def spline_basis(pseudo, kernel_size, is_open, degree):
    places = pseudo * (np.array(kernel_size) - degree * np.array(is_open))
    basis = np.ones((len(pseudo), 1))
    for t in (places % 1).T:
        pieces = np.stack(references.PIECES[degree](t), 1)
        basis = (pieces[:, :, None] * basis[:, None]).reshape(len(pseudo), -1)
    return basis, references.spline_basis(pseudo, kernel_size, is_open, degree)[1]


def normalize_image(x, offsets, scales, scale):
    return np.pad((x * scale - offsets) * scales, [(0, 0), (0, 1)])


def scan(step, carried, sequences, shared):
    collected = []
    for entries in zip(*sequences):
        results = step(*carried, *entries, *shared)
        carried = results[: len(carried)]
        collected.append(results[len(carried) :])
    return [*carried, *map(np.stack, zip(*collected))]


def recurrent(cell, states):
    """A layer in one direction. `cell` takes the input's sums, the recurrence, and the states."""

    def layer(x, weight, recurrence, bias, direction):
        order = -1 if direction == "reverse" else 1
        held, outputs = [np.zeros((x.shape[1], recurrence.shape[2]))] * states, []
        given, recalled = np.split(bias[0], 2)
        for entry in x[::order]:
            held = cell(
                entry @ weight[0].T + given, lambda h: h @ recurrence[0].T + recalled, *held
            )
            outputs.append(held[0][None])
        return np.stack(outputs[::order]), *(each[None] for each in held)

    return layer


def lstm_cell(given, recall, hidden, cell):
    admitted, shown, kept, candidate = np.split(given + recall(hidden), 4, 1)
    cell = sigmoid(kept) * cell + sigmoid(admitted) * np.tanh(candidate)
    return sigmoid(shown) * np.tanh(cell), cell


def gru_cell(given, recall, hidden):
    kept, reset, _ = np.split(sigmoid(given + recall(hidden)), 3, 1)
    candidate = np.tanh(np.split(given + recall(reset * hidden), 3, 1)[2])
    return [(1 - kept) * candidate + kept * hidden]


def resize(x, sizes, mode):
    """With half-pixel coordinates."""
    for axis, size in enumerate(sizes, 2):
        length = x.shape[axis]
        taps = np.arange(-2, length + 2)
        gaps = (np.arange(size)[:, None] + 0.5) * length / size - 0.5 - taps
        t = np.abs(gaps)
        if mode == "cubic":
            far = np.where(t < 2, -0.75 * (t**3 - 5 * t**2 + 8 * t - 4), 0)
            shares = np.where(t <= 1, 1.25 * t**3 - 2.25 * t**2 + 1, far)
        else:
            shares = np.maximum(1 - t, 0) if mode == "linear" else (gaps > -0.5) & (gaps <= 0.5)
        rows = x.take(taps, axis, mode="clip")
        x = np.moveaxis(np.tensordot(shares, rows, (1, axis)), 0, axis)
    return x


def depth_to_space(x, block):
    n, c, h, w = x.shape
    spread = x.reshape(n, block, block, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
    return spread.reshape(n, c // block**2, h * block, w * block)


def space_to_depth(x, block):
    return np.concatenate([x[..., i::block, j::block] for i, j in np.ndindex(block, block)], 1)


def rotary_embedding(x, cos, sin):
    pairs = cos.shape[-1]
    a, b, rest = np.split(x, [pairs, 2 * pairs], -1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos, rest], -1)


# Each activation's settings for a test, and its definition.
ACTIVATIONS = {
    "swish": ((), lambda x: x * sigmoid(x)),
    "silu": ((), lambda x: x * sigmoid(x)),
    "softplus": ((), lambda x: np.logaddexp(0, x)),
    "softsign": ((), lambda x: x / (1 + abs(x))),
    "mish": ((), lambda x: x * np.tanh(np.logaddexp(0, x))),
    "hard_swish": ((), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": ((0.1,), lambda x, a: np.where(x >= 0, x, a * x)),
    "prelu": ((-2.0,), lambda x, a: np.where(x >= 0, x, a * x)),
    "elu": ((2.0,), lambda x, a: np.where(x > 0, x, a * (np.exp(x) - 1))),
    "selu": ((2.0, 3.0), lambda x, a, c: c * np.where(x > 0, x, a * np.exp(x) - a)),
    "celu": ((2.0,), lambda x, a: np.maximum(0, x) + np.minimum(0, a * (np.exp(x / a) - 1))),
    "hard_sigmoid": ((0.25, 0.6), lambda x, a, b: np.maximum(0, np.minimum(1, a * x + b))),
    "thresholded_relu": ((1.0,), lambda x, a: np.where(x > a, x, 0)),
    "shrink": ((1.0, 0.25), lambda x, t, b: np.where(abs(x) > t, x - np.sign(x) * b, 0)),
}
OWN = [
    *(sigmoid, gelu, softmax, layer_norm, group_norm_with_statistics, local_response_norm),
    *(batch_norm, batch_norm_training, cross_entropy, attention_with_scores, gather_nd),
    *(conv, conv_transpose, spline_basis, normalize_image, scan, scatter_elements),
    *(dynamic_slice, dynamic_update_slice, resize, depth_to_space, space_to_depth),
    rotary_embedding,
    *(references.spline_weighting, references.scatter_add, references.dropout),
]
NUMPY = SimpleNamespace(
    **{name: each for name, each in vars(np).items() if name != "resize"},
    **{function.__name__: function for function in OWN},
    **{name: definition for name, (_, definition) in ACTIVATIONS.items()},
    erf=erf,
    detach=lambda x: x,
    gather_elements=np.take_along_axis,
    attention=lambda *operands, **keywords: attention_with_scores(*operands, **keywords)[0],
    group_norm=lambda *operands: group_norm_with_statistics(*operands)[0],
    instance_norm=lambda x, *rest: group_norm_with_statistics(x, x.shape[1], *rest)[0],
    logsumexp=lambda x, axis, keepdims: np.log(np.sum(np.exp(x), axis, keepdims=keepdims)),
    hardmax=lambda x, axis=-1: 1.0 * (x == x.max(axis, keepdims=True)),
    rnn=recurrent(lambda given, recall, hidden: [np.tanh(given + recall(hidden))], 1),
    gru=recurrent(gru_cell, 1),
    lstm=recurrent(lstm_cell, 2),
    max_pool_with_indices=lambda *arguments: [pool(np.max, -np.inf)(*arguments)],
    reverse=np.flip,
    gather=np.take,
    relu=lambda x: np.maximum(x, 0),
    remap=lambda x, like=None, backward=None: x,
    multiply_add=lambda a, b, c: a * b + c,
    log_softmax=lambda x, axis: np.log(softmax(x, axis)),
    top_k=lambda x, k: [np.sort(x)[..., : -k - 1 : -1]],
    rms_norm=lambda x, scale: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * scale,
    lp_normalize=lambda x, axis, p: x / np.linalg.norm(x, p, axis, keepdims=True),
    mse_loss=lambda x, target: np.mean((x - target) ** 2),
    scatter_nd=lambda x, index, *rest: scattered(x, tuple(np.transpose(index)), *rest),
    dequantize=lambda q, scale, zero: (np.float64(q) - zero) * scale,
    max_pool=pool(np.max, -np.inf),
    average_pool=pool(
        lambda each, axes: np.nansum(each, axes) / np.sum(~np.isnan(each), axes), np.nan
    ),
    lp_pool=pool(lambda windows, axes: np.sqrt(np.sum(windows**2, axes)), 0),
)
