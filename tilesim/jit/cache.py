"""How compiled code is stored, and what makes it stale."""

from __future__ import annotations

import functools
import os
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from llvmlite.binding import get_host_cpu_name
from numba.core import caching, serialize
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

from tilesim.base.errors import Error
from tilesim.base.files import writing
from tilesim.jit.folder import cache_folder

CHECKSUM_BYTES = 16
_OWN_IMPORTS = re.compile(r"^from (tilesim\S*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def cpu_features() -> str:
    """Those that Numba compiles for."""
    named = numba.config.CPU_FEATURES
    return str(get_host_cpu_features() if named is None else named)


@functools.cache
def _cpu_stamp() -> str:
    """Hosts may share a cache folder."""
    cpu = f"{numba.config.CPU_NAME or get_host_cpu_name()} {cpu_features()}"
    return f"{zlib.crc32(cpu.encode()):08x}"


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _modules_in(folder: str) -> dict[str, Path]:
    names = (name for name in os.listdir(folder) if name.endswith(".py"))
    return {name.removesuffix(".py"): Path(folder, name) for name in names}


@functools.cache
def _imported_files(path: Path) -> list[Path]:
    """The modules of tilesim that a file imports at its top, whose packages are thus loaded."""
    files = []
    for origin, names in _OWN_IMPORTS.findall(_source(path)):
        # In `from a.b import c`, either `b` or `c` may be the module.
        candidates = [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
        for candidate in candidates:
            package, _, module = candidate.rpartition(".")
            for folder in getattr(sys.modules.get(package), "__path__", ()):
                if module in _modules_in(folder):
                    files.append(_modules_in(folder)[module])
    return files


@functools.cache
def source_stamp(path: Path) -> str:
    """A checksum of a file and of the modules of tilesim that it imports, at any remove.

    Numba would miss a change to a callee or a constant in another file.
    """
    files = [path]
    for file in files:
        for imported in _imported_files(file):
            if imported not in files:
                files.append(imported)
    sources = "".join(map(_source, files))
    return f"{zlib.crc32(sources.encode()):08x}"


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Files go by their sources' content, so that all installs of a release share them."""

    def __init__(self, source: str) -> None:
        self._py_file = source
        self._stamp = source_stamp(Path(source))

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> _Locator:
        return cls(source)

    def get_cache_path(self) -> str:
        return str(cache_folder(numba.config.CACHE_DIR) / f"numba-{numba.__version__}")

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return f"{self._stamp}_{_cpu_stamp()}" + ("_checked" if numba.config.BOUNDSCHECK else "")


class _Results(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _CheckedFiles:
    """In place of Numba's index and files: one file for each signature, led by a checksum.

    Damaged machine code crashes the process or gives wrong values, so none may reach LLVM.
    """

    def __init__(self, stem: Path) -> None:
        self._stem = stem

    def load(self, key: Any) -> Any:
        path = self._path(key)
        stored = path.read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if checksum != _checksum(path, content):
            return None
        stored_key, compiled = pickle.loads(content)
        return compiled if stored_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        path, content = self._path(key), serialize.dumps((key, compiled))
        with writing(path) as file:
            file.write(_checksum(path, content) + content)

    def flush(self) -> None:
        """Numba calls it to compile anew. These files go by their sources, so none is stale."""

    def _path(self, key: Any) -> Path:
        return Path(f"{self._stem}.{xxhash.xxh3_64_hexdigest(repr(key).encode())}.nbc")


def _checksum(path: Path, content: bytes) -> bytes:
    """The name counts, so that one file's content cannot pass for another's."""
    return xxhash.xxh3_128_digest(os.fsencode(path.name) + content)


class UserCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a damaged or read-only one costs a compile and nothing else."""

    _impl_class = _Results

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path, self._impl.filename_base))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would also import and register all that it can compile, which loading does not need.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # there is no file, or it names something that is no longer installed
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except (OSError, Error):
            self.disable()
