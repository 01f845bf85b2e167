"""Several elementwise ops as one vertex. Only a search makes these."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilesim.base.dtypes import FLOAT, HALF, Array, DType
from tilesim.graph.tensor import Spec
from tilesim.hardware import run_costs, vertex_costs
from tilesim.hardware.footprints import POINTER_BYTES, Footprint
from tilesim.hardware.fused_costs import Part, fused_loop
from tilesim.hardware.prices import Rate
from tilesim.kernels import expressions
from tilesim.kernels.elementwise import elementwise
from tilesim.kernels.expressions import BUFFER, FIRST_BUFFER, ONE_NUMBER, OUT, Call
from tilesim.layouts.loops import Loops, walk
from tilesim.lowering.builder import Builder
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.op import VERTEX_BYTES, ByChannel, Elementwise, fetched, streamed_dtype
from tilesim.program.variables import Params, Value

MOST_NAMED = 3


class Term(NamedTuple):
    """The values of an expression are numbered: first its inputs, and then each term's result."""

    op: Elementwise
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Expression:
    """All its terms have one shape, and the last is its result."""

    terms: tuple[Term, ...]
    inputs: tuple[Spec, ...]

    def __str__(self) -> str:
        return ", ".join(term.op.name for term in self.terms)

    @property
    def name(self) -> str:
        names = [term.op.name for term in self.terms]
        return "+".join(names) if len(names) <= MOST_NAMED else "fused"

    @property
    def kept_inputs(self) -> set[int]:
        """Those that its ops would keep by themselves."""
        kept = {operands[index] for op, operands in self.terms for index in op.kept_inputs}
        return {each for each in kept if each < len(self.inputs)}

    def evaluate(self, arrays: Sequence[Array]) -> Array:
        values = list(arrays)
        for op, operands in self.terms:
            values.append(op.evaluate(*(values[each] for each in operands)))
        return values[-1]

    def launch(
        self, b: Builder, out: Value, inputs: Sequence[Value], partials: Value | None = None
    ) -> None:
        """With `partials`, the first input is their sum, which lies as `out` does."""
        target, elements = b.target, out.layout.tile_elements
        operands = [fetched(b, value, out.layout) for value in inputs[partials is not None :]]
        # What lies as the output does is walked with it, and a broadcast has a walk of its own.
        views = {each.view.key: each.view for each in operands if not each.is_one_run}
        walks = [0] * (partials is not None) + [
            (ONE_NUMBER if math.prod(each.value.shape) == 1 else 0)
            if each.is_one_run
            else 1 + list(views).index(each.view.key)
            for each in operands
        ]
        arrays = [*filter(None, [partials]), *(each.value for each in operands)]

        precision = b.site.precision

        def loops() -> Loops:  # they are large, so a run makes them again
            return walk(out.layout.rows, list(views.values()), [True] * len(views))

        def params() -> Params:
            calls = self._calls(walks, None if partials is None else partials.dtype, precision)
            words = expressions.header(calls, 1 + len(views))
            made = loops()
            return Params.ragged(made.records, made.tile_starts(target.tiles), words)

        loop, dtype = self._loop(b.site, out, is_summed=partials is not None)
        if partials is None:
            cycles = vertex_costs.elementwise(target, loop, len(inputs), elements)
        else:
            cycles = _summing_cycles(b, partials, out, loop)

        def priced() -> tuple[Any, Any]:
            made = loops()
            surplus = run_costs.elementwise_surplus(made, dtype, loop, target.tiles)
            return run_costs.by_tile(made, target.tiles), surplus

        runs = 1
        if views:  # a lone sum with a repeated row has a faster vertex, which this is not
            runs, surplus = b.site.memo((Expression, out.layout, *views, dtype, loop), priced)
            cycles = cycles + surplus.clip(0)
        code = VERTEX_BYTES * (len(self.terms) + (partials is not None))
        footprint = Footprint(code, state=POINTER_BYTES * (1 + len(arrays)) * (runs - 1))
        arrays += [arrays[-1]] * (expressions.MOST_INPUTS - len(arrays))  # the vertex ignores these
        b.compute(_vertex(self.terms), arrays, [out], cycles, params, footprint=footprint)
        b.may_overwrite([each.value for each in operands])

    def _loop(self, site: Site, out: Value, is_summed: bool) -> tuple[Rate, DType]:
        """With the widest dtype that it streams."""
        specs = [*self.inputs, *(Spec(out.shape, term.op.dtype) for term in self.terms)]
        parts = []
        for result, (op, operands) in enumerate(self.terms, len(self.inputs)):
            own = site.changed(inputs=tuple(specs[x] for x in operands), outputs=(specs[result],))
            held = {x for x in operands if x >= len(self.inputs) or (is_summed and x == 0)}
            is_stored = result == len(specs) - 1
            parts.append(Part(op.loop(own), streamed_dtype(own), len(held) + (not is_stored)))
        return fused_loop(parts), max((x.dtype for x in parts), key=lambda each: each.itemsize)

    def _calls(self, walks: Sequence[int], partial: DType | None, precision: str) -> list[Call]:
        """Each value is known by its dtype, its place and its walk."""

        def held(dtype: DType) -> DType:
            # A run watches only stored halves, so those that the model never asked for stay float.
            return FLOAT if dtype == HALF and precision == "half" else dtype

        values = [(x.dtype, place, walks[place]) for place, x in enumerate(self.inputs)]
        calls: list[Call] = []
        if partial is not None:
            values[0] = held(self.inputs[0].dtype), FIRST_BUFFER, BUFFER
            dtypes, places = [values[0][0], partial], [FIRST_BUFFER, 0, OUT]
            calls.append(Call(expressions.sum_partials, dtypes, places, [BUFFER, 0]))
        for number, (op, operands) in enumerate(self.terms, 1):
            between = held(op.dtype), FIRST_BUFFER + len(calls), BUFFER
            values.append((op.dtype, OUT, 0) if number == len(self.terms) else between)
            used = [values[-1], *(values[each] for each in operands)]
            vertex = elementwise(op.formula.name, op.formula.on_tile)
            calls.append(Call(vertex, *map(list, zip(*used))))
        return calls


def _summing_cycles(b: Builder, partials: Value, out: Value, loop: Rate) -> Any:
    """The vertex that sums or casts the partials, with the expression's loop inside its own."""
    target, elements = b.target, out.layout.tile_elements
    fan_in = partials.layout.tile_elements // elements.clip(1)
    cycles = vertex_costs.elementwise(target, loop, 1, elements)
    cycles = cycles - vertex_costs.elementwise(target, loop, 1, 0)
    if fan_in.max() == 1:
        return cycles + vertex_costs.cast(target, partials.dtype, out.dtype, elements)
    return cycles + vertex_costs.reduce_columns(target, partials.dtype, elements, fan_in)


@functools.cache
def _vertex(terms: tuple[Term, ...]) -> expressions.ExpressionVertex:
    return expressions.ExpressionVertex("+".join(term.op.name for term in terms))


@dataclass(frozen=True)
class Fused(ByChannel):
    """Its formula and its dtype are those of the expression's last term."""

    expression: Expression

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def kept_inputs(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset(self.expression.kept_inputs)

    def evaluate(self, *arrays: Array) -> Array:
        return self.expression.evaluate(arrays)

    def lower(self, b: Builder, *inputs: Value) -> Value:
        b.note(f"One vertex does {self.expression}.")
        out = self._result(b, inputs)
        self.expression.launch(b, out, inputs)
        return out
