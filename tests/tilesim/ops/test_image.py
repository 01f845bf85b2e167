"""Normalise image: the layout that it creates, its special values and its refusals."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.running import evaluate, run_on_garbage
from tilesim import layouts, ops

CHIP = ts.Target.named("mk2", tiles=8)
OFFSETS, SCALES = [0.485, 0.456, 0.406], [4.367, -4.464, 4.444]


def planned(shape, dtype, layout=None):
    g = ts.Graph()
    g.output("y", ops.normalize_image(g.input("x", shape, dtype, layout), OFFSETS, SCALES))
    return ts.compile(g, CHIP)


@pytest.mark.parametrize(("dtype", "grain"), [("uint8", 12), ("float16", 6), ("float32", 3)])
@pytest.mark.parametrize("shape", [(1, 3), (7, 10, 3), (3, 11, 13, 3)])
def test_the_image_is_created_in_grains_and_pixels_stay_on_their_tiles(shape, dtype, grain):
    plan = planned(shape, dtype)
    assert plan.layout("x") == layouts.linear(shape, 8, grain, least=6 * grain)
    tiles = oracle.owners(plan.layout("x"))
    assert (oracle.owners(plan.layout("y")) == tiles[..., :1]).all()
    # The offsets start on tile 0 and the scales on tile 1, and every working tile needs both.
    working = set(tiles.flat)
    receivers = len(working - {0}) + len(working - {1})
    assert plan.profile.exchange_bytes == receivers * 3 * plan.outputs["y"].dtype.itemsize


@pytest.mark.parametrize(
    ("layout", "stays"),
    [
        (layouts.from_intervals((40, 3), [[], [(30, 120)], [], [(0, 30)]]), True),
        (layouts.linear((40, 3), 5, grain=3).reverse([0]), True),
        (layouts.blocked((40, 3), (1, 3)), False),
        (layouts.from_intervals((40, 3), [[(0, 31)], [(31, 120)]]), False),
        (layouts.linear((40, 3), 5, grain=3).reverse([1]), False),
    ],
)
def test_only_an_image_of_broken_pixels_is_copied_into_the_created_layout(layout, stays):
    plan, image = planned((40, 3), "uint8", layout), np.arange(120, dtype=np.uint8).reshape(40, 3)
    working = layout if stays else layouts.linear((40, 3), 8, 12, least=72)
    assert (oracle.owners(plan.layout("y")) == oracle.owners(working)[:, :1]).all()
    expected = references.normalize_image(image, OFFSETS, SCALES, 1)
    assert run_on_garbage(plan, {"x": image})["y"].tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_fourth_channel_is_zero_beside_any_value(dtype):
    image = np.array([[np.inf, np.nan, -np.inf], [6e4, -0.0, 1e-7]] * 5, dtype)
    found = evaluate(lambda x: ops.normalize_image(x, OFFSETS, SCALES, -2), image)
    with np.errstate(over="ignore"):
        expected = references.normalize_image(image, OFFSETS, SCALES, -2)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert not np.signbit(found[:, 3]).any()


def test_an_image_of_no_pixels():
    result = planned((0, 5, 3), "uint8").run({"x": np.zeros((0, 5, 3), np.uint8)})["y"]
    assert (result.shape, result.dtype) == ((0, 5, 4), np.float16)


@pytest.mark.parametrize(
    ("shape", "dtype", "changes", "message"),
    [
        ((3,), "uint8", {}, "rank 2 or more"),
        ((5, 4), "uint8", {}, r"\(5, 4\).*last axis of 3"),
        ((5, 3), "int8", {}, "is int8; it must be uint8, float16 or float32"),
        ((5, 3), "uint8", {"offsets": [1, 2]}, r"offsets .* shape \(2,\)"),
        ((5, 3), "uint8", {"scales": np.ones(3, np.float32)}, "scales .* must be float16"),
        ((5, 3), "float32", {"offsets": np.ones(3, np.float16)}, "offsets .* must be float32"),
        ((5, 3), "float32", {"scale": -1e-7}, "epsilon"),
        ((5, 3), "float32", {"scale": np.nan}, "finite"),
        ((5, 3), "float32", {"scale": "1"}, "scale must be a number"),
        ((5, 3), "uint8", {"scale": 1e5}, "does not fit float16"),
    ],
)
def test_refusals(shape, dtype, changes, message):
    arguments = {"offsets": OFFSETS, "scales": SCALES} | changes
    with pytest.raises(ts.Error, match=f"normalize_image: .*{message}"):
        ops.normalize_image(ts.Graph().input("x", shape, dtype), **arguments)


@pytest.mark.parametrize("pixels", [767, 768, 2051])
def test_many_bytes_on_one_tile_give_the_same_bits(pixels):
    """From 768 pixels the vertex looks its results up."""
    image = np.random.default_rng(pixels).integers(0, 256, (pixels, 3), np.uint8)
    arguments = [0.4, -0.5, 0.6], [4.3, 4.4, -4.5], -1 / 255
    result = evaluate(lambda x: ops.normalize_image(x, *arguments), image, tiles=1)
    assert result.tobytes() == references.normalize_image(image, *arguments).tobytes()
