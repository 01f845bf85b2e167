"""Workloads around image normalisation."""

from __future__ import annotations

import tilesim as ts
from tilesim.workloads.common import choice

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def normalized(pixels: ts.Tensor, gain: float = 1.0) -> ts.Tensor:
    return ts.ops.normalize_image(pixels, IMAGENET_MEAN, [gain / s for s in IMAGENET_STD], 1 / 255)


def prepared_image(g: ts.Graph, batch: int, height: int, width: int) -> ts.Tensor:
    image = g.input("image", (batch, 3, height, width), "uint8")
    return normalized(ts.ops.reverse(ts.ops.transpose(image, (0, 2, 3, 1)), [2]))


def image_pipeline(batch: int = 8, height: int = 224, width: int = 224) -> ts.Graph:
    """NCHW pictures, transposed to NHWC, mirrored and normalised."""
    g = ts.Graph()
    g.output("normalized", prepared_image(g, batch, height, width))
    return g


def remap_fanout(
    remap: int = 0, consumers: int = 4, batch: int = 1, height: int = 224, width: int = 224
) -> ts.Graph:
    """One picture pinned in colour planes, with several consumers that want whole pixels."""
    g = ts.Graph()
    shape = batch, 3, height, width
    planes = ts.layouts.blocked(shape, (1, 3, 1, 1))
    pixels = ts.ops.transpose(g.input("image", shape, "uint8", planes), (0, 2, 3, 1))
    if choice("remap", remap, range(2)):
        pixels = ts.ops.remap(pixels)
    for consumer in range(consumers):
        g.output(f"view{consumer}", normalized(pixels, gain=1 + consumer))
    return g
