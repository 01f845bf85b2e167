"""What MODEL means: a workload's name, `file.py:function`, an ONNX file, or `hf:NAME`."""

from __future__ import annotations

import inspect
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import tilesim as ts
from tilesim.base import dtypes, usercode
from tilesim.base.errors import Error, unknown
from tilesim.base.limits import integer
from tilesim.formats.fixed_inputs import Fixed, checked_names, with_fixed_inputs
from tilesim.formats.torch import from_torch, is_module, pretrained
from tilesim.lab import dims_from_data
from tilesim.lab.dims_from_data import Dims, Shapes, Template
from tilesim.workloads import WORKLOADS
from tilesim.workloads.decoders import decoder

HUB = "hf:"
DEFAULT_PROMPT, DEFAULT_CONTEXT = 32, 256


class Model(ABC):
    """A family of graphs, one for each choice of its dims."""

    name: str
    defaults: dict[str, int | None]  # None where the model leaves a dim to its user

    @abstractmethod
    def build(self, dims: Dims) -> ts.Graph: ...

    @abstractmethod
    def templates(self, given: Dims) -> dict[str, Template]:
        """Each input's shape before any file is read, with None for a size that is still open."""

    @abstractmethod
    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        """`given`, and the other dims that inputs of these shapes call for."""

    def build_fixed(self, dims: Dims, fixed: Fixed) -> ts.Graph:
        return with_fixed_inputs(self.build(dims), fixed)

    def require_decoder(self) -> None:
        if not {"prompt", "context"} <= self.defaults.keys():
            raise Error(f"{self.name} is no decoder; give llama, or a language model hf:NAME")

    def require_dims(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.defaults:
                raise Error(f"{self.name}: {unknown('dim', name, self.defaults)}")

    def completed(self, given: Dims) -> dict[str, int]:
        """Every dim's size, in the model's own order."""
        self.require_dims(given)
        sizes = {**self.defaults, **given}
        if missing := [name for name, size in sizes.items() if size is None]:
            options = " ".join(f"--dim {shlex.quote(f'{name}=SIZE')}" for name in missing)
            raise Error(f"{self.name} has no size for {', '.join(missing)}; give {options}")
        return {name: size for name, size in sizes.items() if size is not None}


class FunctionModel(Model):
    def __init__(self, name: str, function: Callable[..., Any], file: Path | None = None) -> None:
        self.name, self._function, self._file = name, function, file
        self.defaults = {}
        for each in inspect.signature(function).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                continue
            if each.default is each.empty:
                self.defaults[each.name] = None
            elif isinstance(each.default, int):
                self.defaults[each.name] = int(each.default)

    def build(self, dims: Dims) -> ts.Graph:
        sizes = self.completed(dims)
        with usercode.running(self._file) if self._file else nullcontext():
            made = self._function(**sizes)
            if isinstance(made, tuple | list) and made and is_module(made[0]):
                return _graph_of_module(*made)
        if not isinstance(made, ts.Graph):
            raise Error(
                f"{self.name} must return a tilesim.Graph, found {type(made).__name__};"
                " or it may return a torch module and its example inputs"
            )
        return made

    def templates(self, given: Dims) -> dict[str, Template]:
        return dict(self._shapes(dims_from_data.first_guess(self.defaults, given)))

    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        return dims_from_data.by_probing(self._shapes, self.defaults, shapes, given)

    def _shapes(self, dims: Dims) -> Shapes:
        return {name: tensor.shape for name, tensor in self.build(dims).inputs.items()}


def _graph_of_module(module: Any, *examples: Any) -> ts.Graph:
    """The examples come one by one, or as `torch.export` takes them: a tuple, a dict, or both."""
    match examples:
        case (tuple() | list() as args, Mapping() as kwargs):
            return from_torch(module, *args, **kwargs)
        case (tuple() | list() as args,):
            return from_torch(module, *args)
        case (Mapping() as kwargs,):
            return from_torch(module, **kwargs)
    return from_torch(module, *examples)


class NamedAxesModel(Model):
    """It says which dim each axis of its inputs has."""

    _axes: Mapping[str, tuple[int | str, ...]]

    def templates(self, given: Dims) -> dict[str, Template]:
        return {
            name: tuple(given.get(axis) if isinstance(axis, str) else axis for axis in axes)
            for name, axes in self._axes.items()
        }

    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        return dims_from_data.by_name(self._axes, shapes, given)


class HubModel(NamedAxesModel):
    """With `prompt` or `context` among its dims, a language model is a decoder with a cache."""

    def __init__(self, name: str) -> None:
        self.name, self.pretrained = name, pretrained(name.removeprefix(HUB))
        from tilesim.formats.torch.decoders import longest_context, why_no_decoder
        from tilesim.formats.torch.pretrained_inputs import inputs_of

        module = self.pretrained.module
        self._axes, self._plain = inputs_of(module)
        self._lack, self._longest = why_no_decoder(module), longest_context(module)
        context = min(DEFAULT_CONTEXT, self._longest or DEFAULT_CONTEXT)
        self._decoding = {"batch": 1, "prompt": min(DEFAULT_PROMPT, context), "context": context}
        self.defaults = dict(self._plain) if self._lack else {**self._plain, **self._decoding}

    def require_decoder(self) -> None:
        if self._lack:
            raise Error(f"{self.name} is no decoder: {self._lack}")

    def completed(self, given: Dims) -> dict[str, int]:
        self.require_dims(given)
        if given.keys() <= self._plain.keys():
            return {**self._plain, **given}
        if "sequence" in given:
            raise Error(f"{self.name}: a decoder has a prompt and a context, and no dim 'sequence'")
        return {**self._decoding, **given}

    def build(self, dims: Dims) -> ts.Graph:
        from tilesim.formats.torch.decoders import step_graph
        from tilesim.formats.torch.pretrained_inputs import graph_of

        sizes = self.completed(dims)
        if "context" not in sizes:
            return graph_of(self.pretrained, sizes)
        batch, prompt, context = (integer(sizes[x], f"dim {x!r}", 1) for x in self._decoding)
        if context > (self._longest or context):
            raise Error(
                f"{self.name}: the prompt and its tokens need a context of {context:,}, and the"
                f" model's is {self._longest:,}"
            )
        return decoder(partial(step_graph, self.pretrained, batch, context), prompt, context)


class OnnxModel(NamedAxesModel):
    def __init__(self, name: str, to_build: bool) -> None:
        from tilesim.formats.onnx import input_shapes, read_model

        self.name, read = name, read_model(name)
        self._read = read if to_build else None  # spares the first build a second reading
        self._file = read.file
        # `load` knows a size with no name as `input:axis`.
        self._axes = {
            each: tuple(f"{each}:{i}" if size is None else size for i, size in enumerate(shape))
            for each, shape in input_shapes(read).items()
        }
        self.defaults = {
            axis: None for axes in self._axes.values() for axis in axes if isinstance(axis, str)
        }

    def build(self, dims: Dims) -> ts.Graph:
        return self.build_fixed(dims, {})

    def build_fixed(self, dims: Dims, fixed: Fixed) -> ts.Graph:
        read, self._read = self._read, None
        if self._file is not None:
            self._file.require_unchanged("the command began", "run it again")
        return ts.load(read or self.name, self.completed(dims), fixed)


class FixedModel(Model):
    """Another model, with constants for some of its inputs."""

    def __init__(self, model: Model, fixed: Fixed) -> None:
        self.name, self.defaults = model.name, dict(model.defaults)
        self._model, self._fixed = model, fixed
        if isinstance(model, NamedAxesModel):  # another would have to be built to tell
            shapes = {
                name: dtypes.as_numbers(values, f"the fixed input {name!r}").shape
                for name, values in checked_names(fixed, model.templates({})).items()
            }
            arrays = {name: shape for name, shape in shapes.items() if shape}
            self.defaults.update(model.dims_for(arrays, {}))

    def build(self, dims: Dims) -> ts.Graph:
        return self._model.build_fixed(self.completed(dims), self._fixed)

    def templates(self, given: Dims) -> dict[str, Template]:
        templates = self._model.templates(given)
        return {name: each for name, each in templates.items() if name not in self._fixed}

    def dims_for(self, shapes: Shapes, given: Dims) -> dict[str, int]:
        return self._model.dims_for(shapes, given)


def resolve_model(text: str, to_build: bool = True, fixed: Fixed | None = None) -> Model:
    """Unless it is `to_build` soon, a model keeps no file's content in memory."""
    if fixed:
        return FixedModel(resolve_model(text, to_build), fixed)
    if text in WORKLOADS:
        return FunctionModel(text, WORKLOADS[text])
    if text.startswith(HUB):
        return HubModel(text)
    if reference := usercode.split_reference(text):
        function = usercode.load(*reference)
        if not callable(function):
            found = type(function).__name__
            raise Error(f"{text} must be a function that returns a tilesim.Graph, found {found}")
        return FunctionModel(text, function, reference[0])
    if is_onnx(text):
        return OnnxModel(text, to_build)
    raise Error(
        f"{unknown('model', text, WORKLOADS)}; or give file.py:function, a .onnx file or hf:NAME"
    )


def hub_config(text: str) -> Path | None:
    """For `hf:FOLDER`, the one file that a profile reads. No name on the hub starts with a dot."""
    name = text.removeprefix(HUB)
    is_folder = name.startswith(".") or Path(name).is_absolute() or Path(name).is_dir()
    return Path(name, "config.json") if name and name != text and is_folder else None


def hub_text(config: Path) -> str:
    """The inverse of `hub_config`, from any working directory."""
    folder = config.parent.as_posix()
    return HUB + (folder if config.is_absolute() or folder.startswith(".") else f"./{folder}")


def is_onnx(text: str) -> bool:
    return text.lower().endswith(".onnx")
