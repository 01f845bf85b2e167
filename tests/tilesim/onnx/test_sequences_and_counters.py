"""What is settled while loading: sequences, the lengths of loops, and inputs that are fixed."""

import numpy as np
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import (
    agreeing,
    assert_same,
    floats,
    on_runtime,
    on_tiles,
    op_names,
    parsed,
)

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "back": np.int64(-1)}


def of_x(body, **constants):
    return parsed(f"g (float[2,5] x) => (float y) {{ {body} }}", **NUMBERS, **constants)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis = 1>(x, two)  y = SequenceAt(s, back)",
        "s = SplitToSequence<axis = -1>(x, sizes)  t = Identity(s)  y = SequenceAt(t, two)",
        "s = SplitToSequence<keepdims = 0>(x)  y = ConcatFromSequence<axis = -1, new_axis = 1>(s)",
        "s = SplitToSequence<axis = 1>(x)  t = SequenceErase(s, one)  u = SequenceErase(t)"
        "  y = ConcatFromSequence<axis = 0>(u)",
        "n = Neg(x)  s = SequenceConstruct(x, w)  t = SequenceInsert(s, n, back)"
        "  y = ConcatFromSequence<axis = 1>(t)",
        "s = SplitToSequence(w)  n = SequenceLength(s)  f = Cast<to = 1>(n)  y = Mul(x, f)",
        "s = SplitToSequence(x)  y = If(yes) <then_branch = a () => (float[1,5] p)"
        " { p = SequenceAt(s, one) },"
        " else_branch = b () => (float[1,5] q) { q = SequenceAt(s, zero) }>",
        """e = SequenceEmpty()  s, last = Loop(two, yes, e, x) <body = b
            (int64 i, bool c, seq(float) old, float[2,5] h)
            => (bool d, seq(float) new, float[2,5] k)
            { d = Identity(c)  k = Mul(h, x)  new = SequenceInsert(old, k) }>
            y = ConcatFromSequence<axis = 0>(s)""",
        """s = SplitToSequence(x)  y = Loop(two, yes) <body = b (int64 i, bool c)
            => (bool d, float[1,5] k)
            { d = Identity(c)  e = SequenceAt(s, i)  k = Neg(e) }>""",
    ],
)
def test_sequences(body):
    agreeing(of_x(body, sizes=np.int64([1, 0, 4]), w=floats(2, 5) + 1, yes=True), x=floats(2, 5))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = SplitToSequence(x)", "output 'y': it is a sequence"),
        ("s = SplitToSequence(x)  y = Relu(s)", "input 0 is a sequence"),
        ("y = SequenceAt(x, one)", "must be a sequence"),
        ("s = SplitToSequence(x)  y = SequenceAt(s, two)", "position 2 is outside a sequence of 2"),
        ("s = SplitToSequence(x)  i = ArgMax(x)  y = SequenceAt(s, i)", "data-dependent"),
        ("y = NonZero(x)", "size of its result depends on the data.*--fix x=VALUE"),
        ("c = Cast<to = 9>(x)  y = Compress(x, c)", "size of its result depends on the data"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(ts.Error, match=words):
        ts.load(of_x(body))


def test_what_constants_select_is_known():
    body = "i = NonZero(mask)  a = Gather<axis = 1>(x, i)  b = Compress<axis = 1>(x, mask)"
    model = of_x(body + "  y = Mul(a, b)", mask=np.array([1, 0, 1, 1, 0], bool))
    assert "non_zero" not in op_names(agreeing(model, x=floats(2, 5)))


def counting(most, test="again = Less(next, end)", after="y = Identity(rows)", end=1200):
    text = f"""g (float[1200,3] x, int32 given) => (float y) {{
        count, h, rows = Loop({most}, yes, first, start) <body = step
        (int64 n, bool c, int32 i, float[3] old)
        => (bool again, int32 next, float[3] new, float[3] out)
        {{ row = Gather(x, i)  sum = Add(old, row)  new = Tanh(sum)  out = Identity(new)
           next = Add(i, stride)  {test} }}>  {after} }}"""
    counters = {"first": np.int32(0), "stride": np.int32(1), "end": np.int32(end)}
    limits = {"few": np.int64(7), "many": np.int64(2**63 - 1), "last": np.int64(4)}
    return parsed(text, yes=True, start=floats(3), axes=np.int64([0]), **counters, **limits)


@pytest.mark.parametrize(
    "settings",
    [
        {"most": "many"},
        {"most": '""', "end": 30},
        {"most": "few"},
        {"most": "few", "end": 0},
        {"most": "many", "test": "again = Less(n, last)"},
        {
            "most": "few",
            "test": "again = Less(n, last)",
            "after": "c = Cast<to = 7>(count)  e = Unsqueeze(c, axes)  y = Tile(h, e)",
        },
    ],
)
def test_a_loop_with_its_own_counter_is_one_scan(settings):
    graph = agreeing(counting(**settings), x=floats(1200, 3), given=np.int32(0))
    assert op_names(graph).count("scan") == 1 and "tanh" not in op_names(graph)


def test_a_loop_that_the_data_ends_is_refused_unless_that_is_fixed():
    model = counting("many", "again = Less(next, given)")
    with pytest.raises(ts.Error, match=r"length is data-dependent.*--fix given=VALUE"):
        ts.load(model)
    x = {"x": floats(1200, 3)}
    expected = on_runtime(model, {**x, "given": np.int32(9)})
    assert_same(on_tiles(ts.load(model, fixed={"given": 9}), x), expected)


def test_a_loop_that_does_not_end_is_refused(monkeypatch):
    monkeypatch.setattr("tilesim.formats.onnx.loop_counters.MOST_COUNTED", 100)
    with pytest.raises(ts.Error, match="still holds after 100 steps"):
        ts.load(counting("many", "again = Greater(next, first)"))


MERGED = """g (float[1,1,4] x, float[1,past,4] cache, bool[1] use_cache) => (float y) {
    y = If(use_cache) <then_branch = a () => (float p) { p = Concat<axis = 1>(cache, x) },
                       else_branch = b () => (float q) { q = Neg(x) }> }"""


@pytest.mark.parametrize("branch", [True, [False], 1, np.array([True])])
def test_a_merged_decoder_takes_the_branch_that_is_fixed(branch):
    graph = ts.load(parsed(MERGED), {"past": 3}, fixed={"use_cache": branch})
    feeds = {"x": floats(1, 1, 4), "cache": floats(1, 3, 4)}
    assert list(graph.inputs) == list(feeds)
    expected = on_runtime(parsed(MERGED), {**feeds, "use_cache": np.full(1, branch, bool)})
    assert_same(on_tiles(graph, feeds), expected)


def test_a_fixed_array_is_copied_binds_its_sizes_and_is_no_parameter():
    cache, x = floats(1, 2, 4), floats(1, 1, 4)
    graph = ts.load(parsed(MERGED), fixed={"use_cache": True, "cache": cache})
    expected = np.concatenate([cache, x], 1)
    cache[:] = 0
    assert_same(on_tiles(graph, {"x": x}), [expected])
    assert not any(map(graph.is_parameter, graph.constants))


@pytest.mark.parametrize(
    ("fixed", "words"),
    [
        (None, "--fix use_cache=VALUE or fixed={'use_cache': ...}"),
        ({"use_cash": True}, "did you mean 'use_cache'"),
        ({"use_cache": 2}, "'use_cache': the value 2 does not fit bool"),
        ({"use_cache": "yes"}, "'use_cache' must hold real numbers"),
        ({"cache": floats(1, 2, 4)}, r"'cache' has shape \(1, 3, 4\), found \(1, 2, 4\)"),
        (["use_cache"], "must be a dict"),
    ],
)
def test_bad_fixed_inputs(fixed, words):
    with pytest.raises(ts.Error, match=words):
        ts.load(parsed(MERGED), {"past": 3}, fixed)


def test_an_input_of_a_saved_graph_is_fixed(tmp_path):
    g = ts.Graph()
    picks = g.input("picks", (2,), "int32", sample=(0, 3))
    g.output("y", ts.ops.gather(g.input("x", (3,), "float32"), picks))
    ts.save(g, tmp_path / "g.onnx")
    graph = ts.load(tmp_path / "g.onnx", fixed={"picks": [2, 0]})
    assert on_tiles(graph, {"x": [4, 5, 6]})[0].tolist() == [6, 4]
