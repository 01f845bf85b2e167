"""`hf:NAME` and `hf:FOLDER`. The hub is a server on this machine, but in the marked tests."""

import http.server
import importlib.metadata
import json
import socket
import subprocess
import sys
import threading
from hashlib import sha1
from pathlib import Path

import pytest

import tilesim as ts
from tests.support.torch_modules import assert_close, compiled, run, torch
from tilesim.lab.baselines import locate
from tilesim.lab.cases import Case
from tilesim.lab.models import resolve_model
from tilesim.lab.parcels import pack, packed

hf = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
TEXT = {**SIZES, "vocab_size": 30}
NO_TOKENS = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
WHISPER = {
    **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
    **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
    "d_model": 16,
    "num_mel_bins": 4,
    "max_source_positions": 6,
    "vocab_size": 30,
    **NO_TOKENS,
}
COMMIT = "1" * 40


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    model = getattr(hf, kind)(getattr(hf, kind).config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model


def edit_config(folder, **entries):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def examples(graph):
    def example(x):
        is_float = x.dtype.kind == "f"
        return torch.randn(x.shape) if is_float else torch.randint(*graph.bounds[x.name], x.shape)

    return {name: example(x) for name, x in graph.inputs.items()}


def assert_runs_as(model, text, dims):
    graph = resolve_model(text).build(dims)
    inputs = examples(graph)
    name, found = next(iter(run(compiled(graph), *inputs.values()).items()))
    assert_close(found, model(**inputs)[name], tolerance=1e-3)
    return graph


@pytest.mark.parametrize(
    ("kind", "settings", "dims"),
    [
        ("BertForMaskedLM", TEXT, {"batch": 2, "sequence": 5}),
        ("LlamaForCausalLM", TEXT, {"sequence": 5}),
        ("MixtralForCausalLM", {**TEXT, "num_key_value_heads": 1}, {"sequence": 5}),
        ("MixtralForCausalLM", {**TEXT, "num_key_value_heads": 1}, {"sequence": 2}),
        ("ResNetModel", {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}, {"size": 16}),
        ("WhisperForConditionalGeneration", WHISPER, {"sequence": 3}),
    ],
)
def test_a_folder_runs_as_in_transformers(tmp_path, kind, settings, dims):
    model = saved(tmp_path, kind, **settings)
    graph = assert_runs_as(model, f"hf:{tmp_path}", dims)
    assert set(graph.state_dict) == set(model.state_dict())


def test_a_profile_needs_only_the_configuration(tmp_path):
    saved(tmp_path, "BertModel", **TEXT)
    (tmp_path / "model.safetensors").unlink()
    graph = resolve_model(f"hf:{tmp_path}").build({"sequence": 4})
    assert compiled(graph, precision="half").profile.cycles > 0
    with pytest.raises(ts.Error, match="its weights cannot be loaded"):
        run(compiled(graph), *examples(graph).values())


def test_a_sequence_that_is_too_long(tmp_path):
    saved(tmp_path, "BertModel", **TEXT, max_position_embeddings=8)
    with pytest.raises(ts.Error, match="sequence is 9, but the model has only 8 positions"):
        resolve_model(f"hf:{tmp_path}").build({"sequence": 9})


def test_a_baseline_finds_its_folder_from_elsewhere(tmp_path, monkeypatch):
    saved(tmp_path / "tiny", "BertModel", **TEXT)
    monkeypatch.chdir(tmp_path)
    stored = Case("hf:tiny", {}, "mk2", 4, "unwind").seen_from(tmp_path)
    monkeypatch.chdir(tmp_path.parent)
    assert locate(stored, tmp_path / "baseline.json").model == f"hf:{tmp_path.resolve() / 'tiny'}"


def test_a_weight_that_the_files_lack_is_not_made_up(tmp_path):
    saved(tmp_path, "BertModel", **TEXT)
    edit_config(tmp_path, architectures=["BertForSequenceClassification"])
    graph = resolve_model(f"hf:{tmp_path}").build({"sequence": 4})
    with pytest.raises(ts.Error, match=r"its weights have no 'classifier\."):
        run(compiled(graph), *examples(graph).values())


def test_no_code_is_run(tmp_path):
    model = saved(tmp_path, "BertModel", **TEXT)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_config(
        tmp_path,
        auto_map=code,
        attn_implementation="some/kernel",
        experts_implementation="some/kernel",
    )
    assert_runs_as(model, f"hf:{tmp_path}", {"sequence": 4})
    edit_config(tmp_path, model_type="own")
    with pytest.raises(ts.Error, match="code of its own, which is never run"):
        resolve_model(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_a_folder_goes_to_a_worker_without_its_weights(tmp_path):
    saved(tmp_path, "BertModel", **TEXT)
    case = Case(f"hf:{tmp_path}", {"batch": 1, "sequence": 4}, "mk2", 4, "unwind")
    parcel = pack([case])
    (tmp_path / "config.json").unlink()
    assert parcel.evaluate(packed(case))["cycles"] > 0


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name, file = self.path.split("/")[2], self.server.folder / self.path.rpartition("/")[2]
        status, code = {"gated": (401, "GatedRepo"), "broken": (403, "")}.get(
            name, (404, "RepoNotFound")
        )
        if name == "tiny":
            status, code = (200, "") if file.is_file() else (404, "EntryNotFound")
        body = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port, cache):
    endpoint = f"http://127.0.0.1:{port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = tmp_path / "model", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(monkeypatch, server.server_port, tmp_path / "cache")
        yield server
        server.shutdown()


def test_weights_are_fetched_only_for_a_run(server):
    model = saved(server.folder, "BertModel", **TEXT)
    assert compiled(resolve_model("hf:owner/tiny").build({"sequence": 4})).profile.cycles > 0
    assert {Path(path).name for path in server.asked} == {"config.json"}
    assert_runs_as(model, "hf:owner/tiny", {"sequence": 4})
    assert f"/owner/tiny/resolve/{COMMIT}/model.safetensors" in server.asked


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/unknown", "no such folder, nor such a model on the hub"),
        ("owner/gated", "the model is gated"),
        ("owner/broken", "status 403"),
        ("owner/tiny", "has no config.json"),
        ("./a/b/c", "no such folder"),
        ("", "no such folder"),
    ],
)
def test_a_bad_name_gets_one_line(server, capfd, name, message):
    with pytest.raises(ts.Error, match=f"^hf:{name}: .*{message}.*$"):
        resolve_model(f"hf:{name}")
    assert capfd.readouterr() == ("", "")


def test_an_unreachable_hub_gets_one_line(monkeypatch, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(monkeypatch, deaf.getsockname()[1], tmp_path)
        with pytest.raises(ts.Error, match=r"^hf:owner/tiny: cannot reach http://127\.0\.0\.1.*$"):
            resolve_model("hf:owner/tiny")


@pytest.mark.parametrize("examples", ["x", "(x,)", "{'input': x}", "(), {'input': x}"])
def test_a_function_may_give_a_module_and_its_examples(tmp_path, examples):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def net(batch=2):\n"
        "    x = torch.ones(batch, 3)\n"
        f"    return torch.nn.Linear(3, 4), {examples}\n"
    )
    graph = resolve_model(f"{tmp_path}/net.py:net").build({"batch": 5})
    assert (graph.inputs["input"].shape, graph.outputs["output"].shape) == ((5, 3), (5, 4))


def test_the_checkout_does_not_hide_the_kernels_of_pypi():
    if not list(importlib.metadata.distributions(name="kernels")):
        pytest.skip("it is not installed")
    script = "import kernels, tilesim.kernels as ours; kernels.get_kernel, ours.vertex"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], check=True)


@pytest.mark.download
def test_a_real_model_by_name():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert_runs_as(hf.AutoModel.from_pretrained(name), f"hf:{name}", {"sequence": 8})
