"""The labels, colours and number formats that all reports share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Style(NamedTuple):
    label: str
    colour: str


PHASES = {
    "compute": Style("Compute", "#3572c6"),
    "exchange": Style("Exchange", "#ee8a2b"),
    "sync": Style("Sync", "#8f62c9"),
}
# In the order in which they are stacked, from the bottom.
KINDS = {
    "code_and_stack": Style("Code and stack", "#66758a"),
    "always_live": Style("Always live", "#1f9488"),
    "temporary": Style("Temporary", "#6fa8e8"),
    "exchange_buffer": Style("Exchange buffer", "#ee8a2b"),
    "gaps": Style("Gaps", "#ccd3dd"),
}
# The parts of the first kind.
CODE_PARTS = {
    "stack": Style("Stack", "#4a5568"),
    "vertex_code": Style("Vertex code", "#8794a8"),
    "vertex_state": Style("Vertex state", "#8f62c9"),
    "control_code": Style("Control code", "#c9518f"),
    "exchange_code": Style("Exchange code", "#b99a3c"),
}
# What a chip or a link is doing, in a picture of several chips.
WORK = {
    "forward": Style("Forward", "#3572c6"),
    "backward": Style("Backward", "#1f9488"),
    "both": Style("Forward and backward", "#8f62c9"),
    "alone": Style("Work", "#8794a8"),
    "link": Style("Link", "#ee8a2b"),
}
ON_TILE_COPY = Style("Copying within tiles", "#1f9488")
ALARM = "#e03e4d"  # legible on white and on black


def grouped(number: int) -> str:
    return f"{number:,}"


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:,.1f}%"


def size(count: float) -> str:
    """Bytes to three figures, in the decimal units that the charts' axes use."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def seconds_text(seconds: float) -> str:
    amount = seconds * 1e6
    for unit in ("us", "ms"):
        if round(amount, 2) < 1000:
            return f"{amount:.2f} {unit}"
        amount /= 1000
    return f"{amount:,.2f} s"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def tile_text(tile: int, tiles: int, chips: int) -> str:
    """`tile` is counted over all chips, which have `tiles` each."""
    return f"{tile % tiles} of chip {tile // tiles}" if chips > 1 else str(tile)


def micro_batches_text(numbers: range) -> str:
    if len(numbers) == 1:
        return f"micro-batch {numbers[0]:,}"
    return f"micro-batches {numbers[0]:,} to {numbers[-1]:,}"


def unused_text(chips: Sequence[int]) -> str:
    """A sentence, if there are any."""
    if len(chips) < 2:
        return f"Chip {chips[0]} is unused." if chips else ""
    if len(chips) > 3 and chips[-1] - chips[0] == len(chips) - 1:
        return f"Chips {chips[0]} to {chips[-1]} are unused."
    return f"Chips {', '.join(map(str, chips))} are unused."


def duration(cycles: int, clock_ghz: float) -> str:
    return time(cycles / clock_ghz / 1e9)


def time(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:,.2f} {units[-1]}"
