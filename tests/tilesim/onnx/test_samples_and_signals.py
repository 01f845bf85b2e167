"""GridSample, Fourier transforms and random numbers."""

import math

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import (
    SMALL,
    assert_same,
    floats,
    on_runtime,
    on_tiles,
    parsed,
    single_node,
)


def check(op_type, operands, constant=(), **attributes):
    model, feeds = single_node(op_type, operands, 1, constant, **attributes)
    assert_same(on_tiles(ts.load(model), feeds), on_runtime(model, feeds), atol=1e-4)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "sizes"), [("linear", (4, 5)), ("nearest", (2, 1, 3)), ("cubic", (5, 4))]
)
def test_grid_sample(mode, sizes, padding, corners):
    grid = floats(2, *[3] * len(sizes), len(sizes)) * 1.5
    settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check("GridSample", [floats(2, 3, *sizes), grid], **settings)


def test_grid_sample_has_gradients_and_keeps_its_coordinates_under_half():
    model, feeds = single_node("GridSample", [floats(1, 1, 2, 3000), floats(1, 1, 4, 2) / 4])
    (expected,), graph = on_runtime(model, feeds), ts.load(model)
    in_half = ts.compile(graph, SMALL, precision="half").run(feeds)["y0"]
    np.testing.assert_allclose(in_half, expected, atol=5e-3)
    for number, grad in enumerate(ts.gradients(graph.outputs["y0"], list(graph.inputs.values()))):
        graph.output(f"grad{number}", grad)
    _, by_x, by_grid = on_tiles(graph, feeds)
    np.testing.assert_allclose(np.sum(by_x * feeds["x0"]), expected.sum(), atol=1e-3)
    (moved,) = on_runtime(model, {**feeds, "x1": feeds["x1"] + np.float32([0, 0.01])})
    np.testing.assert_allclose(by_grid[..., 1], (moved - expected)[0] / 0.01, atol=0.02)


@pytest.mark.parametrize("length", [None, 5, 12])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided", "numpys"),
    [
        (1, 0, 0, np.fft.fft),
        (2, 0, 0, np.fft.fft),
        (2, 1, 0, np.fft.ifft),
        (1, 0, 1, np.fft.rfft),
        (2, 1, 1, np.fft.irfft),
    ],
)
def test_dft(parts, inverse, onesided, numpys, length):
    x = floats(2, 8, 3, parts)
    operands = [x, length and np.int64(length), np.int64(1)]
    model, feeds = single_node("DFT", operands, 1, [1, 2], inverse=inverse, onesided=onesided)
    y = numpys(x @ [1, 1j] if parts == 2 else x[..., 0], length, 1)
    expected = np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1)
    assert_same(on_tiles(ts.load(model), feeds), [np.float32(expected)])


@pytest.mark.parametrize(("hop", "length"), [(4, 16), (5, 12), (9, 6), (50, 8)])
@pytest.mark.parametrize(("parts", "has_window"), [(1, True), (1, False), (2, False)])
def test_stft(hop, length, parts, has_window):
    window = floats(length) if has_window else None
    operands = [floats(2, 43, parts), np.int64(hop), window, np.int64(length)]
    check("STFT", operands, [1, 3], onesided=2 - parts)


def test_too_long_a_transform_is_refused():
    with pytest.raises(ts.Error, match=r"length.*4,?096"):
        ts.load(single_node("DFT", [floats(1, 5000, 1)])[0])


@pytest.mark.parametrize(("batch", "time"), [(0, 1), (1, 0)])
def test_reverse_sequence(batch, time):
    operands = [floats(4, 4, 2), np.int64([4, 1, 3, 2])]
    check("ReverseSequence", operands, batch_axis=batch, time_axis=time)


def drawing(body, inputs=""):
    return ts.load(parsed(f"g ({inputs}) => (float y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("node", "share_below"),
    [
        ("RandomUniform<shape = [100, 200], low = -1.0, high = 3.0>()", lambda x: (x + 1) / 4),
        (
            "RandomNormal<shape = [100, 200], mean = 1.0, scale = 2.0, seed = 0.5>()",
            lambda x: (1 + math.erf((x - 1) / 8**0.5)) / 2,
        ),
    ],
)
def test_draws_follow_their_distribution(node, share_below):
    (y,) = on_tiles(drawing(f"y = {node}"), {})
    shares = np.vectorize(share_below)(np.sort(y, None))
    assert np.abs(shares - np.linspace(0, 1, y.size)).max() < 0.014  # Kolmogorov's bound at 0.1%
    assert abs(np.corrcoef(y.ravel()[1:], y.ravel()[:-1])[0, 1]) < 0.03


def test_draws_differ_by_run_node_and_seed_but_not_by_tiles():
    def pair(seed):
        node = f"RandomNormalLike<seed = {seed}>(x)"
        return drawing(f"a = {node}  b = {node}  y = Concat<axis = 0>(a, b)", "float[1,500] x")

    feeds = {"x": floats(1, 500)}
    plan = ts.compile(pair(1.0), ts.Target.named("mk2", tiles=3))
    first, second = plan.run(feeds)["y"], plan.run(feeds)["y"]
    draws = np.concatenate([first, second, *on_tiles(pair(2.0), feeds)])
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.2
    assert_same(on_tiles(pair(1.0), feeds), [first], 0, 0)
    plan.reset()
    assert_same([plan.run(feeds)["y"]], [first], 0, 0)


def test_bernoulli_and_multinomial_follow_their_probabilities():
    chances = np.float32([0, 0.1, 0.6, 0.3])
    (y,) = on_tiles(
        drawing("y = Bernoulli(x)", "float[4000,4] x"), {"x": np.tile(chances, (4000, 1))}
    )
    np.testing.assert_allclose(y.mean(0), chances, atol=0.03)
    logits = np.log(chances + 1e-30)[None] + 5
    (y,) = on_tiles(
        drawing("y = Multinomial<sample_size = 4000>(x)", "float[1,4] x"), {"x": logits}
    )
    assert (y.shape, y.dtype) == ((1, 4000), np.int32)
    np.testing.assert_allclose(np.bincount(y[0]) / 4000, chances, atol=0.03)


def test_all_three_are_saved(tmp_path):
    text = """g (float[1,2,4,4] x, float[1,3,2,2] grid) => (float y, float noise) {
        samples = GridSample(x, grid)  y = DFT(samples)  noise = RandomUniformLike(x) }"""
    graph, feeds = ts.load(parsed(text)), {"x": floats(1, 2, 4, 4), "grid": floats(1, 3, 2, 2)}
    ts.save(graph, path := tmp_path / "saved.onnx")
    assert_same(on_tiles(ts.load(path), feeds), on_tiles(graph, feeds), 0, 0)
    y, noise = on_runtime(onnx.load(path), feeds)
    assert_same([y], on_runtime(parsed(text), feeds)[:1])
    assert noise.shape == (1, 2, 4, 4) and 0 <= noise.min() < noise.max() <= 1
