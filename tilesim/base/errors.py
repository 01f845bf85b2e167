"""The exceptions that tilesim raises, and helpers for their wording."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Error(Exception):
    """tilesim refused something. The message names what was found and what is allowed."""


class OutOfMemoryError(Error):
    """A plan needs more memory than a tile, or the host, has."""


def unknown(kind: str, name: object, known: Iterable[str]) -> Error:
    """The refusal of a name, with the nearest known one."""
    names = list(known)
    if not names:
        return Error(f"unknown {kind} {name!r}: there are none to choose from")
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.4)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    listed = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
    return Error(f"unknown {kind} {name!r}: {hint}Known: {listed}")
