"""Running a torch module on a few tiles, and comparing it with torch itself."""

import numpy as np
import pytest

import tilesim as ts

torch = pytest.importorskip("torch")

TARGET = ts.Target.named("mk2", tiles=4)


def compiled(graph, **options):
    return ts.compile(graph, TARGET, **options)


def run(plan, *tensors):
    arrays = (x.detach().numpy() for x in tensors)
    return plan.run(dict(zip(plan.inputs, arrays, strict=True)), allow_overflow=True)


def assert_close(found, wanted, name="", tolerance=1e-4):
    wanted = wanted.detach().numpy()
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
    np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=name)


def assert_as_in_torch(module, *inputs, runs=1):
    """It gives the plan."""
    plan = compiled(ts.from_torch(module, *inputs))
    for _ in range(runs):
        found = run(plan, *inputs)
        wanted = torch.utils._pytree.tree_leaves(module(*(x.clone() for x in inputs)))
        for (name, x), y in zip(found.items(), wanted, strict=True):
            assert_close(x, y, name)
    return plan


class Calling(torch.nn.Module):
    """`function(self, *inputs)`, with these modules, parameters and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_plain = type(part) is torch.Tensor
            setattr(self, name, torch.nn.Buffer(part) if is_plain else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)
