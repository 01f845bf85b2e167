"""Names from models and files, made safe to show."""

from __future__ import annotations

from collections.abc import Mapping


def visible(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def dims_text(dims: Mapping[str, object]) -> str:
    return " ".join(f"{name}={size}" for name, size in dims.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
