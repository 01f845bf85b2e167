"""A model's inputs, and the binding of their symbolic sizes."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

import onnx

from tilesim.base import dtypes, limits
from tilesim.base.errors import Error, unknown
from tilesim.formats.fixed_inputs import Fixed, checked_names
from tilesim.formats.onnx.model_files import Source, blaming, dtype_of, read_model
from tilesim.graph.tensor import Spec

Size = int | str | None
# Sizes that share one of these names need not be equal.
NAMELESS = ("", "?")


def input_shapes(model: Source) -> dict[str, tuple[Size, ...]]:
    """The shape of each streamed input: numbers, names, and None for a size with neither."""
    return {each.name: _shape(each) for each in _streamed(read_model(model)[0].graph)}


def input_specs(
    graph: onnx.GraphProto, dims: Mapping[str, int] | None, fixed: Fixed | None = None
) -> dict[str, Spec]:
    """Each streamed input with its sizes bound. A size with no name goes by `input:axis`.

    A fixed input binds those of its sizes that `dims` leaves open.
    """
    if not isinstance(dims, Mapping | None):
        raise Error(f"load: dims must be a dict of sizes by name, found {type(dims).__name__}")
    inputs = _streamed(graph)
    shapes = [
        [f"{each.name}:{axis}" if size is None else size for axis, size in enumerate(_shape(each))]
        for each in inputs
    ]
    users = {
        size: each.name
        for each, shape in zip(inputs, shapes)
        for size in shape
        if isinstance(size, str)
    }
    bound: dict[str, int] = {}
    declared = {each.name: shape for each, shape in zip(inputs, shapes)}
    for name, values in checked_names(fixed, declared).items():
        found = dtypes.as_numbers(values, f"the fixed input {name!r}").shape
        bound.update((axis, n) for axis, n in zip(declared[name], found) if isinstance(axis, str))
    for name, size in (dims or {}).items():
        if name not in users:
            raise unknown("dim", name, users)
        bound[name] = limits.integer(size, f"dim {name!r}", 0)
    if unbound := [name for name in users if name not in bound]:
        listed = ", ".join(f"{name!r} (of input {users[name]!r})" for name in unbound)
        raise Error(
            f"unbound size{'s' * (len(unbound) > 1)} {listed}; bind each by name,"
            f" as in --dim {shlex.quote(f'{unbound[0]}=1')} or dims={{{unbound[0]!r}: 1}}"
        )
    specs = {}
    for each, shape in zip(inputs, shapes):
        with blaming(f"input {each.name!r}"):
            if each.name in specs:
                raise Error("it is declared twice")
            sizes = tuple(bound[size] if isinstance(size, str) else size for size in shape)
            specs[each.name] = Spec(sizes, dtype_of(each.type.tensor_type.elem_type))
    return specs


def _streamed(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in constants]


def _shape(declared: onnx.ValueInfoProto) -> tuple[Size, ...]:
    what = f"input {declared.name!r}"
    if (kind := declared.type.WhichOneof("value")) != "tensor_type":
        raise Error(f"{what} has {kind or 'no type'}; only tensors are supported")
    if not declared.type.tensor_type.HasField("shape"):
        raise Error(f"{what} declares no shape, not even a rank; export the model with shapes")

    def size(dim: onnx.TensorShapeProto.Dimension) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return None if dim.dim_param in NAMELESS else str(dim.dim_param)

    return tuple(map(size, declared.type.tensor_type.shape.dim))
