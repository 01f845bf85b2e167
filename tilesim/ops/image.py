"""Normalise an image, and pad its three channels to four."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.dtypes import FLOAT, HALF, UINT8, DType, Ints
from tilesim.base.errors import Error
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware import prices
from tilesim.hardware.target import Target
from tilesim.kernels.image import normalize, normalize_bytes
from tilesim.layouts import Layout, linear
from tilesim.layouts.table import COUNT, HOME, OFFSET, STRIDE
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, graph_of
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.operands import as_tensor, tensor
from tilesim.ops.views.axes import summed_to
from tilesim.program.variables import Value

GRAIN_BYTES = 12


@dataclass(frozen=True)
class NormalizeImage(Op):
    scale: float

    def infer(self, image: Tensor, offsets: Tensor, scales: Tensor) -> Spec:
        dtype = _output_dtype(image)
        if image.ndim < 2 or image.shape[-1] != 3:
            raise Error(
                f"normalize_image: {image.name!r} has shape {image.shape};"
                " it must have rank 2 or more, and a last axis of 3 channels"
            )
        for role, each in (("offsets", offsets), ("scales", scales)):
            if each.spec != ((3,), dtype):
                raise Error(
                    f"normalize_image: {role} {each.name!r} is {each.dtype} of shape {each.shape};"
                    f" for a {image.dtype} image it must be {dtype} of shape (3,)"
                )
        if not np.finfo(FLOAT).eps <= abs(self.scale) < np.inf:
            raise Error(
                f"normalize_image: scale is {self.scale}; it must be finite, and no smaller"
                f" in size than float32's epsilon, {np.finfo(FLOAT).eps:.3g}"
            )
        dtypes.converted(self.scale, dtype, "normalize_image: scale")
        return Spec((*image.shape[:-1], 4), dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=index == 0)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        shape, dtype = site.inputs[0]
        grain, target = GRAIN_BYTES // dtype.itemsize, site.target
        return None if index else linear(shape, target.tiles, grain, target.workers * grain)

    def lower(self, b: Builder, image: Value, offsets: Value, scales: Value) -> Value:
        as_it_lies = len(image.slots) == 1 and _whole_pixels(image.layout)
        wanted = image.layout if as_it_lies else self.wish(0, b.site, {})
        assert wanted is not None
        dtype, pixels = b.site.outputs[0].dtype, b.fetch(image, wanted)
        out = b.allocate(_widened(wanted.packed()), dtype, follows=image if as_it_lies else None)
        inputs = [pixels, b.everywhere(offsets, out), b.everywhere(scales, out)]
        cycles = _cycles(b.target, image.dtype, wanted.tile_elements // 3)
        vertex = normalize_bytes if image.dtype == UINT8 else normalize
        b.compute(vertex, inputs, [out], cycles, np.array([self.scale], dtype).astype(FLOAT))
        return out

    def gradient(self, node: Node, grad: Tensor, index: int) -> Tensor:
        image, offsets, scales = node.inputs
        grad = grad[..., :3]
        if index == 0:
            return grad * (scales * self.scale)
        if index == 1:
            return -summed_to(grad, offsets.shape) * scales
        return summed_to(grad * (cast(image, grad.dtype) * self.scale - offsets), scales.shape)


def _cycles(target: Target, dtype: DType, pixels: Ints) -> Any:
    price, workers = prices.NORMALIZE_IMAGE[dtype], target.workers
    return price.cycles(target, price.work(items=pixels // workers + (pixels % workers > 1)))


def _output_dtype(image: Tensor) -> DType:
    if image.dtype not in (UINT8, HALF, FLOAT):
        raise Error(
            f"normalize_image: {image.name!r} is {image.dtype};"
            " it must be uint8, float16 or float32"
        )
    return FLOAT if image.dtype == FLOAT else HALF


def _whole_pixels(layout: Layout) -> bool:
    """Whether each tile holds one run of pixels, each with its channels in order."""
    channels = layout.rows[:, -2]
    one_run = not layout.is_broadcast and np.array_equal(layout.extents[1], layout.tile_elements)
    return one_run and bool(((channels[:, COUNT] == 3) & (channels[:, STRIDE] == 1)).all())


def _widened(layout: Layout) -> Layout:
    rows = layout.rows.copy()
    rows[:, :-2, STRIDE] = rows[:, :-2, STRIDE] // 3 * 4
    rows[:, HOME, OFFSET] = rows[:, HOME, OFFSET] // 3 * 4
    rows[:, -2, COUNT] = 4
    return Layout((*layout.shape[:-1], 4), rows, layout.tiles, dense=True)


def normalize_image(x: Tensor, offsets: Any, scales: Any, scale: float = 1.0) -> Tensor:
    """`(x * scale - offsets) * scales` for each of three channels, and a fourth of zeros."""
    op = "normalize_image"
    graph, dtype = graph_of(op, tensor(op, x), offsets, scales), _output_dtype(x)
    scale = limits.real(scale, f"{op}: scale")
    constants = (as_tensor(graph, op, each, dtype) for each in (offsets, scales))
    return NormalizeImage(scale)(x, *constants)
