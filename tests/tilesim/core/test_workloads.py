"""Each built-in workload, at small dims, against NumPy."""

import numpy as np
import pytest

import tilesim as ts
from tests.support import oracle, references
from tests.support.running import run_on_garbage
from tilesim.workloads import WORKLOADS

CHIP = ts.Target.named("mk2", tiles=12)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def ran(name, run=run_on_garbage, **dims):
    """The inputs and constants by name, and the outputs."""
    g, rng, inputs = WORKLOADS[name](**dims), np.random.default_rng(0), {}
    for key, x in g.inputs.items():
        bounds = g.bounds.get(key, (0, 256) if x.dtype == "uint8" else (-1, 1))
        inputs[key] = rng.uniform(*bounds, x.shape).astype(x.dtype)
    constants = {tensor.name: values for tensor, values in g.constants.items()}
    return inputs | constants, run(ts.compile(g, CHIP), inputs)


def assert_close(found, expected, half=0):
    tolerance = (5e-3 if half else 1e-5) * np.abs(expected).max(initial=0)
    expected = np.asarray(expected, np.float16 if half else np.float32)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


def normalized(image, gain=1):
    return references.normalize_image(image.transpose(0, 2, 3, 1), MEAN, gain / STD, 1 / 255)


def test_image_pipeline():
    given, found = ran("image-pipeline", batch=2, height=9, width=23)
    expected = normalized(given["image"])[:, :, ::-1]
    np.testing.assert_array_equal(found["normalized"], expected, strict=True)


def test_pixels_cross_tiles_under_linear_and_not_under_unwind():
    g, size = WORKLOADS["image-pipeline"](batch=1), 3 * 224 * 224
    linear, unwind = (ts.compile(g, "mk2", strategy) for strategy in ("linear", "unwind"))
    tiles = oracle.owners(unwind.layout("image")).transpose(0, 2, 3, 1)[:, :, ::-1]
    assert (tiles == oracle.owners(unwind.layout("normalized"))[..., :1]).all()
    assert unwind.profile.exchange_bytes <= 12 * 1472  # only the offsets and scales
    assert linear.profile.exchange_bytes > 0.99 * size
    assert linear.profile.cycles > unwind.profile.cycles


@pytest.mark.parametrize("remap", [0, 1])
def test_remap_fanout(remap):
    given, found = ran("remap-fanout", remap=remap, consumers=2, height=9, width=23)
    for i in range(2):
        assert found[f"view{i}"].tobytes() == normalized(given["image"], 1 + i).tobytes()


def test_one_remap_serves_all_consumers():
    without, remapped = (ts.compile(WORKLOADS["remap-fanout"](remap), CHIP) for remap in (0, 1))
    assert remapped.profile.exchange_bytes < without.profile.exchange_bytes / 3
    assert remapped.profile.cycles < without.profile.cycles


def test_spline_weighting():
    given, found = ran("spline-weighting", edges=50, in_channels=3, out_channels=9)
    assert_close(found["weighted"], references.spline_weighting(**given))


@pytest.mark.parametrize(("edges", "degree", "dimensions"), [(100, 1, 2), (54, 3, 1), (0, 1, 3)])
def test_spline_conv(edges, degree, dimensions):
    dims = {"edges": edges, "degree": degree, "dimensions": dimensions}
    given, found = ran("spline-conv", in_channels=3, out_channels=5, **dims)
    x, target = given["x"], given["target"]
    basis = references.spline_basis(given["pseudo"], [5] * dimensions, [1] * dimensions, degree)
    messages = references.spline_weighting(x[given["source"]], given["weight"], *basis)
    arriving = np.maximum(np.bincount(target, minlength=len(x)), 1)[:, None]
    assert_close(found["features"], references.scatter_add(messages, target, len(x)) / arriving)


@pytest.mark.parametrize(("edges", "shuffle"), [(300, 0), (300, 1), (0, 1)])
def test_message_passing(edges, shuffle):
    given, found = ran("message-passing", edges=edges, features=3, shuffle=shuffle)
    x = given["x"]
    assert_close(found["sums"], references.scatter_add(x[given["source"]], given["target"], len(x)))


@pytest.mark.parametrize("backward", [0, 1, 2])
def test_remap_training(backward):
    given, found = ran("remap-training", backward=backward, batch=7, features=20)
    product = given["x"] @ given["weight"]
    grad = given["seed"] * (product > 0)
    assert_close(found["y"], np.maximum(product, 0))
    assert_close(found["x_grad"], grad @ given["weight"].T)
    assert_close(found["weight_grad"], given["x"].T @ grad)


def test_mlp_training():
    given, found = ran("mlp-training", batch=9, features=11, hidden=20, classes=3)
    seen = [given["x"].astype(float)]
    for layer in range(3):
        out = seen[-1] @ given[f"weight{layer}"] + given[f"bias{layer}"]
        seen.append(np.maximum(out, 0))
    error = out - given["labels"]
    assert_close(found["loss"], np.mean(error**2))
    grad = 2 * error / error.size
    for layer in (2, 1, 0):
        weight, bias = given[f"weight{layer}"], given[f"bias{layer}"]
        assert_close(found[f"new_weight{layer}"], weight - 0.01 * seen[layer].T @ grad)
        assert_close(found[f"new_bias{layer}"], bias - 0.01 * grad.sum(0))
        grad = grad @ weight.T * (seen[layer] > 0)


@pytest.mark.parametrize("half", [0, 1])
def test_attention(half):
    given, found = ran("attention", batch=2, sequence=7, heads=3, head_size=4, half=half)
    x = given["x"].astype(float)
    q, k, v = ((x @ given[f"{n}_weight"]).reshape(2, 7, 3, 4) for n in ("query", "key", "value"))
    powers = np.exp(np.einsum("bihd,bjhd->bhij", q, k) / 2)
    mixed = np.einsum("bhij,bjhd->bihd", powers / powers.sum(-1, keepdims=True), v)
    y = x + mixed.reshape(x.shape) @ given["out_weight"]
    expected = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
    assert_close(found["attended"], expected, half)


@pytest.mark.parametrize("half", [0, 1])
def test_resnet_block(half):
    given, found = ran("resnet-block", height=21, width=18, channels=6, half=half)

    def layer(x, name, kernel, stride=1):
        padding = [(kernel // 2,) * 2] * 2
        y = references.conv(x, given[f"{name}_weight"], (stride,) * 2, padding, (1, 1), 1)
        scale, bias, mean, variance = np.random.default_rng(kernel).uniform(0.5, 1, (4, 6, 1, 1))
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + bias

    pixels = normalized(given["image"])[:, :, ::-1].transpose(0, 3, 1, 2).astype(float)
    stem = np.maximum(layer(pixels, "stem", 7, stride=2), 0)
    stem = references.windows(stem, (3, 3), (2, 2), [(1, 1)] * 2, (1, 1), 0).max((-2, -1))
    branch = layer(np.maximum(layer(stem, "conv1", 3), 0), "conv2", 3)
    assert_close(found["features"], np.maximum(stem + branch, 0), half)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_fits_the_mk2_at_its_default_dims(name):
    assert ts.compile(WORKLOADS[name]()).profile.fits


@pytest.mark.parametrize(
    ("name", "dims", "message"),
    [
        ("remap-training", {"backward": 3}, "'backward' is 3; it must be 0 or 1 or 2"),
        ("attention", {"half": 2}, "'half' is 2"),
        ("spline-conv", {"edges": 10**9}, "'edges' is 1,000,000,000"),
        ("spline-conv", {"edges": -1}, "'edges' is -1"),
        ("mlp-training", {"hidden": -1}, "at least 0"),
        ("attention", {"heads": 2**24}, r"2\^40"),
        ("image-pipeline", {"batch": -1}, "at least 0"),
    ],
)
def test_refusals(name, dims, message):
    with pytest.raises(ts.Error, match=message):
        WORKLOADS[name](**dims)


def test_gpt2():
    given, found = ran(
        "gpt2", lambda plan, inputs: plan.run(inputs, True), sequence=5, layers=1, hidden=64
    )

    def layer(x, name):
        return x @ given[f"{name}/weight"] + given[f"{name}/bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * given[f"{name}/scale"] + given[f"{name}/bias"]

    words = given["embeddings/words"].astype(float)
    x = words[given["tokens"][0]] + given["embeddings/positions"][:5]
    normed = norm(x, "layer0/norm1")
    q, k, v = (layer(normed, f"layer0/attention/{name}") for name in ("query", "key", "value"))
    powers = np.tril(np.exp(q @ k.T / 8))
    x += layer(powers / powers.sum(-1, keepdims=True) @ v, "layer0/attention/output")
    up = layer(norm(x, "layer0/norm2"), "layer0/up")
    x += layer(up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3))), "layer0/down")
    assert_close(found["logits"][0], norm(x, "head/norm") @ words.T)
