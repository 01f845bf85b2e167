"""`tilesim generate`, against Transformers' own greedy search."""

import json

import numpy as np
import pytest

import tilesim as ts
from tests.support.torch_modules import torch
from tilesim.cli import main
from tilesim.lab.models import resolve_model

hf = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["a", "b", "c", "d", "\x1b[2J", "é", *(f"w{number}" for number in range(24))]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 30}
SIZES |= {"initializer_range": 0.5, "max_position_embeddings": 32, "tie_word_embeddings": False}
SIZES |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 8}


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    model = getattr(hf, kind)(getattr(hf, kind).config_class(**SIZES | settings)).eval()
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({x: number for number, x in enumerate(WORDS)}, "a")
    splitter = tokenizers.Tokenizer(words)
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    hf.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained(folder)
    return model


@pytest.fixture
def tilesim(capfd):
    def command(*words):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, words)))
        return stop.value.code, *capfd.readouterr()

    return command


def greedy(model, prompt, count):
    made = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return made[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        ("GPT2LMHeadModel", {}, "--chips 2 --micro-batches 2"),
        ("MistralForCausalLM", {**GROUPED, "sliding_window": 3}, "--tensor-parallel 2"),
    ],
)
def test_the_tokens_are_transformers_own(tilesim, tmp_path, kind, settings, options):
    model = saved(tmp_path, kind, **settings)
    words = "--prompt", "b d c", "--tokens", 8, "--tiles", 8, "--json", *options.split()
    status, out, _ = tilesim("generate", f"hf:{tmp_path}", *words)
    result, wanted = json.loads(out), greedy(model, [1, 3, 2], 8)
    assert status == 0 and result["tokens"] == wanted and len(set(wanted)) > 2
    assert result["text"].split() == [WORDS[token] for token in wanted]
    assert result["dims"] == {"batch": 1, "prompt": 3, "context": 11}


def test_text_stays_text_and_ends_at_the_end_token(tilesim, tmp_path):
    wanted = greedy(saved(tmp_path, "GPT2LMHeadModel"), [4, 5], 8)
    saved(tmp_path, "GPT2LMHeadModel", eos_token_id=wanted[2])
    _, out, _ = tilesim("generate", f"hf:{tmp_path}", "--prompt", "\x1b[2J é", "--tiles", 8)
    shown = [4, 5, *wanted[: wanted.index(wanted[2]) + 1]]
    assert out.split("\n")[0] == " ".join(WORDS[x] for x in shown).replace("\x1b", "\\x1b")
    assert "\x1b" not in out and "tokens a second" in out


def test_what_cannot_be_generated_is_refused_by_name(tilesim, tmp_path):
    saved(tmp_path / "gpt", "GPT2LMHeadModel")
    saved(tmp_path / "bert", "BertModel", intermediate_size=8)
    for words, cause in (
        (["gpt", "--prompt", "a b", "--tokens", 31], "a context of 33, and the model's is 32"),
        (["gpt", "--prompt", "a b", "--dim", "context=8"], "beyond the context of 8"),
        (["gpt", "--prompt", ""], "has no tokens"),
        (["bert"], "is no decoder: BertModel"),
    ):
        status, _, err = tilesim("generate", f"hf:{tmp_path / words[0]}", *words[1:])
        assert status == 2 and cause in err


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def real(request):
    name, text = request.param, "The capital of France is"
    prompt = hf.AutoTokenizer.from_pretrained(name).encode(text)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return name, text, prompt, model, greedy(model, prompt, 20)


@pytest.mark.download
def test_real_tokens(tilesim, real):
    name, text, _, _, wanted = real
    for options in ("", "--tensor-parallel 2", "--chips 2 --micro-batches 2"):
        status, out, err = tilesim(
            "generate", f"hf:{name}", "--prompt", text, "--json", *options.split()
        )
        assert (status, json.loads(out).get("tokens")) == (0, wanted), err


@pytest.mark.download
def test_real_logits_in_half(real):
    from tilesim.formats.torch.decoders import step_graph

    name, _, prompt, model, wanted = real
    pretrained = resolve_model(f"hf:{name}").pretrained
    graphs = {count: step_graph(pretrained, 1, 32, count) for count in (len(prompt), 1)}
    plans, tokens = ts.compile_together(graphs, precision="half"), [*prompt, *wanted]
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0].numpy()
    for start, end in zip([0, *range(len(prompt), len(tokens))], range(len(prompt), len(tokens))):
        found = plans[end - start].run({"tokens": [tokens[start:end]], "position": start})["logits"]
        np.testing.assert_allclose(found[0], logits[end - 1], 0, 0.01 * abs(logits[end - 1]).max())
