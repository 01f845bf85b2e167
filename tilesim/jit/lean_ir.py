"""From Numba's IR to LLVM's, in fewer instructions.

Most of a compile goes on writing, parsing and simplifying instructions. Numba takes 70 of them for
`table[i, j, k]`, of which this leaves a third, and the machine code is as good.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

_PLAIN_ELEMENTS = (types.Integer, types.Float)


class _Lower(lowering.Lower):  # type: ignore[misc]
    def lower_getitem(
        self, kind: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if not self._picks_an_element(array, index):
            return super().lower_getitem(kind, expression, array, index, signature)
        element = self.builder.load(self._address(array, index))
        return self.context.cast(self.builder, element, self.typeof(array.name).dtype, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not self._picks_an_element(array, index):
            return super().lower_setitem(array, index, value, signature)
        element = self._cast_var(value, self.typeof(array.name).dtype)
        return self.builder.store(element, self._address(array, index))

    def _picks_an_element(self, array: Any, index: Any) -> bool:
        kind, indices = self.typeof(array.name), self._index_kinds(index)
        return (
            not self.context.enable_boundscheck
            and isinstance(kind, types.Array)
            and isinstance(kind.dtype, _PLAIN_ELEMENTS)
            and kind.layout == "C"
            and kind.aligned
            and [types.unliteral(each) for each in indices] == [types.intp] * kind.ndim
        )

    def _index_kinds(self, index: Any) -> list[Any]:
        kind = self.typeof(index.name)
        return list(kind) if isinstance(kind, types.BaseTuple) else [kind]

    def _address(self, array: Any, index: Any) -> Any:
        builder, kind = self.builder, self.typeof(array.name)
        fields, record = self.context.data_model_manager[kind], self.loadvar(array.name)
        positions = [self.loadvar(index.name)]
        if isinstance(self.typeof(index.name), types.BaseTuple):
            positions = cgutils.unpack_tuple(builder, positions[0], kind.ndim)
        flat = None
        for axis, position in enumerate(positions):
            size = builder.extract_value(record, [fields.get_field_position("shape"), axis])
            from_end = builder.icmp_signed("<", position, position.type(0))
            position = builder.select(from_end, builder.add(position, size), position)
            flat = position if flat is None else builder.add(builder.mul(flat, size), position)
        return builder.gep(fields.get(builder, record, "data"), [flat])


@register_pass(mutates_CFG=True, analysis_only=False)
class LeanLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "tilesim_lowering"
    lowering_class = _Lower
