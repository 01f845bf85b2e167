"""`tilesim generate`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tilesim as ts
from tilesim.base.errors import Error
from tilesim.cli import terminal
from tilesim.cli.one_plan import Request
from tilesim.cli.progress_display import working
from tilesim.cli.status import Status
from tilesim.display.text import counted, indented_json, visible_lines
from tilesim.display.vocabulary import percent, rate, seconds_text, size
from tilesim.lab.figures import totals
from tilesim.lab.generation import decoder_figures, greedy_tokens, is_decoder
from tilesim.lab.models import HubModel, Model

UNFINISHED = (
    "\N{REPLACEMENT CHARACTER}"  # stands for a character whose last bytes are still to come
)


def generate(request: Request, text: str | None, count: int, as_json: bool) -> Status:
    if request.options.train is not None:
        raise Error("generate trains nothing; leave --train out")
    with working():
        compile, model = request.compiler(), request.resolved_model()
        model.require_decoder()
        dims, tokenizer, prompt = {"prompt": model.defaults["prompt"] or 1}, None, list[int]()
        if text is not None:
            tokenizer = _tokenizer(model)
            prompt = tokenizer.encode(text)
            dims = _dims_for(prompt, count, request.dims)
        dims = model.completed(dims | request.dims)
        plan = compile(model.build(dims))
        if not is_decoder(plan):
            raise Error(f"{model.name} is no decoder: it is not a prompt's program and a step's")
    figures = {**totals(plan), **decoder_figures(plan.together)}
    result: dict[str, Any] = {"format": 1, **request.case(dims).result(figures)}
    if tokenizer is not None and plan.profile.fits:
        assert isinstance(model, HubModel)
        made = greedy_tokens(plan.together, prompt, count, model.pretrained.end_tokens())
        with working():
            tokens = [next(made)]  # which also loads the weights
        pieces = _pieces(tokenizer, prompt, tokens, made)
        written = "".join(pieces if as_json else _shown(text or "", pieces))
        result |= {"prompt_tokens": prompt, "tokens": tokens, "text": written}
    if as_json:
        terminal.write(indented_json(result, 1) + "\n")
    else:
        terminal.heading(request.title(plan, dims))
        _show_figures(plan, figures, dims)
    if not plan.profile.fits:
        # What one program needs beyond the other, the other's memory shows as gaps.
        memories = (each.profile.memory for each in plan.together.values())
        terminal.note(min(memories, key=lambda x: x.fullest_by_kind()["gaps"]).overflow())
        return Status.NOT_MET
    return Status.FINE


def _tokenizer(model: Model) -> Any:
    if not isinstance(model, HubModel):
        raise Error(f"{model.name} has no tokenizer; leave --prompt out, or give a model hf:NAME")
    return model.pretrained.tokenizer()


def _dims_for(prompt: list[int], count: int, given: dict[str, int]) -> dict[str, int]:
    length = len(prompt)
    if not length:
        raise Error("--prompt has no tokens; give some text to go on from")
    if given.get("prompt", length) != length:
        raise Error(f"--prompt has {counted(length, 'token')}, so --dim prompt must not differ")
    if length + count > (context := given.get("context", length + count)):
        raise Error(
            f"the prompt's {counted(length, 'token')} and {count:,} more are beyond the context of"
            f" {context:,}; ask for fewer --tokens, or raise --dim context"
        )
    return {"prompt": length, "context": context}


def _pieces(
    tokenizer: Any, prompt: list[int], tokens: list[int], more: Iterator[int]
) -> Iterator[str]:
    """The new text as it comes. `tokens` grows meanwhile."""

    def decoded(ids: list[int]) -> str:
        return str(
            tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    done = len(decoded(prompt))
    while True:
        so_far = decoded([*prompt, *tokens]).rstrip(UNFINISHED)
        yield so_far[done:]
        done = max(done, len(so_far))
        if (token := next(more, None)) is None:
            yield decoded([*prompt, *tokens])[done:]
            return
        tokens.append(token)


def _shown(prompt: str, pieces: Iterator[str]) -> Iterator[str]:
    terminal.write(visible_lines(prompt))
    for piece in pieces:
        terminal.write(visible_lines(piece))
        yield piece
    terminal.write("\n\n")


def _show_figures(plan: ts.Plan, figures: dict[str, Any], dims: dict[str, int]) -> None:
    fullest, limit = plan.profile.max_tile_bytes, plan.target.bytes_per_tile
    sequences = counted(plan.outputs["token"].size, "sequence")
    is_streamed = plan.options.weight_memory == "streaming"
    rows = [
        ("first token", seconds_text(figures["first_token_seconds"]), f"after {dims['prompt']:,}"),
        ("each further token", seconds_text(figures["token_seconds"]), ""),
        ("tokens a second", rate(figures["tokens_per_second"]), f"over {sequences}"),
        ("weights", size(figures["weight_bytes"]), "streamed" if is_streamed else ""),
        ("caches", size(figures["cache_bytes"]), f"{dims['context']:,} tokens a sequence"),
        ("fullest tile", size(fullest), f"{percent(fullest, limit)} of a tile"),
    ]
    terminal.table(("figure", "estimate", "note"), rows, numbers=(1,))
