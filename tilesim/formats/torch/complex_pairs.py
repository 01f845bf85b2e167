"""Complex numbers as rotary embeddings use them: viewed from pairs, multiplied, and viewed back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilesim import ops
from tilesim.formats.torch.known import Known, Pairs, TorchBuilder
from tilesim.formats.torch.refusals import Unsupported
from tilesim.graph.tensor import Tensor


def is_complex(content: Any) -> bool:
    return isinstance(content, Pairs) or (
        isinstance(content, Known) and content.values.is_complex()
    )


def complex_op(builder: TorchBuilder, name: str, operands: Sequence[Any]) -> Tensor | Pairs:
    def parts(x: Pairs | Known) -> Tensor:
        if isinstance(x, Pairs):
            return x.parts
        return builder.joined(Known(torch.view_as_real(x.values.resolve_conj())))

    if name == "view_as_complex":
        return Pairs(builder.joined(operands[0]))
    if name == "view_as_real":
        return parts(operands[0])
    if name != "mul" or not all(map(is_complex, operands)):
        raise Unsupported(Pairs.LIMITS)
    (a, b), (c, d) = (ops.split(parts(x), 2, -1) for x in operands)
    return Pairs(ops.concat([a * c - b * d, a * d + b * c], -1))
