"""A causal language model of Transformers as a graph whose cache stays on the tiles."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import cache_utils
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tilesim.base.errors import Error
from tilesim.formats.torch.pretrained_model import Pretrained
from tilesim.graph.graph import Graph

ATTENDING = {"full_attention", "sliding_attention", "chunked_attention"}


def why_no_decoder(model: Any) -> str | None:
    kind, config = type(model).__name__, model.config
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() or config.is_encoder_decoder:
        return f"{kind} does not predict the next token from those before it"
    layers = set(getattr(config.get_text_config(), "layer_types", None) or ())
    if not _cache_keyword(model) or layers - ATTENDING:
        return f"{kind} keeps more than a cache of keys and values between tokens"
    return None


def _cache_keyword(model: Any) -> str:
    """Transformers has had two names for it."""
    takes = inspect.signature(model.forward).parameters
    return next((name for name in ("past_key_values", "cache") if name in takes), "")


def longest_context(model: Any) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def step_graph(pretrained: Pretrained, batch: int, context: int, count: int) -> Graph:
    """It takes `count` `tokens` at a `position`, and gives the `logits` of the next."""
    step = _Step(pretrained.module, batch, context)
    tokens = torch.zeros((), dtype=torch.int32).expand(batch, count)
    graph = pretrained.graph(step, tokens, torch.zeros((), dtype=torch.int32))
    graph.outputs = {"logits": graph.outputs.popitem()[1]}
    graph.bounds["position"] = 0, context - count + 1
    graph.per_micro_batch.update(state.name for state in graph.states)
    return graph


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, batch: int, context: int) -> None:
        super().__init__()
        self.model, self.cache = model, torch.nn.ModuleList()
        for layer in _example_cache(model).layers:
            self.cache.append(own := torch.nn.Module())
            for name in ("keys", "values"):
                _, heads, _, size = getattr(layer, name).shape
                own.register_buffer(name, torch.zeros(()).expand(batch, heads, context, size))

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        first = position.long()
        places = torch.arange(tokens.shape[1]) + first
        cache = cache_utils.Cache(layers=[_Layer(each, first, places) for each in self.cache])
        optional = {"position_ids": places[None], "logits_to_keep": 1}
        optional[_cache_keyword(self.model)] = cache
        takes = inspect.signature(self.model.forward).parameters
        given = {name: value for name, value in optional.items() if name in takes}
        result = self.model(tokens.long(), use_cache=True, **given)
        return result.logits[:, -1]


class _Layer(cache_utils.CacheLayerMixin):  # type: ignore[misc]
    """It has the whole context, so a sliding window is only a mask."""

    is_compileable, is_sliding = True, False

    def __init__(self, own: Any, first: torch.Tensor, places: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = own.keys, own.values, True
        self._first, self._places = first, places

    def lazy_initialization(self, *states: torch.Tensor) -> None:
        """The buffers are there from the start."""

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        places = self._places
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> torch.Tensor:
        return self._first

    def get_max_length(self) -> int:
        return int(self.keys.shape[2])


def _example_cache(model: Any) -> Any:
    """After one token, with shapes but no values."""
    cache = cache_utils.DynamicCache()
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            model(
                torch.zeros((1, 1), dtype=torch.int64),
                use_cache=True,
                **{_cache_keyword(model): cache},
            )
    except Exception as cause:
        raise Error(f"the shape of {type(model).__name__}'s cache is not known: {cause}") from cause
    return cache
