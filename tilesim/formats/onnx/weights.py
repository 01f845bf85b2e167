"""The values of a model's tensors. External data is mapped only when it is needed."""

from __future__ import annotations

import functools
import math
import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import onnx

from tilesim.base import limits
from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.formats.onnx import packed
from tilesim.formats.onnx.model_files import all_tensors, blaming, dtype_of, read_model
from tilesim.graph.tensor import Spec

_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class Absent(Error):
    """A weight's values are needed, and the model came without them."""


class Weights:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self._path, self._may_be_packed = path, packed.is_from_popart(model)
        self.absent: list[str] = []  # why, for each tensor that has no values

    def read(self, tensor: onnx.TensorProto) -> tuple[Spec, Values]:
        spec = Spec(limits.checked_shape(tensor.dims), dtype_of(tensor.data_type))
        if spec.dtype.kind == "O":
            raise Error("tensors of strings are not supported")
        if not spec.size:
            return spec, np.zeros(*spec)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return spec, self._external(tensor, spec)
        if self._may_be_packed and (array := packed.unpacked(tensor)) is not None:
            return spec, array
        if not any(getattr(tensor, name) for name in (*_DATA_FIELDS, "raw_data")):
            return spec, self._missing(tensor.name, "it was stripped from the model")
        return spec, _to_array(tensor)

    def _external(self, tensor: onnx.TensorProto, spec: Spec) -> Deferred:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if self._path is None:
            reason = f"external data {location!r} has no folder; pass the model's path to load"
            return self._missing(tensor.name, reason)
        length = int(entries["length"]) if "length" in entries else None
        offset = int(entries.get("offset", 0))
        data = _External(tensor.name, tensor.data_type, spec, self._path, location, offset, length)
        try:
            data.extent()
        except Absent as cause:
            self.absent.append(f"{tensor.name!r}: {cause}")
        return Deferred(data.mapped)

    def _missing(self, name: str, reason: str) -> Deferred:
        self.absent.append(f"{name!r}: {reason}")
        return Deferred(functools.partial(_refuse, f"weight {name!r} has no values: {reason}"))


def _refuse(message: str) -> Array:
    raise Absent(message)


def _to_array(tensor: onnx.TensorProto) -> Array:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as cause:
        raise Error(f"its data does not fill its shape {tuple(tensor.dims)}: {cause}") from None


class _External(NamedTuple):
    name: str
    element_type: int
    spec: Spec
    model: Path
    location: str
    offset: int
    length: int | None

    def extent(self) -> tuple[Path, int]:
        """The file, and the number of bytes, once all is checked."""
        what, path = f"external data {self.location!r}", _data_file(self.model, self.location)
        try:
            if not path.is_file():
                raise Absent(f"{what} is missing: there is no such file in {self.model.parent}")
            size = path.stat().st_size
        except OSError as cause:
            raise Error(f"cannot read {what}: {cause.strerror}") from None
        length = size - self.offset if self.length is None else self.length
        if not 0 <= self.offset <= self.offset + length <= size:
            raise Error(
                f"{what} is truncated: it has {size:,} bytes,"
                f" and the model asks for {length:,} from offset {self.offset:,}"
            )
        if self._is_plain and length != math.prod(self.spec.shape) * self.spec.dtype.itemsize:
            raise Error(f"its data does not fill its shape {self.spec.shape}: {length:,} bytes")
        return path, length

    @property
    def _is_plain(self) -> bool:
        """Whether NumPy holds it as the file does. Types of a few bits are packed there."""
        return self.spec.dtype.kind in "biuf" or self.spec.dtype.itemsize > 1

    def mapped(self) -> Array:
        with blaming(f"weight {self.name!r}"):
            path, length = self.extent()
            try:
                data = np.asarray(np.memmap(path, np.uint8, "r", self.offset, length))
            except OSError as cause:
                raise Error(f"cannot read {path}: {cause.strerror}") from None
            shape, dtype = self.spec
            if self._is_plain:
                return data.view(dtype).reshape(shape)
            return _to_array(
                onnx.TensorProto(dims=shape, data_type=self.element_type, raw_data=bytes(data))
            )


def _data_file(model: Path, location: str) -> Path:
    """It lies beside the model or, as in Hugging Face's cache, where the model's link leads."""
    homes = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent
    spelled = PureWindowsPath(location)  # which knows both kinds of slash
    beside_link, beside_file = (Path(os.path.realpath(home / location)) for home in homes)
    path = beside_link if os.path.exists(beside_link) else beside_file
    if spelled.anchor or ".." in spelled.parts or not any(map(path.is_relative_to, homes)):
        raise Error(
            f"external data {location!r} leads outside the model's folder, {homes[0]};"
            " copy it there"
        )
    return path


def external_files(path: Path) -> dict[Path, Path]:
    """Each data file by its place beside the model, but for those missing or refused."""
    entries = (entry for x in all_tensors(read_model(path)[0]) for entry in x.external_data)
    files = {}
    for location in sorted({entry.value for entry in entries if entry.key == "location"}):
        with suppress(Error):
            if (file := _data_file(path, location)).is_file():
                files[path.parent / location] = file
    return files
