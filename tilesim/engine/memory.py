"""Where the variables lie in the host's memory: as on the tiles, or packed for speed."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tilesim.base.dtypes import Array, Ints
from tilesim.engine.aliases import SafeAliases
from tilesim.engine.host import require_host_memory
from tilesim.engine.phases import Phase
from tilesim.engine.tasks import Span, Task
from tilesim.kernels.launching import most_threads
from tilesim.program.program import Program
from tilesim.program.rows import SharedRows
from tilesim.program.tree import Extent

CACHE_LINE = 64
# A smaller block would lose more by the gap after it than it gains by starting a cache line.
ALIGNED_FROM_BYTES = 512
MOST_PRIVATE_BYTES = 1 << 19

Size = TypeVar("Size", int, Ints)


class Home(NamedTuple):
    """A variable starts `base + offsets[tile] + per_thread * thread` into the memory's bytes."""

    base: int
    offsets: Ints
    per_thread: int = 0


class Memory(Protocol):
    """Homes are the first member's. Each further one's bytes follow those of the one before."""

    bytes: Array
    member_bytes: int

    def home(self, variable: int) -> Home: ...


class TileMemory:
    """One slab for each tile, as large as its high-water mark, used at the program's addresses."""

    def __init__(self, program: Program) -> None:
        self.program = program
        sizes = _in_lines(program.tile_bytes)
        self.member_bytes = int(sizes.sum())
        self.bytes = _aligned_bytes(program.members * self.member_bytes)
        self.slabs = (np.cumsum(sizes) - sizes).reshape(-1, program.target.tiles)  # [chip, tile]

    def start(self, variable: int) -> Ints:
        """Where a variable starts in `bytes`, for each tile of its chip."""
        chip = self.program.variables[variable].chip
        starts: Ints = self.slabs[chip] + self.program.addresses[variable]
        return starts

    def home(self, variable: int) -> Home:
        return Home(0, self.start(variable))


class PackedMemory:
    """Each variable is one stretch, tile after tile, which the host's cache fetches ahead.

    One that lives within a phase, and that no other tile reads, has no stretch. It lies in a buffer
    of the thread's own, which one tile after another uses.
    """

    def __init__(self, program: Program, aliases: SafeAliases, phases: Sequence[Phase]) -> None:
        self._aliases, rows = aliases, SharedRows()
        lifetimes = _in_phases(program, aliases.lifetimes, phases)
        offsets, sizes = {}, {}
        private: dict[int, int] = {}  # where in a thread's buffer
        buffer_sizes = [0] * len(phases)
        public = [_must_be_public(phase, aliases) for phase in phases]
        for owner, (first, last) in lifetimes.items():
            variable = program.variables[owner]
            largest = int(variable.bytes.max())
            is_local = first == last and variable.kind != "always_live"
            if is_local and owner not in public[first] and largest <= MOST_PRIVATE_BYTES:
                private[owner] = buffer_sizes[first]
                buffer_sizes[first] += _in_lines(largest)
                continue
            held, leaders = variable.bytes, aliases.leaders(owner)
            if largest >= ALIGNED_FROM_BYTES:
                held = _in_lines(held)
            if leaders is not None:
                held = np.where(leaders == np.arange(len(leaders)), held, 0)
            ends = np.cumsum(held)
            offsets[owner] = rows(ends - held if leaders is None else (ends - held)[leaders])
            sizes[owner] = _in_lines(int(ends[-1]))

        kept = [owner for owner in sizes if program.variables[owner].kind == "always_live"]
        bases, top = _first_fit(sizes, lifetimes, kept)
        self._homes = {owner: Home(bases[owner], offsets[owner]) for owner in sizes}
        self._sizes = sizes
        per_thread, zeros = max(buffer_sizes, default=0), np.zeros(program.target.tiles, np.int64)
        for owner, offset in private.items():
            self._homes[owner] = Home(top + offset, zeros, per_thread)
        self.member_bytes = max(top + per_thread * most_threads(program.target.tiles), CACHE_LINE)
        if self.member_bytes > program.tile_bytes.sum():  # which is what the plan has asked for
            require_host_memory(program.members * self.member_bytes)
        self.bytes = _aligned_bytes(program.members * self.member_bytes)

    def home(self, variable: int) -> Home:
        return self._homes[self._aliases.owner(variable)]

    def stretch(self, variable: int) -> Array:
        """The bytes of a variable that is always live, on all its tiles, for each member."""
        base, size = self.home(variable).base, self._sizes.get(self._aliases.owner(variable), 0)
        return self.bytes.reshape(-1, self.member_bytes)[:, base : base + size]


def _in_phases(
    program: Program, lifetimes: Mapping[int, Extent], phases: Sequence[Phase]
) -> dict[int, Extent]:
    """From the first phase of a variable's first step to the last phase of its last."""
    position = {step: index for index, step in enumerate(program.steps)}
    firsts = [position[phase.tasks[0].step] for phase in phases]
    lasts = [position[phase.tasks[-1].step] for phase in phases]
    latest = max(len(phases) - 1, 0)

    def spanned(steps: Extent) -> Extent:
        # A step with no task of its own counts to the phase before it.
        first = bisect.bisect_left(lasts, steps.first)
        if first == len(phases) or firsts[first] > steps.first:
            first -= 1
        last = bisect.bisect_right(firsts, steps.last) - 1
        return Extent(max(first, 0), min(max(last, 0), latest))

    return {owner: spanned(steps) for owner, steps in lifetimes.items()}


def _must_be_public(phase: Phase, aliases: SafeAliases) -> set[int]:
    owners = set(phase.remote_reads)
    for task in phase.tasks:
        owners.update(map(aliases.owner, _needs_in_public(task)))
    return owners


def _needs_in_public(task: Task) -> list[int]:
    """A refusal reads its bad value back afterwards. And a Span has one base for all its parts."""
    if task.call is not None and task.call.rules:
        return task.step.reads
    spans = [each.variables for each in task.operands if isinstance(each, Span)]
    return [variable for span in spans if len(span) > 1 for variable in span]


def _first_fit(
    sizes: Mapping[int, int], lifetimes: Mapping[int, Extent], kept: Sequence[int]
) -> tuple[dict[int, int], int]:
    """Each stretch's start, and the end of them all. The lowest gap is the likeliest in cache."""
    bases, floor = {}, 0
    for owner in kept:
        bases[owner], floor = floor, floor + sizes[owner]
    born: dict[int, list[int]] = defaultdict(list)
    for owner in sizes:
        if owner not in bases:
            born[lifetimes[owner].first].append(owner)
    taken: list[tuple[int, int, int]] = []  # start, end, last phase
    top = floor
    for phase in sorted(born):
        taken = [each for each in taken if each[2] >= phase]
        for owner in born[phase]:
            base, size = floor, sizes[owner]
            for start, end, _ in taken:
                if start - base >= size:
                    break
                base = end
            bisect.insort(taken, (base, base + size, lifetimes[owner].last))
            bases[owner], top = base, max(top, base + size)
    return bases, top


def _in_lines(size: Size) -> Size:
    return (size + (CACHE_LINE - 1)) & -CACHE_LINE


def _aligned_bytes(size: int) -> Array:
    spare = np.empty(size + CACHE_LINE, np.uint8)
    return spare[-spare.ctypes.data % CACHE_LINE :][:size]
