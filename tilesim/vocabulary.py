"""The labels, colours and number formats that all reports share."""

from __future__ import annotations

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
ALARM = "#c62f3e"


def grouped(number: int) -> str:
    return f"{number:,}"


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:,.1f}%"


def size(count: float) -> str:
    """Bytes to three figures, in the decimal units that the charts' axes use."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def duration(cycles: int, clock_ghz: float) -> str:
    return _scaled(cycles / clock_ghz, ("ns", "µs", "ms", "s"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:,.2f} {units[-1]}"
