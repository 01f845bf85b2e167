"""The ops that `scan` puts around its body. Users never see them in a graph of their own."""

from __future__ import annotations

from dataclasses import dataclass

from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout, linear
from tilesim.layouts.mappers import GRAIN_BYTES, LEAST_BYTES
from tilesim.layouts.stacks import repeated
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role
from tilesim.lowering.site import Site
from tilesim.ops.loops.bands import Bands
from tilesim.program.variables import Value

# An entry keeps its layout unless that makes the stack this many times as lopsided as it need be.
MOST_IMBALANCE = 2


def _entry_layout(entry: Layout, count: int, itemsize: int) -> Layout:
    """How each of `count` entries should lie, given how one does."""
    grain, least = GRAIN_BYTES // itemsize, LEAST_BYTES // itemsize
    even = linear(entry.shape, entry.tiles, grain, least)
    limit = max(MOST_IMBALANCE * even.tile_elements.max(), entry.elements // count)
    return even if entry.is_broadcast or entry.tile_elements.max() > limit else entry.packed()


def _bands(site: Site, stack: Spec) -> Bands | None:
    return site.once(Bands.of, stack, site.target)


def _first_entry(stack: Layout) -> Layout:
    return stack.slice([slice(1)]).reshape(stack.shape[1:])


@dataclass(frozen=True)
class Carry(Op):
    """Before the loop: the variable that holds a value from one iteration to the next."""

    free_outputs = True

    def infer(self, initial: Tensor) -> Spec:
        return initial.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, initial: Value) -> Value:
        made = b.copy(initial, b.output_layouts[0])
        return Value(made.layout, made.dtype, made.slots)


@dataclass(frozen=True)
class Stack(Op):
    """Before the loop: a sequence, copied unless all its entries already lie alike."""

    def infer(self, sequence: Tensor) -> Spec:
        return sequence.spec

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=True)

    def lower(self, b: Builder, sequence: Value) -> Value:
        if bands := _bands(b.site, b.site.inputs[0]):
            return b.fetch(sequence, bands.layout)
        count = sequence.shape[0]
        entry = _entry_layout(_first_entry(sequence.layout), count, sequence.dtype.itemsize)
        return b.fetch(sequence, repeated(entry, count))


@dataclass(frozen=True)
class TakeEntry(Op):
    def infer(self, stack: Tensor, position: Tensor) -> Spec:
        return Spec(stack.shape[1:], stack.dtype)

    def role(self, index: int, site: Site) -> Role:
        return Role(unwinds=index == 0)

    def unwind(self, index: int, layout: Layout, site: Site) -> Layout:
        bands = _bands(site, site.inputs[0])
        return bands.layout if bands else repeated(layout, site.inputs[0].shape[0])

    def lower(self, b: Builder, stack: Value, position: Value) -> Value:
        if bands := _bands(b.site, b.site.inputs[0]):
            return bands.take(b, stack, position)
        entry = b.allocate(_first_entry(stack.layout), stack.dtype, follows=stack)
        stack = b.fetch(stack, repeated(entry.layout, stack.shape[0]))
        b.take_entry(stack, b.everywhere(position, entry), entry)
        return entry


@dataclass(frozen=True)
class PutEntry(Op):
    """Each iteration writes one entry of its output, which is whole once the loop has ended."""

    count: int

    def infer(self, entry: Tensor, position: Tensor) -> Spec:
        return Spec((self.count, *entry.shape), entry.dtype)

    def lower(self, b: Builder, entry: Value, position: Value) -> Value:
        if bands := _bands(b.site, b.site.outputs[0]):
            return bands.put(b, entry, position)
        layout = _entry_layout(entry.layout, self.count, entry.dtype.itemsize)
        stack = b.allocate(repeated(layout, self.count), entry.dtype)
        b.put_entry(b.fetch(entry, layout), b.everywhere(position, stack), stack)
        return stack


@dataclass(frozen=True)
class WithEntry(Op):
    """A clone of a stack, with one entry written over. Where it can be the stack, it is."""

    def infer(self, stack: Tensor, entry: Tensor, position: Tensor) -> Spec:
        return stack.spec

    def lower(self, b: Builder, stack: Value, entry: Value, position: Value) -> Value:
        count = stack.shape[0]
        layout = _entry_layout(_first_entry(stack.layout), count, entry.dtype.itemsize)
        entry = b.fetch(entry, layout)
        position = b.everywhere(position, entry)
        b.end_exchange()
        out = b.copy(stack, repeated(layout, count))
        b.end_exchange()
        if stack.layout.key == out.layout.key:
            b.may_overwrite([stack])
        b.put_entry(entry, position, out)
        return out


@dataclass(frozen=True)
class EndIteration(Op):
    """A loop's last node, through which all its results leave.

    It takes the `carried` variables, then their next values, then the stacks. It gives the
    variables and the stacks.
    """

    carried: int

    def infer(self, *inputs: Tensor) -> list[Spec]:
        return [each.spec for each in (*inputs[: self.carried], *inputs[2 * self.carried :])]

    def lower(self, b: Builder, *inputs: Value) -> list[Value]:
        variables, values = inputs[: self.carried], inputs[self.carried : 2 * self.carried]
        overwritten = {variable.slots[0] for variable in variables}
        # A next value may be a view of a variable, as in a swap, and must be saved first.
        saved = [
            value if overwritten.isdisjoint(value.slots) else b.copy(value, variable.layout, "next")
            for variable, value in zip(variables, values)
        ]
        for variable, value in zip(variables, saved):
            b.overwrite(variable, value)
        return [*variables, *inputs[2 * self.carried :]]
