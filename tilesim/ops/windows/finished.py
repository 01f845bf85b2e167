"""A matmul or convolution with the elementwise ops that follow it. Only a search makes these."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilesim.graph.tensor import Spec, Tensor
from tilesim.layouts import Layout
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, Way
from tilesim.lowering.site import Site
from tilesim.ops.elementwise.fused import Expression
from tilesim.ops.elementwise.op import beside
from tilesim.ops.windows.op import WindowOp
from tilesim.program.variables import Value

OPERANDS = frozenset([0, 1])


@dataclass(frozen=True)
class Finished(Op):
    """The expression's first input is the product, and its others follow the product's operands.

    It is worked out by the vertex that sums the partials, and its inputs arrive with them.
    """

    product: WindowOp
    expression: Expression
    shares_code = True

    @property
    def name(self) -> str:
        return f"{self.product.name}+{self.expression.name}"

    @property
    def kept_inputs(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset(index + 1 for index in self.expression.kept_inputs if index)

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(self.expression.inputs[0].shape, self.expression.terms[-1].op.dtype)

    def role(self, index: int, site: Site) -> Role:
        """A bias creates, so that equal layers lie alike and can share their code."""
        if index in OPERANDS:
            return self.product.role(index, self._own(site))
        return Role(creates=site.inputs[index].size < site.outputs[0].size)

    def wish(self, index: int, site: Site, known: Mapping[int, Layout]) -> Layout | None:
        if index in OPERANDS:
            return self.product.wish(index, self._own(site), known)
        if not self.role(index, site).creates:
            return None
        return beside(self.product.result_layout(self._own(site)), site.inputs[index], site)

    def options(self, site: Site, layouts: Sequence[Layout]) -> Sequence[Hashable]:
        return self.product.options(self._own(site), layouts[:2])

    def splits(self, site: Site) -> Sequence[Way]:
        return self.product.splits(self._own(site))

    def frontier(self, site: Site) -> Sequence[Way]:
        return self.product.frontier(self._own(site))

    def saved_option(self, saved: Any, site: Site, layouts: Sequence[Layout]) -> Hashable:
        return self.product.saved_option(saved, self._own(site), layouts[:2])

    def can_land(self, site: Site) -> bool:
        return self.product.can_land(self._own(site))

    def lower(self, b: Builder, x: Value, weight: Value, *others: Value) -> Value:
        site, unsummed = b.site, list[Value]()
        b.site = self._own(site)
        product = self.product.lower(b, x, weight, leaves=unsummed.append)
        b.site = site
        way = "The vertex that sums its partials" if unsummed else "One more vertex"
        b.note(f"{way} does {self.expression}.")
        out = b.allocate(product.layout, site.outputs[0].dtype)
        self.expression.launch(b, out, [product, *others], *unsummed)
        return out

    def _own(self, site: Site) -> Site:
        """The product's."""
        return site.changed(
            inputs=site.inputs[:2],
            outputs=self.expression.inputs[:1],
            preloaded=site.preloaded & OPERANDS,
        )
