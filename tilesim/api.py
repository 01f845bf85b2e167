"""The names of `tilesim` that need Numba."""

from tilesim.compiler.fit import fit
from tilesim.compiler.pipeline import compile, compile_together
from tilesim.compiler.plan import Plan
from tilesim.graph.graph import Graph
from tilesim.graph.tensor import Tensor
from tilesim.hardware.target import Target
from tilesim.passes.gradients import gradients
from tilesim.passes.training import training
from tilesim.program.profile import Profile
from tilesim.strategies.custom import Strategy
from tilesim.strategies.search.search import Search

__all__ = [
    "Graph",
    "Plan",
    "Profile",
    "Search",
    "Strategy",
    "Target",
    "Tensor",
    "compile",
    "compile_together",
    "fit",
    "gradients",
    "training",
]
