"""NumPy's .npy and .npz files. Pickles are never loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tilesim.dtypes import Array
from tilesim.errors import Error
from tilesim.files import writing

SUFFIXES = (".npy", ".npz")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, or those of a .npz file by name."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".npy":
                return np.lib.format.read_array(file, allow_pickle=False)
            with zipfile.ZipFile(file) as archive:
                return {
                    member.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(member), allow_pickle=False
                    )
                    for member in archive.namelist()
                }
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror or cause}") from None
    except Exception as cause:  # a damaged file fails in zipfile, zlib, ast or the allocator
        raise Error(f"cannot read {path} as NumPy arrays of numbers: {cause}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file. `np.savez` would mistake a name such as "file" for its own argument."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
