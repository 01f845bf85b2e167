"""Weights of 2 and 4 bits: their values, and what the tiles hold for them."""

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.support.running import run_on_garbage
from tests.tilesim.onnx.models import (
    SMALL,
    assert_same,
    floats,
    on_runtime,
    on_tiles,
    parsed,
    single_node,
)
from tilesim import ops
from tilesim.formats.onnx.model_files import dtype_of

TYPES = onnx.TensorProto
MICROSOFT = {"domain": "com.microsoft"}


def some_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def few_bits(element_type, *shape):
    name = TYPES.DataType.Name(element_type)
    levels = 2 ** int(name[-1])
    values = some_bytes(*shape).astype(int) % levels - (0 if name[0] == "U" else levels // 2)
    return np.asarray(values).astype(dtype_of(element_type))


def fields_of(packed, bits, axis):
    each_bit = np.unpackbits(packed.view(np.uint8).swapaxes(axis, -1), -1, bitorder="little")
    worth = 2 ** np.arange(bits)
    worth[-1] *= -1 if packed.dtype == np.int8 else 1
    fields = each_bit.reshape(*each_bit.shape[:-1], -1, bits) @ worth
    return fields.swapaxes(axis, -1).astype(packed.dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("bits", [2, 4])
def test_unpack_along_each_axis_of_views(dtype, bits):
    g, values = ts.Graph(), some_bytes(5, 6, 67).view(dtype)
    x, expected = g.input("x", values.shape, dtype), []
    views = [
        (x, values),
        (ops.transpose(x, (2, 0, 1))[::-2, 1:], values.transpose(2, 0, 1)[::-2, 1:]),
        (ops.broadcast_to(x[:1, :2], (3, 2, 67)), np.broadcast_to(values[:1, :2], (3, 2, 67))),
        (x[:, 2:3, :1], values[:, 2:3, :1]),
    ]
    for view, array in views:
        for axis in range(3):
            g.output(f"y{len(expected)}", ops.unpack(view, bits, axis))
            expected.append(fields_of(array, bits, axis))
    plan = ts.compile(g, SMALL)
    assert_same(plan.run({"x": values}).values(), expected)
    assert_same(run_on_garbage(plan, {"x": values}).values(), expected)


@pytest.mark.parametrize(
    ("dtype", "bits", "words"), [("int32", 4, "must be int8 or uint8"), ("int8", 3, "2 or 4")]
)
def test_unpack_refuses(dtype, bits, words):
    with pytest.raises(ts.Error, match=words):
        ops.unpack(ts.Graph().input("x", (4,), dtype), bits)


def n_bits(depth, columns, bits=4, block=32, zeros=None, groups=None, bias=None):
    blocks = -(-depth // block)
    zero = {
        None: None,
        "packed": some_bytes(columns * -(-blocks * bits // 8)),
        "floats": floats(columns, blocks) + 2,
    }[zeros]
    packed, scales = (
        some_bytes(columns, blocks, block * bits // 8),
        floats(columns * blocks) / 2**bits,
    )
    operands = [floats(2, 1, depth), packed, scales, zero, groups, bias]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return single_node("MatMulNBits", operands, 1, range(1, 6), **sizes, **MICROSOFT)


@pytest.mark.parametrize(
    "settings",
    [
        *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
        {"zeros": "floats", "bias": floats(5)},
        {"block": 16},
        {"block": 128},
        {"groups": np.int32(np.arange(96) // 32)},
        {"groups": np.int32(np.arange(96) % 3)},
    ],
    ids=lambda settings: " ".join(f"{name} {x}"[:14] for name, x in settings.items()),
)
@pytest.mark.parametrize("depth", [96, 75])
def test_matmul_n_bits(depth, settings):
    model, feeds = n_bits(depth, 5, **settings)
    assert_same(on_tiles(ts.load(model), feeds), on_runtime(model, feeds), atol=1e-4)


def test_a_weight_of_the_wrong_size_is_refused():
    model, _ = n_bits(64, 4)
    next(each for each in model.graph.node[0].attribute if each.name == "N").i = 5
    with pytest.raises(ts.Error, match=r"B 'x1' has shape \(4, 2, 16\).*5 rows of 32"):
        ts.load(model)


@pytest.mark.parametrize("element_type", [TYPES.INT4, TYPES.UINT4, TYPES.INT2, TYPES.UINT2])
@pytest.mark.parametrize(
    ("settings", "attributes"),
    [((), {}), ((7,), {}), ((3, 7), {"axis": 0, "block_size": 4}), ((10, 2), {"block_size": 4})],
)
def test_dequantize_linear_of_few_bits(element_type, settings, attributes):
    operands = [
        few_bits(element_type, 10, 7),
        floats(1, *settings)[0],
        few_bits(element_type, *settings),
    ]
    model, _ = single_node("DequantizeLinear", operands, 1, range(3), opset=25, **attributes)
    graph = ts.load(model)
    assert [x.size for x in graph.constants if x.name == "x0"] in ([40], [20])
    assert_same(on_tiles(graph, {}), on_runtime(model, {}))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("form", [2, 4, 8, "int4", "uint4"])
def test_gather_block_quantized(form, has_zeros):
    if isinstance(form, int):
        table, zeros = some_bytes(9, 48 * form // 8), some_bytes(9, -(-3 * form // 8))
    else:
        table, zeros = (few_bits(getattr(TYPES, form.upper()), 9, size) for size in (48, 3))
    operands = [table, np.int64([[8, 0, -2]]), floats(9, 3), zeros if has_zeros else None]
    settings = {"block_size": 16, "bits": form if isinstance(form, int) else 4, **MICROSOFT}
    model, feeds = single_node("GatherBlockQuantized", operands, 1, [0, 2, 3], **settings)
    assert_same(on_tiles(ts.load(model), feeds), on_runtime(model, feeds))


def two_layers(element_type=TYPES.INT4):
    """As quantisers write them, with all weights widened first."""
    text = """g (float[1,256] x) => (float[1,256] y) {
        v = DequantizeLinear<axis = 0, block_size = 64>(p, scales)
        w = DequantizeLinear<axis = 0, block_size = 64>(q, scales)
        h = MatMul(x, v)  y = MatMul(h, w) }"""
    p, q = few_bits(TYPES.INT4, 2, 256, 256).astype(np.float32).astype(dtype_of(element_type))
    return parsed(text, 21, p=p, q=q, scales=floats(4, 256) / 64), {"x": floats(1, 256)}


@pytest.mark.parametrize("precision", ["model", "half"])
@pytest.mark.parametrize(
    ("make", "weights"), [(two_layers, 2), (lambda: n_bits(256, 256, block=64), 1)]
)
def test_the_tiles_hold_four_bits_and_widen_one_weight_at_a_time(make, weights, precision):
    model, feeds = make()
    plan = ts.compile(ts.load(model), SMALL, precision=precision)
    assert 0.5 <= plan.profile.memory.by_kind["always_live"].sum() / (weights * 256**2) < 0.7
    order = [step.op for step in plan.profile.steps if step.op in ("unpack", "matmul")]
    assert order[order.index("matmul") :].count("unpack") == weights - 1
    (y,), (expected,) = plan.run(feeds).values(), on_runtime(model, feeds)
    np.testing.assert_allclose(y, expected, atol=0.01 * abs(expected).max())


def test_packed_weights_are_saved_packed_and_read_from_external_data(tmp_path):
    model, feeds = two_layers()
    expected = on_runtime(model, feeds)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True)
    graph = ts.load(tmp_path / "in.onnx")
    ts.save(graph, path := tmp_path / "out.onnx")
    assert path.stat().st_size < 1.3 * 256**2
    assert_same(on_runtime(onnx.load(path), feeds), expected)
    assert_same(on_tiles(again := ts.load(path), feeds), expected)
    assert ts.compile(again, SMALL).profile.cycles == ts.compile(graph, SMALL).profile.cycles


def test_weights_that_become_floats_say_so():
    with pytest.warns(UserWarning, match="weights of float8_e4m3fn .* hold them as floats"):
        ts.load(two_layers(TYPES.FLOAT8E4M3FN)[0])
