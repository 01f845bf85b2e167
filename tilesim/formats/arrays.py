"""NumPy's .npy and .npz files. Pickles are never loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.base.files import writing

SUFFIXES = (".npy", ".npz")


def read_array(path: Path, name: str | None = None) -> Array:
    """The array of a .npy file, or the one of this name in a .npz file."""
    with _reading(path, name) as file:
        if name is None:
            return np.lib.format.read_array(file, allow_pickle=False)
        with zipfile.ZipFile(file) as archive, archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def array_names(path: Path) -> list[str]:
    """What a .npz file holds. No array is read, so one that is not needed cannot be at fault."""
    with _reading(path) as file, zipfile.ZipFile(file) as archive:
        members = archive.namelist()
    return [member.removesuffix(".npy") for member in members if member.endswith(".npy")]


@contextmanager
def _reading(path: Path, name: str | None = None) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror or cause}") from None
    except Exception as cause:  # a damaged file fails in zipfile, zlib, ast or the allocator
        what = path if name is None else f"{name!r} in {path}"
        raise Error(f"cannot read {what} as NumPy arrays of numbers: {cause}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file. `np.savez` would mistake a name such as "file" for its own argument."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
