"""`ts.from_torch` against eager torch, against the way through ONNX, and against `torch.export`."""

import json

import numpy as np
import pytest
import torch

import tilesim as ts
from bench.architectures import MODULES, built, hf
from bench.fine_tuning import STEPS, losses_in_torch, losses_on_tiles, step_of
from bench.processes import STATUS, on_linux, python

FINE_TUNED = ["bert", "gpt2", "llama", "vit", "resnet"]
FULL_SIZE = {
    "ResNet-50": lambda: (hf.ResNetModel(hf.ResNetConfig()), torch.randn(4, 3, 224, 224)),
    "BERT-base": lambda: (hf.BertModel(hf.BertConfig()), torch.randint(999, (4, 128))),
    "ViT-base": lambda: (hf.ViTModel(hf.ViTConfig()), torch.randn(4, 3, 224, 224)),
}
LLAMA = """
import json, sys, time, torch, transformers as hf, tilesim as ts
def llama(layers):
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=layers, use_cache=False))
        return model.eval(), torch.zeros(1, 128, dtype=torch.int64)
def seconds(work, layers):
    model, ids = llama(layers)
    start = time.process_time()
    work(model, ids)
    return time.process_time() - start
export = lambda model, ids: torch.export.export(model, (ids,))
seconds(export, 1)  # it imports much on first use
profile = seconds(lambda model, ids: ts.compile(ts.from_torch(model, ids)).profile.cycles, 32)
peak = status("VmHWM")
print(json.dumps([profile, seconds(export, 32), peak]))
"""


@pytest.mark.parametrize("name", MODULES)
def test_a_module_equals_eager_torch(name):
    module, inputs = built(name)
    graph = ts.from_torch(module, *inputs)
    plan = ts.compile(graph, ts.Target.named("mk2", tiles=16))
    found = plan.run(dict(zip(graph.inputs, (x.numpy() for x in inputs))), allow_overflow=True)
    wanted = torch.utils._pytree.tree_leaves(module(*inputs))
    for result, expected in zip(found.values(), wanted, strict=True):
        assert result.shape == expected.shape
        assert np.abs(result - expected.detach().numpy()).max() <= 1e-3 * expected.abs().max()


@pytest.mark.parametrize(("precision", "limit"), [("model", 0.1), ("half", 2)])
@pytest.mark.parametrize("name", FINE_TUNED)
def test_fine_tuning_follows_torch(name, precision, limit, report):
    found = losses_on_tiles(name, step_of(name, precision), range(STEPS))
    wanted = losses_in_torch(name)
    worst = 100 * np.abs(np.divide(found, wanted) - 1).max()
    report(f"{name}, {precision}: ppm off torch's loss", worst * 1e4, limit * 1e4)
    assert worst <= limit and wanted[-1] < wanted[0]


@pytest.mark.parametrize(("name", "precision"), [("gpt2", "half"), ("resnet", "model")])
def test_another_process_resumes(name, precision, tmp_path):
    plan, states = step_of(name, precision), tmp_path / "states.npz"
    losses_on_tiles(name, plan, range(STEPS // 2))
    np.savez(states, **{each: plan.state(each) for each in plan.states})
    resumed = json.loads(python("-m", "bench.fine_tuning", name, precision, states))
    assert resumed == losses_on_tiles(name, plan, range(STEPS // 2, STEPS))


@pytest.mark.parametrize("name", FULL_SIZE)
def test_it_costs_no_more_than_through_onnx(name, report, tmp_path):
    model, x = FULL_SIZE[name]()
    with torch.no_grad():  # the exporter would drop biases of zeros, and merge equal ones
        for parameter in model.eval().parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", verbose=False)
    graphs = ts.from_torch(model, x), ts.load(tmp_path / "model.onnx")
    for precision in ("model", "half"):
        direct, exported = (ts.compile(each, precision=precision).profile for each in graphs)
        report(f"{name}, {precision}: cycles over ONNX's", direct.cycles / exported.cycles, 1.03)


@on_linux
def test_a_llama_of_7_billion_parameters(report):
    profile, export, peak = json.loads(python("-c", STATUS + LLAMA))
    report("Llama 7B on meta: profiling over torch.export", profile / export, 4)
    report("Llama 7B on meta: peak GB", peak / 1e9, 2)
