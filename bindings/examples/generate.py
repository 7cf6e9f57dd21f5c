"""Continues a prompt with a GPT-2 or Llama model. It needs the packages tokenizers and huggingface_hub.

generate.py openai-community/gpt2 "Once upon a time"
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import tapevm
from tokenizers import Tokenizer

SOURCES = {"gpt2": "gpt2.tl", "llama": "llama.tl"}


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(model, allow_patterns=["*config.json", "tokenizer.json", "model*.safetensors*"])
    )


def tokenizer_in(folder: Path) -> Any:
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    # From tokenizers 1.0, only a compiled one encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def continuation(args: argparse.Namespace) -> str:
    folder = folder_of(args.model)
    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") not in SOURCES:
        raise ValueError(
            f"the model's type is {config.get('model_type')}, and must be one of {list(SOURCES)}"
        )
    tokenizer = tokenizer_in(folder)
    tape = tapevm.compile(
        args.sources / SOURCES[config["model_type"]], weights=folder, settings={"precision": args.precision}
    )
    engine = tapevm.Engine(args.device, seed=args.seed)
    prompt = tokenizer.encode(args.prompt).ids
    result = engine.run(
        tape, "generate", prompt=prompt, count=args.tokens, temperature=args.temperature, top_k=args.top_k
    )
    return str(tokenizer.decode(prompt + result["generated"].numpy()[: int(result["made"].numpy())].tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=50, help="0 allows every token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="f32", choices=["f32", "bf16", "f16"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sources", type=Path, default=Path(__file__).resolve().parents[2] / "models")
    try:
        print(continuation(parser.parse_args()))
    except (tapevm.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
