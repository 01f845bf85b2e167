"""A generated token on the host, beside eager torch. It downloads SmolLM2."""

import time

import pytest

import tilesim as ts
from tilesim.lab.generation import greedy_tokens
from tilesim.lab.models import resolve_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

NAME, TOKENS = "HuggingFaceTB/SmolLM2-135M", 20


@pytest.mark.download
def test_a_token_of_smollm2(in_turn):
    prompt = transformers.AutoTokenizer.from_pretrained(NAME).encode("The capital of France is")
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    dims = {"prompt": len(prompt), "context": len(prompt) + TOKENS}
    plans = ts.compile(resolve_model(f"hf:{NAME}").build(dims)).together

    @torch.no_grad()
    def eager():
        cache, tokens = transformers.DynamicCache(), torch.tensor([prompt])
        for _ in range(TOKENS):
            tokens = model(tokens, past_key_values=cache).logits[:, -1:].argmax(-1)
            yield int(tokens)

    def after_the_first(tokens):
        next(tokens)
        start = time.perf_counter()
        list(tokens)
        return time.perf_counter() - start

    assert list(greedy_tokens(plans, prompt, TOKENS)) == list(eager())
    in_turn(
        "SmolLM2: a generated token / eager torch",
        lambda: after_the_first(greedy_tokens(plans, prompt, TOKENS)),
        lambda: after_the_first(eager()),
        rounds=5,
        at_most=2,
    )
