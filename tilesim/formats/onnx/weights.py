"""The values of a model's tensors. External data is read only when it is needed."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tilesim.base import limits
from tilesim.base.constants import Deferred, Values
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.base.stamps import Stamp
from tilesim.formats.graph_builder import absent
from tilesim.formats.onnx import packed
from tilesim.formats.onnx.data_files import data_file
from tilesim.formats.onnx.model_files import all_tensors, blaming, dtype_of, read_model
from tilesim.graph.tensor import Spec

_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
LOAD_AGAIN = "the model was read", "load the model again"


class Weights:
    def __init__(self, model: onnx.ModelProto, file: Stamp | None) -> None:
        self._model, self._may_be_packed = file, packed.is_from_popart(model)
        self._files: dict[str, Stamp] = {}  # of external data, by location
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
        what = f"external data {location!r}"
        if self._model is None:
            reason = f"{what} has no folder; pass the model's path to load"
            return self._missing(tensor.name, reason)
        try:
            if location not in self._files:
                self._files[location] = _stamped(self._model, location)
            file = self._files[location]
            if not file.path.is_file():
                reason = f"{what} is missing: there is no such file in {self._model.path.parent}"
                return self._missing(tensor.name, reason)
            size = file.path.stat().st_size
        except OSError as cause:
            raise Error(f"cannot read {what}: {cause.strerror}") from None
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise Error(
                f"{what} is truncated: it has {size:,} bytes,"
                f" and the model asks for {length:,} from offset {offset:,}"
            )
        data = _External(tensor.name, tensor.data_type, spec, file, offset, length)
        if data.is_plain and length != spec.size * spec.dtype.itemsize:
            raise Error(f"its data does not fill its shape {spec.shape}: {length:,} bytes")
        return Deferred(data.read)

    def _missing(self, name: str, reason: str) -> Deferred:
        self.absent.append(f"{name!r}: {reason}")
        return absent(name, reason)


def _stamped(model: Stamp, location: str) -> Stamp:
    file = Stamp(data_file(model.path, location))
    file.settle()
    model.require_unchanged(*LOAD_AGAIN)  # or the data may be a later export's
    return file


def _to_array(tensor: onnx.TensorProto) -> Array:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as cause:
        raise Error(f"its data does not fill its shape {tuple(tensor.dims)}: {cause}") from None


class _External(NamedTuple):
    name: str
    element_type: int
    spec: Spec
    file: Stamp
    offset: int
    length: int

    @property
    def is_plain(self) -> bool:
        """Whether NumPy holds it as the file does. Types of a few bits are packed there."""
        return self.spec.dtype.kind in "biuf" or self.spec.dtype.itemsize > 1

    def read(self) -> Array:
        """A copy: a mapped array would follow the file's changes, and crash once it is cut."""
        with blaming(f"weight {self.name!r}"):
            self.file.require_unchanged(*LOAD_AGAIN)
            try:
                data = np.fromfile(self.file.path, np.uint8, self.length, offset=self.offset)
            except OSError as cause:
                raise Error(f"cannot read {self.file.path}: {cause.strerror}") from None
            self.file.require_unchanged(*LOAD_AGAIN)
            shape, dtype = self.spec
            if self.is_plain:
                return data.view(dtype).reshape(shape)
            return _to_array(
                onnx.TensorProto(dims=shape, data_type=self.element_type, raw_data=bytes(data))
            )


def external_files(path: Path) -> dict[Path, Path]:
    """Each data file by its place beside the model, but for those missing or refused."""
    entries = (entry for x in all_tensors(read_model(path)[0]) for entry in x.external_data)
    files = {}
    for location in sorted({entry.value for entry in entries if entry.key == "location"}):
        with suppress(Error):
            if (file := data_file(path, location)).is_file():
                files[path.parent / location] = file
    return files
