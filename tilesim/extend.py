"""What a user's own op is made of. The built-in ops are made of the same; see docs/extending.md."""

from tilesim.device.program import Value
from tilesim.graph.builder import Builder
from tilesim.graph.graph import Node, Spec
from tilesim.graph.op import Op, Role, ViewOp
from tilesim.graph.site import Site
from tilesim.kernels import fault, read, vertex, write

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
