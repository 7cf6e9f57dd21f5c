"""Freezing, modes, LoRA, checkpoints, accumulation, groups and the training log, against PyTorch and PEFT."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tapevm
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[3]
DEVICES = [each.id for each in tapevm.devices() if not each.problem]
BEST = "cuda" if "cuda:0" in DEVICES else "cpu"


def tape(*words, folder, fails=False):
    done = subprocess.run(
        [ROOT / "build/bin/tape", *map(str, words)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == (2 if fails else 0), done.stderr
    return done.stderr if fails else done.stdout


def compiled(text, **options):
    return tapevm.compile(ROOT / "models/test.tl", text="import nn\nimport optim\n" + text, **options)


def weights_in(engine, names):
    return {name: torch.from_numpy(engine[name].numpy()) for name in names}


NET = """
module Body {
  fc, norm, drop = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.5)
  fn forward(x) { return drop(norm(fc(x))) }
}
module Net {
  body, head = Body(), nn.Linear(6, 2)
  fn forward(x) { return head(body(x)) }
}
net = Net()
"""
STEP = """
export fn train_step(x: f32[8, 4]) -> (loss) {
  loss = mean(square(net(x) - 1))
  opt.step(grad(loss, net))
}
"""
X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))


def changed_by_training(source):
    program = compiled(source)
    with tapevm.Engine(BEST) as engine:
        engine.load(program)
        names = [name for name in engine if name.startswith(("body.", "head."))]
        before = weights_in(engine, names)
        for _ in range(3):
            engine.run(program, x=X)
        return {
            name for name, after in weights_in(engine, names).items() if not torch.equal(after, before[name])
        }


@pytest.mark.parametrize(
    "lines, changed",
    [
        ("freeze(net.body)", "head.weight head.bias"),
        ("freeze(net); unfreeze(net.head.bias, net.body.norm.running_var)", "head.bias"),
        (
            "freeze(net.body.fc, [net.head])",
            "body.norm.weight body.norm.bias body.norm.running_mean body.norm.running_var",
        ),
        ("freeze(net.body.fc, net.head); set_training(false, net.body)", "body.norm.weight body.norm.bias"),
    ],
)
def test_what_is_frozen_keeps_every_bit(lines, changed):
    assert changed_by_training(f"{NET}{lines}\nopt = optim.AdamW(net){STEP}") == set(changed.split())


def test_modes_of_modules_and_functions():
    source = """
    module Probe { fn forward() { return is_training() } }
    module Pair {
      first, second = Probe(), Probe()
      fn forward(free) { return [first(), second(), free()] }
    }
    pair, alone = Pair(), Probe()
    fn free() { return is_training() }
    fn evaluated() { set_training(false); return free() }
    set_training(false, pair)
    set_training(none, pair.second)
    fn all() { return tensor(pair(free) + [alone(), evaluated(), free()]) }
    export fn train() -> (modes) { modes = all() }
    export fn forced() -> (modes) { set_training(true, pair.first, alone); modes = all() }
    export fn predict() -> (modes) { modes = all() }
    export fn fit() -> (modes) { set_training(true); modes = all() }
    """
    program = compiled(source)
    with tapevm.Engine(BEST) as engine:
        modes = {
            name: engine.run(program, name)["modes"].numpy().astype(int).tolist()
            for name in engine.load(program)
        }
    trains = [0, 1, 0, 1, 0, 1]
    assert modes == {"train": trains, "forced": [1, 0, 0, 1, 0, 0], "predict": [0] * 6, "fit": trains}


@pytest.mark.parametrize(
    "lines, message",
    [
        ("opt = optim.SGD(net); freeze(net.body)", "lists have|frozen"),
        ("freeze(net); opt = optim.SGD(net)", "no parameters"),
        ("freeze(3)", "a module, a parameter"),
        ("set_training(false)", "name the modules"),
        ('nn.add_lora(net, ["hed"])', "no module named 'hed'.*head"),
        ('nn.add_lora(net, ["norm"])', "body.norm is not a linear layer"),
        ('nn.add_lora(net, ["head"], r = 0)', "a rank of 1 or more"),
        ('nn.add_lora(net, ["head"]); nn.add_lora(net, ["fc"])', "one adapter"),
        ("opt = optim.SGD(net.head, groups = [optim.Group(net.body)])", "which the optimizer lacks"),
        ("opt = optim.SGD(net, groups = [optim.Group(net), optim.Group(net.head)])", "is in 2 groups"),
        ("opt = optim.accumulate(optim.SGD(net), 0)", "1 step or more"),
        (
            'nn.add_lora(net, "head"); opt = optim.SGD(net); '
            "export fn f(x: f32[6]) -> (y) { y = linear(x, net.head.weight) }",
            "f multiplies by head.weight without calling that layer",
        ),
    ],
)
def test_misuse_names_its_cause(lines, message):
    with pytest.raises(tapevm.Error, match=message):
        compiled(f"{NET}{lines}{STEP}")


PLAIN = """
module Net {
  body, head = nn.Linear(4, 6), nn.Linear(6, 2)
  fn forward(x) { return head(tanh(body(x))) }
}
net = Net()
"""


def plain_net():
    torch.manual_seed(0)
    net = nn.Sequential()
    for name, layer in {"body": nn.Linear(4, 6), "tanh": nn.Tanh(), "head": nn.Linear(6, 2)}.items():
        net.add_module(name, layer)
    return net


def assert_trained_alike(net, engine):
    torch.testing.assert_close(
        weights_in(engine, net.state_dict()), dict(net.state_dict()), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW"])
def test_groups_match_pytorch(name):
    net = plain_net()
    groups = "[optim.Group(net.head, lr = 0.05), optim.Group([net.body.bias], weight_decay = 0.0)]"
    program = compiled(
        f"{PLAIN}opt = optim.{name}(net, 0.01, weight_decay = 0.3, groups = {groups}){STEP}",
        weights=net.state_dict(),
    )
    theirs = [
        {"params": net.head.parameters(), "lr": 0.05},
        {"params": net.body.bias, "weight_decay": 0},
        {"params": net.body.weight},
    ]
    optimizer = getattr(torch.optim, name)(theirs, 0.01, weight_decay=0.3)
    with tapevm.Engine(BEST) as engine:
        for _ in range(3):
            engine.run(program, x=X)
            optimizer.zero_grad()
            (net(X) - 1).square().mean().backward()
            optimizer.step()
        assert_trained_alike(net, engine)


def test_accumulation_steps_with_the_clipped_mean():
    net = plain_net()
    program = compiled(
        f"{PLAIN}opt = optim.accumulate(optim.SGD(net, 0.1, 0.9), 3, 0.5){STEP}", weights=net.state_dict()
    )
    optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9)
    with tapevm.Engine(BEST) as engine:
        for step in range(1, 8):
            engine.run(program, x=X * step)
            ((net(X * step) - 1).square().mean() / 3).backward()
            if step % 3 == 0:
                nn.utils.clip_grad_norm_(net.parameters(), 0.5)
                optimizer.step()
                optimizer.zero_grad()
            assert_trained_alike(net, engine)


# --------------------------------------------------------------------------------------------- checkpoint

CHECKPOINTED = """
net = nn.Linear(4, 4)
norm = nn.BatchNorm1d(4)
fn block(x, scale) {
  y = dropout(tanh(norm(net(x))), 0.3) * scale
  return y, sum(y * x), argmax(y)
}
export fn train(x: f32[8, 4]) -> (loss, dx, dw, second, steps) {
  scale = exp(x)
  y, total, place = WRAP(block, x, 2)
  z = WRAP(fn(y) { return WRAP(fn() { return sin(y) * scale })[1:] + net.bias }, y)
  fn step(h, row) { return WRAP(fn() { return tanh(h * row + net.bias) }), h }
  steps = scan(step, x[0], x, unroll = false)[0]
  loss = sum(z * z) + total + place + sum(steps)
  dx, dw = grad(loss, [x, net.weight])
  second = grad(sum(square(grad(sum(z * z), x))), net.weight)
}
"""


DIRECT = """
fn direct(f, *xs) { return f() if xs == [] else f(xs[0]) if len(xs) == 1 else f(xs[0], xs[1]) }
"""
ONE_LAYER = """
norm = nn.BatchNorm1d(4)
export fn main(x: f32[8, 4]) -> (dx) { dx = grad(sum(WRAP(fn(x) { return tanh(x @ x.T) }, x)), x) }
"""


@pytest.mark.parametrize("device", DEVICES)
def test_checkpoint_changes_no_result(device):
    # Software GPUs take long to compile each kernel.
    source = CHECKPOINTED if device == "cpu" else ONE_LAYER

    def results_of(wrap):
        with tapevm.Engine(device) as engine:
            results = engine.run(compiled(DIRECT + source.replace("WRAP", wrap)), x=X)
            return {name: torch.from_numpy(each.numpy()) for name, each in results.items()} | weights_in(
                engine, ["norm.running_mean"]
            )

    torch.testing.assert_close(results_of("checkpoint"), results_of("direct"), rtol=1e-4, atol=1e-4)


def test_checkpoint_halves_the_temporaries_of_a_transformer(tmp_path):
    def peak_bytes(recompute):
        tape(
            "compile",
            ROOT / "tools/bench/checkpoint.tl",
            "--set",
            f"recompute={recompute}",
            "-o",
            "step.tape",
            folder=tmp_path,
        )
        return json.loads(tape("inspect", "step.tape", "--json", "--device", "cpu", folder=tmp_path))[
            "functions"
        ][0]["peak_bytes"]

    assert peak_bytes("true") < peak_bytes("false") / 2


# --------------------------------------------------------------------------------------------------- LoRA

LANGUAGE_MODELS = {
    "llama": (
        "Llama",
        {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2},
        '["q_proj", "down_proj"]',
    ),
    "gpt2": (
        "GPT2",
        {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16},
        '["c_attn", "c_proj"], fan_in_fan_out = true',
    ),
}
TOKENS = torch.randint(20, (8, 6), generator=torch.Generator().manual_seed(0))


def logits_of(program, weights=""):
    with tapevm.Engine(BEST) as engine:
        engine.load(program, weights)
        return torch.from_numpy(engine.run(program, "logits", tokens=TOKENS)["logits"].numpy())


@pytest.fixture(scope="module", params=LANGUAGE_MODELS)
def tuned(request, tmp_path_factory):
    """A folder with a base model, and an adapter that `tape train` has saved."""
    import transformers

    name, folder = request.param, tmp_path_factory.mktemp("lora")
    config, settings, targets = LANGUAGE_MODELS[name]
    torch.manual_seed(0)
    config = getattr(transformers, f"{config}Config")(
        vocab_size=20, bos_token_id=0, eos_token_id=0, **settings
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "base")
    (folder / "lora.tl").write_text(f"""
    import nn
    import optim
    import "{ROOT}/models/{name}.tl" as base
    nn.add_lora(base.model, {targets}, r = 2, lora_alpha = 6, lora_dropout = 0.1)
    unfreeze(base.model.{"norm" if name == "llama" else "ln_f.bias"})
    opt = optim.AdamW(base.model, 0.03)
    export fn logits(tokens: i64[base.batch, 6]) -> (logits) {{ logits = base.logits(tokens) }}
    export fn train_step(tokens: i64[base.batch, 6]) -> (loss) {{
      loss = cross_entropy(logits(tokens)[:, :-1], tokens[:, 1:], axis = -1)
      opt.step(grad(loss, base.model))
    }}
    """)
    np.save(folder / "tokens.npy", TOKENS.numpy())
    tape("compile", "lora.tl", "--weights", "base", "-o", "lora.tape", folder=folder)
    flags = [
        "--batch",
        4,
        "--epochs",
        4,
        "--device",
        BEST,
        "--checkpoint",
        "all.safetensors",
        "--save-adapter",
        "adapter",
    ]
    tape("train", "lora.tape", "-i", "tokens.npy", *flags, folder=folder)
    return name, folder


def base_of(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder / "base")


def test_an_adapter_that_was_trained_here_gives_the_same_logits_everywhere(tuned):
    import peft

    name, folder = tuned
    untrained = tapevm.load(folder / "lora.tape")
    trained = logits_of(untrained, folder / "all.safetensors")
    torch.testing.assert_close(logits_of(untrained), base_of(folder)(TOKENS).logits)
    assert (trained - logits_of(untrained)).abs().max() > 0.05
    torch.testing.assert_close(
        peft.PeftModel.from_pretrained(base_of(folder), folder / "adapter")(TOKENS).logits, trained
    )
    assert torch.equal(logits_of(untrained, folder / "adapter"), trained)
    source = ROOT / f"models/{name}.tl"
    tape("compile", source, "--weights", "base", "--adapter", "adapter", "-o", "merged.tape", folder=folder)
    torch.testing.assert_close(logits_of(tapevm.load(folder / "merged.tape")), trained)
    torch.testing.assert_close(
        logits_of(tapevm.compile(source, weights=folder / "base"), folder / "adapter"), trained
    )
    saved, base = (
        safetensors.torch.load_file(folder / each) for each in ("all.safetensors", "base/model.safetensors")
    )
    assert not any(
        "opt" in key for key in safetensors.torch.load_file(folder / "adapter/adapter_model.safetensors")
    )
    kept = {key.split(".", 1)[-1] if key[:2] != "lm" else key: each for key, each in base.items()}
    assert {key for key, each in kept.items() if not torch.equal(saved[key], each)} == {
        "norm.weight" if name == "llama" else "ln_f.bias"
    }


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_from_peft_loads_or_merges_layer_by_layer(tuned, tmp_path):
    import peft

    name, folder = tuned
    targets = ["q_proj", "o_proj"] if name == "llama" else ["c_attn", "c_fc"]
    config = peft.LoraConfig(
        r=2, lora_alpha=5, use_rslora=True, target_modules=targets, init_lora_weights=False
    )
    model = peft.get_peft_model(base_of(folder), config).eval()
    model.save_pretrained(tmp_path)
    program = tapevm.load(folder / "lora.tape")
    torch.testing.assert_close(logits_of(program, tmp_path), model(TOKENS).logits, rtol=1e-4, atol=1e-5)
    settings = json.loads((tmp_path / "adapter_config.json").read_text())
    for change, message in [
        ({"use_dora": True}, "sets use_dora"),
        ({"peft_type": "IA3"}, "only LORA"),
        ({"lora_alpha": "x"}, "damaged"),
    ]:
        (tmp_path / "adapter_config.json").write_text(json.dumps(settings | change))
        with pytest.raises(tapevm.Error, match=message):
            logits_of(program, tmp_path)


def test_an_adapter_trains_over_quantised_weights_and_merges_before_they_are_packed(tmp_path):
    model = """
    module Net { fc = nn.Linear(64, 64, false) }
    net = Net()
    export fn main(x: f32[64, 64]) -> (y) { y = net.fc(x) }"""
    step = STEP.replace("8, 4", "64, 64").replace("net(x)", "main(x)")
    torch.manual_seed(0)
    weights, eye = {"fc.weight": torch.randn(64, 64) / 8}, torch.eye(64)
    adapted = compiled(
        f'{model}\nnn.add_lora(net, "fc", 4, 8)\nopt = optim.SGD(net, 50.0)\n{step}',
        weights=weights,
        quantize="int4",
    )
    adapted.save(tmp_path / "lora.tape")
    np.save(tmp_path / "x.npy", eye.numpy())
    tape(
        "train",
        "lora.tape",
        "-i",
        "x.npy",
        "--batch",
        64,
        "--epochs",
        3,
        "--save-adapter",
        "adapter",
        folder=tmp_path,
    )
    saved = safetensors.torch.load_file(tmp_path / "adapter/adapter_model.safetensors")

    def weight_of(program, weights=""):
        with tapevm.Engine(BEST) as engine:
            engine.load(program, weights)
            return torch.from_numpy(engine.run(program, "main", x=eye)["y"].numpy()).T

    packed = weight_of(adapted)
    with tapevm.Engine(BEST) as engine:
        down, up = (
            torch.from_numpy(engine[adapted, f"fc.lora_{each}.weight"].numpy()).requires_grad_()
            for each in "AB"
        )
    optimizer = torch.optim.SGD([down, up], 50.0)
    for _ in range(3):
        optimizer.zero_grad()
        (packed + 2 * up @ down - 1).square().mean().backward()
        optimizer.step()
    change = (2 * up @ down).detach()
    assert (packed - weights["fc.weight"]).abs().max() > 1e-3 and change.abs().max() > 0.05
    torch.testing.assert_close(
        weight_of(adapted, tmp_path / "adapter"), packed + change, rtol=1e-4, atol=1e-4
    )
    with pytest.raises(tapevm.Error, match="cannot merge into 'fc.weight', which is quantised"):
        weight_of(compiled(model, weights=weights, quantize="int8"), tmp_path / "adapter")
    assert len(saved) == 2
    safetensors.torch.save_file(weights, tmp_path / "adapter/model.safetensors")
    merged = weight_of(compiled(model, weights=tmp_path / "adapter", quantize="int8"))
    torch.testing.assert_close(merged, weights["fc.weight"] + change, rtol=0, atol=0.01)


def test_an_adapter_is_not_written_over(tuned):
    flags = ["-i", "tokens.npy", "--batch", 4, "--epochs", 1, "--save-adapter", "adapter"]
    assert "--overwrite replaces it" in tape("train", "lora.tape", *flags, folder=tuned[1], fails=True)


# ----------------------------------------------------------------------------------------- Log and report


def test_the_log_has_each_step_and_goes_on_after_a_resume(tmp_path):
    evaluate = "export fn evaluate(x: f32[n, 4]) -> (loss) { loss = mean(square(net(x) - 1)) }"
    step = STEP.replace("[8", "[n")
    source = f"dim n <= 8{PLAIN}opt = optim.SGD(net, 1.0, schedule = optim.warmup(4)){step}{evaluate}"
    compiled(source).save(tmp_path / "<b>.tape")
    np.save(tmp_path / "x.npy", X.numpy())

    def train(epochs, log, *more, fails=False):
        flags = [
            "-i",
            "x.npy",
            "--eval",
            "x.npy",
            "--batch",
            3,
            "--epochs",
            epochs,
            "--lr",
            0.2,
            "--device",
            BEST,
        ]
        return tape("train", "<b>.tape", *flags, "--json", "--log", log, *more, folder=tmp_path, fails=fails)

    history = json.loads(train(2, "whole.jsonl", "--report", "whole.html"))["history"]
    whole = (tmp_path / "whole.jsonl").read_text()
    records = [json.loads(line) for line in whole.splitlines()]
    steps = [each for each in records if "train" in each]
    assert [(each["step"], each["epoch"], each["samples"]) for each in steps] == [
        (1, 1, 3),
        (2, 1, 6),
        (3, 1, 8),
        (4, 2, 11),
        (5, 2, 14),
        (6, 2, 16),
    ]
    assert [each["train"]["opt.lr"] for each in steps] == pytest.approx([0.05, 0.1, 0.15, 0.2, 0.2, 0.2])
    assert np.average([each["train"]["loss"] for each in steps[3:]], weights=[3, 3, 2]) == pytest.approx(
        history[1]["train"]["loss"]
    )
    assert [each["eval"] for each in records if "eval" in each] == [each["eval"] for each in history]
    page = (tmp_path / "whole.html").read_text()
    assert "<b>" not in page and re.findall("<h2>(.*?)<", page) == ["loss", "opt.lr"]
    assert [len(points.split()) for points in re.findall('points="(.*?)"', page)] == [6, 2, 6]

    train(1, "parts.jsonl", "--checkpoint", "kept")
    with open(tmp_path / "parts.jsonl", "a") as file:
        file.write(whole.splitlines()[4] + '\n{"step": 5, "ep')
    train(2, "parts.jsonl", "--checkpoint", "kept", "--resume", "--report", "parts.html")
    assert (tmp_path / "parts.jsonl").read_text() == whole and (tmp_path / "parts.html").read_text() == page
    assert "--overwrite" in train(1, "whole.jsonl", fails=True)
    assert "not a log" in train(3, "whole.html", "--checkpoint", "kept", "--resume", fails=True)
