"""From a model and its input files to a graph and its data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import tilesim as ts
from tilesim import dtypes, progress
from tilesim.dtypes import Array
from tilesim.engine.host import require_host_memory
from tilesim.errors import Error
from tilesim.lab.inputs import InputFiles
from tilesim.lab.models import Model
from tilesim.lab.samples import sample, sample_bytes
from tilesim.lab.sizing import Dims
from tilesim.text import dims_text


@dataclass(frozen=True)
class Fitted:
    """A model at the sizes of its input files."""

    dims: dict[str, int]
    graph: ts.Graph
    arrays: dict[str, Array]
    pictures: list[str]  # the inputs that came from pictures


def fit(model: Model, given: Dims, options: Sequence[str]) -> Fitted:
    model.require_dims(given)
    if not options:
        return Fitted(model.completed(given), model.build(given), {}, [])
    files = InputFiles(options, model.templates(given))
    arrays = files.arrays()
    dims = model.completed(model.dims_for({name: x.shape for name, x in arrays.items()}, given))
    graph = model.build(dims)
    # Only the graph knows its dtypes, and it could not be built before the pictures were read.
    if deep := [name for name, tensor in graph.inputs.items() if tensor.dtype == np.uint16]:
        arrays = files.arrays(sixteen_bits=deep)
    for name, array in arrays.items():
        what, tensor = f"input {name!r}", graph.inputs.get(name)
        if tensor is None or array.shape != tensor.shape:
            needs = "no such input" if tensor is None else f"shape {tensor.shape}"
            sizes = f" with {dims_text(dims)} (see --dim)" if dims else ""
            raise Error(f"{what} has shape {array.shape}, but {model.name} takes {needs}{sizes}")
        arrays[name] = dtypes.converted(array, tensor.dtype, what)
    return Fitted(dims, graph, arrays, list(files.pictures))


def made_up_inputs(plan: ts.Plan, given: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Data for the inputs that are not given, once it is clear that the host can hold the run."""
    missing = [tensor for name, tensor in plan.inputs.items() if name not in given]
    require_host_memory(plan.host_bytes + sum(map(sample_bytes, missing)))
    progress.report("Making up inputs")
    return {tensor.name: sample(tensor, seed) for tensor in missing}
