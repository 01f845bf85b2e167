"""What a user's own op is made of. The built-in ops are made of the same; see docs/extending.md."""

from tilesim.graph.graph import Node, Spec
from tilesim.kernels import fault, read, vertex, write
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Op, Role, ViewOp
from tilesim.lowering.site import Site
from tilesim.program.program import Value

__all__ = [
    "Builder",
    "Node",
    "Op",
    "Role",
    "Site",
    "Spec",
    "Value",
    "ViewOp",
    "fault",
    "read",
    "vertex",
    "write",
]
