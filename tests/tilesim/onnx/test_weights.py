"""Weights that are external, absent, tied, or of a type that the tiles lack."""

import hashlib
import json
import os
import time

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilesim as ts
from tests.tilesim.onnx.models import (
    SMALL,
    agreeing,
    assert_same,
    floats,
    model_of,
    node,
    on_tiles,
    op_names,
    parsed,
)
from tilesim.base.stamps import FINE_TICK
from tilesim.cli import main
from tilesim.formats.onnx import external_files, read_model

X = floats(1, 2, 4, 4)


@pytest.fixture
def external(tmp_path):
    """Saves a model whose weight lies in `inside/data`, but is said to be at `location`."""
    folder = tmp_path / "inside"
    folder.mkdir()
    for place in (folder, tmp_path):
        (place / "data").write_bytes(bytes(8) + X.tobytes())
    (folder / "link").symlink_to(tmp_path / "data")

    def save(location, length=X.nbytes):
        model = model_of([node("Add", "x w")], {"x": X}, {"w": X})
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 8, length)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return save


def test_external_data_is_read_from_the_models_folder(external):
    assert_same(on_tiles(ts.load(external("data")), {"x": X}), [X + X])


def test_external_data_elsewhere_is_refused(external, tmp_path):
    for location in ("../data", "../inside/data", str(tmp_path / "data"), "link"):
        with pytest.raises(ts.Error, match=r"initializer 'w'.*outside the model's folder"):
            ts.load(external(location))


def test_external_data_that_is_not_all_there(external):
    with pytest.raises(ts.Error, match="'data' is truncated"):
        ts.load(external("data", 2**40))
    with pytest.raises(ts.Error, match="does not fill its shape"):
        ts.load(external("data", 4))


def test_external_data_is_read_only_by_a_run(external, monkeypatch):
    path, reads, read = external("data"), [], np.fromfile
    monkeypatch.setattr(np, "fromfile", lambda *a, **k: reads.append(a) or read(*a, **k))
    assert ts.compile(ts.load(path), SMALL, precision="half").profile.cycles
    plan = ts.compile(ts.load(path), SMALL)
    assert plan.profile.cycles
    assert not reads
    plan.run({"x": X})
    assert len(reads) == 1


def rewrite(file):
    """The size and the time of the last write stay."""
    before = file.stat()
    with file.open("r+b") as opened:
        opened.write(bytes(8) + (3 * X).tobytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(file):
    file.with_name("next").write_bytes(bytes(8) + (3 * X).tobytes())
    file.with_name("next").replace(file)


@pytest.mark.parametrize("change", [rewrite, replace, os.remove, lambda x: os.truncate(x, 0)])
def test_a_graph_never_takes_other_weights_than_it_was_loaded_with(external, tmp_path, change):
    path = external("data")
    graph = ts.load(path)
    started, waiting = ts.compile(graph, SMALL), ts.compile(graph, SMALL)
    started.run({"x": X})
    (array,) = graph.constants.values()
    change(path.parent / "data")
    assert_same([array, *started.run({"x": X}).values()], [X, X + X])
    started.reset()
    refusal = r"weight 'w'.*data (has changed|was moved or deleted).*load the model again"
    for plan in (started, waiting):
        with pytest.raises(ts.Error, match=refusal):
            plan.run({"x": X})
    with pytest.raises(ts.Error, match=refusal):
        ts.save(graph, tmp_path / "saved.onnx")


def test_a_load_ends_after_the_tick_in_which_its_data_was_written(external):
    path = external("data")
    rewrite(path.parent / "data")
    ts.load(path)
    assert time.time_ns() >= (path.parent / "data").stat().st_ctime_ns + FINE_TICK


def test_data_that_comes_after_its_model_was_read_is_not_taken(external):
    path = external("late")
    with pytest.warns(UserWarning, match="not run"):
        plan = ts.compile(ts.load(path), SMALL)
    read = read_model(path)
    (path.parent / "data").rename(path.parent / "late")
    with pytest.raises(ts.Error, match="'late' is missing"):
        plan.run({"x": X})
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(ts.Error, match=r"model\.onnx has changed"):
        ts.load(read)


def test_absent_weights_are_profiled_and_named_by_a_run(external):
    cycles = ts.compile(ts.load(external("data")), SMALL).profile.cycles
    stripped = model_of([node("Add", "x w")], {"x": X}, {"w": X})
    stripped.graph.initializer[0].ClearField("raw_data")
    for source, reason in [
        (stripped, "stripped"),
        (onnx.load(external("data"), load_external_data=False), "pass the model's path"),
        (external("absent"), "'absent' is missing"),
    ]:
        with pytest.warns(UserWarning, match=f"profiled but not run.*{reason}"):
            plan = ts.compile(ts.load(source), SMALL)
        assert plan.profile.cycles == cycles
        with pytest.raises(ts.Error, match=f"weight 'w'.*{reason}"):
            plan.run({"x": X})


def test_the_command_line_warns_in_one_line(external, capfd):
    with pytest.raises(SystemExit) as status:
        main(["profile", str(external("absent")), "--tiles", "4", "--json"])
    out, err = capfd.readouterr()
    assert not status.value.code
    assert json.loads(out)["cycles"] > 0
    (line,) = [line for line in err.splitlines() if not line.endswith("...")]
    assert line.startswith("warning: the model can be profiled but not run")


def test_links_into_a_folder_of_blobs(external, tmp_path):
    snapshot, model = tmp_path / "snapshot", external("named")
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(model)
    (snapshot / "named").symlink_to(model.parent / "data")
    assert_same(on_tiles(ts.load(snapshot / "model.onnx"), {"x": X}), [X + X])
    assert external_files(snapshot / "model.onnx") == {snapshot / "named": model.parent / "data"}


def link(path, to):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(to, path.parent))
    return path


def downloaded(file, hub, name, is_shared=True, repository="models--me--net"):
    """As huggingface_hub 2 keeps a file. All blobs share a prefix here."""
    etag = "aa" + hashlib.sha256(f"{repository}/{name}".encode()).hexdigest()[2:]
    blob = hub / repository / "blobs" / etag
    stored = hub / "blobs" / "aa" / etag if is_shared else blob
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(file.read_bytes())
    if is_shared:
        (hub / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
        link(blob, stored)
    return link(hub / repository / "snapshots" / "commit" / name, blob)


@pytest.mark.parametrize("folder", ["", "onnx/"])
@pytest.mark.parametrize("shared", [(True, True), (False, True), (True, False), (False, False)])
def test_hugging_faces_cache(external, tmp_path, folder, shared):
    model = downloaded(external("data"), tmp_path / "hub", f"{folder}model.onnx", shared[0])
    data = downloaded(tmp_path / "data", tmp_path / "hub", f"{folder}data", shared[1])
    for path in (model, link(tmp_path / "mine" / "net.onnx", model)):
        assert_same(ts.load(path).constants.values(), [X])
        assert external_files(path) == {path.parent / "data": data.resolve()}


@pytest.mark.parametrize(
    "way", ["file", "own blob", "shared blob", "their blob", "their snapshot", "neighbour"]
)
def test_a_cached_model_reads_nothing_but_its_repository(external, tmp_path, way):
    hub, secret = tmp_path / "hub", tmp_path / "data"
    theirs = downloaded(secret, hub, "data", repository="models--other--net")
    shared, blobs = theirs.resolve(), hub / "models--me--net" / "blobs"
    model = downloaded(external(shared.name if way == "neighbour" else "data"), hub, "model.onnx")
    targets = {
        "file": secret,
        "own blob": link(blobs / "etag", secret),
        "shared blob": shared,
        "their blob": hub / "models--other--net" / "blobs" / shared.name,
        "their snapshot": theirs,
    }
    if way in targets:
        link(model.parent / "data", targets[way])
    with pytest.raises(ts.Error, match="outside the model's folder"):
        ts.load(model)
    assert external_files(model) == {}


def test_a_long_chain_of_folds_of_external_data(external):
    path = external("data")
    model = onnx.load(path, load_external_data=False)
    del model.graph.node[:]
    model.graph.node.append(node("CumSum", "w axis", "w0"))
    model.graph.node.extend(node("Neg", f"w{i}", f"w{i + 1}") for i in range(2000))
    model.graph.node.append(node("Add", "x w2000"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(1), "axis"))
    path.write_bytes(model.SerializeToString())
    graph = ts.load(path)
    assert op_names(graph) == ["add"]
    assert_same(on_tiles(graph, {"x": X}), [X + X.cumsum(1)])


def test_a_tied_weight_is_stored_once():
    text = """g (int64[3] ids) => (y) {
        rows = Gather(table, ids)  same = Identity(table)  t = Transpose(same)  y = MatMul(rows, t)
    }"""
    graph = agreeing(parsed(text, table=floats(9, 4)), ids=np.int64([8, 0, 3]))
    assert [x.name for x in graph.constants] == ["table"]


@pytest.mark.parametrize(("name", "stands_in"), [("DOUBLE", "float32"), ("BFLOAT16", "float32")])
def test_a_type_that_the_tiles_lack_is_narrowed_with_one_warning(name, stands_in):
    wide = helper.tensor_dtype_to_np_dtype(code := getattr(onnx.TensorProto, name))
    x, mask = np.array([1.5, -2]).astype(wide), np.array([1, -3e38]).astype(wide)
    nodes = [node("Cast", "x", "same", to=code), node("Mul", "same mask")]
    with pytest.warns(UserWarning, match=f"{wide} becomes {stands_in}") as warned:
        graph = ts.load(model_of(nodes, {"x": x}, {"mask": mask}))
    assert len(warned) == 1
    x[1] = 0  # an infinite mask would give NaN
    assert_same(on_tiles(graph, {"x": x}), [np.array([1.5, 0], stands_in)])


@pytest.mark.filterwarnings("error")
def test_constants_are_worked_out_in_float64_and_with_no_warning():
    text = """g (int64[1] x) => (y) {
        wide = Cast<to = 11>(n)  half = Div(wide, two)
        whole = Cast<to = 7>(half)  y = Add(x, whole)
    }"""
    graph = ts.load(parsed(text, n=np.int64(2**41 + 2), two=2.0))
    assert [array.item() for array in graph.constants.values()] == [2**40 + 1]
