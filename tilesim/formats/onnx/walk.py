"""Turn a model's nodes into ops, one at a time, and go on into subgraphs and functions."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error, OutOfMemoryError
from tilesim.formats.graph_builder import Operand, Stored
from tilesim.formats.onnx import constant_nodes, functions, table  # noqa: F401
from tilesim.formats.onnx.dynamo_parameters import dynamo_parameters, is_from_dynamo
from tilesim.formats.onnx.entries import CONVERTERS, GRAPHCORE, MICROSOFT
from tilesim.formats.onnx.graph_builder import Bound, Building, Listed, single
from tilesim.formats.onnx.hints import context_of, without_hints
from tilesim.formats.onnx.model_files import MALFORMED, blaming
from tilesim.formats.onnx.node import Names, OnnxNode
from tilesim.formats.onnx.node_order import needed_nodes, reads, subgraphs
from tilesim.formats.onnx.parameters import Parameters, presumed
from tilesim.formats.onnx.refusals import Refusal, Refused, domain_of
from tilesim.formats.onnx.torchscript_parameters import is_from_torchscript, torchscript_parameters
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Spec, Tensor
from tilesim.ops.parameters import FoldedFrom

DEEPEST = 40  # of subgraphs and calls within each other
MOST_INLINED = 200_000  # nodes


def convert(
    model: onnx.ModelProto,
    inputs: Mapping[str, Spec],
    fixed: Mapping[str, Array],
    building: Building,
) -> Graph:
    if not model.graph.output:
        raise Error("the model has no outputs")
    graph = building.graph
    graph.reserve(each.name for each in model.graph.initializer)
    graph.reserve(name for proto in model.graph.node for name in proto.output)
    given: dict[str, Operand] = {
        name: graph.input(name, shape, building.on_tiles(dtype))
        for name, (shape, dtype) in inputs.items()
        if name not in fixed
    }
    graph.reserve(fixed)
    given.update({name: Stored.of(name, array) for name, array in fixed.items()})
    # PopART takes its own ops without an import, so their exporters often leave it out.
    opsets = {GRAPHCORE: 1, MICROSOFT: 1} | functions.versions(model.opset_import)
    for domain, newest in (("", onnx.defs.onnx_opset_version()), (GRAPHCORE, 1), (MICROSOFT, 1)):
        if not 1 <= opsets.get(domain, 1) <= newest:
            raise Error(
                f"the model uses opset {opsets[domain]} of {domain or 'ai.onnx'}; opsets 1 to"
                f" {newest} are supported. Export it again, or install a newer onnx"
            )
    own = {(domain_of(each), each.name, each.overload): each for each in model.functions}
    try:
        with np.errstate(all="ignore"):
            results = Walk(building, opsets, own, _parameters(model, building)).outputs(
                model.graph, given
            )
    except Refused as refused:
        raise refused.as_error() from None
    for output, result in zip(model.graph.output, results):
        with blaming(f"output {output.name!r}"):
            if output.name not in graph.outputs:
                graph.output(output.name, building.tensor(single(result, "it")))
    return building.finished()


def _parameters(model: onnx.ModelProto, building: Building) -> Parameters:
    with blaming("the model"):
        if is_from_dynamo(model.graph):
            return dynamo_parameters(model.graph)
        if is_from_torchscript(model):
            return torchscript_parameters(model.graph, building.weights)
        return presumed(model.graph)


@dataclass(frozen=True)
class Walk:
    """The conversion of one graph: the model's own, a subgraph, or a function's body."""

    building: Building
    opsets: Mapping[str, int]
    local_functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    parameters: Parameters
    depth: int = 0
    inlined: Iterator[int] = field(default_factory=itertools.count)
    names: dict[str, Bound | None] = field(default_factory=dict)

    def inline(
        self,
        graph: onnx.GraphProto,
        given: Names,
        building: Building | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> list[Bound]:
        if self.depth == DEEPEST:
            raise Error(
                f"functions and subgraphs lie more than {DEEPEST} deep; one may call itself"
            )
        inner = replace(
            self,
            building=building or self.building,
            opsets={**self.opsets, **(opsets or {})},
            parameters=replace(presumed(graph), are_declared=self.parameters.are_declared),
            depth=self.depth + 1,
            names={},
        )
        return inner.outputs(graph, given)

    def outputs(self, graph: onnx.GraphProto, given: Names) -> list[Bound]:
        if graph.sparse_initializer:
            name = graph.sparse_initializer[0].values.name
            raise Error(f"initializer {name!r} is sparse; only dense tensors are supported")
        self.names.update(given)
        initializers = {}
        for stored in graph.initializer:
            if stored.name in initializers:
                raise Error(f"initializer {stored.name!r}: it is defined twice")
            initializers[stored.name] = stored
        nodes = needed_nodes(graph, {*given, *initializers})
        wanted = {name for proto in nodes for name in reads(proto)}
        wanted.update(output.name for output in graph.output)
        for name, stored in initializers.items():
            if name in wanted and name not in given:
                with blaming(f"initializer {name!r}"):
                    spec, values = self.building.weights.read(stored)
                is_parameter = name in self.parameters.own
                self.names[name] = Stored(self._named(name), spec, values, is_parameter)
        if refusals := [each for proto in nodes for each in self._attempt(proto, wanted)]:
            raise Refused(refusals)
        results = [x for output in graph.output if (x := self.names[output.name]) is not None]
        if len(results) < len(graph.output):
            raise Error("it gives an optional input that was left out")
        return results

    def _named(self, name: str) -> str:
        """Only the names of the model's own graph are sure to be unique."""
        return self.building.graph.fresh_name(name) if self.depth else name

    def _attempt(self, proto: onnx.NodeProto, wanted: Collection[str]) -> list[Refusal]:
        """Convert a node, or else say what is wrong with it."""
        if any(name not in self.names for name in reads(proto)):  # it follows a refused one
            return list(self._unsupported(proto, set()))
        if self.depth and next(self.inlined) > MOST_INLINED:
            raise Error(f"its functions and loops unfold into more than {MOST_INLINED:,} nodes")
        graph = self.building.graph
        first_new = len(graph.tensors)
        try:
            with graph.within(context_of(proto, graph.context)):
                results = self._results(self._with_origins(without_hints(proto)), wanted)
        except Refused as inner:
            return inner.refusals
        except MemoryError:
            return [Refusal(proto, OutOfMemoryError("the host has too little memory for it"))]
        except (Error, *MALFORMED) as cause:
            reason = cause if isinstance(cause, Error) else Error(f"it is malformed: {cause}")
            inside = (each for subgraph in subgraphs(proto) for each in subgraph.node)
            others = [found for each in inside for found in self._unsupported(each, set())]
            return [Refusal(proto, reason), *others]
        for name, result in results.items():
            if isinstance(result, Listed):
                self.names[name] = result
                continue
            if isinstance(result, Stored):
                if not result.name:
                    result = replace(result, name=self._named(name))
            elif result.producer is not None and result.order >= first_new:
                graph.rename(result, self._named(name))
            origins = self.parameters.of_value.get(name, ())
            self.names[name] = self.building.with_origins(result, origins)
        return []

    def _with_origins(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        """An input gets a name of its own where it stands for something else."""
        inputs = list(proto.input)
        for place, name in enumerate(inputs):
            origins = self.parameters.of_use.get((proto.output[0], place))
            if origins and isinstance(operand := self.names[name], Tensor | Stored):
                inputs[place] = f"{name} as input {place} of {proto.output[0]}"
                self.names[inputs[place]] = self.building.with_origins(operand, origins)
        return proto if inputs == proto.input else _with_inputs(proto, inputs)

    def _results(self, proto: onnx.NodeProto, wanted: Collection[str]) -> Mapping[str, Bound]:
        values = [x for name in proto.input if name and (x := self.names[name]) is not None]
        if len(values) < len(list(filter(None, proto.input))):
            # The optional inputs of a function that its call leaves out.
            proto = _with_inputs(
                proto, ["" if self.names.get(x) is None else x for x in proto.input]
            )
        if not domain_of(proto) and "" not in self.opsets:
            raise Error("the model does not say which opset of ai.onnx it uses")
        operands = [x for x in values if not isinstance(x, Listed)]
        if len(operands) < len(values):
            return self._converted(proto, wanted)
        node = proto, self._opset(proto), operands, self.building
        may_be_trained = any(map(self.building.may_be_trained, operands))
        exact = None
        if constant_nodes.needs_exact_types(proto, operands):
            exact = constant_nodes.by_reference(*node)
        if exact and not may_be_trained:
            return exact
        try:
            results = self._converted(proto, wanted)
        except (Error, Refused):
            results, exact = {}, exact or constant_nodes.by_reference(*node)
            if not exact:
                raise
            if proto.op_type == "DequantizeLinear":
                self.building.widened.add(operands[0].spec.dtype.name)
        made = {name: x for name, x in results.items() if not isinstance(x, Listed)}
        if len(made) < len(results):
            return results
        folded = exact or constant_nodes.in_place_of(made, *node)
        if folded and may_be_trained:
            return {
                name: self._with_recipe(x, made.get(name), operands) for name, x in folded.items()
            }
        return folded or made

    def _with_recipe(
        self, folded: Operand, made: Operand | None, operands: list[Operand]
    ) -> Operand:
        """A result that is worked out while loading remembers how training can make it."""
        assert isinstance(folded, Stored)
        if self.building.on_tiles(folded.spec.dtype).kind != "f":
            return folded
        if isinstance(made, Stored):
            return made
        if made is None:
            names = tuple(x.name for x in operands if self.building.may_be_trained(x))
            named = replace(folded, name=self.building.graph.fresh_name("folded"))
            return self.building.with_origins(named, [FoldedFrom(names)])
        return replace(folded, recipe=made)

    def _converted(self, proto: onnx.NodeProto, wanted: Collection[str]) -> dict[str, Bound]:
        opset, key = self._opset(proto), (domain_of(proto), proto.op_type)
        operands = [self.names[name] if name else None for name in proto.input]
        specs = [x.spec if isinstance(x, Tensor | Stored) else None for x in operands]
        if function := self._function(proto):
            return self._call(functions.called(function, proto), proto, operands, wanted)
        if not self._is_supported(proto):
            raise Refused([Refusal(proto)])
        if key in CONVERTERS and not functions.is_outdated(proto, opset):
            node = OnnxNode(proto, operands, opset, self, wanted)
            made = CONVERTERS[key](node)
            node.refuse_unread()
            return _by_name(proto, made if isinstance(made, Sequence) else [made], wanted)
        find = functions.raised if functions.is_outdated(proto, opset) else functions.defined
        try:
            return self._call(find(proto, opset, specs), proto, operands, wanted)
        except Refused as inner:  # the user knows only the outer node
            part, reason = inner.refusals[0]
            why = "is not supported" if reason is None else f"is refused: {reason}"
            raise Error(f"ONNX makes it of {part.op_type}, which {why}") from None

    def _call(
        self,
        body: functions.Body,
        proto: onnx.NodeProto,
        operands: Sequence[Bound | None],
        wanted: Collection[str],
    ) -> dict[str, Bound]:
        if len(proto.output) > len(body.graph.output):
            raise Error(f"it has more outputs than its function's {len(body.graph.output)}")
        given = dict(itertools.zip_longest((each.name for each in body.graph.input), operands))
        kept = {
            name: output.name
            for name, output in zip(proto.output, body.graph.output)
            if name in wanted
        }
        del body.graph.output[:]
        body.graph.output.extend(onnx.ValueInfoProto(name=name) for name in kept.values())
        return dict(zip(kept, self.inline(body.graph, given, opsets=body.opsets)))

    def _opset(self, proto: onnx.NodeProto) -> int:
        return self.opsets.get(domain_of(proto), 1)

    def _function(self, proto: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.local_functions.get((domain_of(proto), proto.op_type, proto.overload))

    def _is_supported(self, proto: onnx.NodeProto) -> bool:
        if (domain_of(proto), proto.op_type) in CONVERTERS:
            return True
        return functions.is_defined_as_function(proto, self._opset(proto))

    def _unsupported(self, proto: onnx.NodeProto, seen: set[int]) -> Iterator[Refusal]:
        """The unknown ops in a node that is not converted. `seen` has the functions looked at."""
        inside = [each for subgraph in subgraphs(proto) for each in subgraph.node]
        if (function := self._function(proto)) is None:
            if not self._is_supported(proto):
                yield Refusal(proto)
        elif id(function) not in seen:
            seen.add(id(function))
            inside += function.node
        for each in inside:
            yield from self._unsupported(each, seen)


def _with_inputs(proto: onnx.NodeProto, names: Sequence[str]) -> onnx.NodeProto:
    other = onnx.NodeProto()
    other.CopyFrom(proto)
    other.input[:] = names
    return other


def _by_name(
    proto: onnx.NodeProto, results: Sequence[Bound | Array], wanted: Collection[str]
) -> dict[str, Bound]:
    named: dict[str, Bound] = {}
    for position, name in enumerate(proto.output):
        if name not in wanted:
            continue
        if position >= len(results):
            raise Error(f"output {position}, {name!r}, is not supported")
        result = results[position]
        named[name] = (
            result if isinstance(result, Tensor | Stored | Listed) else Stored.of("", result)
        )
    return named
