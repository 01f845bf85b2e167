"""The base of matmul, convolution and pooling: their wishes and their steps, from a partition."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence

from tilesim.hardware.target import Target
from tilesim.kernels import sliding
from tilesim.layouts import Layout
from tilesim.layouts.combining import stacked
from tilesim.layouts.sharing import stored_once
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.grid import Arrangement, Grid
from tilesim.ops.partials import sum_into
from tilesim.ops.windows import planning
from tilesim.ops.windows.alternatives import alternatives
from tilesim.ops.windows.problem import AXES, Partition, Problem
from tilesim.program.variables import Value

INPUT, WEIGHT, OUTPUT = 0, 1, -1
GROUPS_LAST = (1, 2, 3, 4, 0)


class WindowOp(Op):
    def form(self, site: Site) -> tuple[Problem, Sequence[Arrangement]]:
        """The problem, and how each input and then the output is arranged in it."""
        raise NotImplementedError

    def role(self, index: int, site: Site) -> Role:
        return Role(creates=len(site.inputs) == 2)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout:
        """Stored once: a block that several tiles need is divided evenly among them."""
        problem, arrangements = self.form(site)
        partition = _partition(problem, site)
        grids = list(problem.grids(site.target, partition))
        if partition.pass_axis not in ("gby" if index == INPUT else "gn"):
            grids = grids[:1]
        blocks = [_blocks(problem, grid, index, halo=False) for grid in grids]
        layout, _ = stacked([stored_once(each, problem.dtype.itemsize) for each in blocks])
        return arrangements[index].backward(layout)

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        problem, arrangements = self.form(site)
        lying = _arranged(site, arrangements[INPUT], layouts[INPUT])
        return alternatives(problem, site, _partition(problem, site), lying)

    def lower(self, b: Builder, *inputs: Value) -> Value:
        site, spec = b.site, b.site.outputs[0]
        problem, arrangements = self.form(site)
        if not all(value.layout.elements for value in inputs):
            return b.filled(
                site.linear(spec), spec.dtype, -math.inf if problem.kind == "max" else 0
            )
        partition = _partition(problem, site)
        b.note(f"It uses {partition}.")
        operands = [
            value.view(_arranged(site, each, value.layout))
            for value, each in zip(inputs, arrangements)
        ]

        grids, blocks, whole, parts, layout = site.once(
            _lay_out, problem, partition, arrangements[OUTPUT], b.target
        )
        out = b.allocate(whole, spec.dtype)
        for grid, needed, part in zip(grids, blocks, parts):
            local = [b.fetch(value, each) for value, each in zip(operands, needed)]
            work = functools.partial(_run_vertex, b, problem, grid, local)
            sum_into(b, needed[OUTPUT], problem.partial_dtype, out.view(part), work)
        return out.view(layout)


def _lay_out(
    problem: Problem, partition: Partition, output: Arrangement, target: Target
) -> tuple[list[Grid], list[list[Layout]], Layout, list[Layout], Layout]:
    grids = list(problem.grids(target, partition))
    roles = (INPUT, WEIGHT, OUTPUT) if problem.has_weights else (INPUT, OUTPUT)
    blocks = [[_blocks(problem, grid, role) for role in roles] for grid in grids]
    whole, parts = stacked([stored_once(each[OUTPUT], problem.dtype.itemsize) for each in blocks])
    return grids, blocks, whole, parts, output.backward(whole)


def _partition(problem: Problem, site: Site) -> Partition:
    if isinstance(site.option, Partition):
        return site.option
    return site.once(planning.plan, problem, site.target)


def _arranged(site: Site, arrangement: Arrangement, layout: Layout) -> Layout:
    return site.once(Arrangement.forward, arrangement, layout)


def _blocks(problem: Problem, grid: Grid, role: int, halo: bool = True) -> Layout:
    order = None if problem.kind == "convolve" else GROUPS_LAST
    if role == WEIGHT:
        return grid.blocks(problem.weight_shape, ["g", None, None, "k", "n"], order)
    if role == OUTPUT:
        return grid.blocks(problem.output_shape, "gbyxn", order)
    y, x = (
        (window.needs if halo else window.owns)(*grid.span(axis))
        for axis, window in (("y", problem.y), ("x", problem.x))
    )
    return grid.blocks(problem.input_shape, ["g", "b", y, x, "k"], order)


def _run_vertex(b: Builder, problem: Problem, grid: Grid, local: list[Value], out: Value) -> None:
    sizes = grid.params(
        *(grid.span(axis)[1] for axis in "gbkn"),
        *problem.y.params(*grid.span("y")),
        *problem.x.params(*grid.span("x")),
    )
    g, batch, y, x, k, n = map(grid.length, AXES)
    cycles = problem.vertex_cycles(b.target, g, batch * y * x, k, n)
    vertex = sliding.convolve if problem.kind == "convolve" else sliding.per_channel(problem.kind)
    b.compute(vertex, [local[INPUT], local[-1]], [out], cycles, sizes)
