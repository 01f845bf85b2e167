"""Go through an exported graph, and turn each call into ops or work it out."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

from tilesim import ops
from tilesim.base.errors import Error
from tilesim.formats.graph_builder import Stored
from tilesim.formats.torch import host, nodes, table  # noqa: F401
from tilesim.formats.torch.aliases import Alias, View
from tilesim.formats.torch.arrays import numpy_dtype, on_meta, spec_of
from tilesim.formats.torch.call import CONVERTERS, Call
from tilesim.formats.torch.complex_pairs import complex_op, is_complex
from tilesim.formats.torch.decompositions import decomposed, has_decomposition
from tilesim.formats.torch.known import Content, Known, Pairs, TorchBuilder
from tilesim.formats.torch.refusals import DataDependent, Refusal, Unsupported
from tilesim.formats.torch.substitutes import own_backward_of
from tilesim.graph.context import Context
from tilesim.graph.tensor import Tensor
from tilesim.ops.parameters import Untrainable

# They change no value. The result's dtype is read from the traced result.
IGNORED_KEYWORDS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
REFUSED = object()  # in place of the result of a refused node, if not even its shape is known
_signature = functools.cache(inspect.signature)


class Walk:
    """Tensors are Aliases here. Everything else is what it is in Python."""

    def __init__(self, builder: TorchBuilder) -> None:
        self.builder, self.refusals = builder, list[Refusal]()
        self._decomposing: list[Any] = []  # the ops whose parts are being converted

    def run(self, module: GraphModule, arguments: Sequence[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in nodes.needed_nodes(module):
            if node.op == "output":
                return map_arg(node.args[0], values.__getitem__)
            if node.op == "get_attr":
                held = getattr(module, node.target)
                values[node] = Alias(Known(held)) if torch.is_tensor(held) else held
            elif node.op == "call_function":
                values[node] = self._attempt(node, values)
                if (reason := own_backward_of(node)) and isinstance(values[node], Alias):
                    values[node] = self._seen_through(values[node], Untrainable(reason))
        raise AssertionError("a graph ends with its output")

    def _attempt(self, node: Node, values: Mapping[Node, Any]) -> Any:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if self._decomposing:  # the user knows only the outer op
            return self._call(node, args, kwargs)
        path, kind = nodes.module_of(node) or ("", "the module")
        graph, scope = self.builder.graph, nodes.scope_of(path)
        try:
            if any(values[each] is REFUSED for each in node.all_input_nodes):
                if nodes.is_op(node) and not _may_be_supported(node.target):
                    raise Unsupported
                return REFUSED
            with graph.within(Context(scope and f"{scope}/", scope)), graph.folding():
                return self._call(node, args, kwargs)
        except Error as reason:
            op = getattr(node.target, "overloadpacket", node.target)
            module = f"{path} ({kind})" if path else kind
            self.refusals.append(Refusal(str(op), module, nodes.frames_of(node), reason))
        try:
            return map_aggregate(node.meta["val"], self._stand_in)
        except (Error, KeyError):
            return REFUSED

    def _stand_in(self, example: Any) -> Alias:
        """For a refused result, so that the ops after it are still tried."""
        if not torch.is_tensor(example) or not nodes.is_static(example):
            raise DataDependent
        graph, (shape, dtype) = self.builder.graph, spec_of(example)
        return Alias(graph.input(graph.fresh_name("refused"), shape, self.builder.on_tiles(dtype)))

    def _call(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if nodes.is_op(node):
            return self._call_op(node, args, kwargs)
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return self._call_body(node.target.name(), *args)
        if any(isinstance(x, Alias) for x in args):
            raise Unsupported
        return node.target(*args, **kwargs)  # on sizes, or to pick one of several results

    def _call_body(self, name: str, *args: Any) -> Any:
        if name == "wrap_with_autocast":  # the traced results have the dtypes that it gives
            return self.run(args[4], args[5:])
        if name == "wrap_with_set_grad_enabled":
            is_enabled, body, *operands = args
            return self.run(body, operands) if is_enabled else self._unseen(body, operands)
        if name == "cond":
            return self._choose(*args)
        raise Unsupported

    def _unseen(self, body: GraphModule, operands: Sequence[Any]) -> list[Any]:
        """Under `no_grad`. What it writes in place passes its gradient on as if it had not."""
        before = {x.root: x.root.read() for x in operands if isinstance(x, Alias)}
        results = self.run(body, operands)
        for x, old in before.items():
            if x.read() is not old:
                x.write(x.unseen(old, x.read(), self.builder), self.builder)
        return [x if x in operands else self._seen_through(x, ops.detach) for x in results]

    def _seen_through(self, x: Any, view: Callable[[Tensor], Tensor]) -> Any:
        """The same values, with other gradients."""

        def take(content: Content) -> Content:
            is_float = not isinstance(content, Known) and content.spec.dtype.kind not in "biuc"
            return view(self.builder.joined(content)) if is_float else content

        if not isinstance(x, Alias):
            return x
        return Alias(take(x.read()), View(x, take, lambda same: same))

    def _choose(self, test: Any, if_true: GraphModule, if_false: GraphModule, operands: Any) -> Any:
        """The tiles do both branches."""
        if isinstance(test, Alias) and (known := self.builder.as_known(test.read())):
            test = bool(known.values)
        if not isinstance(test, Alias):
            return self.run(if_true if test else if_false, operands)
        joined, results = self.builder.joined, []
        for a, b in zip(self.run(if_true, operands), self.run(if_false, operands)):
            if not isinstance(a, Alias) or not isinstance(b, Alias):
                raise DataDependent
            x, y = joined(a.read()), joined(b.read())
            if x.shape != y.shape:
                raise DataDependent
            results.append(Alias(ops.where(ops.reshape(joined(test.read()), ()), x, y)))
        return results

    def _call_op(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = nodes.table_name(node.target)
        if name in ("sym_size", "sym_numel"):
            shape = _like(args[0].read()).shape
            return shape[args[1]] if name == "sym_size" else math.prod(shape)
        target = None if nodes.written_by(node) is None else kwargs.get("out", args[0])
        if len(nodes.all_written_by(node)) > bool(target) and name not in nodes.TRACKS_STATISTICS:
            raise Unsupported("it writes to several tensors")
        result = self._evaluate(node, args, kwargs, target)
        if target is not None:
            target.write(result, self.builder)
            return target
        if isinstance(result, list | tuple):
            return [self._alias(node, args, kwargs, x, place) for place, x in enumerate(result)]
        return self._alias(node, args, kwargs, result, None)

    def _alias(
        self, node: Node, args: Any, kwargs: Mapping[str, Any], result: Any, place: int | None
    ) -> Any:
        def picked(results: Any) -> Any:
            return results if place is None else results[place]

        if not isinstance(result, Known | Pairs | Stored | Tensor):
            return result
        example, source = picked(node.meta["val"]), nodes.first_example(node)
        if nodes.storage_of(example) != nodes.storage_of(source):
            return Alias(result)

        is_detached = nodes.table_name(node.target) == "detach"

        def take(content: Content) -> Any:
            return picked(self._evaluate(node, [Alias(content), *args[1:]], kwargs))

        def take_in_torch(x: torch.Tensor) -> Any:
            if _geometry(example) == _geometry(source):
                return x
            return picked(node.target(x, *_each(args[1:], lambda x: _like(x.read())), **kwargs))

        return Alias(result, View(args[0], take, take_in_torch, is_detached))

    def _evaluate(
        self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], into: Alias | None = None
    ) -> Any:
        """The contents of the results. No argument is changed, but for running statistics."""
        operands = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Alias)]
        contents = [x.read() for x in operands]
        known = [x for x in contents if isinstance(x, Known)]
        if len(known) == len(contents) and host.suits_the_host(node, known):
            return host.in_torch(node, args, kwargs, Alias.read)
        name = nodes.table_name(node.target)
        if name == "view_as_complex" or any(map(is_complex, contents)):
            return complex_op(self.builder, name, _each(args, Alias.read))
        try:
            return self._converted(node, args, kwargs, into)
        except (Unsupported, DataDependent):
            if host.may_be_worked_out(node) and all(map(self.builder.as_known, contents)):
                return host.in_torch(node, args, kwargs, lambda x: self.builder.as_known(x.read()))
            raise

    def _converted(
        self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], into: Alias | None
    ) -> Any:
        name, example = nodes.table_name(node.target), node.meta.get("val")
        lack = Unsupported()
        if name in CONVERTERS:
            first = example[0] if isinstance(example, list | tuple) and example else example
            writes_state = into is not None and into.is_state
            wanted = nodes.used_results(node)
            call = Call(self.builder, name, first, nodes.first_example(node), wanted, writes_state)
            try:
                return self._checked(self._by_table(call, args, kwargs), example)
            except Unsupported as found:
                lack = found
        elif node.meta.get("unbacked_bindings") or isinstance(example, torch.SymBool):
            raise DataDependent
        try:
            return self._by_decomposition(node.target, args, kwargs)
        except Unsupported as found:
            raise (lack if str(lack) else found) from None

    def _by_table(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        converter = CONVERTERS[call.name]
        kept = {key: x for key, x in kwargs.items() if key not in IGNORED_KEYWORDS and key != "out"}
        tensors, keywords = _each((args, kept), lambda x: self.builder.joined(x.read()))
        try:
            _signature(converter).bind(call, *tensors, **keywords)
        except TypeError:
            raise Unsupported("this form of it is not supported") from None
        try:
            result = converter(call, *tensors, **keywords)
        except (ArithmeticError, LookupError, ValueError) as cause:  # such as a dim of a scalar
            raise Unsupported(f"these operands are not supported: {cause}") from cause
        for place, new in call.side_effects.items():
            args[place].write(new, self.builder)
        return result

    def _by_decomposition(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op in self._decomposing:
            raise Unsupported
        body = decomposed(op, *_each((args, _on_cpu(kwargs)), lambda x: _like(x.read())))
        leaves = pytree.tree_leaves((args, kwargs))
        self._decomposing.append(op)
        try:
            results = self.run(body, [Alias(x.read()) for x in leaves if isinstance(x, Alias)])
        finally:
            self._decomposing.pop()
        return _each(results, Alias.read)

    def _checked(self, result: Any, example: Any) -> Any:
        """In the dtype that torch gives."""
        if isinstance(example, list | tuple):
            padded = [*result, *[None] * (len(example) - len(result))]
            return [self._checked(x, like) for x, like in zip(padded, example)]
        if not isinstance(result, Tensor):
            return result
        if nodes.is_static(example) and result.shape != tuple(example.shape):
            raise Unsupported(f"its result has shape {result.shape}, not {tuple(example.shape)}")
        return ops.cast(result, self.builder.on_tiles(numpy_dtype(example.dtype)))


def _each(tree: Any, change: Callable[[Alias], Any]) -> Any:
    return map_aggregate(tree, lambda x: change(x) if isinstance(x, Alias) else x)


def _like(content: Content) -> torch.Tensor:
    if isinstance(content, Known):
        return on_meta(content.values)
    return on_meta(content.spec)


def _geometry(example: torch.Tensor) -> str:
    """As text, since comparing sizes that are symbols may raise."""
    return f"{example.shape} {example.stride()} {example.storage_offset()}"


def _on_cpu(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: torch.device("cpu") if key == "device" else x for key, x in kwargs.items()}


def _may_be_supported(op: Any) -> bool:
    return nodes.table_name(op) in CONVERTERS or (
        op.namespace == "aten"
        and (has_decomposition(op) or nodes.table_name(op).startswith("sym_"))
    )
