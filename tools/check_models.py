#!/usr/bin/env python3
"""Checks the sources in models/ against PyTorch. It needs tapevm, torch, transformers and timm.

published   the published weights in f32, as published and as save_pretrained writes them (downloads 1 GB)
narrow      random weights at full size: the error of bf16 or f16 against f32, beside PyTorch's own
training    twenty steps of a small GPT-2 and of the LSTM, from the same weights and batches
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tapevm
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy

MODELS = Path(__file__).resolve().parents[1] / "models"
# What was measured, its value, and the most that passes.
Result = tuple[str, float, float]


@dataclass(frozen=True)
class Model:
    source: str
    published: str
    function: str
    output: str
    narrow: str
    random: Callable[[], Any]


def smollm2() -> Any:
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3)
    return transformers.LlamaForCausalLM(config)


def minilm() -> Any:
    return transformers.BertModel(
        transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    )


ALL = [
    Model(
        "gpt2.tl",
        "openai-community/gpt2",
        "logits",
        "logits",
        "bf16",
        lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()),
    ),
    Model("llama.tl", "HuggingFaceTB/SmolLM2-135M-Instruct", "logits", "logits", "bf16", smollm2),
    Model("bert.tl", "sentence-transformers/all-MiniLM-L6-v2", "encode", "last_hidden_state", "f16", minilm),
    Model(
        "resnet.tl",
        "timm/resnet18.a1_in1k",
        "classify",
        "logits",
        "f16",
        lambda: timm.create_model("resnet50", zero_init_last=False),
    ),
]


def relative_l2(actual: Any, expected: Any) -> float:
    actual, expected = actual.double().cpu(), expected.double().cpu()
    return float((actual - expected).norm() / expected.norm())


def inputs_for(model: Model) -> dict[str, Any]:
    if model.function == "classify":
        return {"images": torch.randn(2, 3, 224, 224)}
    tokens = torch.randint(1000, 30000, (2, 128))
    if model.function == "logits":
        return {"tokens": tokens}
    mask = (torch.arange(128) < torch.tensor([[128], [77]])).long()
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}


def peer_output(model: Model, peer: Any, inputs: dict[str, Any]) -> Any:
    weight = next(peer.parameters())
    given = {
        name: x.to(weight) if x.is_floating_point() else x.to(weight.device) for name, x in inputs.items()
    }
    with torch.no_grad():
        result = peer(**given) if model.function == "encode" else peer(*given.values())
    return result if model.function == "classify" else result[model.output]


def loaded(source: str, folder: Path, device: str, **settings: object) -> tuple[tapevm.Engine, tapevm.Tape]:
    config = folder / "config.json"
    tape = tapevm.compile(
        MODELS / source, config=json.loads(config.read_text()) if config.exists() else None, settings=settings
    )
    engine = tapevm.Engine(device)
    engine.load(tape, weights=folder)
    return engine, tape


def save(peer: Any, folder: Path) -> Path:
    if hasattr(peer, "save_pretrained"):
        peer.save_pretrained(folder, max_shard_size="200MB")
    else:
        save_file(
            {name: x.contiguous() for name, x in peer.state_dict().items()}, folder / "model.safetensors"
        )
    return folder


def greedy_mismatches(engine: tapevm.Engine, tape: tapevm.Tape, peer: Any, folder: Path) -> int:
    """Over 32 tokens from `generate`, and 32 from `prefill` and `decode`."""
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    prompt = tokenizer("The history of the compiler begins in")["input_ids"]
    expected = list(prompt)
    with torch.no_grad():
        while len(expected) < len(prompt) + 32:
            expected.append(int(peer(torch.tensor([expected])).logits[0, -1].argmax()))
    looped = engine.run(tape, "generate", prompt=prompt, count=32, temperature=0.0, top_k=0)[
        "generated"
    ].numpy()[:32]
    stepped = [int(engine.run(tape, "prefill", prompt=prompt)["next"].numpy())]
    while len(stepped) < 32:
        stepped.append(int(engine.run(tape, "decode", token=stepped[-1])["next"].numpy()))
    return int(sum(a != b for a, b in zip([*looped, *stepped], 2 * expected[-32:], strict=True)))


def published(device: str) -> Iterator[Result]:
    for model in ALL:
        folder = Path(
            snapshot_download(
                model.published, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]
            )
        )
        if model.function == "classify":
            peer = timm.create_model(f"hf_hub:{model.published}", pretrained=True).eval()
        else:
            kind = transformers.AutoModel if model.function == "encode" else transformers.AutoModelForCausalLM
            peer = kind.from_pretrained(folder, dtype=torch.float32).eval()
        inputs = inputs_for(model)
        expected = peer_output(model, peer, inputs)
        with tempfile.TemporaryDirectory() as scratch:
            for label, weights in [("saved again", save(peer, Path(scratch))), ("as published", folder)]:
                engine, tape = loaded(model.source, weights, device)
                actual = torch.from_dlpack(engine.run(tape, model.function, **inputs)[model.output])
                yield f"{model.published}, {label}: relative L2", relative_l2(actual, expected), 1e-4
        if model.function == "logits":
            yield (
                f"{model.published}: greedy tokens that differ",
                greedy_mismatches(engine, tape, peer, folder),
                0,
            )


def narrow(device: str) -> Iterator[Result]:
    for model in ALL:
        peer, inputs = model.random().eval(), inputs_for(model)
        settings = {"architecture": "resnet50"} if model.function == "classify" else {}
        with tempfile.TemporaryDirectory() as scratch:
            engine, tape = loaded(
                model.source, save(peer, Path(scratch)), device, precision=model.narrow, **settings
            )
        exact = peer_output(model, peer.to(engine.device), inputs)
        theirs = relative_l2(
            peer_output(model, peer.to(torch.bfloat16 if model.narrow == "bf16" else torch.half), inputs),
            exact,
        )
        ours = relative_l2(torch.from_dlpack(engine.run(tape, model.function, **inputs)[model.output]), exact)
        yield (
            f"{model.source} in {model.narrow}: relative L2, where PyTorch has {theirs:.2e}",
            ours,
            2 * theirs,
        )


def loss_gap(
    source: str,
    device: str,
    peer: Any,
    loss_of: Callable[..., Any],
    batches: list[dict[str, Any]],
    **settings: object,
) -> float:
    """The largest relative difference between the two losses, with AdamW and clipping to a norm of 1."""
    with tempfile.TemporaryDirectory() as scratch:
        engine, tape = loaded(source, save(peer, Path(scratch)), device, lr=3e-3, **settings)
    optimizer, gaps = torch.optim.AdamW(peer.parameters(), lr=3e-3), []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(**batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        gaps.append(abs(float(engine.run(tape, "train_step", **batch)["loss"].numpy()) / loss.item() - 1))
    return float(max(gaps))


def training(device: str) -> Iterator[Result]:
    # Runs that count upward, so that there is something to learn.
    rows = [
        (torch.randint(256, (8, 1)) + torch.arange(33) * torch.randint(1, 3, (8, 1))) % 256 for _ in range(20)
    ]
    sizes = {"vocab_size": 256, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4}
    gpt2 = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    )

    def gpt2_loss(tokens: Any, targets: Any) -> Any:
        return cross_entropy(gpt2(tokens).logits.mT, targets)

    pairs = [{"tokens": row[:, :-1], "targets": row[:, 1:]} for row in rows]
    yield (
        "GPT-2: largest relative gap in the loss",
        loss_gap("gpt2_train.tl", device, gpt2, gpt2_loss, pairs, max_grad_norm=1.0),
        1e-3,
    )

    nn = torch.nn
    lstm = nn.ModuleDict(
        {
            "embed": nn.Embedding(256, 64),
            "lstm": nn.LSTM(64, 256, batch_first=True),
            "head": nn.Linear(256, 256),
        }
    )

    def lstm_loss(text: Any) -> Any:
        return cross_entropy(lstm["head"](lstm["lstm"](lstm["embed"](text[:, :-1]))[0]).mT, text[:, 1:])

    yield (
        "LSTM: largest relative gap in the loss",
        loss_gap("char_lstm.tl", device, lstm, lstm_loss, [{"text": row} for row in rows]),
        1e-3,
    )


def main() -> None:
    checks = {"published": published, "narrow": narrow, "training": training}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}, on {args.device}")
    passed = True
    for name in args.checks:
        for label, value, limit in checks[name](args.device):
            passed &= value <= limit
            print(f"{'ok     ' if value <= limit else 'DIFFERS'} {label}: {value:.3g}", flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
