"""Make one function of steps that recur, as PopART does with matmuls, convolutions and norms.

A function works at fixed addresses, so each Call copies its arguments in and its results out.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from tilesim.base.dtypes import Ints
from tilesim.hardware import footprints, vertex_costs
from tilesim.kernels import copies
from tilesim.program import tree
from tilesim.program.actions import Compute, Copy, VertexCall
from tilesim.program.liveness import liveness_of
from tilesim.program.program import Draft, Purpose, Step, rebound
from tilesim.program.rows import SharedRows
from tilesim.program.variables import ALIGNMENT, Value, Variable, Whole

Part = Step | tree.Block[Step]
IN_FUNCTION = " in its function"  # ends the name of an argument or a result there
WORD = np.dtype(np.uint64)
# Whole variables are copied, which is not worth it if the steps read less than this of one.
LEAST_SHARE_READ = 0.25


class CallPart(StrEnum):
    """The steps round a Call, as a profile names them."""

    ARGUMENTS = "arguments"
    RESULTS = "results"


@dataclass(frozen=True, eq=False)
class _Unit:
    """Consecutive steps that could be a Call."""

    body: tree.Sequence[Step]
    variables: list[int]  # in the order of their first use
    arguments: list[int]
    results: list[int]
    signature: Hashable  # equal for units that can share a function


def share_code(draft: Draft) -> Draft:
    if not any(step.purpose.function for step in tree.Outline(draft.body).leaves):
        return draft
    return _Sharer(draft).shared()


def _function_of(part: Part) -> Hashable:
    if isinstance(part, Step):
        return part.purpose.function
    if isinstance(part, tree.Pipeline):
        return None
    functions = {step.purpose.function for step in tree.Outline(part.body).leaves}
    return functions.pop() if len(functions) == 1 else None


def _runs_of(body: tree.Sequence[Step]) -> Iterator[tuple[Hashable, tree.Sequence[Step]]]:
    for function, parts in itertools.groupby(body.parts, _function_of):
        yield function, tree.Sequence(tuple(parts))


class _Sharer:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._variables = draft, list(draft.variables)
        outline = tree.Outline(draft.body)
        self._position = {step: position for position, step in enumerate(outline.leaves)}
        self._lifetimes = liveness_of(outline).lifetimes()
        self._kept = {step.variables[each.destination.slots[0]] for each, step in draft.preloads}
        self._rows = SharedRows()
        self._known_sizes: dict[int, Ints] = {}
        self._is_worth_it: dict[Hashable, bool] = {}  # by signature
        self._units: dict[Part, _Unit] = {}  # by first part
        self._find_units(draft.body)
        self._uses = Counter(unit.signature for unit in self._units.values())
        # A function gives out all that any of its callers needs, by their places in its frame.
        self._results: dict[Hashable, set[int]] = defaultdict(set)
        for unit in self._units.values():
            self._results[unit.signature].update(map(unit.variables.index, unit.results))
        self._functions: dict[Hashable, tree.Function] = {}
        self._copies: dict[Hashable, Compute] = {}

    def shared(self) -> Draft:
        body = self._rewritten(self._draft.body)
        return replace(self._draft, variables=self._variables, body=body)

    def _find_units(self, body: tree.Sequence[Step]) -> None:
        for function, run in _runs_of(body):
            if function is None:
                for part in run.parts:
                    for inner in () if isinstance(part, Step) else tree.bodies_of(part):
                        self._find_units(inner)
            elif unit := self._unit(run):
                self._units[run.parts[0]] = unit

    def _unit(self, body: tree.Sequence[Step]) -> _Unit | None:
        outline = tree.Outline(body)
        steps, number = outline.leaves, dict[int, int]()
        touched = tuple(
            (
                step.action,
                *(number.setdefault(each, len(number)) for each in (*step.reads, *step.writes)),
            )
            for step in steps
        )
        first, last = self._position[steps[0]], self._position[steps[-1]]
        written = {variable for step in steps for variable in step.writes}
        arguments = [
            each
            for each in number
            if self._lifetimes[each].first < first or self._variables[each].kind == "always_live"
        ]
        results = [
            each
            for each in number
            if each in written
            and (self._lifetimes[each].last > last or self._variables[each].kind == "always_live")
        ]
        # A kept copy of a constant is there to be used where it lies.
        if not self._kept.isdisjoint(arguments):
            return None
        roles = tuple((id(self._sizes(each)), each in arguments) for each in number)
        signature = touched, tuple(outline.times), roles, steps[0].purpose.chip
        if signature not in self._is_worth_it:
            self._is_worth_it[signature] = self._reads_enough(steps, arguments)
        if not self._is_worth_it[signature]:
            return None
        return _Unit(body, list(number), arguments, results, signature)

    def _sizes(self, variable: int) -> Ints:
        """One array for all that are equal. Most already are one, and need no second look."""
        sizes = self._variables[variable].bytes
        if id(sizes) not in self._known_sizes:
            self._known_sizes[id(sizes)] = self._rows(sizes)
        return self._known_sizes[id(sizes)]

    def _reads_enough(self, steps: Sequence[Step], arguments: Sequence[int]) -> bool:
        for step in steps:
            for value in _values_read(step):
                variables = [step.variables[slot] for slot in value.slots]
                sizes = [self._variables[each].bytes for each in variables if each in arguments]
                held = sum(int(np.maximum(size - ALIGNMENT, 0).sum()) for size in sizes)
                if value.layout.elements * value.dtype.itemsize < LEAST_SHARE_READ * held:
                    return False
        return True

    def _rewritten(self, body: tree.Sequence[Step]) -> tree.Sequence[Step]:
        parts: list[Part] = []
        for function, run in _runs_of(body):
            unit = self._units.get(run.parts[0])
            if unit is not None and self._uses[unit.signature] > 1:
                parts += self._call(unit)
                continue
            for part in run.parts:
                if function is None and not isinstance(part, Step):
                    parts.append(tree.rebuilt(part, self._rewritten))
                else:
                    parts.append(part)
        return tree.Sequence(tuple(parts))

    def _call(self, unit: _Unit) -> list[Part]:
        inner = {each: each for each in unit.variables}
        results = [unit.variables[place] for place in sorted(self._results[unit.signature])]
        for each in dict.fromkeys([*unit.arguments, *results]):
            inner[each] = len(self._variables)
            outer = self._variables[each]
            name = outer.name + IN_FUNCTION
            self._variables.append(Variable(name, outer.bytes, chip=outer.chip))

        function = self._functions.setdefault(unit.signature, tree.Function())
        purpose = tree.Outline(unit.body).leaves[0].purpose
        return [
            self._copying(
                [(each, inner[each]) for each in unit.arguments], purpose, CallPart.ARGUMENTS
            ),
            tree.Call(function, rebound(unit.body, inner), tuple(inner.values())),
            self._copying([(inner[each], each) for each in results], purpose, CallPart.RESULTS),
        ]

    def _copying(self, pairs: Sequence[tuple[int, int]], op: Purpose, part: CallPart) -> Step:
        sizes = [self._sizes(source) for source, _ in pairs]
        key = tuple(map(id, sizes))
        if key not in self._copies:
            self._copies[key] = self._copy_action(sizes)
        names = tuple(self._variables[min(pair)].name for pair in pairs)
        purpose = Purpose(op.op, op.name, part.value, op.scope, names, chip=op.chip)
        return Step(self._copies[key], [variable for pair in pairs for variable in pair], purpose)

    def _copy_action(self, sizes: Sequence[Ints]) -> Compute:
        """From slot 0 to slot 1, from 2 to 3, and so on."""
        target = self._draft.target
        calls = tuple(
            VertexCall(
                copies.mirror, (Whole(2 * i, WORD),), (Whole(2 * i + 1, WORD),), None, size > 0
            )
            for i, size in enumerate(sizes)
        )
        total = sum(sizes, np.zeros(target.tiles, np.int64))
        cycles = vertex_costs.block_copy(target, WORD, total // WORD.itemsize)
        state = (
            3 * footprints.POINTER_BYTES * sum((size > 0 for size in sizes), np.zeros_like(total))
        )
        return Compute(calls, cycles, target, state, copy_bytes=int(total.sum()))


def _values_read(step: Step) -> list[Value]:
    if isinstance(step.action, Copy):
        return [delivery.source for delivery in step.action.deliveries]
    calls = step.action.calls if isinstance(step.action, Compute) else ()
    return [operand for call in calls for operand in call.inputs if isinstance(operand, Value)]
