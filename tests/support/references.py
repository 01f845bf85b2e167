"""Plain NumPy for the ops that NumPy has no function for."""

import functools
import itertools

import numpy as np


def normalize_image(image, offsets, scales, scale):
    kind = np.float32 if image.dtype == np.float32 else np.float16
    out = np.zeros((*image.shape[:-1], 4), kind)
    out[..., :3] = (image.astype(kind) * kind(scale) - np.asarray(offsets, kind)) * np.asarray(
        scales, kind
    )
    return out


def spline_weighting(x, weight, basis, index):
    wide = [array.astype(np.float64) for array in (basis, x, weight[index])]
    return np.einsum("es,ei,esio->eo", *wide).astype(x.dtype)


PIECES = {
    1: lambda t: [1 - t, t],
    2: lambda t: [t * t / 2 - t + 0.5, -t * t + t + 0.5, t * t / 2],
    3: lambda t: [
        (1 - t) ** 3 / 6,
        (3 * t**3 - 6 * t**2 + 4) / 6,
        (-3 * t**3 + 3 * t**2 + 3 * t + 1) / 6,
        t**3 / 6,
    ],
}


def spline_basis(pseudo, kernel_size, is_open, degree):
    edges, dims = pseudo.shape
    basis = np.ones((edges, (degree + 1) ** dims))
    index = np.zeros(basis.shape, np.int64)
    for s, d in itertools.product(range(basis.shape[1]), range(dims)):
        k = s // (degree + 1) ** d % (degree + 1)
        v = pseudo[:, d].astype(np.float32) * np.float32(kernel_size[d] - degree * is_open[d])
        index[:, s] += (
            (np.floor(v).astype(int) + k) % kernel_size[d] * int(np.prod(kernel_size[:d]))
        )
        basis[:, s] *= PIECES[degree]((v - np.floor(v)).astype(np.float64))[k]
    return basis.astype(pseudo.dtype), index.astype(np.int32)


def scatter_add(x, index, size):
    out = np.zeros((size, *x.shape[1:]), np.float64 if x.dtype.kind == "f" else x.dtype)
    np.add.at(out, index, x)
    return out.astype(x.dtype)


def windows(x, kernel, strides, padding, dilations, fill):
    """`[N, C, *outputs, *kernel]`."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations)]
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, range(2, x.ndim))
    return view[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]


def conv(x, weight, strides, padding, dilations, groups):
    view = windows(x, weight.shape[2:], strides, padding, dilations, 0)
    batch, outputs = len(x), view.shape[2 : x.ndim]
    view = view.reshape(batch, groups, weight.shape[1], np.prod(outputs), -1)
    kernels = weight.astype(np.float64).reshape(groups, -1, *view.shape[2::2])
    return np.einsum("ngcpt,gmct->ngmp", view, kernels).reshape(batch, -1, *outputs).astype(x.dtype)


def splitmix(state, number):
    """Output `number`, counted from 0, of the SplitMix64 generator."""
    z = (state + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@functools.lru_cache(64)
def _draws(seed, step, size):
    key = splitmix(splitmix(seed, 0), step)
    return np.array([splitmix(key, element) / 2**64 for element in range(size)])


def dropout(x, rate, seed, step):
    is_kept = _draws(seed, int(step), x.size).reshape(x.shape) >= rate
    return np.where(is_kept, x * np.float32(1 / (1 - rate)), 0).astype(x.dtype)
