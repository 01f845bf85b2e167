"""The labels, colours and number formats that all reports share."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tilesim.program.profile import StepProfile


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
ALARM = "#e03e4d"  # legible on white and on black


def grouped(number: int) -> str:
    return f"{number:,}"


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:,.1f}%"


def size(count: float) -> str:
    """Bytes to three figures, in the decimal units that the charts' axes use."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def work_text(step: StepProfile) -> str:
    """The op that a step serves, and which part of it."""
    return step.label if step.part in ("", step.op) else f"{step.label} ({step.part})"


def step_text(step: StepProfile) -> str:
    """What a step does, and how often."""
    text = work_text(step)
    if step.kind == "copy":
        text = f"copy {step.tensors[0]!r} for {text}"
    return f"{text}, {step.times:,} times" if step.times > 1 else text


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
