"""Where compiled code is kept, and what makes it stale.

Numba's own place is beside the package. Folders there outlive `pip uninstall`, and then shadow an
editable install.
"""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching

_OWN_IMPORTS = re.compile(r"^from tilesim\S* import (?:\([^)]*\)|.*)", re.MULTILINE)


def cache_folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "tilesim")
    return platformdirs.user_cache_path("tilesim", appauthor=False)


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def source_stamp(path: Path) -> str:
    """A checksum of a file and of the neighbours that it imports, at any remove.

    Numba would miss a change to a callee in another file.
    """
    neighbours = {each.stem: each for each in path.parent.glob("*.py")}
    files = [path]
    for file in files:
        words = re.findall(r"\w+", " ".join(_OWN_IMPORTS.findall(_source(file))))
        for word in words:
            if word in neighbours and neighbours[word] not in files:
                files.append(neighbours[word])
    sources = "".join(_source(file) for file in sorted(files))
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
        return self._stamp + ("_checked" if numba.config.BOUNDSCHECK else "")


class _Results(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class UserCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a damaged or read-only one costs a compile and nothing else."""

    _impl_class = _Results

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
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
