"""A model of Transformers, built from its configuration alone. A run fetches its weights."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from tilesim.base import progress
from tilesim.base.constants import Deferred
from tilesim.base.dtypes import Array
from tilesim.base.errors import Error
from tilesim.formats.torch.arrays import to_array
from tilesim.formats.torch.hub import CONFIG, Source
from tilesim.formats.torch.loader import load_module
from tilesim.formats.torch.quiet import first_line, without_logs
from tilesim.graph.graph import Graph


class Pretrained:
    """`module` is in eval mode and float32. Its parameters take no memory, and have no values."""

    def __init__(self, source: Source, label: str) -> None:
        self._source, self._label = source, label
        with self._blaming("its configuration cannot be read"):
            self.config = _read_config(source)
        with self._blaming("it cannot be built"):
            self.module = _without_weights(_model_class(self.config), self.config)
        self._keys: dict[int, list[str]] = {}
        for key, x in self.module.state_dict(keep_vars=True).items():
            self._keys.setdefault(id(x), []).append(key)
        self._lock = threading.Lock()

    def graph(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Graph:
        """As `from_torch`, for `self.module` or a module around it."""
        graph = load_module(module, args, kwargs, self._deferred)
        graph.cuts_tied_heads = True
        return graph

    def tokenizer(self) -> Any:
        source = self._source
        with self._blaming("its tokenizer cannot be loaded"), _without_progress_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source.name, revision=source.revision or "main", trust_remote_code=False
            )
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # as made from no files
            raise Error(f"{self._label}: it has no tokenizer; save one beside the model")
        return tokenizer

    def end_tokens(self) -> list[int]:
        """Those after which generating stops."""
        ends = getattr(self.config.get_text_config(), "eos_token_id", None)
        return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)

    def _deferred(self, x: torch.Tensor) -> Deferred | None:
        keys = self._keys.get(id(x))
        return Deferred(functools.partial(self._read, keys, tuple(x.shape))) if keys else None

    def _read(self, keys: list[str], shape: tuple[int, ...]) -> Array:
        with self._lock:
            weights = self._weights
        found = [weights[key] for key in keys if key in weights]
        if not found or tuple(found[0].shape) != shape:
            raise Error(
                f"{self._label}: its weights have no {keys[0]!r} of shape {shape},"
                f" which {type(self.module).__name__} needs"
            )
        if not all(x is found[0] or torch.equal(x, found[0]) for x in found):
            raise Error(
                f"{self._label}: its configuration ties {' and '.join(keys)}, but their weights"
                " differ; set tie_word_embeddings to false"
            )
        return to_array(found[0])

    @functools.cached_property
    def _weights(self) -> dict[str, torch.Tensor]:
        """Without those that the files lack, which Transformers fills with random numbers."""
        progress.report(f"Loading the weights of {self._label}")
        with self._blaming("its weights cannot be loaded"), _without_progress_bars():
            loaded, report = type(self.module).from_pretrained(
                self._source.name,
                config=self.config,
                revision=self._source.revision or "main",
                output_loading_info=True,
                dtype=torch.float32,
                trust_remote_code=False,
            )
        state = loaded.state_dict(keep_vars=True)
        made_up = {key for key in report["missing_keys"] if not key.endswith("batches_tracked")}
        return {key: x for key, x in state.items() if key not in made_up}

    @contextlib.contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        try:
            with without_logs():
                yield
        except Exception as cause:
            raise Error(f"{self._label}: {what}: {first_line(cause)}") from cause


def _read_config(source: Source) -> Any:
    entries = json.loads((source.config_folder / CONFIG).read_bytes())
    kind = entries.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        own = "; it comes with code of its own, which is never run" if "auto_map" in entries else ""
        raise Error(f"Transformers {transformers.__version__} has no model_type {kind!r}{own}")
    if entries.get("quantization_config"):
        raise Error("the model is quantised; give the one that it was made from")
    return transformers.AutoConfig.from_pretrained(source.config_folder, trust_remote_code=False)


def _model_class(config: Any) -> Any:
    """The one that the weights were saved from, or else the bare model with no head."""
    for name in config.architectures or ():
        kind = getattr(transformers, name, None)
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind
    bare = transformers.MODEL_MAPPING[type(config)]
    return bare[0] if isinstance(bare, tuple) else bare


def _without_weights(kind: Any, config: Any) -> Any:
    """Buffers that are worked out from the configuration keep their values."""

    def to_meta(module: Any, name: str, x: Any) -> Any:
        return None if x.is_meta else torch.nn.Parameter(x.to("meta"), x.requires_grad)

    hook = torch.nn.modules.module.register_module_parameter_registration_hook(to_meta)
    try:
        # A configuration may name kernels on the hub for either of these.
        model = kind._from_config(
            config, dtype=torch.float32, attn_implementation=None, experts_implementation=None
        )
    finally:
        hook.remove()
    # The exporter wants them on the device of the buffers.
    stand_ins = {
        id(x): torch.nn.Parameter(torch.zeros((), dtype=x.dtype).expand(x.shape), x.requires_grad)
        for x in model.parameters()
    }
    for path, x in list(model.named_parameters(remove_duplicate=False)):
        owner, _, name = path.rpartition(".")
        model.get_submodule(owner).register_parameter(name, stand_ins[id(x)])
    return model.eval()


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    were_shown = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            transformers.logging.enable_progress_bar()
