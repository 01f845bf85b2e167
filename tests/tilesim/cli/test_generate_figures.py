"""The commands on a decoder's two programs."""

import json
from pathlib import Path

import pytest

SIZES = "layers=1 hidden=16 heads=2 kv_heads=1 inner=8 vocabulary=20 prompt=4 context=8 batch=2"
LLAMA = "llama --tiles 8 " + " ".join(f"--dim {size}" for size in SIZES.split())


def test_generate_gives_the_figures_of_both_programs(tilesim):
    result = json.loads(tilesim(f"generate {LLAMA} --json").out)
    prompt, step = (
        json.loads(tilesim(f"profile {LLAMA} --dim decoding={x} --json").out) for x in (0, 1)
    )
    assert result["first_token_seconds"] == prompt["total_seconds"] > step["total_seconds"]
    assert result["tokens_per_second"] == pytest.approx(2 / step["total_seconds"])
    assert result["cache_bytes"] == 2 * 2 * 8 * 8 * 4
    assert sum(each["host_bytes"] for each in step["steps"]) == 2 * 4 + 4 + 2 * 4
    assert "tokens a second" in tilesim(f"generate {LLAMA}").out


def test_a_gate_watches_the_prompts_program_too(tilesim):
    line = f"compare {LLAMA} --strategy unwind"
    assert "tokens/s" in tilesim(line).out
    baseline = json.loads(tilesim(f"{line} --json").out)
    baseline["results"][0]["prompt_cycles"] *= 2
    Path("b.json").write_text(json.dumps(baseline))
    outcome = tilesim("check b.json")
    assert outcome.status == 1 and "prompt_cycles" in outcome.out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bert", "bert is no decoder"),
        ("llama --prompt Hello", "llama has no tokenizer"),
        ("llama --dim prompt=9 --dim context=8", "beyond the context of 8"),
    ],
)
def test_bad_input_is_refused_by_name(tilesim, line, cause):
    outcome = tilesim(f"generate {line}")
    assert outcome.status == 2 and cause in outcome.err
