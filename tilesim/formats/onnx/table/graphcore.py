"""The ops of the domain `ai.graphcore`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilesim import ops
from tilesim.base import limits
from tilesim.base.dtypes import FLOAT, INT32, INT64
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import GRAPHCORE, Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import floats, same_dtype, scaled
from tilesim.formats.onnx.table import slices, views
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import stand_ins
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.image import NormalizeImage
from tilesim.ops.splines.basis import SplineBasis
from tilesim.ops.splines.weight_gradient import SplineWeightGradient
from tilesim.ops.splines.weighting import SplineWeighting
from tilesim.ops.views.detach import Detach
from tilesim.ops.views.remap import BACKWARD_MODES, Remap, RemapLike

OF_FLOATS: dict[str, Callable[[Tensor], Tensor]] = {
    "Expm1": ops.expm1,
    "Log1p": ops.log1p,
    "Swish": ops.silu,
}


@converts("NormalizeImage", domain=GRAPHCORE)
def _normalize_image(node: OnnxNode) -> Tensor:
    image, offsets, scales = node.first(3)
    return ops.normalize_image(image, offsets, scales, node.number("scale", 1))


@exports(NormalizeImage)
def _write_normalize_image(w: Writer, op: NormalizeImage, node: Node, xs: list[str]) -> Entry:
    w.node("NormalizeImage", *xs, domain=GRAPHCORE, scale=op.scale)
    return "normalize_image", {"scale": op.scale}


@converts("Reverse", domain=GRAPHCORE)
def _reverse(node: OnnxNode) -> Tensor:
    return ops.reverse(node[0], node.ints("dimensions", []))


@converts("TensorRemap", domain=GRAPHCORE)
def _tensor_remap(node: OnnxNode) -> Tensor:
    x, like = node[0], node.optional(1)
    mode = limits.integer(node.integer("remap_type", 0), "remap_type", 0, len(BACKWARD_MODES) - 1)
    return ops.remap(x, like, BACKWARD_MODES[mode])


@exports(Remap, RemapLike)
def _write_remap(w: Writer, op: Remap, node: Node, xs: list[str]) -> Entry:
    w.node("TensorRemap", *xs, domain=GRAPHCORE, remap_type=BACKWARD_MODES.index(op.backward))
    return "remap", {"backward": op.backward}


@converts("SplineWeighting", domain=GRAPHCORE)
def _spline_weighting(node: OnnxNode) -> Tensor:
    return ops.spline_weighting(*node.first(4))


@exports(SplineWeighting)
def _write_spline_weighting(w: Writer, op: SplineWeighting, node: Node, xs: list[str]) -> Entry:
    w.node("SplineWeighting", *xs, domain=GRAPHCORE)
    return "spline_weighting", {}


@exports(SplineWeightGradient)
def _write_weight_gradient(w: Writer, op: SplineWeightGradient, node: Node, xs: list[str]) -> Entry:
    """PopART has no such node, so each term's outer product is scattered to its kernel."""
    shape, dtype = node.outputs[0].spec
    x, grad, basis = (
        w.node("Unsqueeze", w.cast(name, dtype, FLOAT), w.constant(axes))
        for name, axes in zip(xs, ([1, 3], [1, 2], [2, 3]))
    )
    products = w.node("Mul", w.node("Mul", x, grad), basis)
    index = w.node("Unsqueeze", w.cast(xs[3], INT32, INT64), w.constant([2]))
    sums = w.node("ScatterND", w.filled(0, shape, FLOAT), index, products, reduction="add")
    w.cast(sums, FLOAT, dtype)
    return "spline_weight_gradient", {"kernels": op.kernels}


@restores("spline_weight_gradient")
def _restore_weight_gradient(*xs: Tensor, kernels: int) -> Tensor:
    """The vertex trusts the shapes, so they are checked as those of the forward op."""
    op = SplineWeightGradient(limits.integer(kernels, "kernels", 0))
    x, grad, basis, index = stand_ins(xs)
    if ops.spline_weighting(x, op(x, grad, basis, index), basis, index).spec != grad.spec:
        raise Error(f"{grad.name!r} is no gradient of a weighting of {x.name!r}")
    return op(*xs)


@converts("SplineBasis", domain=GRAPHCORE)
def _spline_basis(node: OnnxNode) -> Sequence[Tensor]:
    pseudo, kernel_size, is_open = node.first(3)
    return ops.spline_basis(pseudo, kernel_size, is_open, node.integer("degree"))


@exports(SplineBasis)
def _write_spline_basis(w: Writer, op: SplineBasis, node: Node, xs: list[str]) -> Entry:
    w.node("SplineBasis", *xs, domain=GRAPHCORE, degree=op.degree)
    return "spline_basis", {"degree": op.degree}


@converts("Gelu", "GeluErf", domain=GRAPHCORE)
def _gelu(node: OnnxNode) -> Tensor:
    return ops.gelu(floats(node[0]), approximate=node.op_type == "Gelu")


@converts("Expm1", "Log1p")  # which ONNX has since taken up
@converts(*OF_FLOATS, domain=GRAPHCORE)
def _of_floats(node: OnnxNode) -> Tensor:
    return OF_FLOATS[node.op_type](floats(node[0]))


@converts("Nop", domain=GRAPHCORE)
def _nop(node: OnnxNode) -> Tensor:
    return node[0]


@converts("Detach", domain=GRAPHCORE)
def _detach(node: OnnxNode) -> Tensor:
    return ops.detach(node[0])


@exports(Detach)
def _write_detach(w: Writer, op: Detach, node: Node, xs: list[str]) -> Entry:
    w.node("Identity", *xs)
    return "detach", {}


@converts("GroupNormalization", domain=GRAPHCORE)
def _group_normalization(node: OnnxNode) -> list[Tensor]:
    x, scale, bias = node.first(3)
    arguments = x, node.integer("num_groups"), scale, bias, node.number("epsilon", 1e-5)
    if not node.wants(1) and not node.wants(2):
        return [ops.group_norm(*arguments)]
    y, *statistics = ops.group_norm_with_statistics(*arguments)
    return [y, *(ops.cast(ops.reshape(each, [each.size]), x.dtype) for each in statistics)]


@converts("Scale", domain=GRAPHCORE)
def _scale(node: OnnxNode) -> Tensor:
    return scaled(node[0], node.number("scale"), node[0].dtype)


@converts("ScaledAdd", domain=GRAPHCORE)
def _scaled_add(node: OnnxNode) -> Tensor:
    """In float32, since the terms may overflow float16 although their sum does not."""
    dtype, terms = same_dtype(floats(node[0]), node[1]), []
    for position in range(2):
        factor = node.number(f"scale{position}", 1)
        terms.append(node[position] if factor == 1 else scaled(node[position], factor, FLOAT))
    return Elementwise(formula_named("add"), dtype)(*terms)


# They are ONNX's first versions, whose operands are attributes.
converts("Reshape", domain=GRAPHCORE)(views.reshape)
converts("Slice", domain=GRAPHCORE)(slices.sliced)


@converts("Subsample", domain=GRAPHCORE)
def _subsample(node: OnnxNode) -> Tensor:
    x, strides = node[0], limits.integers(node.ints("strides"), "strides", 1)
    return x[tuple(slice(None, None, stride) for stride in strides)]
