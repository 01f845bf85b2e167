"""The files that cases need, packed for a worker that cannot see the user's disk."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tilesim.errors import Error
from tilesim.lab.cases import Case, Evaluator
from tilesim.lab.figures import Result

# A user's file runs with the process's import path and modules, which a worker's threads share.
_EVALUATING = threading.Lock()


class Parcel:
    """Files by relative path. They are unpacked on first use, and removed with the parcel."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._evaluate = Evaluator()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._files,)

    def evaluate(self, case: Case) -> Result:
        """`case` is one that `packed` gave."""
        with _EVALUATING:
            folder = self._unpacked()
            outcome = self._evaluate(case.moved(folder.joinpath))
            # A worker outlives a sweep, and the next may bring other modules of the same names.
            for name, file in _loaded_modules():
                if file.is_relative_to(folder):
                    del sys.modules[name]
        if "error" in outcome:
            return {"error": outcome["error"].replace(str(folder), "")}
        return outcome

    def _unpacked(self) -> Path:
        if self._folder is None:
            folder = tempfile.TemporaryDirectory(prefix="tilesim-")
            for name, content in self._files.items():
                path = Path(folder.name, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            self._folder = folder
        return Path(self._folder.name).resolve()


def pack(cases: Iterable[Case]) -> Parcel:
    """The cases' Python files must have been loaded, so that their own imports are known."""
    named = {path for case in cases for path, _ in case.files().values()}
    files = {}
    for path in sorted(named):
        for each in (path, *_companions(path)):
            try:
                files[_inner_path(each).as_posix()] = each.read_bytes()
            except OSError as cause:
                raise Error(f"cannot read {each}: {cause.strerror}") from None
    return Parcel(files)


def packed(case: Case) -> Case:
    """The case with its paths as they are inside a parcel."""
    return case.moved(_inner_path)


def _inner_path(path: Path) -> Path:
    """The whole path without its root, so that neighbours stay neighbours and no two collide."""
    absolute = path.resolve() if path.suffix == ".py" else Path(os.path.abspath(path))
    return absolute.relative_to(absolute.anchor)


def _companions(path: Path) -> Iterable[Path]:
    if path.suffix.lower() == ".onnx":
        from tilesim.formats.onnx import external_files

        return external_files(path)
    return _imported_neighbours(path.resolve().parent) if path.suffix == ".py" else ()


def _imported_neighbours(folder: Path) -> Iterator[Path]:
    """The modules that were found through `folder` being on the import path."""
    for name, file in _loaded_modules():
        stem = folder.joinpath(*name.split("."))
        if file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            yield file


def _loaded_modules() -> Iterator[tuple[str, Path]]:
    for name, module in list(sys.modules.items()):
        # Through `__dict__`, because a lazy module would load itself to answer `getattr`.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] != "tilesim":
            yield name, Path(file)
