"""Imports small configurations of well-known architectures, and compares each with PyTorch at two sizes.

    python tests/compiler/torch/architectures.py [--device cpu] [--train] [NAME...]

It needs torchvision, timm, transformers and diffusers. With --train, it compares twenty steps of training.
"""

import argparse
import copy
import sys
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

import tapevm
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F


class Case(NamedTuple):
    build: Callable
    # The keyword arguments of a call, for the size 0 or 1. What differs between the two is dynamic.
    inputs: Callable
    # For those that are trained: the loss, and an example of its target for these inputs.
    loss: Callable | None = None
    target: Callable | None = None


def images(name="x", sides=(32, 48), channels=3, batch=2):
    return lambda size: {name: torch.randn(batch + size, channels, sides[size], sides[size])}


def tokens(*names, **fixed):
    def inputs(size):
        batch, length = 2 + size, 7 + 5 * size
        mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
        others = {name: torch.randint(3, 50, (batch, 4 + size)) for name in names}
        return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask} | others | fixed

    return inputs


def torchvision(name, **settings):
    def build():
        from torchvision import models

        return models.get_model(name, num_classes=5, **settings)

    return build


def timm(name, **settings):
    return lambda: __import__("timm").create_model(name, num_classes=5, **settings)


def transformers(name, config, **settings):
    def build():
        import transformers

        return getattr(transformers, name)(getattr(transformers, f"{config}Config")(**settings))

    return build


def diffusers(name, **settings):
    return lambda: getattr(__import__("diffusers"), name)(**settings)


def small_swin():
    from torchvision.models import SwinTransformer

    return SwinTransformer([2, 2], 8, [2, 1], [2, 2], [4, 4], num_classes=5)


def small_vit():
    from torchvision.models import VisionTransformer

    model = VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5)
    nn.init.normal_(model.heads.head.weight)
    return model


def small_mixer():
    from timm.models import MlpMixer

    model = MlpMixer(5, 32, 3, 8, 2, 16)
    nn.init.normal_(model.head.weight)
    return model


def segmenter():
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    return lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.rnn = kind(8, 12, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(24, 5)

    def forward(self, words):
        return self.head(self.rnn(self.embedding(words))[0])


def words(size):
    return {"words": torch.randint(50, (2 + size, 7 + 5 * size))}


def classes(inputs):
    return torch.randint(5, (len(next(iter(inputs.values()))),))


def next_token_loss(output, target):
    return F.cross_entropy(output.logits.flatten(0, 1), target.flatten())


def next_tokens(inputs):
    return inputs["input_ids"].roll(-1, 1)


ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = ENCODER | {"vocab_size": 50, "max_position_embeddings": 64}
DECODER = TEXT | {"num_key_value_heads": 1, "use_cache": False, "pad_token_id": 0}
SEQ2SEQ = {"d_model": 16, "vocab_size": 50, "use_cache": False}
BOTH_SIDES = SEQ2SEQ | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
UNET = {
    "block_out_channels": (8, 16),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "in_channels": 3,
    "out_channels": 3,
}

CASES = {
    # With few values for each channel, batch norms would let rounding errors grow from step to step.
    "resnet": Case(torchvision("resnet18"), images(sides=(64, 80), batch=16), F.cross_entropy, classes),
    "mobilenet_v2": Case(torchvision("mobilenet_v2", width_mult=0.25), images(sides=(64, 80))),
    "mobilenet_v3": Case(torchvision("mobilenet_v3_small"), images(sides=(64, 80))),
    "shufflenet_v2": Case(torchvision("shufflenet_v2_x0_5"), images(sides=(64, 80))),
    "squeezenet": Case(torchvision("squeezenet1_1"), images(sides=(64, 80))),
    "vit": Case(small_vit, images(sides=(32, 32)), F.cross_entropy, classes),
    "swin": Case(small_swin, images(sides=(16, 16))),
    "lraspp": Case(segmenter, images("input", (64, 80))),
    "convnext": Case(timm("test_convnext"), images(sides=(64, 96))),
    "efficientnet": Case(timm("test_efficientnet"), images(sides=(64, 80))),
    "nfnet": Case(timm("test_nfnet"), images(sides=(64, 96))),
    "densenet": Case(timm("densenet121", block_config=(2, 2), growth_rate=8), images()),
    "mlp_mixer": Case(small_mixer, images(sides=(32, 32))),
    "bert": Case(
        transformers("BertForSequenceClassification", "Bert", num_labels=5, **TEXT, **NO_DROPOUT),
        tokens(),
        lambda output, target: F.cross_entropy(output.logits, target),
        classes,
    ),
    "roberta": Case(transformers("RobertaModel", "Roberta", **TEXT), tokens()),
    "deberta_v2": Case(
        transformers(
            "DebertaV2Model", "DebertaV2", relative_attention=True, pos_att_type=["c2p", "p2c"], **TEXT
        ),
        tokens(),
    ),
    "modernbert": Case(
        transformers(
            "ModernBertModel",
            "ModernBert",
            local_attention=4,
            cls_token_id=1,
            sep_token_id=2,
            **TOKEN_IDS,
            **TEXT,
        ),
        tokens(),
    ),
    "gpt2": Case(
        transformers(
            "GPT2LMHeadModel",
            "GPT2",
            vocab_size=50,
            n_positions=64,
            n_embd=16,
            n_layer=2,
            n_head=2,
            use_cache=False,
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            **TOKEN_IDS,
        ),
        tokens(),
        next_token_loss,
        next_tokens,
    ),
    "llama": Case(
        transformers("LlamaForCausalLM", "Llama", **DECODER), tokens(), next_token_loss, next_tokens
    ),
    "qwen3": Case(transformers("Qwen3ForCausalLM", "Qwen3", head_dim=8, **DECODER), tokens()),
    "gemma2": Case(
        transformers("Gemma2ForCausalLM", "Gemma2", head_dim=8, sliding_window=4, **DECODER), tokens()
    ),
    "gpt_neox": Case(transformers("GPTNeoXForCausalLM", "GPTNeoX", use_cache=False, **TEXT), tokens()),
    "bloom": Case(
        transformers(
            "BloomForCausalLM", "Bloom", vocab_size=50, hidden_size=16, n_layer=2, n_head=2, use_cache=False
        ),
        tokens(),
    ),
    "t5": Case(
        transformers(
            "T5ForConditionalGeneration", "T5", d_kv=8, d_ff=32, num_layers=2, num_heads=2, **SEQ2SEQ
        ),
        tokens("decoder_input_ids"),
    ),
    "bart": Case(
        transformers("BartForConditionalGeneration", "Bart", **BOTH_SIDES), tokens("decoder_input_ids")
    ),
    "clip": Case(
        transformers(
            "CLIPModel",
            "CLIP",
            text_config=TEXT | TOKEN_IDS,
            vision_config=ENCODER | {"image_size": 32, "patch_size": 8},
        ),
        lambda size: tokens()(size) | images("pixel_values", (32, 32))(size),
    ),
    "segformer": Case(
        transformers(
            "SegformerForSemanticSegmentation",
            "Segformer",
            depths=[1] * 4,
            hidden_sizes=[8] * 4,
            num_attention_heads=[1, 1, 2, 2],
            decoder_hidden_size=8,
        ),
        images("pixel_values", (64, 96)),
    ),
    "whisper": Case(
        transformers(
            "WhisperForConditionalGeneration",
            "Whisper",
            num_mel_bins=8,
            max_source_positions=16,
            decoder_start_token_id=1,
            **TOKEN_IDS,
            **BOTH_SIDES,
        ),
        lambda size: {
            "input_features": torch.randn(2 + size, 8, 32),
            "decoder_input_ids": torch.randint(50, (2 + size, 4 + size)),
        },
    ),
    "wav2vec2": Case(
        transformers(
            "Wav2Vec2ForCTC",
            "Wav2Vec2",
            conv_dim=(8, 8),
            conv_stride=(5, 2),
            conv_kernel=(10, 3),
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            **ENCODER,
        ),
        lambda size: {"input_values": torch.randn(2 + size, 200 + 130 * size)},
    ),
    "hifi_gan": Case(
        transformers(
            "SpeechT5HifiGan",
            "SpeechT5HifiGan",
            model_in_dim=8,
            upsample_initial_channel=16,
            upsample_rates=[4, 2],
            upsample_kernel_sizes=[8, 4],
            resblock_kernel_sizes=[3],
            resblock_dilation_sizes=[[1, 3]],
            initializer_range=0.3,
        ),
        lambda size: {"spectrogram": torch.randn(2 + size, 9 + 4 * size, 8)},
    ),
    "unet": Case(
        diffusers(
            "UNet2DModel",
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            **UNET,
        ),
        lambda size: images("sample", (8, 12))(size) | {"timestep": torch.randint(1000, (2 + size,))},
    ),
    "conditional_unet": Case(
        diffusers(
            "UNet2DConditionModel",
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            cross_attention_dim=8,
            attention_head_dim=2,
            **UNET,
        ),
        lambda size: images("sample", (8, 12))(size)
        | {
            "timestep": torch.randint(1000, (2 + size,)),
            "encoder_hidden_states": torch.randn(2 + size, 5 + 2 * size, 8),
        },
    ),
    "autoencoder": Case(
        diffusers(
            "AutoencoderKL",
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            **UNET,
        ),
        images("sample", (8, 12)),
    ),
    "dit": Case(
        diffusers(
            "DiTTransformer2DModel",
            num_attention_heads=2,
            attention_head_dim=8,
            in_channels=3,
            num_layers=2,
            sample_size=8,
            num_embeds_ada_norm=10,
        ),
        lambda size: images("hidden_states", (8, 8))(size)
        | {"timestep": torch.randint(1000, (2 + size,)), "class_labels": torch.randint(10, (2 + size,))},
    ),
    "rwkv": Case(
        transformers(
            "RwkvForCausalLM",
            "Rwkv",
            vocab_size=50,
            hidden_size=16,
            num_hidden_layers=2,
            use_cache=False,
            rescale_every=0,
        ),
        lambda size: {"input_ids": torch.randint(50, (2 + size, 4))},
    ),
    "lstm": Case(
        lambda: Tagger(nn.LSTM),
        words,
        lambda y, target: F.cross_entropy(y.mT, target),
        lambda inputs: inputs["words"] % 5,
    ),
    "gru": Case(lambda: Tagger(nn.GRU), words),
}


def dynamic_shapes_of(first, second):
    return {
        name: {
            axis: Dim.DYNAMIC for axis, size in enumerate(tensor.shape) if size != second[name].shape[axis]
        }
        for name, tensor in first.items()
    }


def built(case):
    """A new batch norm's statistics would let a deep net's results fade away, so they are taken from data."""
    torch.manual_seed(0)
    module = case.build()
    norms = [each for each in module.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        momentum, norm.momentum = norm.momentum, 1.0
        nn.init.uniform_(norm.weight, 0.5, 1)
    if norms:
        with torch.no_grad():
            module(**case.inputs(1))
    for norm in norms:
        norm.momentum = momentum
    return module


def inference_error(case, device):
    """The largest error at either size, as a share of the largest element."""
    module, sizes = built(case).eval(), [case.inputs(0), case.inputs(1)]
    tape = tapevm.from_torch(module, kwargs=sizes[0], dynamic_shapes=dynamic_shapes_of(*sizes))
    reports = [tapevm.verify(tape, module=module, kwargs=inputs, device=device) for inputs in sizes]
    for report in reports:
        assert report["passed"], report["first_difference"]
    return max(each["error"] / each["largest"] for report in reports for each in report["outputs"].values())


def training_error(case, device):
    """The largest difference between the losses of twenty steps, which go round four batches of two sizes."""
    module = built(case).train()
    batches = [(inputs, case.target(inputs)) for inputs in map(case.inputs, [0, 1, 0, 1])]

    def optimizer_of(model):
        is_convolutional = any(isinstance(each, nn.BatchNorm2d) for each in model.modules())
        return (
            torch.optim.SGD(model.parameters(), 1e-4, 0.9)
            if is_convolutional
            else torch.optim.AdamW(model.parameters(), 3e-3)
        )

    dynamic = dynamic_shapes_of(batches[0][0], batches[1][0])
    tape = tapevm.from_torch(
        module,
        kwargs=batches[0][0],
        dynamic_shapes=dynamic,
        loss=case.loss,
        targets=batches[0][1],
        optimizer=optimizer_of(module),
    )
    theirs = copy.deepcopy(module)
    optimizer, errors = optimizer_of(theirs), []
    with tapevm.Engine(device, threads=torch.get_num_threads()) as engine:
        for inputs, target in batches * 5:
            loss = case.loss(theirs(**inputs), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            errors.append(
                abs(float(engine.run(tape, "train_step", **inputs, target=target)["loss"]) - loss.item())
            )
        module.load_state_dict(tapevm.torch.state_dict(module, engine))
    inputs, target = batches[0]
    errors.append(
        abs(case.loss(module.eval()(**inputs), target) - case.loss(theirs.eval()(**inputs), target)).item()
    )
    assert max(errors) < 1e-3, errors
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--train", action="store_true")
    options = parser.parse_args()
    failed = []
    for name in options.names or [name for name, case in CASES.items() if case.loss or not options.train]:
        start = time.process_time()
        try:
            error = (training_error if options.train else inference_error)(CASES[name], options.device)
            print(f"{name}: agrees to {error:.1e} ({time.process_time() - start:.0f} s)", flush=True)
        except Exception as error:
            print(
                f"{name}: fails: {''.join(traceback.format_exception(error, limit=-2))[-1500:]}", flush=True
            )
            failed.append(name)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
