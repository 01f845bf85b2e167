"""Training against PyTorch: the losses of exported networks, spline gradients, and host time."""

import copy
import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tilesim import ops
from tilesim.lab.samples import sample
from tilesim.workloads import WORKLOADS, splines

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.benchmark(group="training")
BATCH, CLASSES, TOKENS, VOCABULARY, STEPS = 4, 5, 7, 19, 5
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, 0.1),
    "momentum": (functools.partial(torch.optim.SGD, momentum=0.9), 0.05),
    "adam": (torch.optim.Adam, 0.01),
}


def convolutional():
    module = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1, groups=2), nn.SiLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(16, CLASSES)),
    )
    return module, lambda: torch.randn(BATCH, 3, 12, 12)


class Transformer(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.randn(TOKENS, width))
        layer = nn.TransformerEncoderLayer(width, 2, 32, 0, "gelu", batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(width, CLASSES)

    def forward(self, tokens):
        return self.head(self.encoder(self.words(tokens) + self.positions).mean(1))


def transformer():
    return Transformer(), lambda: torch.randint(VOCABULARY, (BATCH, TOKENS))


@functools.cache
def exported(network, exporter):
    """The module, a source of batches, and the loaded export."""
    torch.manual_seed(0)
    module, batch = network()
    with torch.no_grad():  # exporters merge equal weights, such as fresh scales of 1
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "model.onnx"), {"external_data": False, "verbose": False}
        torch.onnx.export(
            module.eval(),
            (batch(),),
            path,
            input_names=["x"],
            dynamo=exporter == "dynamo",
            **options,
        )
        return module, batch, ts.load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("micro_batches", [None, 3])
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("network", [convolutional, transformer])
def test_five_steps_give_torchs_losses(network, exporter, optimizer, recompute, micro_batches):
    module, batch, graph = exported(network, exporter)
    module, (kind, rate) = copy.deepcopy(module), OPTIMIZERS[optimizer]
    theirs = kind(module.parameters(), lr=rate)
    step = ts.training(graph, "cross-entropy", optimizer, rate, recompute=recompute)
    plan = ts.compile(step, ts.Target.named("mk2", tiles=16), micro_batches=micro_batches)
    torch.manual_seed(1)
    # The same data each time, so that the loss shows every update.
    xs = torch.stack([batch() for _ in range(micro_batches or 1)])
    labels = torch.randint(CLASSES, xs.shape[:2])
    feeds = {"x": xs.numpy(), "target": labels.numpy()}
    feeds = feeds if micro_batches else {name: array[0] for name, array in feeds.items()}
    found, expected = [], []
    for _ in range(STEPS):
        losses = torch.stack(
            [nn.functional.cross_entropy(module(x), y) for x, y in zip(xs, labels)]
        )
        theirs.zero_grad()
        losses.mean().backward()
        theirs.step()
        expected.append(losses.detach().numpy())
        found.append(np.ravel(plan.run(feeds)["loss"]))
    assert np.mean(expected[0]) - np.mean(expected[-1]) > 0.02
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize(
    ("sizes", "is_open"), [([5], [1]), ([5, 4], [1, 0]), ([4, 5, 4], [0, 1, 1])]
)
def test_spline_gradients_equal_torch_spline_convs(sizes, is_open, degree):
    peer, rng = pytest.importorskip("torch_spline_conv"), np.random.default_rng(0)
    arrays = {
        "pseudo": rng.random((300, len(sizes)), np.float32),
        "x": rng.standard_normal((300, 6), np.float32),
        "weight": rng.standard_normal((np.prod(sizes), 6, 27), np.float32),
    }
    seed = rng.standard_normal((300, 27), np.float32)

    g = ts.Graph()
    pseudo, x, weight = (g.input(name, array.shape, "float32") for name, array in arrays.items())
    basis, index = ops.spline_basis(pseudo, sizes, is_open, degree)
    y = ops.spline_weighting(x, weight, basis, index)
    for number, grad in enumerate(ts.gradients(y, [pseudo, x, weight, basis], seed)):
        g.output(f"grad{number}", grad)
    found = (
        ts.compile(g, ts.Target.named("mk2", tiles=[1, 16, 1472][degree - 1]))
        .run(arrays, True)
        .values()
    )

    pseudo, x, weight = (torch.tensor(array, requires_grad=True) for array in arrays.values())
    settings = torch.tensor(sizes), torch.tensor(is_open, dtype=torch.uint8), degree
    basis, index = peer.spline_basis(pseudo, *settings)
    y = peer.spline_weighting(x, weight, basis, index)
    wanted = torch.autograd.grad(y, [pseudo, x, weight, basis], torch.from_numpy(seed))
    for ours, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * float(expected.abs().max()), rtol=0)


# The dims, the loss and the learning rate of each workload that is timed.
TIMED = {
    "spline-conv": ({}, "mse", 1),
    "resnet50": ({}, "cross-entropy", 1e-4),
    "bert": ({"layers": 2}, "cross-entropy", 1e-4),
}


def ready(graph):
    plan = ts.compile(graph)
    feeds = {name: sample(tensor, 0) for name, tensor in plan.inputs.items()}
    return lambda: plan.run(feeds, allow_overflow=True)


@pytest.mark.parametrize("name", TIMED)
def test_forward(measure, name):
    results = measure(ready(WORKLOADS[name](**TIMED[name][0])), 7)
    assert all(np.isfinite(result).all() for result in results.values())


@pytest.mark.parametrize("name", TIMED)
def test_step(measure, name):
    dims, loss, rate = TIMED[name]
    run = ready(ts.training(WORKLOADS[name](**dims), loss, learning_rate=rate))
    first = run()["loss"]
    assert measure(run, 7)["loss"] < first


def test_spline_step_peer(measure):
    """The forward and the backward pass, for the weight alone, as in our step."""
    peer, graph = pytest.importorskip("torch_spline_conv"), splines.spline_conv()
    held = {tensor.name: torch.tensor(values) for tensor, values in graph.constants.items()}
    x, target = torch.randn(2, *graph.inputs["x"].shape)
    edges, weight = torch.stack([held["target"], held["source"]]).long(), held["weight"]
    settings = torch.tensor([5, 5]), torch.ones(2, dtype=torch.uint8)

    def gradient():
        y = peer.spline_conv(x, edges, held["pseudo"], weight.requires_grad_(), *settings)
        return torch.autograd.grad(nn.functional.mse_loss(y, target), weight)[0].numpy()

    expected = measure(gradient, 3)
    plan = ts.compile(ts.training(graph, "mse", learning_rate=1000))
    plan.run({"x": x.numpy(), "target": target.numpy()})
    found = (weight.detach().numpy() - plan.state("weight")) / 1000
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max(), rtol=0)
