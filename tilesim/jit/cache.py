"""Where compiled code is kept, and what makes it stale.

Numba's own place is beside the package. Folders there outlive `pip uninstall`, and then shadow an
editable install.
"""

from __future__ import annotations

import functools
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from llvmlite.binding import get_host_cpu_name
from numba.core import caching
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

_OWN_IMPORTS = re.compile(r"^from (tilesim\S*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "tilesim")
    return platformdirs.user_cache_path("tilesim", appauthor=False)


@functools.cache
def cpu_features() -> str:
    """Those that Numba compiles for."""
    named = numba.config.CPU_FEATURES
    return str(get_host_cpu_features() if named is None else named)


@functools.cache
def _cpu_stamp() -> str:
    """Hosts may share a cache folder, and those that write to one file at once can mix it up."""
    cpu = f"{numba.config.CPU_NAME or get_host_cpu_name()} {cpu_features()}"
    return f"{zlib.crc32(cpu.encode()):08x}"


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _modules_in(folder: str) -> dict[str, Path]:
    return {file.stem: file for file in Path(folder).glob("*.py")}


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
        return str(cache_folder() / f"numba-{numba.__version__}")

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return f"{self._stamp}_{_cpu_stamp()}" + ("_checked" if numba.config.BOUNDSCHECK else "")


class _Results(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class UserCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a damaged or read-only one costs a compile and nothing else."""

    _impl_class = _Results

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would also import and register all that it can compile, which loading does not need.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            self._forget()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError:
            self.disable()

    def _forget(self) -> None:
        try:
            self.flush()
        except OSError:
            self.disable()
