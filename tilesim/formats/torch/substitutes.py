"""Calls that `torch.export` cannot trace as they are, and what is traced in their place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

# Their spline ops have no form that works on shapes alone. pyg-lib took over torch-spline-conv's.
SPLINE_LIBRARIES = ("torch_spline_conv", "pyg")


def _basis_shapes(pseudo: Any, kernel_size: Any, is_open: Any, degree: int) -> tuple[Any, Any]:
    shape = pseudo.shape[0], (degree + 1) ** pseudo.shape[1]
    return pseudo.new_empty(shape), pseudo.new_empty(shape, dtype=torch.int64)


def _weighting_shape(x: Any, weight: Any, basis: Any, index: Any) -> Any:
    return x.new_empty((x.shape[0], weight.shape[2]))


_LIBRARY = torch.library.Library("tilesim", "DEF")
_LIBRARY.define(
    "spline_basis(Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree)"
    " -> (Tensor, Tensor)"
)
_LIBRARY.define(
    "spline_weighting(Tensor x, Tensor weight, Tensor basis, Tensor weight_index) -> Tensor"
)
_LIBRARY.impl("spline_basis", _basis_shapes, "Meta")
_LIBRARY.impl("spline_weighting", _weighting_shape, "Meta")


def note_own_backwards(operands: Sequence[Any]) -> None:
    """The exporter traces the `forward` of an `autograd.Function`, and keeps no word of it."""
    for x in filter(torch.is_tensor, operands):
        with torch._C.DisableTorchFunction():
            function = getattr(x.grad_fn, "_forward_cls", None)
        if function is not None and (mode := get_proxy_mode()) is not None:
            node = get_proxy_slot(x, mode.tracer).proxy.node
            node.meta.setdefault("custom", {})["own_backward"] = function.__name__


def own_backward_of(node: torch.fx.Node) -> str | None:
    """Why training may not pass through this result, if it is that of such a function."""
    if (name := node.meta.get("custom", {}).get("own_backward")) is None:
        return None
    return (
        f"the gradient would pass through {name}.backward, which torch.export does not record."
        " Write that function with plain ops and detach(), or freeze the parameters before it"
    )


class Substitutes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._last_draw = None
        self.used: set[int] = set()  # the ids of all operands

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # as in the branches of `torch.cond`
            return function(*args, **(kwargs or {}))
        operands = pytree.tree_leaves((args, kwargs))
        self.used.update(map(id, operands))
        note_own_backwards(operands)
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:  # which the exporter would pass over
            if (args[0].shape, args[0].dtype) != (args[1].shape, args[1].dtype):
                raise ValueError("an assignment to .data must keep the shape and the dtype")
            return args[0].detach().copy_(args[1].detach())
        if isinstance(function, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            library, name, *_ = str(function).split(".")
            if library in SPLINE_LIBRARIES and name in ("spline_basis", "spline_weighting"):
                function = getattr(torch.ops.tilesim, name)
        elif self._is_never_true(function, args):
            return False
        result = function(*args, **(kwargs or {}))
        if function is torch.rand and not result.ndim:
            self._last_draw = result
        return result

    def _is_never_true(self, function: Callable[..., Any], args: Sequence[Any]) -> bool:
        """Transformers skips a layer `if torch.rand([]) < layerdrop`, even when that is 0."""
        if function is not torch.Tensor.lt or args[0] is not self._last_draw:
            return False
        return isinstance(args[-1], int | float) and args[-1] == 0
