"""The losses that are single ops on the tiles. Their other forms are decomposed."""

from __future__ import annotations

from tilesim import ops
from tilesim.formats.torch.call import Call, converts
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor
from tilesim.kernels.labels import IGNORED

MEAN = 1  # ATen's number for this reduction


@converts("cross_entropy_loss")
def _cross_entropy(
    c: Call,
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    reduction: int = MEAN,
    ignored: int = IGNORED,
    smoothing: float = 0,
) -> Tensor:
    if class_weights is not None or reduction != MEAN or smoothing or labels.dtype.kind != "i":
        raise Unsupported
    if ignored != IGNORED:
        labels = ops.where(ops.equal(labels, ignored), IGNORED, labels)
    return ops.cross_entropy(scores, labels, min(1, scores.ndim - 1))


@converts("mse_loss")
def _mse(c: Call, x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    if reduction != MEAN or x.shape != target.shape:
        raise Unsupported
    return ops.mse_loss(c.tensor(x), c.tensor(target))
