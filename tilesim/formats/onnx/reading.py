"""Model files, the tensors in them, and their external data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx

from tilesim import limits
from tilesim.dtypes import Array, DType
from tilesim.errors import Error, OutOfMemoryError

Source = str | os.PathLike[str] | onnx.ModelProto


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Name the part of the model at hand in a refusal, be it ours, NumPy's or onnx's."""
    try:
        yield
    except Error as cause:
        raise type(cause)(f"{what}: {cause}") from None
    except MemoryError:
        raise OutOfMemoryError(f"{what}: the host has too little memory for it") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as cause:
        raise Error(f"{what} is malformed: {cause}") from cause


def read_model(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external data, and the folder that holds it."""
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise Error("the model has no graph")
        return source, None
    if not isinstance(source, str | os.PathLike):
        raise Error(f"load: expected a path or an onnx.ModelProto, found {type(source).__name__}")
    path = Path(source)
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise Error(f"{path} is not an ONNX model: it is larger than the format's 2 GiB")
        data = path.read_bytes()
    except (OSError, ValueError) as cause:
        raise Error(f"cannot read model {path}: {getattr(cause, 'strerror', cause)}") from None
    refusal = f"{path} is truncated, or is not an ONNX model"
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # the class depends on protobuf's back end
        raise Error(f"{refusal}: its {len(data):,} bytes do not parse") from None
    if not model.HasField("graph") or not model.opset_import:
        raise Error(f"{refusal}: it has no {'opset' if model.HasField('graph') else 'graph'}")
    return model, path.parent


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Error(f"element type {element_type} is not one of ONNX's") from None


def read_array(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    shape = limits.checked_shape(tensor.dims)
    if dtype_of(tensor.data_type).kind == "O":
        raise Error("tensors of strings are not supported")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        data = _external_data(tensor, folder)
        tensor = onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as cause:
        raise Error(f"its data does not fill its shape {shape}: {cause}") from None


def _external_data(tensor: onnx.TensorProto, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"external data {location!r}"
    if folder is None:
        raise Error(f"{what} has no folder to be read from; pass the model's path to load")
    home, path = Path(os.path.realpath(folder)), Path(os.path.realpath(folder / location))
    spelled = PureWindowsPath(location)  # which knows both kinds of slash
    if spelled.anchor or ".." in spelled.parts or not path.is_relative_to(home):
        raise Error(f"{what} leads outside the model's folder, {home}; copy it there")
    try:
        if not path.is_file():
            raise Error(f"{what} is missing: there is no such file in {home}")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise Error(
                f"{what} is truncated: it has {size:,} bytes,"
                f" and the model asks for {length:,} from offset {offset:,}"
            )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as cause:
        raise Error(f"cannot read {what}: {cause.strerror}") from None


def external_files(path: Path) -> Iterator[Path]:
    """A model's data files, but for those that `load` refuses: missing, or outside its folder."""
    for location in sorted(set(_locations(read_model(path)[0]))):
        file = path.parent / location
        if file.is_file() and file.resolve().is_relative_to(path.parent.resolve()):
            yield file


def _locations(message: Any) -> Iterator[str]:
    """Tensors can be anywhere in a model: in initializers, attributes, subgraphs or functions."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)
