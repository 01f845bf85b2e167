"""The parameters in a file from PyTorch's default exporter.

Its optimiser folds small parameters, merges equal initializers, and drops factors of one. But the
file lists the module's parameters, and each node tells which call it stems from, with the
arguments that the call had before any of that.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from tilesim.formats.onnx.hints import metadata, module_paths
from tilesim.formats.onnx.parameters import Parameters, float_initializers
from tilesim.ops.parameters import FoldedFrom, Form, Origin, SkipsRow, StandsFor

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
CALL = "pkg.torch.onnx.fx_node"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
RULE = "pkg.onnxscript.rewriter.rule_name"

# Calls whose results hold each element of their operand at most once.
MOVES = {
    *("alias", "clone", "contiguous", "detach", "dropout", "to", "_to_copy", "type_as"),
    *("view", "_unsafe_view", "reshape", "flatten", "squeeze", "unsqueeze"),
    *("t", "transpose", "permute", "slice", "select", "split", "chunk", "getitem"),
}
COPIES_ROWS = {"expand", "embedding", "repeat"}
# Layers that ONNX wants their parameters for in another shape, or in another order.
RESHAPING = {"group_norm", "native_group_norm", "prelu"}
REORDERING = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


class _Use(NamedTuple):
    node: onnx.NodeProto
    place: int

    @property
    def stored(self) -> str:
        return str(self.node.input[self.place])


@dataclass
class _Call:
    """One of torch's calls, and the nodes that it became."""

    op: str
    text: str  # of its arguments
    module: str
    nodes: list[onnx.NodeProto] = field(default_factory=list)

    @property
    def arguments(self) -> list[str]:
        """Those that are tensors."""
        return re.findall(r"%(\w+)", self.text)


def is_from_dynamo(graph: onnx.GraphProto) -> bool:
    return SIGNATURE in metadata(graph)


def dynamo_parameters(graph: onnx.GraphProto) -> Parameters:
    return _Reader(graph).parameters()


class _Reader:
    def __init__(self, graph: onnx.GraphProto) -> None:
        listed = re.findall(r"^(\w+): (\w+)(?: target='(.*?)')?", metadata(graph)[SIGNATURE], re.M)
        self._targets = {argument: target for argument, _, target in listed if target}
        self._parameters = {target for _, kind, target in listed if kind == "PARAMETER"}
        self._stored = float_initializers(graph)
        facts = {each.name: metadata(each) for each in graph.value_info}
        self._whole = {name for name in self._stored if KIND in facts.get(name, {})}
        self._folded = {
            name: re.findall(r"'(.*?)'", facts.get(name, {}).get(FOLDED_FROM, ""))
            for name in self._stored
        }
        self._calls = _calls(graph)
        self._present = {name for node in graph.node for name in node.output} | set(self._calls)
        self._present.update(argument for argument, kind, _ in listed if kind == "USER_INPUT")
        self._present.update(x.name for x in graph.initializer if x.name not in self._stored)
        self._modules = {path for node in graph.node for path in module_paths(node)}
        # In how many forms the file has each parameter. One with none is unused, or is lost.
        self._forms = Counter(x for name in self._stored for x in self._sources(name))
        self._taken = {
            self._targets.get(argument)
            for call in self._calls.values()
            for argument in call.arguments
        }
        own = {name for name in self._stored if self._sources(name)}
        self._found = Parameters(own, are_declared=True)

    def parameters(self) -> Parameters:
        for call in self._calls.values():
            self._read(call)
        return self._found

    def _sources(self, stored: str) -> list[str]:
        """A rewrite names its result after a parameter, perhaps with a suffix."""
        names = (stored, stored.removesuffix("_bias"), *self._folded[stored])
        return [name for name in dict.fromkeys(names) if name in self._parameters]

    def _read(self, call: _Call) -> None:
        uses = [
            _Use(node, place)
            for node in call.nodes
            for place, name in enumerate(node.input)
            if name in self._stored
        ]
        missing = [each for each in dict.fromkeys(call.arguments) if each not in self._present]
        if any("BatchNorm" in metadata(node).get(RULE, "") for node in call.nodes):
            for use in uses:
                self._mark(use, FoldedFrom((*self._sources(use.stored), *self._trained(missing))))
            return
        self._restore_bias(call, missing)
        if call.op == "embedding" and (padding := re.search(r"%\w+, (\d+)[,)]", call.text)):
            self._found.of_value[call.nodes[-1].output[0]].append(SkipsRow(int(padding[1])))
        matched = dict(self._matches(call, uses, missing))
        for number, use in enumerate(uses):
            self._mark(use, *self._origins(call, use, matched.get(number)))
        unexplained = [each for each in missing if each not in matched.values()]
        lost = [x for x in self._trained(unexplained) if not self._is_in(x, uses)]
        if any(
            x not in self._targets and _op_of(x) not in MOVES | COPIES_ROWS for x in unexplained
        ):
            lost += self._absent_around(call.module)
        if lost:
            self._found.of_value[call.nodes[-1].output[0]].append(FoldedFrom(tuple(lost)))

    def _restore_bias(self, call: _Call, missing: list[str]) -> None:
        """A convolution or a Gemm loses a bias that is all zeros."""
        layer = call.nodes[-1]
        has_none = layer.op_type in ("Conv", "ConvTranspose", "Gemm") and len(layer.input) == 2
        if has_none and len(call.arguments) == 3 and len(call.nodes) == 1:
            bias = call.arguments[0 if call.op == "addmm" else 2]
            for name in self._trained([bias]):
                self._found.of_value[layer.output[0]].append(StandsFor(name, "zero bias"))
                missing.remove(bias)

    def _matches(
        self, call: _Call, uses: list[_Use], arguments: list[str]
    ) -> Iterator[tuple[int, str]]:
        """Each use's argument: by name where that is sure, and else by their order."""
        left, arguments = dict(enumerate(uses)), list(arguments)
        if call.op in RESHAPING:  # a group norm is made of one with a scale of ones
            left = {
                x: use for x, use in left.items() if use.node.op_type != "InstanceNormalization"
            }
        counts = Counter(use.stored for use in left.values())
        for number, use in list(left.items()):
            names = {use.stored, *self._folded[use.stored]}
            own = [x for x in arguments if self._targets.get(x, x) in names]
            if own and (counts[use.stored] == 1 or len(arguments) == 1):
                yield number, own[0]
                del left[number]
                counts[use.stored] -= 1
                arguments = [x for x in arguments if x not in own or counts[use.stored]]
        arrays = [number for number, use in left.items() if self._stored[use.stored].dims]
        for candidates in (arguments, [each for each in arguments if each in self._targets]):
            for numbers in (list(left), arrays):
                if len(numbers) == len(candidates):
                    yield from zip(numbers, candidates)
                    return

    def _origins(self, call: _Call, use: _Use, argument: str | None) -> list[Origin]:
        stored, sources = use.stored, self._sources(use.stored)
        fixed = StandsFor(self._targets.get(argument or "", f"{stored} unchanged"), "same", False)
        if argument in self._targets and self._targets[argument] in self._parameters:
            return self._of_parameter(call, use, self._targets[argument])
        if argument == stored:
            return self._of_folded(stored)
        if argument is None or argument in self._targets:
            return [fixed] if sources or (argument and fixed.parameter != stored) else []
        absent = self._absent_around(call.module)
        if _op_of(argument) not in MOVES:  # it was folded, and then merged with its equal
            return [*([fixed] if sources else []), *([FoldedFrom(absent)] if absent else [])]
        own = [each for each in absent if _module_of(each) == call.module]
        if not own or _module_of(stored) == call.module:
            return self._of_folded(stored)
        if len(own) == 1 and stored in self._whole:
            return [StandsFor(own[0])]
        return [FoldedFrom(tuple(own))]

    def _of_parameter(self, call: _Call, use: _Use, parameter: str) -> list[Origin]:
        form: Form = "same"
        if call.op == "linear" and use.node.op_type == "MatMul":
            form = "transposed"
        elif call.op in RESHAPING:
            form = "reshaped"
        elif call.op in REORDERING:
            is_own = parameter in self._sources(use.stored)
            return [] if is_own else [StandsFor(f"{parameter} reordered")]
        elif use.stored == parameter:
            return []
        elif parameter in self._folded[use.stored]:
            return [FoldedFrom((parameter,))]
        return [StandsFor(parameter, form)]

    def _of_folded(self, stored: str) -> list[Origin]:
        """For an initializer that is the result of calls on constants."""
        sources = self._sources(stored)
        if not sources or sources == [stored]:
            return []
        calls = {_op_of(each) for each in (stored, *self._folded[stored]) if each not in sources}
        calls.discard("val")
        parameter = sources[0]
        if len(sources) == self._forms[parameter] == 1 and parameter not in self._taken:
            if calls <= MOVES:
                return []
            if _op_of(stored) in ("expand", "embedding") and self._only_indexes(stored):
                return [StandsFor(parameter, "rows")]
        return [FoldedFrom(tuple(sources))]

    def _only_indexes(self, stored: str) -> bool:
        """Whether the calls before the last one can have made only its indices or its shape."""
        others = {_op_of(x) for x in self._folded[stored] if x not in self._targets.values()}
        return others <= {"val", "arange", "zeros", "gather", *MOVES, *COPIES_ROWS}

    def _absent_around(self, module: str) -> tuple[str, ...]:
        """The parameters that are nowhere, of this module and of its parts that left no node."""
        return tuple(
            each
            for each in self._targets.values()
            if each in self._parameters and not self._forms[each] and each not in self._taken
            if (owner := _module_of(each)) == module
            or (owner not in self._modules and _module_of(owner) == module)
        )

    def _trained(self, arguments: list[str]) -> list[str]:
        return [x for each in arguments if (x := self._targets.get(each, "")) in self._parameters]

    def _is_in(self, parameter: str, uses: list[_Use]) -> bool:
        return any(parameter in self._sources(use.stored) for use in uses)

    def _mark(self, use: _Use, *origins: Origin) -> None:
        if origins:
            self._found.of_use[use.node.output[0], use.place] += origins


def _calls(graph: onnx.GraphProto) -> dict[str, _Call]:
    calls: dict[str, _Call] = {}
    for node in graph.node:
        text = metadata(node).get(CALL, "")
        if parts := re.match(r"%(\w+) .*?\[target=(?:torch\.ops\.\w+\.)?(\w+)(.*)", text, re.S):
            module = ["", *module_paths(node)][-1]
            calls.setdefault(parts[1], _Call(parts[2], parts[3], module)).nodes.append(node)
    return calls


def _op_of(result: str) -> str:
    """torch names a call's result after its op, with a number from the second on."""
    return re.sub(r"_\d+$", "", result)


def _module_of(path: str) -> str:
    return path.rpartition(".")[0]
