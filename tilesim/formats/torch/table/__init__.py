"""The table of ATen ops: one module a family.

`@converts("name")` serves every overload of `aten.name`, and its form in place. The function takes
a `Call` and then the op's own arguments, with graph tensors for torch's. It gives a tensor, or a
list of them, which is then cast to the dtype that torch gives.

- An op whose operands are all known is worked out by torch, and never comes here.
- An op that is missing, or whose function raises `Unsupported` or does not take its arguments, is
  decomposed by torch into simpler ones. So list only what is basic, or what the tiles do better.
"""

from tilesim.formats.torch.table import (  # noqa: F401
    activations,
    attention,
    elementwise,
    fills,
    gathers,
    losses,
    matrices,
    norms,
    random,
    recurrent,
    reductions,
    resize,
    scatters,
    splines,
    views,
    windows,
)
