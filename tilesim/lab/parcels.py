"""The files that cases need, packed for a worker that cannot see the user's disk."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tilesim.base import usercode
from tilesim.base.errors import Error
from tilesim.base.stamps import Stamp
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
    stamps = {path: Stamp(path) for path in sorted(named)}
    for path in sorted(named):
        stamps |= {place: Stamp(each) for place, each in _companions(path).items()}
    files = {}
    for place, stamp in stamps.items():
        try:
            files[_inner_path(place).as_posix()] = stamp.path.read_bytes()
        except OSError as cause:
            raise Error(f"cannot read {stamp.path}: {cause.strerror}") from None
    for stamp in stamps.values():  # or the parcel may hold parts of two exports
        stamp.require_unchanged("the sweep began", "run it again")
    return Parcel(files)


def packed(case: Case) -> Case:
    """The case with its paths as they are inside a parcel."""
    return case.moved(_inner_path)


def _inner_path(path: Path) -> Path:
    """The whole path without its root, so that neighbours stay neighbours and no two collide."""
    absolute = path.resolve() if usercode.is_python(path) else Path(os.path.abspath(path))
    return absolute.relative_to(absolute.anchor)


def _companions(path: Path) -> dict[Path, Path]:
    """Where each is looked for, and the file itself."""
    if path.suffix.lower() == ".onnx":
        from tilesim.formats.onnx import external_files

        return external_files(path)
    return {each: each for each in usercode.neighbours(path)} if usercode.is_python(path) else {}
