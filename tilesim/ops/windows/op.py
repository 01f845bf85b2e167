"""The base of matmul, convolution and pooling: their wishes and their steps, from a partition."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tilesim.base.dtypes import Array, Ints
from tilesim.hardware.footprints import FIELD_BYTES, Footprint
from tilesim.hardware.target import Target
from tilesim.kernels import windows
from tilesim.layouts import Layout
from tilesim.layouts.unions import stacked
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, Way
from tilesim.lowering.site import Site
from tilesim.ops.grid import Arrangement
from tilesim.ops.partials import sum_into
from tilesim.ops.windows import blocks, costs, partitions
from tilesim.ops.windows.alternatives import alternatives, every_way, fastest_by_size
from tilesim.ops.windows.problem import INPUT, OUTPUT, WEIGHT, Partition, Pass, Problem
from tilesim.ops.windows.shared_operands import rearranged_first
from tilesim.program.variables import Value

MATRIX_VERTEX_BYTES = 1100
PER_CHANNEL_VERTEX_BYTES = 600
# A sliding window has an entry in its list of work for each row of outputs.
LINE_STATE_BYTES = 3 * FIELD_BYTES

Leaves = Callable[[Value], None] | None


class WindowOp(Op):
    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        """The problem, and how each input and then the output is arranged in it."""
        raise NotImplementedError

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=len(site.inputs) == 2)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        problem, partition, arrangements = self._planned(site)
        layout = blocks.created(problem, partition, site.target, index, site.remembered)
        return arrangements[index].backward(layout)

    def result_layout(self, site: Site) -> Layout:
        """Where its split would leave the result, in one pass."""
        problem, partition, arrangements = self._planned(site)
        stored = site.once(blocks.stored, problem, partition, site.target, OUTPUT, ())
        return site.once(Arrangement.backward, arrangements[-1], stored)

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        problem, partition, arrangements = self._planned(site)
        lying = site.once(Arrangement.forward, arrangements[INPUT], layouts[INPUT])
        return alternatives(problem, site, partition, lying)

    def splits(self, site: Site) -> Sequence[Way]:
        problem, partition, _ = self._planned(site)
        return every_way(problem, site, partition)

    def frontier(self, site: Site) -> Sequence[Way]:
        problem, partition, _ = self._planned(site)
        most_passes = 2 * partition.passes if partition.passes > 1 else 1
        return fastest_by_size(problem, site, most_passes)

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        return partitions.checked_partition(saved, _form_at(self, site)[0], site.target)

    def can_land(self, site: Site) -> bool:
        partition = self._planned(site)[1]
        is_summed_once = partition.passes == 1 or partition.pass_axis == "k"
        return is_summed_once and partition.summed > 1

    def lower(self, b: Builder, *inputs: Value, leaves: Leaves = None) -> Value:
        """`leaves` is as for `sum_into`. It is called only if the result is summed at once."""
        site, spec = b.site, b.site.outputs[0]
        if not all(value.layout.elements for value in inputs):
            nothing = -math.inf if self.form(site)[0].kind == "max" else 0
            return b.filled(site.linear(spec), spec.dtype, nothing)
        problem, partition, arrangements = self._planned(site)
        b.note(f"It uses {partition}.")
        operands = [
            value.view(site.once(Arrangement.forward, each, value.layout))
            for value, each in zip(inputs, arrangements)
        ]
        if b.output_layouts and self.can_land(site):
            landing = site.once(Arrangement.forward, arrangements[-1], b.output_layouts[0])
            out = _Steps(b, problem, partition, landing).write(operands, leaves)
            return out.view(b.output_layouts[0])
        out = _Steps(b, problem, partition).write(operands, leaves)
        return out.view(site.once(Arrangement.backward, arrangements[-1], out.layout))

    def _planned(self, site: Site) -> tuple[Problem, Partition, Sequence[Arrangement]]:
        problem, arrangements = site.once(_form_at, self, site)
        if isinstance(site.option, Partition):
            return problem, site.option, arrangements
        key = partitions.plan, problem, site.memory_proportion
        return problem, site.memo(key, lambda: partitions.plan(problem, site)), arrangements


def _form_at(op: WindowOp, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
    plain, arrangements = op.form(site)
    return plain.at(site), arrangements


class _Local(NamedTuple):
    """The operands of one pass, where its vertex takes them."""

    x: Value
    weight: Value  # pooling has none, and ignores it
    cuts: tuple[blocks.Cuts, blocks.Cuts]


class _Steps:
    """Passes that are alike are one Repeat, which takes their operands from stacks."""

    def __init__(
        self, b: Builder, problem: Problem, partition: Partition, landing: Layout | None = None
    ) -> None:
        self._b, self._problem, self._partition, self._landing = b, problem, partition, landing
        self._column_cuts: blocks.Cuts = ()
        self._leaves: Leaves = None

    def write(self, operands: Sequence[Value], leaves: Leaves) -> Value:
        b, problem = self._b, self._problem
        passes = problem.passes(b.target, self._partition)
        has_all_columns = len(passes) == 1 or self._partition.pass_axis != "n"
        if problem.saves_code and has_all_columns and WEIGHT not in b.site.preloaded:
            lying = operands[WEIGHT].layout
            self._column_cuts = b.site.once(blocks.channel_cuts, problem, b.target, lying)
        if len(passes) == 1 or self._partition.pass_axis == "k":
            self._leaves = leaves
        if len(passes) == 1:
            return self._one_pass(problem, operands)
        if self._partition.pass_axis == "k":
            return self._accumulated(passes, self._stacks(passes, operands))
        runs = [list(run) for _, run in itertools.groupby(passes, lambda each: each.problem)]
        stacks = [self._stacks(run, operands) for run in runs]
        whole, parts = stacked([self._stack_layout(run, OUTPUT) for run in runs])
        out = b.allocate(whole, problem.result_dtype)
        for run, own, part in zip(runs, stacks, parts):
            with b.repeat(len(run)) as position:
                result = self._one_pass(run[0].problem, self._entries(run, own, position))
                b.put_entry(result, position, out.view(part))
        return out

    def _one_pass(self, problem: Problem, operands: Sequence[Value]) -> Value:
        work = functools.partial(self._run_vertex, problem, self._fetched(problem, operands), False)
        return self._summed(problem, work)

    def _accumulated(self, passes: Sequence[Pass], stacks: Sequence[Value]) -> Value:
        """Passes along the summed axis, which all add to the same partials."""
        b, problem = self._b, passes[0].problem

        def work(partials: Value) -> None:
            b.fill(partials, 0)
            with b.repeat(len(passes)) as position:
                local = self._fetched(problem, self._entries(passes, stacks, position))
                self._run_vertex(problem, local, True, partials)

        return self._summed(problem, work)

    def _summed(self, problem: Problem, work: Callable[[Value], None]) -> Value:
        b, needed = self._b, self._needed(problem, OUTPUT)
        out = b.allocate(self._landing or self._stored(problem, OUTPUT), problem.result_dtype)
        wide, lands = problem.partial_dtype(self._partition.summed > 1), self._landing is not None
        sum_into(
            b,
            needed,
            wide,
            out,
            work,
            anywhere=lands,
            largest=problem.kind == "max",
            leaves=self._leaves,
        )
        return out

    def _stacks(self, run: Sequence[Pass], operands: Sequence[Value]) -> list[Value]:
        return [
            value
            if run[0].part(role) is None
            else self._b.fetch(value, self._stack_layout(run, role))
            for role, value in enumerate(operands)
        ]

    def _entries(
        self, run: Sequence[Pass], stacks: Sequence[Value], position: Value
    ) -> list[Value]:
        """One pass's operands."""
        b, entries = self._b, list(stacks)
        for role, stack in enumerate(stacks):
            if run[0].part(role) is not None:
                layout = self._entry_layout(run[0].problem, role)
                entries[role] = b.allocate(layout, stack.dtype, "slice", follows=stack)
                b.take_entry(stack, position, entries[role])
        return entries

    def _stack_layout(self, run: Sequence[Pass], role: int) -> Layout:
        entries = (self._entry_layout(run[0].problem, role),) * len(run)
        return self._b.site.once(blocks.in_turn, self._problem, tuple(run), entries, role)

    def _entry_layout(self, problem: Problem, role: int) -> Layout:
        """A constant whose copies stay on the tiles is stacked just as the vertex needs it."""
        if role in self._b.site.preloaded:
            return self._needed(problem, role)
        return self._stored(problem, role)

    def _fetched(self, problem: Problem, operands: Sequence[Value]) -> _Local:
        b = self._b
        cuts = b.site.once(blocks.channel_cuts, problem, b.target, operands[INPUT].layout)
        x = self._rearranged_first(problem, operands[INPUT], INPUT, cuts)
        if x is not operands[INPUT]:
            cuts = ()  # its boxes are now pieces of whole blocks
        if not problem.has_weights:
            x = b.fetch(x, self._needed(problem, INPUT, cuts))
            return _Local(x, x, (cuts, ()))
        weight = self._rearranged_first(problem, operands[WEIGHT], WEIGHT, self._column_cuts)
        if x is not operands[INPUT] or weight is not operands[WEIGHT]:
            b.end_exchange()  # so that the multicasts share the next
        x = b.fetch(x, self._needed(problem, INPUT, cuts))
        weight = b.fetch(weight, self._needed(problem, WEIGHT, self._column_cuts))
        return _Local(x, weight, (cuts, self._column_cuts))

    def _rearranged_first(
        self, problem: Problem, operand: Value, role: int, cuts: blocks.Cuts
    ) -> Value:
        needed = self._needed(problem, role, cuts)
        return rearranged_first(self._b, operand, needed, lambda: self._stored(problem, role))

    def _needed(self, problem: Problem, role: int, cuts: blocks.Cuts = ()) -> Layout:
        b = self._b
        return b.site.once(blocks.needed, problem, self._partition, b.target, role, cuts)

    def _stored(self, problem: Problem, role: int) -> Layout:
        b, cuts = self._b, self._column_cuts if role == WEIGHT else ()
        return b.site.once(blocks.stored, problem, self._partition, b.target, role, cuts)

    def _run_vertex(self, problem: Problem, local: _Local, accumulates: bool, out: Value) -> None:
        b = self._b
        sizes, cycles, footprint, macs = b.site.once(
            _vertex_figures, problem, self._partition, b.target, accumulates, local.cuts
        )
        if problem.kind == "convolve":
            vertex = windows.convolve
        else:
            vertex = windows.per_channel(problem.kind, problem.half_partials)
        b.compute(vertex, [local.x, local.weight], [out], cycles, sizes, footprint=footprint)
        if problem.has_weights:
            b.count_macs(macs, problem.matrix_unit(b.target).macs)


def _vertex_figures(
    problem: Problem,
    partition: Partition,
    target: Target,
    accumulates: bool,
    cuts: tuple[blocks.Cuts, blocks.Cuts],
) -> tuple[Ints, Array, Footprint, int]:
    grid = problem.grid(target, partition)
    sizes, block = blocks.sizes(problem, grid, accumulates, cuts), blocks.work(problem, grid)
    sizes.flags.writeable = False  # so that equal layers need no copies of it
    cycles, scratch = costs.price(problem, target, block)
    state = FIELD_BYTES * sizes.shape[1]
    if problem.y.kernel * problem.x.kernel > 1:
        state += LINE_STATE_BYTES * block.y.outputs
    code = MATRIX_VERTEX_BYTES if problem.kind == "convolve" else PER_CHANNEL_VERTEX_BYTES
    return sizes, cycles, Footprint(code, state, scratch), int(block.macs.sum())
