"""Graph: what a user builds, with no layout chosen yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tilesim.base import dtypes, limits
from tilesim.base.constants import Constants, Values, distinct
from tilesim.base.errors import Error, unknown
from tilesim.base.options import checked_choice, checked_proportion
from tilesim.graph.blocks import Block
from tilesim.graph.context import Context, Placing
from tilesim.graph.split import Split, subject_of
from tilesim.graph.spread import Spread
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.layouts import Layout
from tilesim.layouts.mappers import checked_layout

if TYPE_CHECKING:
    from tilesim.lowering.op import Op


AnyBlock = TypeVar("AnyBlock", bound=Block)


class Training(NamedTuple):
    """What makes a graph a step of training. Tensors are given by name."""

    weights: tuple[str, ...]
    seed: str  # the constant 1 that the backward pass starts from
    recomputes: bool = False
    master_weights: bool = True
    loss_scale: str | None = None  # the state that a pass has put in the seed's place


class Together(NamedTuple):
    """Graphs by name that are compiled together, and how often each runs if more than once."""

    graphs: Mapping[str, Graph]
    runs: Mapping[str, int] = {}


class Graph:
    """Inputs, constants, the ops on them in the order of the schedule, and named outputs."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []  # those of all bodies, in their order
        self.root = self.block = Block()  # the outermost body, and the one that is being made
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.constants: Constants[Tensor] = Constants()
        self.states: dict[Tensor, Values] = {}  # with their first values
        self.updates: dict[Tensor, Tensor] = {}  # each state's value after a run
        self.per_micro_batch: set[str] = set()  # names of states
        self.cuts_tied_heads = False  # for models whose code is not their user's to change
        self.together: Together | None = None  # with this graph among them
        self.literals: set[str] = set()  # names of constants that are no weights of the model
        # Each key of a module's `state_dict`: the name of its tensor, and its first values.
        self.state_dict: dict[str, tuple[str, Values]] = {}
        self.pinned: dict[Tensor, Layout] = {}
        # By the name of an op's result, or of that of a part which the op will be expanded into.
        self.pinned_splits: dict[str, Any] = {}
        self.training: Training | None = None
        # These three are set by passes.
        self.spread = Spread()
        self.kept_float: set[str] = set()  # inputs, constants and states that stay float32
        self.masters: dict[str, str] = {}  # the float32 state behind each weight's copy in half
        self.bounds: dict[str, tuple[float, float]] = {}
        self.input_notes: dict[str, str] = {}  # for the refusal of an input of another shape
        self.context = Context()
        self._names: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._reserved: set[str] = set()

    def __str__(self) -> str:
        from tilesim.graph.printer import graph_text  # which imports this module

        return graph_text(self)

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        layout: Layout | None = None,
        *,
        sample: tuple[float, float] | None = None,
    ) -> Tensor:
        """A tensor streamed in at each run. Made-up data for it lies in `sample`: [low, high)."""
        what = f"input {name!r}"
        spec = Spec(
            limits.checked_shape(shape, f"{what}: the shape"), dtypes.checked_dtype(dtype, what)
        )
        if sample is not None:
            ends = dtypes.as_numbers(sample, f"{what}: sample")
            if ends.shape != (2,) or not ends[0] < ends[1]:
                raise Error(f"{what}: sample must be (low, high) with low < high, found {sample!r}")
        self.inputs[name] = self._declare(name, spec, layout, what)
        if sample is not None:
            self.bounds[name] = sample
        return self.inputs[name]

    def first_values(self, tensor: Tensor) -> Values:
        """Of a constant or a state."""
        return self.states[tensor] if tensor in self.states else self.constants.held[tensor]

    def constant(self, name: str, array: Any, layout: Layout | None = None) -> Tensor:
        """A tensor that stays on the tiles. Its values are copied; plain floats become float32."""
        what = f"constant {name!r}"
        values = dtypes.as_numbers(array, what)
        if values.dtype == np.float64 and not isinstance(array, np.ndarray):
            values = dtypes.converted(values, dtypes.FLOAT, what)
        dtype = dtypes.checked_dtype(values.dtype, what)
        shape = limits.checked_shape(values.shape, f"{what}: the shape")
        tensor = self._declare(name, Spec(shape, dtype), layout, what)
        # A broadcast array stays one, so a huge weight of one value can be profiled.
        copied = np.array(distinct(values), dtype, order="C")
        self.constants.held[tensor] = np.broadcast_to(copied, shape)
        if not shape:
            self.literals.add(name)
        return tensor

    def is_parameter(self, tensor: Tensor) -> bool:
        """Whether it is a constant that training would change, if the loss varied with it."""
        is_float = tensor.dtype.kind == "f"
        return is_float and tensor in self.constants and tensor.name not in self.literals

    @property
    def recomputes(self) -> bool:
        return self.training is not None and self.training.recomputes

    def state(
        self, name: str, array: Any, layout: Layout | None = None, *, per_micro_batch: bool = False
    ) -> Tensor:
        """A tensor that stays on the tiles from run to run. It starts as `array`."""
        tensor = self.constant(name, array, layout)
        self.states[tensor] = self.constants.held.pop(tensor)
        if per_micro_batch:
            self.per_micro_batch.add(name)
        return tensor

    def carry(
        self, input: Tensor | str, output: Tensor | str, *, per_micro_batch: bool = True
    ) -> Tensor:
        """Make an input a state that starts as zeros, and whose next value was an output.

        An output that is longer along one axis, as a growing cache is, loses its first entries.
        """
        state = self._named(input, self.inputs, "input")
        new = self._named(output, self.outputs, "output")
        if self.inputs.get(state.name) is not state:
            raise Error(f"carry: {state.name!r} is no input")
        growth = [size - own for size, own in zip(new.shape, state.shape) if size != own]
        is_alike = (new.dtype, new.ndim) == (state.dtype, state.ndim)
        if not is_alike or len(growth) > 1 or sum(growth) < 0:
            raise Error(
                f"carry: input {state.name!r} is {state.dtype} of shape {state.shape}, but its next"
                f" value is {new.dtype} of shape {new.shape}; it may only be longer, on one axis"
            )
        shown = [name for name, x in self.outputs.items() if x is new]
        for name in [output] if isinstance(output, str) else shown:
            del self.outputs[name]
        del self.inputs[state.name]
        self.states[state] = np.broadcast_to(np.zeros((), state.dtype), state.shape)
        if per_micro_batch:
            self.per_micro_batch.add(state.name)
        self.update(state, new[tuple(slice(a - b, a) for a, b in zip(new.shape, state.shape))])
        return state

    def _named(self, given: Tensor | str, among: Mapping[str, Tensor], kind: str) -> Tensor:
        if not isinstance(given, str):
            self.require_own(given, "carry")
            return given
        if given not in among:
            raise unknown(kind, given, among)
        return among[given]

    def hold_state(self, name: str, spec: Spec, values: Values) -> Tensor:
        """As `hold`, for a state."""
        tensor = self.hold(name, spec, values)
        self.states[tensor] = self.constants.held.pop(tensor)
        return tensor

    def update(self, state: Tensor, new: Tensor) -> None:
        """`state` becomes `new` when a run ends. All reads in that run see the old value."""
        self.require_own(state, "update")
        self.require_own(new, f"update of {state.name!r}")
        if state not in self.states:
            raise Error(f"update: {state.name!r} is no state; make one with g.state")
        if state in self.updates:
            raise Error(f"update: state {state.name!r} already has an update")
        if new.spec != state.spec:
            raise Error(
                f"update: state {state.name!r} is {state.dtype} of shape {state.shape}, but"
                f" {new.name!r} is {new.dtype} of shape {new.shape}; they must be alike"
            )
        self.updates[state] = new

    def hold(self, name: str, spec: Spec, values: Values) -> Tensor:
        """A constant whose values are neither copied nor looked at, and may be deferred."""
        what = f"constant {name!r}"
        shape = limits.checked_shape(spec.shape, f"{what}: the shape")
        tensor = self._add(name, Spec(shape, dtypes.checked_dtype(spec.dtype, what)))
        self.constants.held[tensor] = values
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        _check_name(name)
        self.require_own(tensor, f"output {name!r}")
        if name in self.outputs:
            raise Error(f"the graph already has an output named {name!r}")
        self.outputs[name] = tensor

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Ops made inside are named `name/...`, which is how profiles show them."""
        outer = self.context
        path = f"{outer.scope}/{name}" if outer.scope else f"{name}"
        return self.within(replace(outer, prefix=f"{outer.prefix}{name}/", scope=path))

    def options(
        self,
        *,
        partials: str | None = None,
        memory_proportion: float | None = None,
        chip: int | None = None,
        precision: str | None = None,
    ) -> AbstractContextManager[None]:
        """For the ops made inside. They win over the options of `compile`."""
        context = self.context
        if partials is not None:
            context = context.with_options(partials=checked_choice("partials", partials))
        if memory_proportion is not None:
            context = context.with_options(memory_proportion=checked_proportion(memory_proportion))
        if chip is not None:
            context = context.with_placing(
                chip=limits.integer(chip, "chip", 0, limits.MAX_CHIPS - 1)
            )
        if precision is not None:
            is_kept = checked_choice("precision", precision) == "model"
            context = context.with_options(keeps_float=is_kept)
        return self.within(context)

    def serving(self, tensor: Tensor) -> AbstractContextManager[None]:
        """Ops made inside belong to the backward pass, on the chip of this forward tensor."""
        return self.within(replace(self.context, placing=Placing(None, True, tensor.name)))

    def folding(self) -> AbstractContextManager[None]:
        """Ops made inside are worked out on the host, if all that they take is constant."""
        return self.within(self.context.with_options(folds=True))

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        outer, self.context = self.context, context
        try:
            yield
        finally:
            self.context = outer

    @contextmanager
    def inside(self, block: AnyBlock) -> Iterator[AnyBlock]:
        """Nodes made inside are the body of this new block, or join that of the last one."""
        outer, self.block = self.block, block
        if block not in outer.body[-1:]:
            outer.add(block)
        try:
            yield block
        finally:
            self.block = outer

    def pin(self, tensor: Tensor | str, layout: Layout) -> None:
        """Fix a tensor's layout. One that an op decides is followed by a remap."""
        tensor = self._found(tensor, "pin")
        self.pinned[tensor] = checked_layout(layout, tensor.shape, f"pin of {tensor.name!r}")

    def pin_split(self, tensor: Tensor | str, split: Split) -> None:
        """Fix how the op that makes a tensor splits its work, to one of `plan.splits(tensor)`."""
        tensor = self._found(tensor, "pin_split")
        allowed = f"give one of plan.splits({tensor.name!r})"
        if not isinstance(split, Split):
            raise Error(f"pin_split: expected a Split, found {type(split).__name__}; {allowed}")
        if split.subject != (subject := subject_of(tensor)):
            raise Error(
                f"pin_split: the split is for {split.subject}, but {tensor.name!r} is made by"
                f" {subject}; {allowed}"
            )
        self.pinned_splits[tensor.name + split.part] = split.way

    def _found(self, tensor: Tensor | str, what: str) -> Tensor:
        if isinstance(tensor, str):
            named = {**self.outputs, **{each.name: each for each in self.tensors}}
            if tensor not in named:
                raise unknown("tensor", tensor, named)
            tensor = named[tensor]
        self.require_own(tensor, what)
        return tensor

    def rename(self, tensor: Tensor, name: str) -> Tensor:
        """Give an op's result a name of your own."""
        self.require_own(tensor, "rename")
        if tensor.producer is None:
            raise Error(f"rename: {tensor.name!r} is an input or a constant, and keeps its name")
        _check_name(name)
        if name != tensor.name:
            self._claim(name)
            self._names.discard(tensor.name)
            for old in [each for each in self.pinned_splits if each not in self._names]:
                if f"{old}/".startswith(f"{tensor.name}/"):
                    new = name + old.removeprefix(tensor.name)
                    self.pinned_splits[new] = self.pinned_splits.pop(old)
            tensor.name = name
        return tensor

    def reserve(self, names: Iterable[str]) -> None:
        """Keep names that will be given later from being made up."""
        self._reserved.update(names)

    def fresh_name(self, stem: str) -> str:
        stem = self.context.prefix + stem
        while True:
            self._counts[stem] += 1
            bare = self.context.prefix and self._counts[stem] == 1
            name = stem if bare else f"{stem}:{self._counts[stem]}"
            if name not in self._names and name not in self._reserved:
                return name

    def unused_name(self, name: str) -> str:
        """The name itself, or else with a number."""
        is_taken = name in self._names or name in self._reserved
        return self.fresh_name(name) if is_taken else name

    def add_node(
        self, op: Op, inputs: Sequence[Tensor], specs: Sequence[Spec], names: Sequence[str] = ()
    ) -> Node:
        names = names or [self.fresh_name(op.name) for _ in specs]
        node = Node(op, tuple(inputs), (), len(self.nodes), self.context, self.block)
        node.outputs = tuple(self._add(name, spec, node) for name, spec in zip(names, specs))
        return self._append(node)

    def add_copy(
        self, node: Node, inputs: Sequence[Tensor], context: Context, names: Sequence[str] = ()
    ) -> Node:
        """Of another graph's node. Its outputs keep their names, unless others are given."""
        names = names or [each.name for each in node.outputs]
        made = Node(node.op, tuple(inputs), (), len(self.nodes), context, self.block)
        made.outputs = tuple(self._add(name, x.spec, made) for name, x in zip(names, node.outputs))
        return self._append(made)

    def _append(self, node: Node) -> Node:
        self.nodes.append(node)
        self.block.body.append(node)
        return node

    def in_order(self) -> Iterator[Tensor | Node]:
        """The inputs, the constants and the nodes, as they were declared."""
        for tensor in self.tensors:
            if tensor.producer is None:
                yield tensor
            elif tensor is tensor.producer.outputs[0]:
                yield tensor.producer

    def require_own(self, tensor: Any, what: str) -> None:
        if not isinstance(tensor, Tensor):
            raise Error(f"{what}: expected a Tensor, found {type(tensor).__name__}")
        if tensor.graph is not self:
            raise Error(f"{what}: tensor {tensor.name!r} belongs to another graph")

    def _declare(self, name: str, spec: Spec, layout: Layout | None, what: str) -> Tensor:
        pinned = None if layout is None else checked_layout(layout, spec.shape, what)
        tensor = self._add(name, spec)
        if pinned is not None:
            self.pinned[tensor] = pinned
        return tensor

    def _add(self, name: str, spec: Spec, producer: Node | None = None) -> Tensor:
        self._claim(name)
        self.tensors.append(Tensor(self, name, spec, producer))
        return self.tensors[-1]

    def _claim(self, name: str) -> None:
        _check_name(name)
        if name in self._names:
            raise Error(f"the graph already has a tensor named {name!r}")
        self._names.add(name)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise Error(f"a name must be some text, found {name!r}")
