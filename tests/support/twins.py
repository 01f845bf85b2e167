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


def attention(q, k, v, mask, causal, softcap):
    scores = softcap * np.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / softcap) + mask
    return softmax(np.where(np.tri(*scores.shape[2:]) >= causal, scores, -np.inf)) @ v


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
    return x.take(range(offset, offset + size), axis)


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


def lstm(x, weight, recurrence, bias, direction):
    assert direction == "reverse"
    hidden = cell = np.zeros((x.shape[1], recurrence.shape[2]))
    outputs = []
    for entry in x[::-1]:
        sums = entry @ weight[0].T + hidden @ recurrence[0].T + sum(np.split(bias[0], 2))
        admitted, shown, kept, candidate = np.split(sums, 4, 1)
        cell = sigmoid(kept) * cell + sigmoid(admitted) * np.tanh(candidate)
        hidden = sigmoid(shown) * np.tanh(cell)
        outputs.insert(0, hidden[None])
    return np.stack(outputs), hidden[None], cell[None]


OWN = [
    *(sigmoid, gelu, softmax, layer_norm, group_norm_with_statistics, local_response_norm),
    *(batch_norm, batch_norm_training, cross_entropy, attention, scatter_elements, gather_nd),
    *(conv, conv_transpose, spline_basis, normalize_image, scan, lstm),
    *(dynamic_slice, dynamic_update_slice),
    *(references.spline_weighting, references.scatter_add, references.dropout),
]
NUMPY = SimpleNamespace(
    **vars(np),
    **{function.__name__: function for function in OWN},
    erf=erf,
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
    average_pool=pool(np.nanmean, np.nan),
    lp_pool=pool(lambda windows, axes: np.sqrt(np.sum(windows**2, axes)), 0),
)
