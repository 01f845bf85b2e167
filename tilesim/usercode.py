"""Load `file.py:name` from a user's own Python file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilesim.errors import Error, unknown


def split_reference(text: str) -> tuple[Path, str] | None:
    """The file and the name, if `text` refers to a Python file."""
    file, _, name = text.rpartition(":")
    if text.endswith(".py"):
        raise Error(f"{text}: say what to use from the file, as in {text}:name")
    return (Path(file), name) if file.endswith(".py") else None


def load(path: Path, name: str) -> Any:
    """Run the file, with its folder on the import path as for a script, and give `name` from it."""
    try:
        source = path.read_bytes()
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror}") from None
    resolved = path.resolve()
    key = f"_tilesim_user_{zlib.crc32(bytes(resolved) + source):08x}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, resolved)
        assert spec is not None
        sys.modules[key] = module = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(resolved.parent))
        try:
            with blaming(path):
                exec(compile(source, resolved, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
        finally:
            sys.path.remove(str(resolved.parent))
    names = vars(sys.modules[key])
    if name not in names:
        raise unknown(
            f"name in {path}:", name, [n for n in names if callable(names[n]) and n[0] != "_"]
        )
    return names[name]


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn an exception in a user's file into an `Error` that names the line."""
    try:
        yield
    except (Exception, SystemExit) as cause:
        frames = traceback.extract_tb(cause.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        kind = "" if isinstance(cause, Error) else f"{type(cause).__name__}: "
        kind = "it called sys.exit with " if isinstance(cause, SystemExit) else kind
        raise Error(f"{where}: {kind}{cause}") from cause
