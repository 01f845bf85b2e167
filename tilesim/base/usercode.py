"""Load `file.py:name` from a user's own Python file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tilesim.base.errors import Error, unknown

_neighbours: dict[Path, dict[str, ModuleType]] = {}


def is_python(file: str | Path) -> bool:
    return str(file).lower().endswith(".py")


def split_reference(text: str) -> tuple[Path, str] | None:
    """The file and the name, if `text` refers to a Python file."""
    file, _, name = text.rpartition(":")
    if is_python(text):
        raise Error(f"{text}: say what to use from the file, as in {text}:name")
    return (Path(file), name) if is_python(file) else None


def load(path: Path, name: str) -> Any:
    """Run the file, and give `name` from it."""
    try:
        source = path.read_bytes()
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror}") from None
    resolved = path.resolve()
    key = f"_tilesim_user_{zlib.crc32(bytes(resolved) + source):08x}"
    if key not in sys.modules:
        loader = SourceFileLoader(key, str(resolved))
        spec = importlib.util.spec_from_file_location(key, resolved, loader=loader)
        assert spec is not None
        sys.modules[key] = module = importlib.util.module_from_spec(spec)
        try:
            with running(path):
                exec(compile(source, resolved, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    names = vars(sys.modules[key])
    if name not in names:
        raise unknown(
            f"name in {path}:", name, [n for n in names if callable(names[n]) and n[0] != "_"]
        )
    return names[name]


@contextmanager
def running(path: Path) -> Iterator[None]:
    """For code of a user's file: it can import its neighbours, and an exception names its line."""
    folder = path.resolve().parent
    for modules in _neighbours.values():  # another folder's `config` must not pass for this one's
        for name, module in modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
    sys.modules.update(own := _neighbours.setdefault(folder, {}))
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    except (Exception, SystemExit) as cause:
        frames = traceback.extract_tb(cause.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        kind = "" if isinstance(cause, Error) else f"{type(cause).__name__}: "
        kind = "it called sys.exit with " if isinstance(cause, SystemExit) else kind
        raise Error(f"{where}: {kind}{cause}") from cause
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            if _is_beside(folder, name):
                own[name] = sys.modules[name]


def neighbours(path: Path) -> list[Path]:
    """The files that user code has imported from the folder of `path`."""
    modules = _neighbours.get(path.resolve().parent, {}).values()
    return [Path(file) for module in modules if (file := vars(module).get("__file__"))]


def _is_beside(folder: Path, name: str) -> bool:
    # Through `__dict__`, because a lazy module would load itself to answer `getattr`.
    spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
    stem = folder.joinpath(*name.split("."))
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return name.partition(".")[0] != "tilesim" and not {str(stem), f"{stem}.py"}.isdisjoint(places)
