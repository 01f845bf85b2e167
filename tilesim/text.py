"""Text for people: names made safe to show, dims, and counts."""

from __future__ import annotations

from collections.abc import Mapping


def visible(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def encodable(text: str) -> str:
    """A name from a file system may hold lone surrogates, which no UTF-8 file can."""
    return text.encode(errors="backslashreplace").decode()


def dims_text(dims: Mapping[str, object]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
