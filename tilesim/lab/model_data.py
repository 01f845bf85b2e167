"""From a model and its input files to a graph and its data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

import tilesim as ts
from tilesim.base import dtypes, progress
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.base.limits import Shape
from tilesim.base.options import Options
from tilesim.display.text import dims_text
from tilesim.engine.host import require_host_memory
from tilesim.graph.tensor import Spec
from tilesim.lab.dims_from_data import Dims
from tilesim.lab.inputs import InputFiles
from tilesim.lab.models import Model
from tilesim.lab.samples import sample, sample_bytes
from tilesim.passes.training import TARGET


class Fitted:
    """A model at the sizes of its input files."""

    def __init__(self, model: Model, given: Dims, paths: Sequence[str], options: Options) -> None:
        model.require_dims(given)
        self._model, self._leading = model, options.leading_axes
        templates = model.templates(given) if paths else {}
        self._added = [] if options.train is None or TARGET in templates else [TARGET]
        self._files = InputFiles(paths, list(templates), self._added, self._leading)
        found = {x: self._files.array(x, templates[x]) for x in templates if x in self._files}
        shapes = {name: self._one_batch(array.shape) for name, array in found.items()}
        self.dims = model.completed(model.dims_for(shapes, given) if found else given)
        self.graph = model.build(self.dims)
        self.pictures = list(self._files.pictures)  # the inputs that come from pictures
        self._arrays = {}
        for name, array in found.items():
            tensor = self.graph.inputs.get(name)
            # Only the graph knows its dtypes, and its sizes had to come from the pictures.
            if tensor is not None and tensor.dtype == np.uint16:
                array = self._files.array(name, templates[name], sixteen_bits=True)
            self._arrays[name] = self._checked(name, array, None if tensor is None else tensor.spec)

    def arrays(self, plan: ts.Plan) -> dict[str, Array]:
        """All that the files give. Only the plan knows the inputs that training adds."""
        arrays = dict(self._arrays)
        for name in self._added:
            if name in self._files:
                spec = Spec(self._one_batch(plan.inputs[name].shape), plan.inputs[name].dtype)
                arrays[name] = self._checked(name, self._files.array(name, spec.shape), spec)
        return arrays

    def _one_batch(self, shape: Shape) -> Shape:
        return shape[len(self._leading) :]

    def _checked(self, name: str, array: Array, spec: Spec | None) -> Array:
        what = f"input {name!r}"
        if spec is not None and self._one_batch(array.shape) == spec.shape:
            return dtypes.converted(array, spec.dtype, what)
        needs = "no such input" if spec is None else f"shape {(*self._leading, *spec.shape)}"
        sizes = f" with {dims_text(self.dims)} (see --dim)" if self.dims else ""
        raise Error(f"{what} has shape {array.shape}, but {self._model.name} takes {needs}{sizes}")


def made_up_inputs(plan: ts.Plan, given: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Data for the inputs that are not given, once it is clear that the host can hold the run."""
    missing = [tensor for name, tensor in plan.inputs.items() if name not in given]
    require_host_memory(plan.host_bytes + sum(map(sample_bytes, missing)))
    progress.report("Making up inputs")
    return {tensor.name: sample(tensor, seed) for tensor in missing}
