import numpy as np
import pytest

import tilesim as ts
from tests.support import references
from tilesim.workloads.images import IMAGENET_MEAN, IMAGENET_STD, image_pipeline

pytestmark = pytest.mark.benchmark(group="image-pipeline")
BATCH = 64
SCALES = [1 / std for std in IMAGENET_STD]


@pytest.fixture(scope="module")
def image():
    return np.random.default_rng(0).integers(0, 256, (BATCH, 3, 224, 224), np.uint8)


@pytest.fixture(scope="module")
def expected(image):
    pixels = image.transpose(0, 2, 3, 1)[:, :, ::-1]
    return references.normalize_image(pixels, IMAGENET_MEAN, SCALES, 1 / 255)


@pytest.mark.parametrize("strategy", ["unwind", "linear"])
def test_image(measure, image, expected, strategy):
    plan = ts.compile(image_pipeline(BATCH), strategy=strategy)
    assert np.array_equal(measure(lambda: plan.run({"image": image}), 40)["normalized"], expected)


def test_image_one_thread(measure, image, expected, one_thread):
    test_image(measure, image, expected, "unwind")


def test_image_plain_copy(measure, image, expected):
    copies = measure(lambda: (image.copy(), expected.copy()), 40)
    assert np.array_equal(copies[1], expected)


def test_image_numpy(measure, image, expected):
    """In float32, which NumPy does much faster than float16."""
    mean, scales = np.float32(IMAGENET_MEAN), np.float32(SCALES)

    def plain():
        out = np.zeros(expected.shape, np.float16)
        out[..., :3] = (
            image.transpose(0, 2, 3, 1)[:, :, ::-1] * np.float32(1 / 255) - mean
        ) * scales
        return out

    np.testing.assert_allclose(measure(plain, 5), expected, atol=1e-2)


def test_image_torch(measure, image, expected):
    torch = pytest.importorskip("torch")
    pixels = torch.from_numpy(image)
    mean, scales = (torch.tensor(values, dtype=torch.half) for values in (IMAGENET_MEAN, SCALES))

    def eager():
        mirrored = pixels.permute(0, 2, 3, 1).flip(2).half()
        return torch.nn.functional.pad((mirrored * (1 / 255) - mean) * scales, (0, 1))

    np.testing.assert_allclose(measure(eager).numpy(), expected, atol=1e-2)
