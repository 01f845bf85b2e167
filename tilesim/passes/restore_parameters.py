"""Make each of a model's parameters one constant, under its own name and in its own shape.

Afterwards no loop's body holds a parameter, and the only record of an origin that is left is
FoldedFrom, for what cannot be undone.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilesim.base.constants import Values, derived, resolved
from tilesim.base.errors import Error
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Node, Spec, Tensor
from tilesim.ops.elementwise.comparisons import equal, where
from tilesim.ops.indexing.tables import Gather, gather
from tilesim.ops.loops.scans import Scan
from tilesim.ops.operands import as_tensor
from tilesim.ops.parameters import FoldedFrom, Precomputed, SkipsRow, StandsFor
from tilesim.ops.views.axes import broadcast_to, reshape, transpose
from tilesim.ops.views.detach import detach
from tilesim.passes.prune import prune
from tilesim.passes.rewriter import Rewriter, Rewritten


def restore_parameters(graph: Graph) -> Rewritten:
    return _Restorer(graph).rewritten()


def _without_row(rows: Tensor, row: int) -> Tensor:
    """Rows that were taken as a view are a table's positions, of which none is padding."""
    node = rows.producer
    if node is None or not isinstance(node.op, Gather):
        return rows
    ids = node.inputs[1]
    return where(reshape(equal(ids, row), (*ids.shape, 1)), detach(rows), rows)


class _Restorer:
    def __init__(self, graph: Graph) -> None:
        self._old, self._rewriter = graph, Rewriter(graph)
        self._graph = self._rewriter.graph
        self._stored = {each.name: each for each in graph.constants}
        self._made: dict[str, Tensor] = {}

    def rewritten(self) -> Rewritten:
        rewriter = self._rewriter
        for entry in rewriter.entries():
            if not isinstance(entry, Node):
                if entry not in rewriter.tensors:
                    rewriter.keep(entry)
                continue
            with self._graph.within(replace(entry.context, prefix=f"{entry.outputs[0].name}/")):
                if isinstance(entry.op, StandsFor):
                    rewriter.replace(entry, [self._restored(entry.op, entry.inputs[0])])
                elif isinstance(entry.op, SkipsRow):
                    rewriter.replace(
                        entry, [_without_row(rewriter.tensors[entry.inputs[0]], entry.op.row)]
                    )
                elif isinstance(entry.op, Precomputed):
                    rewriter.replace(entry, rewriter.inputs_of(entry)[1:])
                elif isinstance(entry.op, Scan):
                    op, shared = self._without_parameters(entry.op)
                    rewriter.replace(entry, op.apply(*rewriter.inputs_of(entry), *shared))
                else:
                    rewriter.keep(entry)
        return rewriter.finish()

    def _restored(self, op: StandsFor, old: Tensor) -> Tensor:
        x = self._rewriter.tensors[old]
        if op.form == "zero bias":
            zeros = np.zeros(x.shape[1], x.dtype)
            bias = self._held(op, Spec(zeros.shape, x.dtype), zeros)
            return x + reshape(bias, (-1, *[1] * (x.ndim - 2)))
        values = self._old.constants.held.get(old)
        if values is None:  # an input of that name has taken the initializer's place
            return x
        if op.form == "rows":
            return self._from_rows(op, x, values)
        pinned = self._old.pinned.get(old)
        if op.form == "transposed":
            made = self._held(op, Spec(x.shape[::-1], x.dtype), derived(np.transpose, values))
            pinned, result = pinned and pinned.transpose((1, 0)), transpose(made)
        elif op.form == "reshaped":
            made = self._held(op, Spec((x.size,), x.dtype), derived(np.ravel, values))
            pinned, result = pinned and pinned.reshape(made.shape), reshape(made, x.shape)
        else:
            made = result = self._held(op, x.spec, values)
        if pinned is not None:
            self._graph.pinned[made] = pinned
        return result

    def _from_rows(self, op: StandsFor, x: Tensor, values: Values) -> Tensor:
        """Equal rows were one row, unless a fill has made them equal."""
        try:
            array = resolved(values)
        except Error:
            return FoldedFrom((op.parameter,))(x)
        rows = array.reshape(-1, x.shape[-1] if x.ndim else 1)
        _, firsts, kinds = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        repeated = rows[firsts[np.bincount(kinds) > 1]]
        if (repeated == repeated[:, :1]).all(axis=1).any():
            return FoldedFrom((op.parameter,))(x)
        table = rows[np.sort(firsts)]
        made = self._held(op, Spec(table.shape, x.dtype), table)
        index = np.argsort(np.argsort(firsts))[kinds].astype(np.int32)
        if len(table) == 1:
            return broadcast_to(reshape(made, x.shape[-1:]), x.shape)
        return reshape(gather(made, as_tensor(self._graph, "rows", index)), x.shape)

    def _held(self, op: StandsFor, spec: Spec, values: Values) -> Tensor:
        name, stored = op.parameter, self._stored.get(op.parameter)
        if stored is not None and stored.spec == spec:
            if stored not in self._rewriter.tensors:
                self._rewriter.keep(stored)
            return self._rewriter.tensors[stored]
        if name not in self._made or self._made[name].spec != spec:
            self._made[name] = self._graph.hold(self._graph.unused_name(name), spec, values)
            if not op.is_trained:
                self._graph.literals.add(self._made[name].name)
        return self._made[name]

    def _without_parameters(self, op: Scan) -> tuple[Scan, list[Tensor]]:
        """They become operands that all steps share."""
        around = {x.op.parameter for x in op.body.nodes if isinstance(x.op, StandsFor)}
        body = restore_parameters(op.body).then(prune).graph
        rewriter, lifted = Rewriter(body), [x for x in body.constants if body.is_parameter(x)]
        for x in (*body.inputs.values(), *lifted):
            rewriter.tensors[x] = rewriter.graph.input(x.name, *x.spec)
        for entry in rewriter.entries():
            if entry not in rewriter.tensors:
                rewriter.keep(entry)
        shared = []
        for x in lifted:
            values = body.constants.held[x]
            if x.name in around:
                shared.append(self._held(StandsFor(x.name), x.spec, values))
            else:
                with self._graph.within(replace(self._graph.context, prefix="")):
                    shared.append(self._graph.hold(self._graph.unused_name(x.name), x.spec, values))
        return replace(op, body=rewriter.finish().graph), shared
