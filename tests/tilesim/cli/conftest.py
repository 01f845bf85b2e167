import json
from pathlib import Path
from typing import NamedTuple

import pytest

from tilesim.cli import main

MODELS = """
import os
import tilesim as ts

print("loading")

def double(rows=4, columns=6):
    os.write(1, b"building\\n")
    if rows == 13:
        raise ValueError("unlucky")
    if rows == 66:
        os._exit(3)
    if rows == 99:
        raise KeyboardInterrupt
    g = ts.Graph()
    x = g.input("x", (rows, 2 * columns + 1), "float32")
    for name in ("file", "a/b", "[red]:smile:\\x1b[2J"):
        g.output(name, x + x)
    return g

def pixels(height=8, width=8):
    g = ts.Graph()
    g.output("same", g.input("image", (height, width, 3), "uint8"))
    return g

def quits():
    raise SystemExit(0)
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def results(self):
        return json.loads(self.out)["results"]


@pytest.fixture
def tilesim(capfd, tmp_path, monkeypatch):
    """The command, run in this process, in a folder with `m.py` and a chip that nothing fits."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    Path("m.py").write_text(MODELS)
    Path("tiny.toml").write_text("tiles = 8\nbytes_per_tile = 64\n")

    def command(line):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return Outcome(stop.value.code, *capfd.readouterr())

    return command


@pytest.fixture
def onnx_model(tilesim):
    """`net.onnx` adds 0, 1, 2, kept as external data, to rows of three."""
    import numpy as np
    import onnx
    from onnx import helper

    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", 3]) for n in "xy")
    bias = onnx.numpy_helper.from_array(np.arange(3, dtype=np.float32), "bias")
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "bias"], ["y"])], "g", [x], [y], [bias]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
