"""Quantising, and products of integers, which must be exact."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate, folded
from tilesim import ops

rng = np.random.default_rng(0)


def integers(dtype, *shape):
    span = np.iinfo(dtype)
    return rng.integers(span.min, span.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("settings", "block_size", "spread"),
    [
        ((), 0, lambda setting: setting),
        ((7,), 0, lambda setting: setting[:, None]),
        ((4, 3, 5), 3, lambda setting: setting.repeat(3, 1)[:, :7]),
        ((4, 1, 5), 9, lambda setting: setting),
    ],
)
def test_scales_for_a_tensor_an_axis_or_blocks(settings, block_size, spread):
    x = rng.integers(-300, 300, (4, 7, 5)).astype(np.float32) / 4  # many fall halfway
    scale, zero = rng.choice(np.float32([0.5, 0.3, 2]), settings), integers(np.int8, *settings)
    q = np.clip(np.rint(x / spread(scale)) + spread(zero), -128, 127).astype(np.int8)
    for run in (evaluate, folded):
        found = run(lambda *xs: ops.quantize(*xs, 1, block_size), x, scale, zero)
        np.testing.assert_array_equal(found, q, strict=True)
    found = evaluate(lambda *xs: ops.dequantize(*xs, 1, block_size), q, scale, zero)
    np.testing.assert_array_equal(
        found, (np.float32(q) - spread(zero)) * spread(scale), strict=True
    )


@pytest.mark.parametrize(
    ("x", "expected"),
    [([-52, 0, 458], ([0, 26, 255], 2, 26)), ([0, 0], ([0, 0], 1, 0)), ([], ([], 1, 0))],
)
def test_dynamic_quantization(x, expected):
    x = np.float32(x)
    found = [evaluate(lambda x, i=i: ops.dynamic_quantize(x)[i], x).tolist() for i in range(3)]
    assert tuple(found) == expected


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((30, 200), (200, 17), np.int32),
        ((3, 1, 4, 9), (5, 9, 2), np.int32),
        ((900,), (900,), np.uint64),
        ((2, 3, 0), (0, 4), np.int32),
    ],
)
def test_integer_matmul_wraps_as_numpys(left, right, dtype):
    a, b = integers(dtype, *left), integers(dtype, *right)
    for run in (evaluate, folded):
        np.testing.assert_array_equal(run(ops.matmul, a, b), a @ b, strict=True)


def test_8_bit_matmul_is_exact_beyond_float32():
    a, b = integers(np.uint8, 2, 5, 3000) | 0xC0, integers(np.int8, 3000, 6) & 0x7F
    a_zero, b_zero = np.arange(5, dtype=np.uint8), np.arange(-128, -122, dtype=np.int8)
    expected = (np.int32(a) - a_zero[:, None]) @ (np.int32(b) - b_zero)
    assert (np.float32(expected) != expected).any()
    found = evaluate(ops.matmul_integer, a, b, a_zero, b_zero, tiles=4)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_8_bit_convolution_is_exact_beyond_float32():
    x, weight = integers(np.uint8, 1, 600, 6) | 0xC0, integers(np.int8, 4, 300, 3) & 0x7F
    zero = np.int8([-128, -127, -100, -90])
    padded = np.pad(np.int32(x) - 3, [(0, 0), (0, 0), (1, 1)]).reshape(2, 300, 8)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 2)
    filters = (np.int32(weight) - zero[:, None, None]).reshape(2, 2, 300, 3)
    expected = np.einsum("gcwk,gmck->gmw", windows, filters).reshape(1, 4, 6)
    assert (np.float32(expected) != expected).any()
    found = evaluate(lambda x: ops.conv_integer(x, weight, 3, zero, padding=1, groups=2), x)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_8_bits_are_no_faster_than_halves_and_other_integers_are_far_slower():
    def cycles(product, dtype):
        g = ts.Graph()
        g.output("y", product(g.input("a", (512, 1024), dtype), g.input("b", (1024, 1024), dtype)))
        return ts.compile(g).profile.cycles

    half = cycles(ops.matmul, "float16")
    assert half < cycles(ops.matmul_integer, "int8") < 3 * half
    assert cycles(ops.matmul, "int32") > 20 * half


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x, q: ops.quantize(q, 1.0), "'q' is int8; it must be float16 or float32"),
        (lambda x, q: ops.quantize(x, 1.0, np.int32(0)), "integer of 8 or 16 bits"),
        (lambda x, q: ops.quantize(x, [1.0, 2.0]), r"one number or have shape \(4,\)"),
        (lambda x, q: ops.dequantize(q, x, block_size=2), r"have shape \(3, 2\)"),
        (lambda x, q: ops.dequantize(q, 1.0, np.uint8(0)), "share one integer dtype"),
        (lambda x, q: ops.matmul_integer(x, q), "both be int8 or both uint8"),
        (lambda x, q: ops.matmul_integer(q, q), "agree on the summed axis"),
        (
            lambda x, q: ops.conv_integer(q[None], np.ones((1, 3, 300), np.int8), padding=200),
            "taps",
        ),
    ],
)
def test_refusals(apply, message):
    g = ts.Graph()
    with pytest.raises(ts.Error, match=message):
        apply(g.input("x", (3, 4), "float32"), g.input("q", (3, 4), "int8"))
