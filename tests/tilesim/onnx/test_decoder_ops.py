"""The ops of exported language models, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

import tilesim as ts
from tests.tilesim.onnx.models import assert_same, floats, on_runtime, on_tiles, single_node

MICROSOFT = {"domain": "com.microsoft"}


def check(op_type, operands, outputs=1, constant=(), **attributes):
    model, feeds = single_node(op_type, operands, outputs, constant, **attributes)
    graph = ts.load(model)
    assert_same(on_tiles(graph, feeds), on_runtime(model, feeds), atol=2e-5)
    return graph, feeds


def other_floats(*shape):
    return floats(3, *shape)[1]


def grouped_attention(new, past, lengths, total, more=(), is_packed=False):
    """Four heads of 16 features share two."""
    batch = len(lengths)
    qkv = [floats(batch, new, 64), floats(batch, new, 32), other_floats(batch, new, 32)]
    if is_packed:
        qkv = [np.concatenate(qkv, -1), None, None]
    caches = (
        [None, None] if past is None else [f(batch, 2, past, 16) for f in (floats, other_floats)]
    )
    return [*qkv, *caches, np.int32(lengths) - 1, np.int32(total), *more]


# New tokens, the past's length, each sample's length, and the total.
STEPS = {
    "prompt": (4, None, [4, 4], 4),
    "prompt with an empty past": (4, 0, [4], 4),
    "padded prompt": (4, 0, [4, 2], 4),
    "prompt into a buffer": (4, 7, [4, 4], 4),
    "growing": (1, 5, [6], 6),
    "growing, uneven": (1, 5, [6, 3], 6),
    "buffer": (1, 8, [5], 5),
    "buffer, uneven": (1, 8, [3, 6], 8),
    "later prompt": (3, 4, [7], 7),
}
HEADS = {"num_heads": 4, "kv_num_heads": 2, **MICROSOFT}
TURNS = [np.cos(floats(9, 8)), np.sin(floats(9, 8))]


@pytest.mark.parametrize("constant", [[6], [5, 6]], ids=["lengths streamed", "lengths constant"])
@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_at_each_kind_of_step(step, constant):
    operands = grouped_attention(*STEPS[step], TURNS)
    check("GroupQueryAttention", operands, 3, constant, do_rotary=1, **HEADS)


@pytest.mark.parametrize("step", ["padded prompt", "growing, uneven", "later prompt"])
@pytest.mark.parametrize(
    "setting", ["packed", "window", "interleaved", "places", "bias", "smooth", "sinks", "both ways"]
)
def test_group_query_attention_with_each_setting(step, setting):
    new, _, lengths, total = STEPS[step]
    places = np.arange(len(lengths) * new).reshape(-1, new) + 1
    more, attributes = {
        "packed": ((), {"scale": 0.4, "softcap": 1.5}),
        "window": ((), {"local_window_size": 2}),
        "interleaved": (TURNS, {"do_rotary": 1, "rotary_interleaved": 1}),
        "places": ([*TURNS, places], {"do_rotary": 1}),
        "bias": ([None] * 3 + [floats(1, 4, new, total)], {"softcap": 2.0}),
        "smooth": ((), {"smooth_softmax": 1}),
        "sinks": ([None] * 4 + [floats(4)], {"scale": 0.1}),
        "both ways": ((), {"causal": 0}),
    }[setting]
    operands = grouped_attention(*STEPS[step], more, setting == "packed")
    check("GroupQueryAttention", operands, 3, [6], **HEADS, **attributes)


def test_group_query_attention_normalises_its_heads_as_separate_nodes_would():
    operands, gains = grouped_attention(*STEPS["growing"], TURNS), [floats(16), other_floats(16)]
    settings = {"do_rotary": 1, **HEADS}
    fused = [*operands, *[None] * 5, *gains]
    model, feeds = single_node("GroupQueryAttention", fused, 3, [6], k_norm_epsilon=0.5, **settings)
    for position, epsilon in enumerate([1e-6, 0.5]):
        x = operands[position].reshape(1, 1, -1, 16)
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * gains[position]
        operands[position] = x.reshape(1, 1, -1)
    expected = on_runtime(*single_node("GroupQueryAttention", operands, 3, [6], **settings))
    assert_same(on_tiles(ts.load(model), feeds), expected)


@pytest.mark.parametrize(
    ("constant", "attributes", "words"),
    [
        ([], {}, "total_sequence_length 'x6' is data-dependent.*--fix x6=VALUE"),
        ([6], {"sliding_window_cache": 1}, "'sliding_window_cache' is 1; only 0"),
        ([6], {"k_quant_type": "PER_TENSOR"}, "k_quant_type 'PER_TENSOR'"),
        ([6], {"do_rotary": 1}, "needs the inputs cos_cache"),
    ],
)
def test_group_query_attention_refuses(constant, attributes, words):
    operands = grouped_attention(*STEPS["growing"])
    model, _ = single_node("GroupQueryAttention", operands, 3, constant, **HEADS, **attributes)
    with pytest.raises(ts.Error, match=words):
        ts.load(model)


@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {"interleaved": 1}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
@pytest.mark.parametrize("places", [[2], [[0, 1, 2], [5, 3, 3]]])
def test_rotary_embedding(shape, pairs, attributes, places):
    operands = [floats(*shape), np.int64(places), floats(6, pairs), other_floats(6, pairs)]
    check("RotaryEmbedding", operands, **attributes, **MICROSOFT)


def masks(keys):
    raw = np.int32(floats(2, 3, keys) > -0.5)
    raw[..., 0] = 1
    return [None, np.int32([keys, 2]), np.int32([keys, 3, 0, 1]), raw[:, 0], raw]


@pytest.mark.parametrize("mask", range(5))
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (2, 1), (2, 0)])
def test_attention(mask, past, causal):
    operands = [floats(2, 3, 6), floats(6, 24) / 3, floats(24), masks(3 + past)[mask]]
    operands += [floats(2, 2, 2, past, 4)] if past else []
    check("Attention", operands, 1 + bool(past), num_heads=2, unidirectional=causal, **MICROSOFT)


def test_attention_with_a_bias_and_values_of_another_size():
    operands = [floats(2, 3, 6), floats(6, 28), floats(28), masks(3)[3], None, floats(2, 1, 3, 3)]
    settings = {"qkv_hidden_sizes": [8, 8, 12], "scale": 0.1, "mask_filter_value": -2.0}
    check("Attention", operands, num_heads=2, **settings, **MICROSOFT)


@pytest.mark.parametrize("mask", [0, 1, 3, 4])
@pytest.mark.parametrize("form", ["cross", "cross by head", "causal", "cached"])
def test_multi_head_attention(form, mask):
    keys = {"cross": (2, 5, 8), "cross by head": (2, 2, 5, 4)}.get(form, (2, 3, 8))
    total = 3 if form == "causal" else 5
    bias = floats(24) * (np.arange(24) < (8 if form == "cross by head" else 24))
    operands = [floats(2, 3, 8) / 2, other_floats(*keys), floats(*keys), bias, masks(total)[mask]]
    operands.append(floats(1, 2, 3, total))
    operands += [floats(2, 2, 2, 4), other_floats(2, 2, 2, 4)] if form == "cached" else []
    settings = {"num_heads": 2, "unidirectional": int(not form.startswith("cross")), **MICROSOFT}
    check("MultiHeadAttention", operands, 3 if form == "cached" else 1, **settings)


@pytest.mark.parametrize(
    ("segments", "mask", "places"), list(itertools.product([0, 1], [0, 1], [0, 1, 2]))
)
def test_embed_layer_normalization(segments, mask, places):
    ids, bits = np.int32([[1, 5, 2], [9, 0, 3]]), np.int32([[1, 1, 0], [1, 0, 1]])
    operands = [ids, bits if segments else None, floats(10, 8), floats(12, 8)]
    operands += [floats(2, 8) if segments else None, floats(8), other_floats(8)]
    operands += [bits if mask else None, ids[:places] if places else None]
    check("EmbedLayerNormalization", operands, 3, [2, 3], **MICROSOFT)


@pytest.mark.parametrize(("axis", "gain"), [(-1, (8,)), (1, (3, 8))])
def test_simplified_layer_normalization(axis, gain):
    check(
        "SimplifiedLayerNormalization", [floats(2, 3, 8), floats(*gain)], 2, axis=axis, epsilon=0.1
    )


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("bias", [None, floats(8) + 1], ids=["plain", "biased"])
def test_skip_simplified_layer_normalization(skip, bias):
    operands = [floats(2, 3, 8), other_floats(*skip), floats(8), bias]
    check("SkipSimplifiedLayerNormalization", operands, 4, epsilon=0.1, **MICROSOFT)


@pytest.mark.parametrize("constant", [[], [2]], ids=["streamed", "constant"])
@pytest.mark.parametrize(
    ("starts", "size", "mode"),
    [
        ([3], 2, "linear"),
        ([2, 2], 3, "linear"),
        ([0, 4], 1, "linear"),
        ([3, 1], 2, "linear"),
        ([7], 1, "circular"),
        ([4], 3, "circular"),
        ([9, 1], 2, "circular"),
    ],
)
def test_tensor_scatter(starts, size, mode, constant):
    operands = [floats(len(starts), 2, 5, 4), floats(len(starts), 2, size, 4), np.int64(starts)]
    check("TensorScatter", operands, 1, constant, opset=24, mode=mode)


@pytest.mark.parametrize("starts", [[4], [0, 4], [-1], [0, -1]])
def test_a_write_outside_the_cache_is_refused(starts):
    operands = [floats(len(starts), 5, 4), floats(len(starts), 2, 4), np.int64(starts)]
    for constant in ([], [2]):
        model, feeds = single_node("TensorScatter", operands, 1, constant, opset=24)
        with pytest.raises(ts.Error, match=r"holds|must be"):
            on_tiles(ts.load(model), feeds)


def test_a_step_of_decoding_is_saved_and_runs_in_half(tmp_path):
    operands = grouped_attention(*STEPS["buffer, uneven"], TURNS)
    graph, feeds = check("GroupQueryAttention", operands, 3, [6, 7, 8], do_rotary=1, **HEADS)
    expected = on_tiles(graph, feeds)
    ts.save(graph, tmp_path / "step.onnx")
    assert_same(on_tiles(ts.load(tmp_path / "step.onnx"), feeds), expected)
    assert_same(on_runtime(onnx.load(tmp_path / "step.onnx"), feeds), expected)
    in_half = ts.compile(graph, ts.Target.named("mk2", tiles=8), precision="half").run(feeds)
    assert_same([np.float32(x) for x in in_half.values()], expected, atol=0.02)
