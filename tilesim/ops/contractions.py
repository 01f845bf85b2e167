"""Einsum: views, sums and matmuls, two operands at a time."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilesim.base.dtypes import BOOL
from tilesim.base.errors import Error
from tilesim.graph.tensor import Spec, Tensor
from tilesim.lowering.op import Composite
from tilesim.ops.elementwise.functions import cast, promoted
from tilesim.ops.reductions import reduce
from tilesim.ops.views.axes import reshape, transpose
from tilesim.ops.views.slices import index
from tilesim.ops.windows.matrices import matmul

# An axis is labelled by its letter, or within an ellipsis by how far it is from the end.
Labels = tuple[str, ...]
TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    x: Tensor
    labels: Labels

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.x.shape))

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """With an axis for each group of labels. A label that it lacks has size 1."""
        order = [self.labels.index(a) for group in groups for a in group if a in self.labels]
        shape = [math.prod(self.sizes.get(label, 1) for label in group) for group in groups]
        return reshape(transpose(self.x, order), shape)

    def spread(self, labels: Sequence[str]) -> Tensor:
        return self.grouped(*([label] for label in labels))

    def summed(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        total = cast(reduce.sum(self.x, axes), self.x.dtype)
        return _Term(total, tuple(label for label in self.labels if label in kept))


@dataclass(frozen=True)
class Einsum(Composite):
    terms: tuple[Labels, ...]
    result: Labels

    def infer(self, *operands: Tensor) -> Spec:
        sizes: dict[str, int] = {}
        for x, labels in zip(operands, self.terms):
            own = dict(zip(labels, x.shape))
            for label, size in zip(labels, x.shape):
                known = sizes.get(label, 1)
                if size != own[label] or (size != known and 1 not in (size, known)):
                    axis = repr(label) if label.isalpha() else "an axis of the ellipsis"
                    other = known if size == own[label] else own[label]
                    raise Error(
                        f"einsum: {axis} has size {size} in {x.name!r} {x.shape},"
                        f" and {other} elsewhere; they must agree"
                    )
                sizes[label] = known if size == 1 else size
        return Spec(tuple(sizes[label] for label in self.result), operands[0].dtype)

    def expand(self, *operands: Tensor) -> Tensor:
        terms = [_plain(x, labels) for x, labels in zip(operands, self.terms)]
        while len(terms) > 1:
            pairs = itertools.combinations(range(len(terms)), 2)
            first, second = min(pairs, key=lambda pair: self._growth(terms, pair))
            kept = self._needed(terms, (first, second))
            terms[first] = _product(terms[first], terms.pop(second), kept)
        return terms[0].summed(self.result).spread(self.result)

    def _needed(self, terms: Sequence[_Term], pair: Sequence[int]) -> set[str]:
        """The labels that outlive the product of a pair."""
        others = [term for number, term in enumerate(terms) if number not in pair]
        return set(self.result).union(*(term.labels for term in others))

    def _growth(self, terms: Sequence[_Term], pair: Sequence[int]) -> int:
        """How many more elements a pair's product has than the pair."""
        a, b = (terms[number] for number in pair)
        sizes = a.sizes | b.sizes
        elements = math.prod(sizes.get(label, 1) for label in self._needed(terms, pair))
        return elements - a.x.size - b.x.size


def _plain(x: Tensor, labels: Labels) -> _Term:
    """Without axes of size 1, which broadcast, and with the diagonal of each repeated label."""
    long = [(label, size) for label, size in zip(labels, x.shape) if size != 1]
    x, labels = reshape(x, [size for _, size in long]), tuple(label for label, _ in long)
    for label, count in Counter(labels).items():
        if count > 1:
            size, others = x.shape[labels.index(label)], tuple(a for a in labels if a != label)
            x = transpose(x, sorted(range(x.ndim), key=lambda axis: labels[axis] == label))
            x = reshape(x, (*x.shape[:-count], size**count))
            step = sum(size**power for power in range(count))
            x, labels = index(x, (..., slice(None, None, step))), (*others, label)
    return _Term(x, labels)


def _product(a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = a.summed(kept.union(b.labels)), b.summed(kept.union(a.labels))
    sizes = a.sizes | b.sizes
    summed = [label for label in a.labels if label not in kept]
    if not summed or a.x.dtype.kind != "f":
        labels = tuple(sizes)
        return _Term(a.spread(labels) * b.spread(labels), labels).summed(kept)
    batch = [label for label in a.labels if label in b.labels and label in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    y = matmul(a.grouped(batch, rows, summed), b.grouped(batch, summed, columns))
    labels = (*batch, *rows, *columns)
    return _Term(reshape(y, [sizes[label] for label in labels]), labels)


def _labels(term: str, equation: str, dots: int) -> Labels:
    match = TERM.fullmatch(term)
    if match is None:
        raise Error(f"einsum: {term!r} in {equation!r} must be letters, with at most one '...'")
    before, ellipsis, after = match.groups()
    unnamed = map(str, range(dots, 0, -1)) if ellipsis else ()
    return *before, *unnamed, *after


def einsum(equation: str, *operands: Any) -> Tensor:
    """As NumPy's. Products of floats with a sum go to `matmul`."""
    if not isinstance(equation, str):
        raise Error(f"einsum: the equation must be text, found {type(equation).__name__}")
    tensors = promoted("einsum", *operands)
    if tensors[0].dtype == BOOL:
        raise Error(f"einsum: {tensors[0].name!r} is bool; cast it to a number type first")
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(tensors):
        raise Error(f"einsum: {equation!r} names {len(written)} operands, but has {len(tensors)}")
    terms = []
    for term, x in zip(written, tensors):
        terms.append(_labels(term, equation, x.ndim - len(term.replace("...", ""))))
        if len(terms[-1]) != x.ndim:
            raise Error(f"einsum: {term!r} does not name the axes of {x.name!r} {x.shape}")
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(a for a in counts if a.isalpha() and counts[a] == 1))
    result = _labels(right, equation, sum(label.isdigit() for label in counts))
    if len(set(result)) < len(result) or not set(result) <= set(counts):
        raise Error(f"einsum: the output of {equation!r} must name axes of the inputs, each once")
    return Einsum(tuple(terms), result)(*tensors)
