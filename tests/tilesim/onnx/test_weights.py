"""Weights that are external, absent, tied, or of a type that the tiles lack."""

import json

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
from tilesim.cli import main
from tilesim.formats.onnx import external_files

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


def test_external_data_is_read_only_by_a_run(external):
    path = external("data")
    plan = ts.compile(ts.load(path), SMALL)
    (path.parent / "data").write_bytes(bytes(8) + (3 * X).tobytes())
    assert_same(plan.run({"x": X}).values(), [4 * X])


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


@pytest.mark.parametrize(("name", "stands_in"), [("DOUBLE", "float32"), ("BFLOAT16", "float16")])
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
