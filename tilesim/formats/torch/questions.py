"""Python values that `forward` takes from its tensors, as in `int(edges.max())` or `if flag:`.

The exporter knows no values, not even a buffer's. So the module is traced up to such a question,
that part is worked out, and it is traced again with the answer.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

MOST_QUESTIONS = 64
# From a tensor's `tolist()` to what each method gives.
_METHODS: dict[Any, Callable[[Any], Any]] = {
    torch.Tensor.__bool__: lambda x: bool(_only(x)),
    torch.Tensor.__int__: lambda x: int(_only(x)),
    torch.Tensor.__index__: lambda x: int(_only(x)),
    torch.Tensor.__float__: lambda x: float(_only(x)),
    torch.Tensor.item: lambda x: _only(x),
    torch.Tensor.tolist: lambda x: x,
}


def _only(values: Any) -> Any:
    while isinstance(values, list):
        (values,) = values
    return values


class _Unanswered(BaseException):
    """It ends the trace. No `except Exception` of the module's catches it."""


class Question(NamedTuple):
    tensor: torch.Tensor
    frames: traceback.StackSummary


class Questions(TorchFunctionMode):  # type: ignore[misc]
    """An answer of None leaves that question to the exporter, as one that depends on the data."""

    def __init__(self, answers: Sequence[Any]) -> None:
        super().__init__()
        self._answers, self.asked = answers, list[Question]()

    @contextlib.contextmanager
    def until_unanswered(self) -> Iterator[None]:
        modules = get_proxy_mode().tracer.module_stack
        depth = len(modules)
        with contextlib.suppress(_Unanswered), self:
            yield
        while len(modules) > depth:  # the tracer does not see an exception leave them
            modules.popitem()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function in _METHODS:
            self.asked.append(Question(args[0].detach().clone(), traceback.extract_stack()))
            if len(self.asked) > len(self._answers):
                raise _Unanswered
            if (answer := self._answers[len(self.asked) - 1]) is not None:
                return _METHODS[function](answer)
        return function(*args, **(kwargs or {}))
