"""Matrix products."""

from __future__ import annotations

from tilesim import ops
from tilesim.base.dtypes import FLOAT, HALF
from tilesim.base.errors import Error
from tilesim.formats.onnx.entries import Entry, converts, exports, restores
from tilesim.formats.onnx.node import OnnxNode
from tilesim.formats.onnx.operands import (
    fitting,
    floats,
    same_dtype,
    scaled,
    widened,
)
from tilesim.formats.onnx.writer import Writer
from tilesim.graph.tensor import Node, Tensor
from tilesim.lowering.op import stand_ins
from tilesim.ops.elementwise.op import Elementwise, formula_named
from tilesim.ops.windows.matrices import Matmul


def product(a: Tensor, b: Tensor, factor: float = 1) -> Tensor:
    """`factor * a @ b`. Half is scaled in float32, where the bare product cannot overflow."""
    same_dtype(a, b)
    if factor == 1:
        return ops.matmul(a, b)
    if a.dtype == HALF and min(a.ndim, b.ndim) >= 2:
        return _wide_matmul(a, b) * factor
    return ops.matmul(widened(a), widened(b)) * factor


@converts("MatMul")
def _matmul(node: OnnxNode) -> Tensor:
    return product(node[0], node[1])


@exports(Matmul)
def _write_matmul(w: Writer, op: Matmul, node: Node, xs: list[str]) -> Entry:
    result = node.outputs[0].dtype
    w.node("MatMul", *(w.cast(x, tensor.dtype, result) for x, tensor in zip(xs, node.inputs)))
    return "wide_matmul" if op.wide else "matmul", {}


@restores("wide_matmul")
def _wide_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Of halves, as float32. A plain product in a spare graph checks the operands."""
    floats(ops.matmul(*stand_ins([a, b])))
    same_dtype(a, b)
    return Matmul(wide=True)(a, b)


@converts("Gemm")
def gemm(node: OnnxNode) -> Tensor:
    a, b = node.first(2)
    if b.ndim != 2 or not a.ndim or (a.ndim != 2 and node.opset < 29):
        raise Error(f"A {a.shape} and B {b.shape} must be matrices")
    if node.flag("transA") and a.ndim > 1:
        a = ops.transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])
    if node.flag("transB"):
        b = ops.transpose(b)
    y = product(a, b, node.number("alpha", 1))
    c, beta = node.optional(2), node.number("beta", 1)
    if c is None or not beta:
        return ops.cast(y, a.dtype)
    same_dtype(a, fitting(c, "C", y.shape))
    offset = c if beta == 1 else scaled(floats(c), beta, FLOAT)
    return Elementwise(formula_named("add"), a.dtype)(y, offset)
