"""Trace a module with `torch.export`, and name its inputs and outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
import io
import numbers
import traceback
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from tilesim.base.errors import Error
from tilesim.formats.torch.questions import Questions
from tilesim.formats.torch.quiet import first_line, without_logs
from tilesim.formats.torch.refusals import undecided, users_line
from tilesim.formats.torch.substitutes import Substitutes, note_own_backwards

ROOT = "module"  # the path of the user's module in the exported program
SETTINGS = (type(None), numbers.Number, np.bool_, str, enum.Enum, torch.dtype, torch.device)


class Exported(NamedTuple):
    program: torch.export.ExportedProgram
    inputs: list[str]
    outputs: list[str]  # none if the trace stopped at a question
    questions: list[str]  # where each was asked; their tensors follow the outputs


def export(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    answers: Sequence[Any] | None = None,
) -> Exported:
    """With no list of `answers`, all questions are left to the exporter."""
    flat = _Flat(module, args, kwargs, answers)
    # Fresh ones, since the exporter takes one tensor that is given twice for one input.
    device = next((x.device for x in (*module.parameters(), *module.buffers())), "cpu")
    try:
        examples = [torch.empty(x.shape, dtype=x.dtype, device=device) for x in flat.examples]
        with _quiet(), torch.enable_grad():
            program = torch.export.export(flat, tuple(examples), strict=False)
    except Error:
        raise
    except Exception as cause:
        where = users_line(traceback.extract_tb(cause.__traceback__))
        if isinstance(cause, GuardOnDataDependentSymNode):
            raise undecided(where) from cause
        raise Error(
            f"torch.export cannot trace {type(module).__name__}{where}:"
            f" {type(cause).__name__}: {first_line(cause)}"
        ) from cause
    return Exported(program, flat.names.inputs, flat.names.outputs, flat.names.questions)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with (
        without_logs(),
        contextlib.redirect_stderr(io.StringIO()),  # a failing export prints the graph so far
        warnings.catch_warnings(record=True) as caught,
    ):
        yield
    for each in caught:
        if "_flat_weights" not in str(each.message):  # which every recurrent layer sets
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


@dataclasses.dataclass
class _Names:
    """Out of reach of the exporter, which undoes changes to a module's attributes."""

    inputs: list[str]
    outputs: list[str] = dataclasses.field(default_factory=list)
    questions: list[str] = dataclasses.field(default_factory=list)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The user's call, from a list of tensors to a list of tensors."""

    def __init__(
        self,
        module: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        answers: Sequence[Any] | None,
    ):
        super().__init__()
        self.add_module(ROOT, module)
        paths, structure = pytree.tree_flatten_with_path((tuple(args), dict(kwargs)))
        positional = _parameter_names(module, args, kwargs)
        leaves = [torch.tensor(x) if isinstance(x, np.ndarray) else x for _, x in paths]
        places, names = [], []
        for place, (((_, first, *rest), _), leaf) in enumerate(zip(paths, leaves)):
            stem = first.key if isinstance(first, pytree.MappingKey) else positional[first.idx]
            name = "_".join([stem, *map(_key_text, rest)])
            if isinstance(leaf, torch.Tensor):
                places.append(place)
                names.append(name)
            elif not isinstance(leaf, SETTINGS):
                raise Error(
                    f"from_torch: argument {name!r} is a {type(leaf).__name__}; give tensors,"
                    " numbers or text, alone or in tuples, lists and dicts"
                )

        def arguments(tensors: Sequence[torch.Tensor]) -> Any:
            given = dict(zip(places, tensors))
            return pytree.tree_unflatten([given.get(*x) for x in enumerate(leaves)], structure)

        self.arguments, self.names = arguments, _Names(_distinct(names))
        self.answers = answers
        self.examples = (leaves[place] for place in places)

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        get_proxy_mode().tracer._record_forward_stack_traces_only = False  # also helpers' lines
        questions, results = Questions(self.answers or ()), []
        with contextlib.nullcontext() if self.answers is None else questions.until_unanswered():
            results = self._results(*self.arguments(tensors))
        self.names.questions = [users_line(each.frames) for each in questions.asked]
        return [*results, *(each.tensor for each in questions.asked)]

    def _results(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        with Substitutes() as mode, _assignments_as_writes(self, mode.used):
            result = getattr(self, ROOT)(*args, **kwargs)
        outputs = list(_tensors_in(result, ()))
        if not outputs:
            raise Error("from_torch: the module returns no tensor")
        self.names.outputs = _distinct(_output_name(path) for path, _ in outputs)
        note_own_backwards(results := [x for _, x in outputs])
        return results


@contextlib.contextmanager
def _assignments_as_writes(root: torch.nn.Module, used: Container[int]) -> Iterator[None]:
    """The exporter loses `self.name = new`, but for a buffer of the outermost module.

    A plain attribute is a state too if its old value was used, and else is only a note.
    """
    held = [(path, each._buffers, dict(each._buffers), True) for path, each in root.named_modules()]
    for path, each in root.named_modules():
        plain = {name: x for name, x in vars(each).items() if torch.is_tensor(x)}
        held.append((path, vars(each), plain, False))
    yield
    writes = []
    for path, entries, before, are_buffers in held:
        for name, old in before.items():
            new, entries[name] = entries.get(name), old
            if new is old or not (are_buffers or id(old) in used):
                continue
            is_alike = torch.is_tensor(old) and torch.is_tensor(new)
            if not is_alike or (old.shape, old.dtype) != (new.shape, new.dtype):
                own = f"{path}.{name}".removeprefix(f"{ROOT}.")
                raise Error(
                    f"from_torch: forward gives {own!r} another shape or dtype, and a state keeps"
                    " both. Make it at its full size, or call the module once first"
                )
            writes.append((old, new.detach().clone()))
    for old, new in writes:
        old.copy_(new)


def _parameter_names(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """Those of the positional arguments."""
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as cause:
        raise Error(
            f"from_torch: the arguments do not suit {type(module).__name__}.forward: {cause}"
        ) from None
    names = []
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}_{number}" for number in range(len(value))]
        else:
            names.append(name)
    return names


def _key_text(key: Any) -> str:
    return str(key).strip(".[]'")


def _tensors_in(
    result: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    parts: Iterable[tuple[Any, Any]]
    if isinstance(result, torch.Tensor):
        yield path, result
        return
    if isinstance(result, Mapping):
        parts = result.items()
    elif isinstance(result, tuple | list):
        parts = zip(getattr(result, "_fields", range(len(result))), result)
    elif dataclasses.is_dataclass(result):
        parts = ((each.name, getattr(result, each.name)) for each in dataclasses.fields(result))
    elif isinstance(result, SETTINGS) or type(result).__module__ == "transformers.cache_utils":
        return
    else:
        raise Error(
            f"from_torch: output {_output_name(path)!r} is a {type(result).__name__}; return"
            " tensors, alone or in tuples, lists, dicts and dataclasses"
        )
    for key, part in parts:
        yield from _tensors_in(part, (*path, str(key)))


def _output_name(path: Sequence[str]) -> str:
    return "_".join(path if path and not path[0].isdigit() else ["output", *path])


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)
