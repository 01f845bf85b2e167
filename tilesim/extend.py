"""What a user's own op is made of. The built-in ops are made of the same; see docs/extending.md."""

from tilesim.graph.tensor import Node, Spec
from tilesim.hardware.footprints import Footprint
from tilesim.kernels import fault, read, vertex, write
from tilesim.lowering.builder import Builder
from tilesim.lowering.op import Composite, Op, Role, ViewOp
from tilesim.lowering.site import Site
from tilesim.program.variables import Params, Value

__all__ = [
    "Builder",
    "Composite",
    "Footprint",
    "Node",
    "Op",
    "Params",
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
