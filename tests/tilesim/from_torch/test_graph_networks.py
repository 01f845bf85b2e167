"""PyTorch Geometric's layers on a fixed graph."""

import sys

import numpy as np
import pytest

import tilesim as ts
from tests.support.torch_modules import (
    Calling,
    assert_as_in_torch,
    assert_close,
    compiled,
    run,
    torch,
)

pyg = pytest.importorskip("torch_geometric")
NODES, EDGES = 12, 40


def on_fixed_graph(layer, **attributes):
    def forward(self, x):
        return self.layer(x, self.edges, *(getattr(self, name) for name in attributes))

    edges = torch.randint(NODES - 1, (2, EDGES))  # with self-loops, repeats and a lone node
    edges[:, 0] = 3
    return Calling(forward, layer=layer, edges=edges, **attributes)


@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "SAGEConv", "weighted GCNConv"])
def test_layers_equal_torch(name):
    torch.manual_seed(0)
    attributes = {"weights": torch.rand(EDGES)} if "weighted" in name else {}
    layer = getattr(pyg.nn, name.split()[-1])(5, 4, **({"heads": 2} if name == "GATConv" else {}))
    plan = assert_as_in_torch(on_fixed_graph(layer, **attributes), torch.randn(NODES, 5))
    assert list(plan.inputs) == ["inputs_0"]


def test_edges_that_are_an_input_may_not_decide_a_shape():
    x, edges = torch.randn(NODES, 5), torch.randint(NODES, (2, EDGES))
    assert_as_in_torch(pyg.nn.SAGEConv(5, 4), x, edges)
    with pytest.raises(ts.Error, match=r"depends on the data.*make the data a buffer"):
        ts.from_torch(pyg.nn.GCNConv(5, 4), x, edges)


def linear_basis(pseudo, kernel_size, is_open, degree):
    """For one dimension and degree 1."""
    place = pseudo * (kernel_size - is_open)
    share = place - place.floor()
    return torch.cat([1 - share, share], 1), (place.long() + torch.arange(2)) % kernel_size


def weighting(x, weight, basis, index):
    return torch.einsum("es,ei,esio->eo", basis, x, weight[index])


@pytest.fixture
def spline_ops(monkeypatch):
    """The two ops under their own names, since their libraries have to be compiled."""
    library = torch.library.Library("torch_spline_conv", "FRAGMENT")
    if not hasattr(torch.ops.torch_spline_conv, "spline_basis"):
        library.define("spline_basis(Tensor a, Tensor b, Tensor c, int d) -> (Tensor, Tensor)")
        library.define("spline_weighting(Tensor a, Tensor b, Tensor c, Tensor d) -> Tensor")
        library.impl("spline_basis", linear_basis, "CPU")
        library.impl("spline_weighting", weighting, "CPU")
    for name in ("spline_basis", "spline_weighting"):
        op = getattr(torch.ops.torch_spline_conv, name)
        monkeypatch.setattr(sys.modules[pyg.nn.SplineConv.__module__], name, op)
    yield library


@pytest.mark.filterwarnings("ignore:We do not recommend")
def test_spline_conv_uses_our_two_ops(spline_ops):
    torch.manual_seed(0)
    net = on_fixed_graph(pyg.nn.SplineConv(5, 4, 1, 3), pseudo=torch.rand(EDGES, 1))
    graph = ts.from_torch(net, x := torch.randn(NODES, 5))
    assert {"spline_weighting", "scatter_add"} < {node.op.name for node in graph.nodes}
    assert_close(run(compiled(graph), x)["output"], net(x))
    step = compiled(ts.training(graph, "mse"))
    run(step, x, torch.ones(NODES, 4))
    assert not np.array_equal(step.weights()["layer.weight"], net.layer.weight.detach())
