"""Plan ops into fragments, each distinct case once."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from tilesim.base.errors import Error
from tilesim.base.members import Share
from tilesim.base.options import Options
from tilesim.graph.tensor import Node, Tensor
from tilesim.hardware.member_target import member_target
from tilesim.hardware.target import Target
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.fragment import Fragment
from tilesim.lowering.memo import Memo, SharedMemo
from tilesim.lowering.op import Op, Role, ViewOp
from tilesim.lowering.site import Site
from tilesim.program.variables import Value

# A variable is known by who makes it: (node, its number there), or (input or constant, 0).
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
    def __init__(
        self,
        target: Target,
        inplace: bool,
        options: Options | None = None,
        shared: SharedMemo | None = None,
    ) -> None:
        self.whole_target, self.inplace, self.options = target, inplace, options or Options()
        self.target = member_target(target, self.options)  # what one member has
        self._chip = replace(self.target, chips=1)  # what an op has
        self.memory_proportion = self.options.memory_proportion  # a search may plan with less
        self.uses_constants = True  # whether ops may plan for the values of constant indices
        # How another program has shared out the tensors that this one has too. None is whole.
        self.given_shares: Mapping[str, Share | None] = {}
        setting = self._chip, self.options.precision, self.options.io_tiles
        self._memo = Memo() if shared is None else shared.at(setting)
        self._shares_memo = shared is not None
        self._sites: dict[Node, Site] = {}
        self._distinct_sites: dict[Hashable, Site] = {}
        self._roles: dict[Node, list[Role]] = {}

    def with_proportion(self, proportion: float) -> Planner:
        """Another planner, which shares this one's remembered work."""
        other = copy.copy(self)
        other.memory_proportion, other._sites = proportion, {}
        return other

    def without_constants(self) -> Planner:
        """Another planner, for which all indices are known only in a run, as for PopART."""
        other = self.with_proportion(self.memory_proportion)
        other.uses_constants = False
        return other

    def forget(self) -> None:
        if self._shares_memo:
            self._memo.trim()
        else:
            self._memo.clear()

    def forget_unused(self) -> None:
        """A search calls this as it goes, or it would hold all that it ever tried."""
        self._memo.trim()

    def site(self, node: Node, option: Hashable = None) -> Site:
        if node not in self._sites:
            site = self._plain_site(node)
            self._sites[node] = _with_pinned_split(node, site) if is_split_pinned(node) else site
        if option is None or is_split_pinned(node):
            return self._sites[node]
        return self._sites[node].changed(option=option)

    def _plain_site(self, node: Node) -> Site:
        """Equal layers have one between them."""
        inputs = tuple([tensor.spec for tensor in node.inputs])
        outputs = tuple([tensor.spec for tensor in node.outputs])
        partials = node.context.options.partials or self.options.partials
        proportion = node.context.options.memory_proportion or self.memory_proportion
        constants = node.op.constants(node) if self.uses_constants else None
        key = inputs, outputs, partials, proportion, constants
        if (site := self._distinct_sites.get(key)) is None:
            site = self._distinct_sites[key] = Site(
                inputs,
                outputs,
                self._chip,
                None,
                self._memo,
                precision=self.options.precision,
                partials=partials,
                memory_proportion=proportion,
                constants=constants,
                io_tiles=self.options.io_tiles,
            )
        return site

    def site_for(self) -> Site:
        """A site with no op, for its memo and its linear mapping."""
        return Site((), (), self._chip, None, self._memo)

    def roles(self, node: Node) -> list[Role]:
        if node not in self._roles:
            is_idle = not isinstance(node.op, ViewOp) and _has_empty(node)
            self._roles[node] = self._memo.call(_roles, node.op, self.site(node), is_idle)
        return self._roles[node]

    def wish(
        self, node: Node, index: int, known: Mapping[int, Layout], option: Hashable = None
    ) -> Layout | None:
        if _has_empty(node):
            return None
        try:
            return self._memo.call(_wish, node.op, self.site(node, option), index, *_split(known))
        except _BadWish as cause:
            raise Error(
                f"the wish of {node.label} for {node.inputs[index].name!r}{cause}"
            ) from None

    def unwound(self, node: Node, index: int, layout: Layout) -> Layout:
        """Equal layers hold one table between them, which may have very many rows."""
        return self._memo.call(_unwound, node.op, index, self.site(node), layout)

    def lower(
        self, node: Node, site: Site, inputs: Sequence[Placed], free: Sequence[Layout] = ()
    ) -> Lowered:
        """`free` has the layouts of the outputs, where the op leaves them to the strategy."""
        slot_of: dict[Home, int] = {}
        slots = tuple(
            tuple(slot_of.setdefault(home, len(slot_of)) for home in each.homes) for each in inputs
        )
        layouts = tuple(each.layout for each in inputs)
        try:
            fragment = site.once(
                _fragment, node.op, site, self.inplace, layouts, slots, tuple(free)
            )
        except Error as cause:
            raise Error(f"{node.label}: {cause}") from None
        own = ((node, slot) for slot in range(len(fragment.variables)))
        return Lowered(fragment, (*slot_of, *own))


def is_split_pinned(node: Node) -> bool:
    return node.outputs[0].name in node.outputs[0].graph.pinned_splits


def _with_pinned_split(node: Node, site: Site) -> Site:
    result = node.outputs[0]
    if (way := result.graph.pinned_splits[result.name]) is None:
        return site
    try:
        option = node.op.saved_option(way, site, list(map(site.linear, site.inputs)))
    except (Error, AttributeError, KeyError, TypeError) as cause:
        raise Error(
            f"the pinned split of {node.label}: {cause}."
            " Pin one that plan.splits gives for this target and these options"
        ) from None
    return site.changed(option=option)


class _BadWish(Error):
    pass


def _roles(op: Op, site: Site, is_idle: bool) -> list[Role]:
    roles = [op.role(index, site) for index in range(len(site.inputs))]
    return [Role(reads=role.reads) for role in roles] if is_idle else roles


def _split(known: Mapping[int, Layout]) -> tuple[tuple[int, ...], tuple[Layout, ...]]:
    return tuple(known), tuple(known.values())


def _wish(
    op: Op, site: Site, index: int, waited: tuple[int, ...], layouts: tuple[Layout, ...]
) -> Layout | None:
    layout = op.wish(index, site, dict(zip(waited, layouts)))
    if layout is None or op.is_built_in:
        return layout
    try:
        return checked_layout(layout, site.inputs[index].shape, "", site.target.tiles)
    except Error as cause:
        raise _BadWish(str(cause)) from None


def _unwound(op: Op, index: int, site: Site, layout: Layout) -> Layout:
    return op.unwind(index, layout, site)


def _fragment(
    op: Op,
    site: Site,
    inplace: bool,
    layouts: tuple[Layout, ...],
    slots: tuple[tuple[int, ...], ...],
    free: tuple[Layout, ...],
) -> Fragment:
    inputs = [
        Value(layout, spec.dtype, own, index)
        for index, (layout, spec, own) in enumerate(zip(layouts, site.inputs, slots))
    ]
    b = Builder(site, inputs, free, inplace)
    specs = b.site.outputs
    if not any(spec.size for spec in specs):
        return b.finish([b.allocate(b.site.linear(spec), spec.dtype) for spec in specs])
    result = op.lower(b, *inputs)
    outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    found = [(out.shape, out.dtype) if isinstance(out, Value) else out for out in outputs]
    if found != list(specs):
        raise Error(f"`lower` gave {found}, but `infer` promised {[tuple(s) for s in specs]}")
    if not op.is_built_in:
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
