from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = RGB[..., [0, 0, 0]]


def test_repeated_pictures_make_a_batch_that_matches_numpy(tilesim):
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(255 - RGB).save("b.png")
    line = "run image-pipeline --tiles 8 --input image=a.png --input image=b.png --output o.npz"
    assert tilesim(line).status == 0
    mirrored = np.stack([RGB, 255 - RGB])[:, :, ::-1]
    expected = (mirrored / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(np.load("o.npz")["normalized"][..., :3], expected, atol=0.01)


def palette():
    picture = Image.fromarray(np.arange(35, dtype=np.uint8).reshape(5, 7))
    picture.putpalette(RGB.tobytes())
    return picture


@pytest.mark.parametrize(
    ("picture", "file", "expected"),
    [
        (Image.fromarray(RGB[..., 0]), "grey.png", GREY),
        (palette(), "palette.png", RGB),
        (Image.fromarray(np.dstack([RGB, RGB[..., 0]])), "alpha.png", RGB),
        (Image.fromarray(RGB).convert("CMYK"), "cmyk.tif", RGB),
        (Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), "deep.png", GREY),
    ],
)
def test_every_kind_of_picture_gives_its_colours(tilesim, picture, file, expected):
    picture.save(file)
    assert tilesim(f"run m.py:pixels --tiles 8 --input {file} --output o.npz").status == 0
    np.testing.assert_array_equal(np.load("o.npz")["same"], expected)


@pytest.mark.parametrize(
    ("pixels", "file", "upright"), [(RGB, "p.png", RGB), (RGB[..., 0], "p.tif", GREY)]
)
def test_a_picture_is_turned_upright(tilesim, pixels, file, upright):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(file, exif=exif)
    tilesim(f"run m.py:pixels --tiles 8 --input {file} --output o.npz")
    np.testing.assert_array_equal(np.load("o.npz")["same"], np.rot90(upright, -1))


def test_32_bit_pixels_are_never_scaled_by_a_guess(tilesim):
    line = "run m.py:pixels --tiles 8 --input p.tif --output o.npz"
    Image.fromarray(RGB[..., 0].astype(np.int32)).save("p.tif")
    assert tilesim(line).status == 0
    np.testing.assert_array_equal(np.load("o.npz")["same"], GREY)
    Image.fromarray(RGB[..., 0].astype(np.int32) * 16).save("p.tif")
    refused = tilesim(line)
    assert refused.status == 2
    assert "no standard range" in refused.err


@pytest.mark.parametrize("file", ["p.tif", "p.png"])
def test_of_several_frames_the_first_is_used_with_a_note(tilesim, file):
    Image.fromarray(RGB).save(file, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    done = tilesim(f"run m.py:pixels --tiles 8 --input {file} --output o.npz")
    assert f"{file} has 2 frames" in done.err
    np.testing.assert_array_equal(np.load("o.npz")["same"], RGB)


def test_an_archive_needs_no_name_and_may_hold_pickles_that_are_not_read(tilesim):
    np.savez("lone.npz", RGB)
    np.savez("mixed.npz", image=RGB, notes={"by": "me"})
    for given in ("lone.npz", "image=mixed.npz"):
        assert tilesim(f"run m.py:pixels --tiles 8 --input {given} --output o.npz").status == 0
        np.testing.assert_array_equal(np.load("o.npz")["same"], RGB)
    np.savez("pickled.npz", image={"by": "me"})
    assert "'image' in pickled.npz" in tilesim("run m.py:pixels --input pickled.npz").err


@pytest.mark.parametrize("failure", [ZeroDivisionError, EOFError, SystemExit])
def test_an_unexpected_failure_does_not_pass_for_a_drift(tilesim, monkeypatch, failure):
    def fail(*_):
        raise failure(1)

    monkeypatch.setattr("tilesim.cli.run_command.run", fail)
    failed = tilesim("run m.py:pixels")
    assert failed.status == 2
    assert failure.__name__ in failed.err


def test_dims_come_from_the_file_and_odd_names_survive(tilesim):
    x = np.arange(15.0).reshape(3, 5)
    np.savez("in.npz", x=x)
    done = tilesim("run m.py:double --tiles 8 --input in.npz --output o.npz")
    assert "rows=3 columns=2" in done.out
    assert "[red]:smile:\\x1b[2J" in done.out
    assert {name: y.tolist() for name, y in np.load("o.npz").items()} == dict.fromkeys(
        ("file", "a/b", "[red]:smile:\x1b[2J"), (2 * x).tolist()
    )


def test_an_onnx_model_takes_its_sizes_from_the_file(tilesim, onnx_model):
    np.save("x.npy", np.ones((2, 3)))
    assert tilesim("run net.onnx --tiles 8 --input x=x.npy --output o.npz").status == 0
    assert np.load("o.npz")["y"].tolist() == [[1, 2, 3]] * 2


def test_missing_inputs_are_seeded_and_announced(tilesim):
    runs = [
        tilesim(f"run m.py:double --tiles 8 --seed {seed} --output {name}.npz")
        for name, seed in zip("abc", (1, 1, 2))
    ]
    a, b, c = (np.load(f"{name}.npz")["file"].tolist() for name in "abc")
    assert a == b != c
    assert "'x': filled with random data from seed 1" in runs[0].err


def test_a_plan_that_does_not_fit_runs_only_when_allowed(tilesim):
    refused = tilesim("run m.py:double --target tiny.toml --output o.npz")
    assert (refused.status, Path("o.npz").exists()) == (1, False)
    assert "does not fit" in refused.err
    assert tilesim("run m.py:double --target tiny.toml --allow-overflow").status == 0


def test_too_little_host_memory_is_bad_input(tilesim, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10))
    refused = tilesim("run m.py:double --tiles 8")
    assert refused.status == 2
    assert "host memory" in refused.err


LINEAR = """
import numpy as np
import tilesim as ts

def linear(rows=2):
    g = ts.Graph()
    g.output("y", g.input("x", (rows, 3), "float32") @ g.constant("w", np.eye(3, dtype="float32")))
    return g
"""


@pytest.mark.parametrize(("flag", "shape"), [("", (5, 3)), ("--micro-batches 2", (2, 5, 3))])
def test_training_takes_files_for_every_input(tilesim, flag, shape):
    Path("linear.py").write_text(LINEAR, encoding="utf-8")
    x, target = np.random.default_rng(0).standard_normal((2, *shape))
    np.save("x.npy", x)
    np.save("target.npy", target)
    line = f"run linear.py:linear --tiles 8 --train sgd --loss mse {flag} --input x.npy"
    done = tilesim(f"{line} --input target=target.npy --output o.npz")
    assert "random data" not in done.err
    np.testing.assert_allclose(np.load("o.npz")["loss"], np.mean((x - target) ** 2, (-2, -1)), 1e-5)
    assert len(np.load("o.npz").files) == 3  # with the weight after its step, and the rate
    np.save("target.npy", target[..., :2])
    assert f"takes shape {shape}" in tilesim(f"{line} --input target=target.npy").err


def test_pictures_are_dealt_among_micro_batches(tilesim):
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(255 - RGB).save("b.png")
    np.save("one.npy", RGB)
    line = "run m.py:pixels --tiles 8 --micro-batches 2"
    assert tilesim(f"{line} --input a.png --input b.png --output o.npz").status == 0
    np.testing.assert_array_equal(np.load("o.npz")["same"], [RGB, 255 - RGB])
    assert "1 picture cannot be divided" in tilesim(f"{line} --input a.png").err
    assert "leading axis of 2" in tilesim(f"{line} --input one.npy").err


def test_an_input_whose_range_has_one_value_is_not_called_random(tilesim):
    Path("masked.py").write_text(
        "import tilesim as ts\n"
        "def model():\n"
        "    g = ts.Graph()\n"
        "    g.output('y', g.input('mask', (3,), 'int32', sample=(1, 2)))\n"
        "    return g\n"
    )
    done = tilesim("run masked.py:model --tiles 8 --output o.npz")
    assert np.load("o.npz")["y"].tolist() == [1, 1, 1]
    assert "No --input for 'mask': filled with 1." in done.err
