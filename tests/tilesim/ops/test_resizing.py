"""Resizing, against ONNX's reference code, and the views between channels and pixels."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tilesim as ts
from tests.support.oracle import random_layout
from tests.support.random_graphs import STRATEGIES
from tests.support.running import evaluate, run_on_garbage
from tilesim import ops

IN_ONNX = {
    "coordinates": "coordinate_transformation_mode",
    "rounding": "nearest_mode",
    "aspect": "keep_aspect_ratio_policy",
    "cubic_coefficient": "cubic_coeff_a",
    "fill": "extrapolation_value",
}
COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def reference(x, sizes=None, scales=None, region=None, axes=(2, 3), **keywords):
    feeds = {"x": x, "roi": region and np.transpose(region).ravel(), "scales": scales, "n": sizes}
    feeds = {name: np.array(value) for name, value in feeds.items() if value is not None}
    inputs = [name if name in feeds else "" for name in ("x", "roi", "scales", "n")]
    attributes = {IN_ONNX.get(key, key): value for key, value in keywords.items()}
    node = onnx.helper.make_node("Resize", inputs, ["y"], axes=axes, **attributes)
    return ReferenceEvaluator(node).run(None, feeds)[0]


def random_keywords(rng):
    keywords = {"mode": str(rng.choice(["nearest", "linear", "cubic"]))}
    keywords["coordinates"] = str(rng.choice([*COORDINATES.split(), "tf_crop_and_resize"]))
    if rng.random() < 0.5:
        keywords["scales"] = rng.choice([0.3, 0.5, 1, 1.7, 2, 3], 2).tolist()
    else:
        keywords["sizes"] = rng.integers(1, 20, 2).tolist()
        keywords["aspect"] = str(rng.choice(["stretch", "not_smaller"]))
    if keywords["coordinates"] == "tf_crop_and_resize":
        keywords |= {"region": rng.uniform(-0.3, 1.3, (2, 2)).tolist(), "fill": 7.0}
    if keywords["mode"] == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        return keywords | {"rounding": str(rng.choice(roundings))}
    antialias, exclude_outside = rng.integers(0, 2, 2).tolist()
    return keywords | {"antialias": antialias, "exclude_outside": exclude_outside}


@pytest.mark.parametrize("seed", range(40))
def test_any_resize_from_any_layout(seed):
    rng = np.random.default_rng(seed)
    x, keywords = normal(2, 3, 8, 10), random_keywords(rng)
    g = ts.Graph()
    source = g.input("x", x.shape, x.dtype, random_layout(rng, x.shape, 12))
    g.output("y", ops.resize(source, **keywords))
    found = run_on_garbage(ts.compile(g, ts.Target.named("mk2", tiles=12)), {"x": x})["y"]
    np.testing.assert_allclose(found, reference(x, **keywords), atol=1e-5, strict=True)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_half_along_any_axes(strategy):
    x, keywords = normal(6, 3, 20).astype(np.float16), {"mode": "cubic", "axes": (2, 0)}
    found = evaluate(lambda x: ops.resize(x, (9, 14), **keywords), x, strategy=strategy)
    np.testing.assert_allclose(found, reference(x, (9, 14), **keywords), atol=4e-3, strict=True)


def test_an_infinity_reaches_only_the_outputs_that_read_it():
    x = np.float32([[[1, np.inf, 3]]])
    found = evaluate(lambda x: ops.resize(x, 5, mode="linear", coordinates="align_corners"), x)
    assert found.tolist() == [[[1, np.inf, np.inf, np.inf, 3]]]


@pytest.mark.parametrize("scale", [2, 0.5])
def test_nearest_by_two_takes_no_step(scale):
    g = ts.Graph()
    g.output("y", ops.resize(g.input("x", (1, 4, 8, 8), "int32"), scales=scale))
    assert not [step for step in ts.compile(g).profile.steps if step.op == "resize"]


def test_tiles_fetch_only_what_they_read():
    g = ts.Graph()
    x = g.input("x", (1, 1, 40_000), "float32")
    g.output("y", ops.resize(x, scales=0.9, mode="linear"))
    profile = ts.compile(g, ts.Target.named("mk2", tiles=64)).profile
    assert profile.exchange_bytes < 4 * x.size


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_the_gradient_is_the_transposed_map(mode):
    x, seed = normal(1, 2, 9, 4), normal(1, 2, 4, 11)
    units = np.eye(x.size, dtype=np.float32).reshape(-1, *x.shape[1:])
    matrix = reference(units, (4, 11), mode=mode).reshape(x.size, -1)
    found = evaluate(lambda x: ts.gradients(ops.resize(x, (4, 11), mode=mode), [x], seed)[0], x)
    np.testing.assert_allclose(found.ravel(), matrix @ seed.ravel(), atol=1e-5)


@pytest.mark.parametrize(("mode", "channel"), [("DCR", (1 * 2 + 0) * 3 + 2), ("CRD", 2 * 4 + 2)])
def test_depth_and_space(mode, channel):
    x = normal(2, 12, 3, 5)
    spread = evaluate(lambda x: ops.depth_to_space(x, 2, mode), x)
    assert np.array_equal(spread[:, 2, 1::2, 0::2], x[:, channel])
    assert np.array_equal(evaluate(lambda y: ops.space_to_depth(y, 2, mode), spread), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.resize(x), "either `sizes` or `scales`"),
        (lambda x: ops.resize(x, (1, 2, 3)), "for each of 2 axes"),
        (lambda x: ops.resize(x, scales=-1), "must be positive"),
        (lambda x: ops.resize(x, scales=1e30), "must be at most"),
        (lambda x: ops.resize(x, 3, mode="bilinear"), "did you mean 'linear'"),
        (lambda x: ops.resize(x, 3, region=(0, 1)), "need each other"),
        (lambda x: ops.resize(x[..., :0], 3), "has no values"),
        (lambda x: ops.resize(x > 0, 3, mode="linear"), "must be float16 or float32"),
        (lambda x: ops.depth_to_space(x, 2), "must divide the channels of 'x'"),
        (lambda x: ops.space_to_depth(x, 2), "must divide H and W of 'x'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ts.Error, match=message):
        call(ts.Graph().input("x", (1, 6, 4, 5), "float32"))
