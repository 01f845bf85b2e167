"""Make a graph into what one of several tensor-parallel members runs.

Afterwards each tensor is the member's own share of the one that has its name, and collectives lie
wherever a tensor is made in one form and wanted in another.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilesim.base.members import Ring, Share, shared_out
from tilesim.graph.blocks import Block, Entry, Loop, nodes_of
from tilesim.graph.context import Context, Placing, Written
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.hardware.target import Target
from tilesim.ops.collectives import AllGather, AllReduce, ReduceScatter, rank_in
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.elementwise.functions import cast
from tilesim.ops.loops.entries import Carry, Stack, TakeEntry
from tilesim.ops.loops.updates import after_means
from tilesim.ops.reductions.reduce import Reduce
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slices import along, pad
from tilesim.passes.prune import prune
from tilesim.passes.rewriter import Rewriter, Rewritten
from tilesim.passes.sharing.join_tied_heads import join_tied_heads
from tilesim.passes.sharing.on_shares import on_shares
from tilesim.passes.sharing.regions import Forms, choose_forms
from tilesim.passes.sharing.ways import Form, Partial


def share_ops(
    graph: Graph, members: int, target: Target, given: Mapping[str, Share | None]
) -> Rewritten:
    def shared(pruned: Graph) -> Rewritten:
        return _Sharer(choose_forms(pruned, members, target, given), Ring(members)).rewritten()

    return join_tied_heads(graph).then(prune).then(shared)


class _Taker(NamedTuple):
    label: str
    context: Context = Context()
    is_in_update: bool = False  # which cannot take what a micro-batch has made


class _Sharer:
    def __init__(self, forms: Forms, ring: Ring) -> None:
        self._forms, self._ring, self._old = forms, ring, forms.graph
        self._rewriter = Rewriter(self._old)
        self._graph, self._spread = self._rewriter.graph, self._rewriter.graph.spread
        self._converted: dict[Hashable, Tensor] = {}
        self._after_means = after_means(self._old)
        self._rank = rank_in(self._graph, ring)

    def rewritten(self) -> Rewritten:
        old, forms, rewriter = self._old, self._forms, self._rewriter
        for tensor in old.tensors:
            if tensor.producer is None:
                self._add_source(tensor)
            if (form := forms.made(tensor)) is not None:
                self._spread.notes[tensor.name] = [_form_text(tensor, form)]
        self._add_body(old.root.body)
        for name, tensor in old.outputs.items():
            if isinstance(form := forms.made(tensor), Share):
                self._spread.outputs[name] = form
            else:
                rewriter.show(name, {tensor: self._as(tensor, None, _Taker(f"output {name!r}"))})
        for state, value in old.updates.items():
            new = self._as(value, forms.made(state), _Taker(f"state {state.name!r}"))
            self._graph.update(rewriter.tensors[state], new)
        return rewriter.finish()

    def _add_source(self, tensor: Tensor) -> None:
        old, graph, share = self._old, self._graph, self._forms.made(tensor)
        if not isinstance(share, Share):
            self._rewriter.keep(tensor)
            return
        name, spec = tensor.name, Spec(share.shape(tensor.shape), tensor.dtype)
        if tensor in old.constants:
            made = graph.hold(name, spec, shared_out(old.constants.held[tensor], share))
        elif tensor in old.states:
            made = graph.hold_state(name, spec, shared_out(old.states[tensor], share))
        else:
            made = graph.input(name, *spec)
        self._spread.sources[name] = share, tensor.shape
        self._rewriter.tensors[tensor] = made

    def _add_body(self, entries: Iterable[Entry]) -> None:
        """What a block takes from outside is converted outside."""
        for entry in entries:
            if isinstance(entry, Block):
                for node in nodes_of(entry):
                    self._inputs(node, before_loop=isinstance(entry, Loop))
                with self._graph.inside(replace(entry)):
                    self._add_body(entry.body)
            elif isinstance(entry, Node):
                self._add_node(entry)

    def _add_node(self, node: Node) -> None:
        inputs, division = self._inputs(node), self._forms.divided.get(node)
        if division is None:
            self._rewriter.keep(node, local=dict(zip(node.inputs, inputs)))
            return
        context = replace(node.context, prefix=f"{node.outputs[0].name}/", part_of=node.written)
        first = len(self._graph.nodes)
        with self._graph.within(context):
            self._rewriter.replace(node, on_shares(node, division, inputs))
        if len(made := self._graph.nodes[first:]) == 1:
            made[0].context = node.context

    def _inputs(self, node: Node, before_loop: bool = False) -> list[Tensor]:
        """Those that have been made by now, each in the form that the node takes."""
        division = self._forms.divided.get(node)
        forms = division.inputs if division else [None] * len(node.inputs)
        is_in_update = not self._after_means.isdisjoint(node.inputs)
        return [
            self._as(tensor, form, _Taker(node.written.label, node.context, is_in_update))
            for tensor, form in zip(node.inputs, forms)
            if tensor in self._rewriter.tensors and not (before_loop and _is_carried(tensor))
        ]

    def _as(self, tensor: Tensor, form: Form, taker: _Taker) -> Tensor:
        """A conversion runs on the chip that makes the tensor, if one does."""
        made, near = self._forms.made(tensor), taker.context
        if form == made:
            return self._rewriter.tensors[tensor]
        if tensor.producer is not None and tensor.producer.context.placing != Placing():
            near = tensor.producer.context
        place = None if near.placing.chip is None else near.placing
        key = tensor, form, place, taker.is_in_update and tensor not in self._after_means
        if key in self._converted:
            return self._converted[key]
        is_scattered = _is_float_sum(tensor, made) and self._forms.wanted(tensor) == {form}
        if form is None or made is None or is_scattered:
            source = self._rewriter.tensors[tensor]
        else:
            made, source = None, self._as(tensor, None, taker)
        kind = _conversion(tensor, made, form)
        written = Written(kind, tensor.name)
        context = Context(f"{tensor.name}/", near.scope, written, placing=near.placing)
        with self._graph.within(context):
            self._converted[key] = self._convert(source, tensor, made, form)
        if made is not None:
            wish = "it whole" if form is None else "only its own share"
            notes = self._spread.notes.setdefault(tensor.name, [])
            notes.append(f"Its {kind} is there because {taker.label} needs {wish}.")
            self._spread.meetings.append(tensor.name)
        return self._converted[key]

    def _convert(self, x: Tensor, whole: Tensor, made: Form, form: Form) -> Tensor:
        ring, rank = self._ring, self._rank
        if isinstance(form, Partial):
            return where(equal(rank, 0), x, 0)
        if isinstance(form, Share) and made is None:
            return TakeEntry()(Stack()(_by_member(x, form)), rank)
        if isinstance(form, Share):
            return ReduceScatter(ring)(_by_member(x, form), rank)
        if _is_float_sum(whole, made):
            return AllReduce(ring)(x, rank)
        gathered = AllGather(ring)(x, rank)
        if isinstance(made, Share):
            return _joined(gathered, made, whole)
        assert made is not None
        return cast(Reduce(made.kind, (0,), keepdims=False)(gathered), x.dtype)


def _is_carried(tensor: Tensor) -> bool:
    """It is made before its loop, but changes at each iteration."""
    return tensor.producer is not None and isinstance(tensor.producer.op, Carry)


def _is_float_sum(tensor: Tensor, form: Form) -> bool:
    return form == Partial() and tensor.dtype.kind == "f"


def _conversion(tensor: Tensor, made: Form, form: Form) -> str:
    if made is None:
        return "own_share"
    if form is not None:
        return "reduce_scatter"
    return "all_reduce" if _is_float_sum(tensor, made) else "all_gather"


def _by_member(x: Tensor, share: Share) -> Tensor:
    """A view with each member's share along a new first axis."""
    widths = [(0, share.padding(x.shape) if axis == share.axis else 0) for axis in range(x.ndim)]
    dealt = reshape(pad(x, widths), share.with_axes(x.shape, -1, share.members, share.block))
    order = sorted(range(dealt.ndim), key=lambda axis: axis != share.axis + 1)
    return reshape(transpose(dealt, order), (share.members, *share.shape(x.shape)))


def _joined(shares: Tensor, share: Share, whole: Tensor) -> Tensor:
    """The inverse of `_by_member`."""
    dealt = reshape(shares, (share.members, *share.with_axes(whole.shape, -1, share.block)))
    order = [*range(1, share.axis + 2), 0, *range(share.axis + 2, dealt.ndim)]
    padded = reshape(transpose(dealt, order), share.with_axes(whole.shape, -1))
    part: Tensor = padded[along(share.axis, slice(whole.shape[share.axis]))]
    return part


def _form_text(tensor: Tensor, form: Share | Partial) -> str:
    if isinstance(form, Partial):
        return f"Each chip has a partial {form.kind} of it."
    text = f"It is split along axis {form.axis} of {tensor.shape}, {form.block:,} to a chip"
    if (rounds := form.rounds(tensor.shape)) > 1:
        return f"{text} in each of {rounds} parts."
    padding = form.padding(tensor.shape)
    return f"{text}, with {padding:,} of padding." if padding else f"{text}."
