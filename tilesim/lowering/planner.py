"""Plan ops into fragments, each distinct case once."""

from __future__ import annotations

import traceback
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilesim.errors import Error
from tilesim.graph.graph import Node, Spec, Tensor
from tilesim.hardware.target import Target
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.lowering.builder import Builder, Fragment
from tilesim.lowering.op import Op, Role, ViewOp
from tilesim.lowering.site import Site
from tilesim.program.program import Value

# A variable is known by who makes it: (node, slot), or (tensor, slot) for what no op makes.
Home = tuple[Node | Tensor, int]


class Placed(NamedTuple):
    """A tensor's layout, and the variable behind each of the layout's buffers."""

    layout: Layout
    homes: tuple[Home, ...]


class Lowered(NamedTuple):
    fragment: Fragment
    homes: tuple[Home, ...]  # the variable at each slot

    def output(self, index: int = 0) -> Placed:
        value = self.fragment.outputs[index]
        return Placed(value.layout, tuple(self.homes[slot] for slot in value.slots))


class Planner:
    def __init__(self, target: Target, inplace: bool) -> None:
        self.target, self.inplace = target, inplace
        self._memory: dict[Hashable, Any] = {}
        self._roles: dict[Node, list[Role]] = {}

    def forget(self, keep: Iterable[Fragment] = (), beyond: int = 0) -> None:
        """Free the remembered work, if there are more than `beyond` pieces of it."""
        if len(self._memory) > beyond:
            kept = {id(fragment) for fragment in keep}
            for key in [key for key, value in self._memory.items() if id(value) not in kept]:
                del self._memory[key]

    def site(self, node: Node, option: Hashable = None) -> Site:
        inputs, outputs = (tuple(t.spec for t in side) for side in (node.inputs, node.outputs))
        return self.site_for(inputs, outputs, option)

    def site_for(
        self, inputs: tuple[Spec, ...] = (), outputs: tuple[Spec, ...] = (), option: Hashable = None
    ) -> Site:
        return Site(inputs, outputs, self.target, option, self._memory)

    def roles(self, node: Node) -> list[Role]:
        if node not in self._roles:
            site = self.site(node)
            roles = [node.op.role(index, site) for index in range(len(node.inputs))]
            if not isinstance(node.op, ViewOp) and _has_empty(node):
                roles = [Role(reads=role.reads) for role in roles]
            self._roles[node] = roles
        return self._roles[node]

    def wish(
        self, node: Node, index: int, known: Mapping[int, Layout], option: Hashable = None
    ) -> Layout | None:
        def ask() -> Layout | None:
            layout = node.op.wish(index, site, known)
            if layout is None or _is_built_in(node.op):
                return layout
            what = f"the wish of {node.label} for {node.inputs[index].name!r}"
            return checked_layout(layout, site.inputs[index].shape, what, self.target.tiles)

        if _has_empty(node):
            return None
        site = self.site(node, option)
        waited = tuple(layout.key for layout in known.values())
        return site.memo(("wish", node.op, site.inputs, option, index, waited), ask)

    def lower(
        self,
        owner: Node | Tensor,
        op: Op,
        site: Site,
        inputs: Sequence[Placed],
        output_layouts: Sequence[Layout] = (),
    ) -> Lowered:
        slot_of: dict[Home, int] = {}
        slots = [tuple(slot_of.setdefault(h, len(slot_of)) for h in each.homes) for each in inputs]
        layouts = [*(each.layout for each in inputs), *output_layouts]
        key = (
            op,
            site.inputs,
            site.option,
            site.preloaded,
            tuple(slots),
            tuple(layout.key for layout in layouts),
        )

        def build() -> Fragment:
            values = [
                Value(each.layout, spec.dtype, own, index)
                for index, (each, spec, own) in enumerate(zip(inputs, site.inputs, slots))
            ]
            return _build(op, Builder(site, values, output_layouts, self.inplace), values)

        try:
            fragment = site.memo(key, build)
        except Error as cause:
            what = owner.label if isinstance(owner, Node) else f"remap of {owner.name!r}"
            raise Error(f"{what}: {cause}") from None
        own = ((owner, slot) for slot in range(len(fragment.variables)))
        return Lowered(fragment, (*slot_of, *own))


def _build(op: Op, b: Builder, inputs: Sequence[Value]) -> Fragment:
    specs = b.site.outputs
    if not any(spec.size for spec in specs):
        return b.finish([b.allocate(b.site.linear(spec), spec.dtype) for spec in specs])
    result = op.lower(b, *inputs)
    outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    found = [(out.shape, out.dtype) if isinstance(out, Value) else out for out in outputs]
    if found != list(specs):
        raise Error(f"`lower` gave {found}, but `infer` promised {[tuple(s) for s in specs]}")
    if not _is_built_in(op):
        for out in outputs:
            checked_layout(out.layout, out.shape, "the output of `lower`")
    return b.finish(outputs)


@contextmanager
def blaming_own_ops() -> Iterator[None]:
    """Turn an exception in any method of a user's op into an `Error` that names the line."""
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        for frame, line in traceback.walk_tb(cause.__traceback__):
            first = frame.f_locals.get(next(iter(frame.f_code.co_varnames), ""))
            if isinstance(first, Op) and not frame.f_globals["__name__"].startswith("tilesim."):
                where = f"{frame.f_code.co_filename}, line {line}"
                raise Error(
                    f"op {first.name} ({where}): {type(cause).__name__}: {cause}"
                ) from cause
        raise


def _has_empty(node: Node) -> bool:
    return not all(tensor.size for tensor in (*node.inputs, *node.outputs))


def _is_built_in(op: Op) -> bool:
    """Tests check these ops' layouts, so compiling need not pay for that."""
    return type(op).__module__.startswith("tilesim.")
