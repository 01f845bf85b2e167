"""A flag for each field of `Options`, on every command that plans."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from tilesim.base.errors import Error
from tilesim.base.options import CHOICES, Options
from tilesim.cli.options import comma_list
from tilesim.display.settings import DEFAULT_OPTIONS

Command = Callable[..., None]
Flags = Mapping[str, Sequence[str] | bool | None]  # what was typed, by the name of the field

PANEL = "Compile options"
HELP = {
    "precision": "With half, float32 tensors are float16 on the tiles.",
    "partials": "What half matmuls and convolutions are summed in.",
    "memory_proportion": "The share of a tile for one op's temporaries: above 0, at most 1.",
    "rearrange": "Who puts inputs into their layouts; the host does it for no cycles.",
    "micro_batches": "One run does the model this many times, and training updates once.",
    "train": "Plan one step of training, with this optimiser.",
    "loss": "With --train: the loss of the model's first output.",
    "recompute": "With --train: keep only checkpoints, and run the forward pass again.",
    "master_weights": "With --train in half: update float32 copies, or else round at random.",
    "io_tiles": "Tiles that are set aside for streams, which then overlap compute.",
    "replicas": "So many copies of the program, each on its own chips and its own data.",
    "tensor_parallel": "So many chips share each large op.",
    "weight_memory": "With streaming, weights stay off the chip and are fetched for each use.",
    "keep_float": "With half precision: ops or layers that stay in float32.",
}


def with_flags(lists: bool = False) -> Callable[[Command], Command]:
    """Shows Typer the flags in place of a command's parameter `flags`, which gets them all."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> None:
            flags = {name: given.pop(name) for name in DEFAULT_OPTIONS}
            command(flags=flags, **given)

        own = inspect.signature(command).parameters.values()
        parameters = [each for each in own if each.name != "flags"]
        parameters += [_parameter(name, lists) for name in DEFAULT_OPTIONS]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate


def _parameter(name: str, lists: bool) -> inspect.Parameter:
    if isinstance(default := DEFAULT_OPTIONS[name], bool):
        spelling = f"{_flag(name)}/{_flag(f'no_{name}')}" if default else _flag(name)
        switch = typer.Option(spelling, help=HELP[name], rich_help_panel=PANEL)
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, kind, default=default, annotation=Annotated[bool, switch])
    values = "|".join(CHOICES.get(name, ["NAME" if default == () else "NUMBER"]))
    option = typer.Option(
        metavar=f"{values},..." if lists else values,
        help=HELP.get(name),
        show_default=default != () and str(default),
        rich_help_panel=PANEL,
    )
    annotation = Annotated[list[str] | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def combinations(flags: Flags) -> list[Options]:
    """Every combination of the flags' values, each checked."""
    lists = _value_lists(flags)
    return [Options(**dict(zip(lists, values))) for values in itertools.product(*lists.values())]


def single(flags: Flags) -> Options:
    for name, values in _value_lists(flags).items():
        if len(values) > 1:
            raise Error(f"{_flag(name)} has {len(values)} values; only compare takes more than one")
    return combinations(flags)[0]


def _value_lists(flags: Flags) -> dict[str, list[Any]]:
    lists: dict[str, list[Any]] = {}
    for name, given in flags.items():
        if isinstance(given, bool):
            lists[name] = [given]
        elif given and DEFAULT_OPTIONS[name] == ():
            lists[name] = [comma_list(given, _flag(name))]
        elif given:
            lists[name] = list(dict.fromkeys(map(_value, comma_list(given, _flag(name)))))
    return lists


def _value(text: str) -> object:
    """A number if it reads as one. `Options` refuses whatever does not suit the field."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
