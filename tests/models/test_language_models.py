"""Each family of llama.tl and gemma.tl against transformers, on small random folders and GGUF files."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tapevm
import torch
import transformers
from gguf_export import save_gguf

MODELS = Path(__file__).resolve().parents[2] / "models"
DEVICE = (
    "cuda"
    if "cuda" in os.environ.get("TAPE_REQUIRE_DEVICE", "")
    else os.environ.get("TAPE_TEST_DEVICE", "cpu")
)
SMALL = {
    "vocab_size": 70,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
ORIGINAL = {"original_max_position_embeddings": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | ORIGINAL
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 2.5],
    "long_factor": [2.0, 3.0, 5.0, 9.0],
}
GEMMA = {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 4}
LINEAR = {
    "full_attention": {"rope_type": "linear", "factor": 8.0},
    "sliding_attention": {"rope_type": "default"},
}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3, "attention_bias": True},
    "mistral": {"sliding_window": 4, "head_dim": 8},
    "qwen2": {
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "yarn", "factor": 8.0} | ORIGINAL,
    },
    "qwen3": {"head_dim": 8, "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "phi3": {"rope_parameters": LONGROPE | ORIGINAL, "partial_rotary_factor": 0.5, "sliding_window": 5}
    | ORIGINAL,
    "gemma2": GEMMA
    | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 12},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_parameters": LINEAR},
}
# GGUF has no key for these.
FOR_GGUF = {"qwen3": {"use_sliding_window": False}, "gemma2": {"query_pre_attn_scalar": 8}}
TOKENS = np.random.default_rng(0).integers(0, 70, 14)


def randomized(model):
    """transformers starts norms and biases at values that would hide a mistake in them."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.15
    return model.eval()


def random_model(family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(SMALL | FAMILIES[family] | changes))
    return randomized(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def relative_error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def assert_agrees(model, weights):
    source = MODELS / ("gemma.tl" if "gemma" in model.config.model_type else "llama.tl")
    with torch.no_grad():
        expected = model(torch.from_numpy(TOKENS)[None]).logits[0].numpy()
    with tapevm.Engine(DEVICE) as engine:
        tape = tapevm.compile(source, weights=weights)
        whole = engine.run(tape, "logits", tokens=TOKENS[None])["logits"].numpy()[0]
        cached = [engine.run(tape, "prefill", prompt=TOKENS[:6])["scores"].numpy()]
        cached += [engine.run(tape, "decode", token=token)["scores"].numpy() for token in TOKENS[6:]]
    errors = relative_error(whole, expected), relative_error(np.stack(cached), expected[5:])
    print(model.config.model_type, *errors)
    assert max(errors) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_agrees_with_transformers(family, tmp_path):
    model = random_model(family)
    model.save_pretrained(tmp_path)
    assert_agrees(model, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_file_agrees_with_transformers(family, tmp_path):
    model = random_model(family, **FOR_GGUF.get(family, {}))
    save_gguf(model, tmp_path / "model.gguf")
    assert_agrees(model, tmp_path / "model.gguf")


def test_a_split_gguf_file_is_read_whole(tmp_path):
    model = random_model("mistral")
    save_gguf(model, tmp_path / "model.gguf", split_max_tensors=12)
    assert_agrees(model, tmp_path / "model-00001-of-00002.gguf")


def test_the_language_model_of_a_gemma_3_that_sees_images(tmp_path):
    """Its config is as transformers 4 wrote them, with only what differs from the defaults."""
    text = (
        SMALL | GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    )
    vision = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 32,
    }
    config = transformers.Gemma3Config(
        text_config=copy.deepcopy(text), vision_config=vision, mm_tokens_per_image=4
    )
    model = randomized(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    assert_agrees(model, tmp_path)
