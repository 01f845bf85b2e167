"""The inputs of a text, picture or speech model of Transformers, and the dims that size them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tilesim.base import limits
from tilesim.base.errors import Error
from tilesim.formats.torch.pretrained_model import Pretrained
from tilesim.graph.graph import Graph

Axes = tuple[int | str, ...]  # sizes, and the names of dims
TOKENS: Axes = "batch", "sequence"
DEFAULT_TOKENS, DEFAULT_SIZE, SAMPLES_A_SECOND = 128, 224, 16_000
# Made-up data has no padding, and one segment.
SAMPLES = {"attention_mask": (1, 2), "token_type_ids": (0, 1)}
INTEGERS = {"input_ids", "decoder_input_ids", *SAMPLES}


class Inputs(NamedTuple):
    axes: dict[str, Axes]
    defaults: dict[str, int]


def _longest_text(config: Any) -> int:
    """0 if it states no limit."""
    own = getattr(config.get_text_config(), "max_position_embeddings", None)
    return max(own or getattr(config, "max_target_positions", 0), 0)


def inputs_of(model: Any) -> Inputs:
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    text = config.get_text_config()
    defaults = {
        "batch": 1,
        "sequence": min(DEFAULT_TOKENS, _longest_text(config) or DEFAULT_TOKENS),
    }
    pairs_text_and_pictures = all(hasattr(model, f"get_{x}_features") for x in ("text", "image"))
    axes: dict[str, Axes] = {}
    if main == "input_ids" or pairs_text_and_pictures:
        axes["input_ids"] = TOKENS
        if "attention_mask" in takes:
            axes["attention_mask"] = TOKENS
        if "token_type_ids" in takes and getattr(text, "type_vocab_size", 0) > 1:
            axes["token_type_ids"] = TOKENS
    if main == "pixel_values" or pairs_text_and_pictures:
        vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        size = getattr(vision, "image_size", None) or DEFAULT_SIZE
        height, width = (size, size) if isinstance(size, int) else size
        defaults["size"] = height
        sides = ("size", "size") if height == width else (height, width)
        frames = (vision.num_frames,) if hasattr(vision, "num_frames") else ()
        axes["pixel_values"] = "batch", *frames, getattr(vision, "num_channels", 3), *sides
    if main == "input_features" and hasattr(config, "num_mel_bins"):  # Whisper halves the frames
        axes[main] = "batch", config.num_mel_bins, 2 * config.max_source_positions
    elif main == "input_values" and hasattr(config, "num_mel_bins"):  # a spectrogram
        axes[main] = "batch", config.max_length, config.num_mel_bins
    elif main == "input_values":
        dim = "samples" if config.is_encoder_decoder else "sequence"
        axes[main], defaults[dim] = ("batch", dim), SAMPLES_A_SECOND
    if not axes:
        raise Error(
            f"the shape of {type(model).__name__}'s input {main!r} is not known; give a"
            " file.py:function that returns the module and example inputs"
        )
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        axes["decoder_input_ids"] = TOKENS
    used = {axis for each in axes.values() for axis in each}
    return Inputs(axes, {name: size for name, size in defaults.items() if name in used})


def graph_of(pretrained: Pretrained, dims: Mapping[str, int]) -> Graph:
    model, arguments = pretrained.module, dict[str, Any]()
    sizes = {name: limits.integer(size, f"dim {name!r}", 1) for name, size in dims.items()}
    for name, axes in inputs_of(model).axes.items():
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
        dtype = torch.int64 if name in INTEGERS else torch.float32
        checked = limits.checked_shape(shape, f"input {name!r}: the shape")
        arguments[name] = torch.zeros((), dtype=dtype).expand(checked)
    if "use_cache" in inspect.signature(model.forward).parameters:
        arguments["use_cache"] = False
    try:
        graph = pretrained.graph(model, **arguments)
    except Error as cause:
        longest = _longest_text(model.config)
        # Some models take more than they state, so it is the cause only if they fail.
        if "input_values" not in arguments and 0 < longest < sizes.get("sequence", 0):
            raise Error(
                f"sequence is {sizes['sequence']:,}, but the model has only {longest:,} positions"
            ) from cause
        raise
    graph.bounds.update({name: ends for name, ends in SAMPLES.items() if name in graph.inputs})
    return graph
