"""Reading the text files that people edit, and writing files all at once or not at all."""

from __future__ import annotations

import json
import os
import platform
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilesim.base.errors import Error

ABANDONED_SECONDS = 24 * 60 * 60
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_OPEN_FILES = "/proc/self/fd"


def read_text(path: Path, what: str) -> str:
    """UTF-8, or UTF-16 as PowerShell and Notepad save it, with any line ends."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as cause:
        raise Error(f"cannot read {what} {path}: {cause.strerror}") from None
    except UnicodeDecodeError as cause:
        raise Error(f"{what} {path} is not UTF-8 or UTF-16 text: {cause}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device stays one
            with open(path, "wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        _remove_abandoned_drafts(final.parent)
        draft = final.with_name(f".tilesim-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
        try:
            with _drafting(draft) as file:
                yield file
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as cause:
        raise Error(f"cannot write {path}: {cause.strerror or cause}") from None


@contextmanager
def _drafting(draft: Path) -> Iterator[BinaryIO]:
    """On Linux the file has no name until it is complete, so a killed process leaves nothing."""
    nameless = None
    if sys.platform == "linux" and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # some file systems have no such files
            nameless = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with draft.open("xb") if nameless is None else open(nameless, "wb") as file:
        yield file
        if nameless is not None:
            file.flush()
            # Only with a descriptor does Python call linkat, which follows the link.
            os.link(f"{_OPEN_FILES}/{nameless}", draft, src_dir_fd=nameless)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of this host's dead processes, and any that nothing has written to for a day."""
    for draft in folder.glob(".tilesim-*-*-*.tmp"):
        import psutil  # slow to import, and seldom needed

        with suppress(OSError, ValueError, OverflowError):
            _, host, process, _ = draft.name.split("-")
            is_dead = host == _HOST and not psutil.pid_exists(int(process))
            if is_dead or time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                draft.unlink()
