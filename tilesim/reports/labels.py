"""Users' names as text in Plotly's labels and tooltips."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence

LONGEST_LABEL = 34
TOOLTIP_WIDTH = 48
# Plotly reads tags and entities in any text, `%{...}` in templates, and `$...$` as TeX.
ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>%$"}
AFTER_SEPARATOR = re.compile(r"(?<=[/ ])")


def whole(name: str) -> str:
    """For a tooltip: all of the name, to the letter, in lines."""
    lines = textwrap.wrap(name, TOOLTIP_WIDTH, drop_whitespace=False)
    return "<br>".join(line.translate(ENTITIES) for line in lines)


def labels(names: Sequence[str]) -> list[str]:
    return [name.translate(ENTITIES) for name in shortened(names)]


def shortened(names: Sequence[str]) -> list[str]:
    """Short forms, which differ wherever the names do."""
    distinct = list(dict.fromkeys(names))
    uses = Counter(part for name in distinct for part in set(AFTER_SEPARATOR.split(name)))
    short = {name: _without_common_parts(name, uses) for name in distinct}
    for alike in _clashes(short):
        same = list(itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*alike)))
        start = max(len(same) - LONGEST_LABEL // 2, 0)
        short.update({name: _window(name, start) for name in alike})
    for alike in _clashes(short):
        short.update({name: name for name in alike})
    return [short[name] for name in names]


def _without_common_parts(name: str, uses: Counter[str]) -> str:
    """The parts that most names share go first, though of those the ones with a number go last."""
    parts = AFTER_SEPARATOR.split(name)

    def worth(index: int) -> tuple[int, bool]:
        # The number at the end of a whole name is most often only an output's.
        is_numbered = index < len(parts) - 1 and any(map(str.isdigit, parts[index]))
        return -uses[parts[index]], is_numbered

    for index in sorted(range(len(parts)), key=worth)[:-1]:
        if len(name) > LONGEST_LABEL:
            parts[index] = "…"
            name = re.sub("…+", "…", "".join(parts))
    if len(name) > LONGEST_LABEL:
        return f"{name[: LONGEST_LABEL // 2 - 1]}…{name[-LONGEST_LABEL // 2 :]}"
    return name


def _window(name: str, start: int) -> str:
    end = start + LONGEST_LABEL - 2
    return ("…" if start else "") + name[start:end] + ("…" if name[end:] else "")


def _clashes(short: dict[str, str]) -> list[list[str]]:
    counts = Counter(short.values())
    shared = [form for form, count in counts.items() if count > 1]
    return [[name for name in short if short[name] == form] for form in shared]
