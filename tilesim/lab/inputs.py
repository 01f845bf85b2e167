"""A model's inputs from the files that `--input` names."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error, unknown
from tilesim.base.limits import Shape
from tilesim.display.text import counted
from tilesim.formats.arrays import SUFFIXES, array_names, read_array
from tilesim.lab.dims_from_data import Template

# The orders of axes that can hold pictures, the likeliest first.
FORMS = ("NCHW", "NHWC", "HWC", "CHW", "NHW", "HW")
# A size of 3 is the surest sign of a channel axis; None is a size that the model leaves open.
CHANNELS = (3, 1, 4, None)


class InputFiles:
    """The arrays and the pictures that were given for each input.

    `added` are the inputs that compiling adds to the model's `own`. Their files must name them.
    """

    def __init__(
        self,
        options: Sequence[str],
        own: Sequence[str],
        added: Sequence[str] = (),
        leading: Shape = (),
    ) -> None:
        self._own, self._names, self._leading = own, [*own, *added], leading
        self._arrays: dict[str, Array] = {}
        self.pictures: dict[str, list[Path]] = {}
        for option in options:
            name, path = self._split(option)
            if path.suffix.lower() in SUFFIXES:
                self._add_arrays(name, path)
            else:
                name = name or self._only_input(path)
                self.pictures.setdefault(name, []).append(path)
        for name in self.pictures:
            if name in self._arrays:
                raise _given_twice(name)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays or name in self.pictures

    def array(self, name: str, template: Template, sixteen_bits: bool = False) -> Array:
        """As a run takes it. `template` is the shape of one micro-batch."""
        leading = self._leading
        if name in self._arrays:
            array = self._arrays[name]
            if array.shape[: len(leading)] != leading:
                raise Error(
                    f"input {name!r} has shape {array.shape}; for its replicas and micro-batches"
                    f" it needs a leading axis of {' and one of '.join(map(str, leading))}"
                )
            return array
        batches = _batches(name, self.pictures[name], template, sixteen_bits, math.prod(leading))
        return batches.reshape(*leading, *batches.shape[1:])

    def _split(self, option: str) -> tuple[str | None, Path]:
        """Both a name and a path may hold an equals sign."""
        for name in sorted(self._names, key=len, reverse=True):
            if option.startswith(f"{name}="):
                return name, Path(os.path.expanduser(option[len(name) + 1 :]))
        if "=" in option and not os.path.exists(option):
            raise unknown("input", option.partition("=")[0], self._names)
        return None, Path(option)

    def _only_input(self, path: Path) -> str:
        if len(self._own) != 1:
            names = ", ".join(self._names) or "none"
            raise Error(f"say which input {path} is for, as in NAME={path}. Inputs: {names}")
        return self._own[0]

    def _add_arrays(self, name: str | None, path: Path) -> None:
        for each, member in self._members(name, path).items():
            if each not in self._names:
                raise Error(f"{path}: {unknown('input', each, self._names)}")
            if each in self._arrays:
                raise _given_twice(each)
            self._arrays[each] = read_array(path, member)

    def _members(self, name: str | None, path: Path) -> Mapping[str, str | None]:
        """For each input that the file gives, the name of its array there."""
        if path.suffix.lower() == ".npy":
            return {name or self._only_input(path): None}
        held = array_names(path)
        if not held:
            raise Error(f"{path} holds no arrays")
        if name is None:
            is_unnamed = len(held) == 1 and held[0] not in self._names
            if is_unnamed and len(self._own) == 1:
                return {self._own[0]: held[0]}
            return {each: each for each in held}
        if name not in held and len(held) > 1:
            raise unknown(f"array in {path}:", name, held)
        return {name: name if name in held else held[0]}


def _given_twice(name: str) -> Error:
    return Error(f"input {name!r} is given twice; only pictures can be repeated, to make a batch")


def _form(name: str, template: Template) -> tuple[str, int]:
    """The order of an input's axes, and its number of channels."""
    forms = [form for form in FORMS if len(form) == len(template)]
    for channels in CHANNELS:
        for form in forms:
            if "C" in form and template[form.index("C")] == channels:
                return form, channels or 3
    if forms and "C" not in forms[-1]:
        return forms[-1], 1
    raise Error(
        f"input {name!r} of shape {template} cannot take a picture; that needs one of"
        f" {', '.join(FORMS)}, with 1, 3 or 4 channels"
    )


def _batches(
    name: str, paths: Sequence[Path], template: Template, sixteen_bits: bool, count: int
) -> Array:
    """The pictures in order, dealt into `count` batches along a leading axis."""
    from tilesim.formats.pictures import read_picture

    form, channels = _form(name, template)
    if len(paths) % count:
        raise Error(
            f"input {name!r}: {counted(len(paths), 'picture')} cannot be divided evenly among"
            f" {count} micro-batches"
        )
    if len(paths) > count and "N" not in form:
        each = " a micro-batch" if count > 1 else ""
        raise Error(f"input {name!r} is {form}, so it takes one picture{each}; found {len(paths)}")
    pictures = [read_picture(path, channels, sixteen_bits) for path in paths]
    sizes = [f"{picture.shape[1]}x{picture.shape[0]}" for picture in pictures]
    for path, size in zip(paths, sizes):
        if size != sizes[0]:
            raise Error(
                f"input {name!r}: {paths[0]} is {sizes[0]} and {path} is {size};"
                " the pictures of a batch must have one size"
            )
    kept = [axis for axis in "NHWC" if axis in form]
    without_the_others = tuple(slice(None) if axis in kept else 0 for axis in "NHWC")
    batches = np.stack(pictures).reshape(count, -1, *pictures[0].shape)[:, *without_the_others]
    return np.ascontiguousarray(batches.transpose([0, *(1 + kept.index(axis) for axis in form)]))
