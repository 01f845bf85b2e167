"""Reading the text files that people edit, and writing files all at once or not at all."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tilesim.base.errors import Error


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
        draft = final.with_name(f".{secrets.token_hex(6)}.tmp")
        try:
            with draft.open("xb") as file:
                yield file
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as cause:
        raise Error(f"cannot write {path}: {cause.strerror or cause}") from None
