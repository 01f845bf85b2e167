"""The table of ONNX ops: one module a family, with each op's way in beside its way out.

To add an op, write its entry in its family's module. A new module is imported below.

- A plain elementwise op is one line, which serves both ways: `plain("Sin", "sin", FLOATS)`.
  A formula that is no single node is saved by a function under `@writes("name")`.
- `@converts("Name")` loads a node. The function takes an `OnnxNode`, calls `tilesim.ops`, and gives
  a tensor or an array for each output. Whatever has only constant operands is folded afterwards.
  `node.known` gives an operand that must be constant, and `node.if_known` one that may be.
  An attribute or input that the function does not read is refused.
- `@exports(OpClass)` saves an op. The function writes nodes, the last of which gives the op's
  outputs (or it names them by `w.give`). It returns the name of the function in `tilesim.ops` that
  makes just this op from its inputs, and that function's keywords, as JSON holds them. Where there
  is no such function, define one under `@restores("name")`.
- A `Composite` needs no exporter: it is written as the nodes of its expansion, and restored from
  its fields (numbers, text, dtypes and tuples of them) by its line in `composite_names`. An
  exporter that writes better nodes for it may return None.

The names and keywords that exporters return are part of the saved format, so they are spelt out,
and never taken from a class. List each op in the table of docs/onnx.md; a test compares the two.
"""

from tilesim.formats.onnx.table import (  # noqa: F401
    activations,
    attention,
    caches,
    composite_names,
    constants,
    control,
    dropout,
    elementwise,
    fused_attention,
    gathers,
    graphcore,
    grouped_attention,
    layered_windows,
    logic,
    matrices,
    microsoft,
    normalization,
    norms,
    offsets,
    packed_weights,
    quantization,
    random_numbers,
    recurrent,
    reductions,
    resize,
    sequences,
    signals,
    slices,
    top_k,
    training,
    views,
    windows,
)
