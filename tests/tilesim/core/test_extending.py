"""Users' own ops and strategies: the examples, and the refusal of faulty ones."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from examples import block_cyclic, custom_op
from tests.support import oracle
from tests.support.running import evaluate, run_on_garbage
from tilesim import layouts, ops
from tilesim.base import usercode
from tilesim.extend import Op, Role, Spec, ViewOp, vertex

EXAMPLES = Path(__file__).parents[3] / "examples"
CHIP = ts.Target.named("mk2", tiles=4)
VALUES = np.random.default_rng(0).standard_normal((30, 50), np.float32)


def rms_norm(x):
    x = x.astype(float)
    return x / np.sqrt(np.mean(x * x, 1, keepdims=True) + 1e-6) * np.linspace(1, 2, x.shape[1])


@pytest.mark.parametrize(
    ("script", "printed"),
    [("custom_op.py", "1.000 to 2.000"), ("block_cyclic.py", "chosen by the strategy")],
)
def test_the_examples_run_as_scripts(script, printed, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_the_example_op_creates_computes_and_refuses():
    g = custom_op.model(rows=50, columns=30)
    linear, unwind = (ts.compile(g, CHIP, strategy) for strategy in ("linear", "unwind"))
    assert unwind.layout("x") == layouts.linear((50, 30), 4, grain=30).transpose()
    assert unwind.profile.exchange_bytes == 3 * 30 * 4 < linear.profile.exchange_bytes
    bad = VALUES.copy()
    bad[7, 41] = np.inf
    for plan in (linear, unwind):
        with pytest.raises(ts.Error, match=r"rms_norm .* holds inf at \[41, 7\].* must be finite"):
            plan.run({"x": bad})
        np.testing.assert_allclose(
            run_on_garbage(plan, {"x": VALUES})["y"], rms_norm(VALUES.T), 1e-5
        )
    with pytest.raises(ts.Error, match=r"must be float32 of shape \(50,\)"):
        custom_op.RmsNorm()(g.inputs["x"], g.inputs["x"])


def test_the_example_vertex_serves_half_too():
    x, gain = VALUES.astype(np.float16), np.linspace(1, 2, 50, dtype=np.float16)
    np.testing.assert_allclose(evaluate(custom_op.RmsNorm(), x, gain), rms_norm(x), 2e-3, 1e-6)


def test_the_example_model_and_strategy_load_by_reference():
    g = usercode.load(EXAMPLES / "custom_op.py", "model")(rows=50, columns=30)
    plan = ts.compile(g, CHIP, f"{EXAMPLES / 'block_cyclic.py'}:block_cyclic")
    assert plan.strategy == "block_cyclic"
    assert np.array_equal(oracle.owners(plan.layout("x")).ravel(), np.arange(1500) // 64 % 4)


def test_a_strategy_yields_to_pins_and_may_leave_tensors_to_unwind():
    g, pinned = ts.Graph(), layouts.blocked((30, 50), (1, 3))
    x, small = g.input("x", (30, 50), "float32"), g.input("small", (50,), "float32")
    g.output("y", x + g.constant("pinned", VALUES, pinned))
    g.output("z", x[2] + small)
    plan = ts.compile(g, CHIP, block_cyclic.block_cyclic)
    assert plan.layout("pinned") == pinned
    assert np.array_equal(oracle.owners(plan.layout(small)), np.arange(100, 150) // 64)
    assert np.array_equal(run_on_garbage(plan, {"x": VALUES, "small": VALUES[0]})["y"], 2 * VALUES)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda: layouts.linear((7,), 4), r"shape \(7,\)"),
        (lambda: layouts.linear((8,), 8), "uses tile 7"),
        (lambda: layouts.linear((6,), 4).unslice([range(6)], (8,)), "a gap"),
        (lambda: [[(0, 8)]], "expected a Layout, found list"),
        (lambda: layouts.from_intervals((8,), [[(0, 5)], [(4, 8)]]), "an overlap"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_layout_is_refused_naming_the_strategy_and_the_tensor(answer, message):
    def careless(tensor, target):
        return answer()

    with pytest.raises(ts.Error, match=f"'careless'.*'x0'.*{message}"):
        evaluate(ops.negative, VALUES[0, :8], tiles=4, strategy=careless)


def test_a_view_of_ones_own_is_free_and_unwinds():
    @dataclass(frozen=True)
    class QuarterTurn(ViewOp):
        def infer(self, x):
            return Spec(x.shape[::-1], x.dtype)

        def forward(self, layout):
            return layout.transpose().reverse([0])

        def unwind(self, index, layout, site):
            return layout.reverse([0]).transpose()

    g = ts.Graph()
    zeros = g.constant("zeros", np.zeros((50, 30), np.float32), layouts.blocked((50, 30), (2, 2)))
    g.output("y", QuarterTurn()(g.input("x", (30, 50), "float32")) + zeros)
    plan = ts.compile(g, CHIP)
    assert plan.profile.exchange_bytes == plan.profile.copy_bytes == 0
    assert np.array_equal(plan.run({"x": VALUES})["y"], np.rot90(VALUES))


@vertex
def overrun(x, out):
    out[len(out)] = x[0]


@vertex
def untyped(x, out):
    out[0] = x.no_such_attribute


def computing(function, cycles=1, **options):
    def lower(self, b, x):
        out = b.allocate(x.layout, x.dtype)
        b.compute(function, [x], [out], cycles, **options)
        return out

    return {"lower": lower}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"infer": Op.infer}, "defines no `infer`"),
        ({"infer": lambda self, x: x.shape}, "must give a Spec"),
        ({"infer": lambda self, x: Spec(x.shape, np.dtype(complex))}, "complex128"),
        ({"__hash__": None}, "frozen dataclass"),
        ({"lower": Op.lower}, "defines no `lower`"),
        ({"lower": lambda self, b, x: None}, "`infer` promised"),
        ({"lower": lambda self, b, x: b.allocate(x.layout, "int8")}, "`infer` promised"),
        ({"lower": lambda self, b, x: b.compute(overrun, [x], [x], 1)}, "allocated by this op"),
        ({"lower": lambda self, b, x: b.compute(overrun, [x], [], 1)}, "output"),
        ({"lower": lambda self, b, x: b.fetch(x, layouts.linear((9,), 2))}, "shapes"),
        ({"lower": lambda self, b, x: b.fetch(x, layouts.linear((8,), 8))}, "uses tile 7"),
        ({"wish": lambda *_: layouts.linear((9,), 2)}, r"'x0'.* shape \(9,\)"),
        (computing(print), "@vertex"),
        (computing(overrun, cycles=-1), "not negative"),
        (computing(overrun, cycles=[1, 2]), "one for each tile"),
        (computing(overrun, params=np.ones((3, 2))), "params must be"),
        (computing(overrun), "out of bounds"),
    ],
)
def test_a_faulty_op_is_refused_by_name(methods, message):
    sound = {
        "infer": lambda self, x: Spec(x.shape, x.dtype),
        "role": lambda *_: Role(creates=True),
        "lower": lambda self, b, x: b.copy(x, x.layout),
    }
    op = type("Faulty", (Op,), {**sound, **methods, "__module__": __name__})()
    with pytest.raises(ts.Error, match=f"faulty.*{message}"):
        evaluate(op, VALUES[0, :8], tiles=4)


def test_a_vertex_that_numba_cannot_compile_is_refused_by_name():
    methods = {"infer": lambda self, x: Spec(x.shape, x.dtype), **computing(untyped)}
    with pytest.raises(ts.Error, match="vertex 'untyped' does not compile"):
        evaluate(type("Faulty", (Op,), methods)(), VALUES[0])


def test_an_op_whose_shape_comes_from_a_constant_is_planned_for_each_shape():
    @dataclass(frozen=True)
    class Ones(Op):
        def infer(self, size):
            return Spec((int(size.graph.constants[size][0]),), size.dtype)

        def lower(self, b, size):
            return b.filled(b.site.linear(b.site.outputs[0]), size.dtype, 1)

    g = ts.Graph()
    for size in (3, 9):
        pinned = layouts.linear((1,), 1)
        g.output(f"y{size}", Ones()(g.constant(f"size{size}", np.int32([size]), pinned)))
    results = ts.compile(g, ts.Target.named("mk2", tiles=2)).run({})
    assert [each.tolist() for each in results.values()] == [[1] * 3, [1] * 9]
