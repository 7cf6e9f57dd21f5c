#!/usr/bin/env python3
"""Times PyTorch and ONNX Runtime on the CPU, in f32, and prints one line of JSON for each.

The models are peers.py's. The decoder is given its 192 earlier keys and values, and gives the new ones.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torch.nn.functional as F
from peers import GPT2, MINILM, POSITION, Transformer, torch_blocks
from timing import median_us


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: Transformer) -> None:
        super().__init__()
        self.heads, self.blocks = sizes.heads, torch_blocks(sizes)
        self.words, self.places = (torch.nn.Embedding(rows, sizes.width) for rows in (sizes.vocab, 256))
        self.norm = torch.nn.LayerNorm(sizes.width)

    def split(self, qkv: Any) -> Any:
        return qkv.view(1, qkv.shape[1], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()


class Encoder(Model):
    def forward(self, tokens: Any) -> Any:
        x = self.norm(self.words(tokens) + self.places.weight[:128])
        for b in self.blocks:
            a = F.scaled_dot_product_attention(*self.split(b.qkv(x))).transpose(1, 2).flatten(2)
            x = b.norm1(x + b.out(a))
            x = b.norm2(x + b.down(F.gelu(b.up(x))))
        return x


class Decoder(Model):
    def forward(self, token: Any, *caches: Any) -> Any:
        x, fresh = self.words(token) + self.places.weight[POSITION], []
        for b, keys, values in zip(self.blocks, caches[::2], caches[1::2], strict=True):
            q, k, v = self.split(b.qkv(b.norm1(x)))
            fresh += [k, v]
            a = F.scaled_dot_product_attention(q, torch.cat([keys, k], 2), torch.cat([values, v], 2))
            x = x + b.out(a.transpose(1, 2).flatten(2))
            x = x + b.down(F.gelu(b.up(b.norm2(x)), approximate="tanh"))
        return F.linear(self.norm(x), self.words.weight).argmax(-1), *fresh


def workload(name: str) -> tuple[Any, tuple[Any, ...]]:
    if name == "minilm-b1":
        return Encoder(MINILM).eval(), (torch.randint(MINILM.vocab, (1, 128)),)
    caches = [torch.randn(1, GPT2.heads, POSITION, GPT2.width // GPT2.heads) for _ in range(2 * GPT2.layers)]
    return Decoder(GPT2).eval(), (torch.tensor([[7]]), *caches)


def session_of(model: Any, inputs: tuple[Any, ...], threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "model.onnx")
        torch.onnx.export(model, inputs, path, opset_version=20, dynamo=False)
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["minilm-b1", "gpt2-decode"])
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    model, inputs = workload(args.workload)
    print(
        json.dumps({"peer": "PyTorch", "us": median_us(lambda: model(*inputs), lambda _: None)}), flush=True
    )
    session = session_of(model, inputs, args.threads)
    feed = {given.name: tensor.numpy() for given, tensor in zip(session.get_inputs(), inputs, strict=True)}
    print(
        json.dumps({"peer": "ONNX Runtime", "us": median_us(lambda: session.run(None, feed), lambda _: None)})
    )


if __name__ == "__main__":
    main()
