"""torch and Hugging Face's libraries log and print what they then raise, at great length."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def without_logs() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def first_line(cause: Exception) -> str:
    return str(cause).strip().partition("\n")[0]
