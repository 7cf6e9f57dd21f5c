"""GGUF, GPTQ, AWQ, compressed-tensors and fp8 files decode to their own values, or are refused by name."""

import json
import os
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.torch
import tapevm
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from gguf_export import finish

TAPE = Path(__file__).resolve().parents[2] / "build/bin/tape"
DEVICE = (
    "cuda"
    if "cuda" in os.environ.get("TAPE_REQUIRE_DEVICE", "")
    else os.environ.get("TAPE_TEST_DEVICE", "cpu")
)
ROWS, COLUMNS = 72, 512
SOURCE = f"""
import nn
layer = nn.Linear({COLUMNS}, {ROWS}, bias = false)
export fn f(x: f32[2, {COLUMNS}]) -> (values, y) {{ return layer.weight * 1, layer(x) }}
"""
RANDOM = np.random.default_rng(0)


def assert_decodes(path, expected, stays_packed=True):
    tape = tapevm.compile("layer.tl", text=SOURCE, weights=path)
    x = RANDOM.standard_normal((2, COLUMNS), np.float32)
    with tapevm.Engine(DEVICE) as engine:
        results = engine.run(tape, x=x)
        np.testing.assert_array_equal(results["values"].numpy(), expected)
        product = np.float64(x) @ expected.T
        assert np.linalg.norm(results["y"].numpy() - product) < 2e-6 * np.linalg.norm(product)
        assert (engine["layer.weight"].dtype == "u32") == stays_packed


def refusal(path):
    with pytest.raises(tapevm.Error) as caught:
        tapevm.compile("layer.tl", text=SOURCE, weights=path)
    return str(caught.value)


def write_blocks(path, name):
    """Random bytes, so that every field takes all of its values. Gives what `gguf` decodes them to."""
    kind = gguf.GGMLQuantizationType[name]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 256, (ROWS * COLUMNS // size, length), np.uint8)
    # These are the high bytes of the floats, which must stay finite.
    blocks[:, {"Q6_K": [209], "F32": [3]}.get(name, [1, 3] if name[-1] in "1K" else [1])] &= 0xBF
    writer = gguf.GGUFWriter(path, "layer")
    writer.add_array("words", ["a", "b"])
    writer.add_tensor("layer.weight", blocks.reshape(ROWS, -1), raw_dtype=kind)
    finish(writer)
    return gguf.dequantize(blocks.reshape(ROWS, -1), kind)


@pytest.mark.parametrize("name", "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K".split())
def test_each_gguf_type_decodes_as_the_gguf_package_does(name, tmp_path):
    assert_decodes(tmp_path / "a.gguf", write_blocks(tmp_path / "a.gguf", name), stays_packed=name[0] == "Q")


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["Q3_K", "IQ4_NL"])
def test_other_gguf_types_are_refused_by_name(name, tmp_path):
    write_blocks(tmp_path / "a.gguf", name)
    assert f'"layer.weight": its GGUF type is {name}' in refusal(tmp_path / "a.gguf")


def test_a_damaged_gguf_file_is_refused(tmp_path):
    path = tmp_path / "a.gguf"
    write_blocks(path, "Q4_K")
    whole = path.read_bytes()
    for length in [*range(4, 200, 3), len(whole) - 40]:
        path.write_bytes(whole[:length])
        assert "cut off" in refusal(path)
    path.write_bytes(whole[:4] + whole[4:8][::-1] + whole[8:])
    assert "little-endian" in refusal(path)
    path.write_bytes(whole.replace(struct.pack("<QQ", COLUMNS, ROWS), struct.pack("<QQ", COLUMNS - 1, ROWS)))
    assert "whole blocks of 256" in refusal(path)


def write_folder(folder, tensors, **settings):
    named = {f"layer.{name}": torch.as_tensor(tensor).contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(named, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))


def packed(items, bits, order=None):
    """Along the last axis, from the low bits up."""
    runs = np.uint32(items).reshape(len(items), -1, 32 // bits)
    runs = runs if order is None else runs[..., order]
    return (runs << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


def random_layer(bits, groups):
    """Codes, zero points and scales with the inputs first, and the matrix that they give."""
    codes = RANDOM.integers(0, 1 << bits, (COLUMNS, ROWS))
    zeros = RANDOM.integers(1, 1 << bits, (groups.max() + 1, ROWS))
    scales = np.float16(RANDOM.uniform(0.001, 0.01, zeros.shape))
    return codes, zeros, scales, (np.float32(codes - zeros[groups]) * np.float32(scales[groups])).T


@pytest.mark.parametrize(
    ("bits", "size", "desc_act", "version"),
    [(4, 128, True, "gptq"), (8, -1, False, "gptq"), (4, 96, False, "gptq_v2")],
)
def test_gptq(bits, size, desc_act, version, tmp_path):
    groups = np.int32(RANDOM.permutation(COLUMNS) if desc_act else np.arange(COLUMNS)) // (
        size % (COLUMNS + 1)
    )
    codes, zeros, scales, expected = random_layer(bits, groups)
    tensors = {
        "qweight": packed(codes.T, bits).T,
        "qzeros": packed(zeros - (version == "gptq"), bits),
        "scales": scales,
    }
    # AutoGPTQ saves zeros for a layer that has no bias.
    tensors |= {"g_idx": groups, "bias": np.zeros(ROWS, np.float16)}
    write_folder(
        tmp_path, tensors, quant_method="gptq", bits=bits, group_size=size, checkpoint_format=version
    )
    assert_decodes(tmp_path, expected)


def test_awq(tmp_path):
    codes, zeros, scales, expected = random_layer(4, np.arange(COLUMNS) // 64)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    tensors = {"qweight": packed(codes, 4, order), "qzeros": packed(zeros, 4, order), "scales": scales}
    settings = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}
    write_folder(tmp_path, tensors, **settings)
    assert_decodes(tmp_path, expected)
    for change, cause in [
        ({"version": "gemv"}, 'version = "gemv"'),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": "gptq", "bits": 3}, "bits = 3"),
        ({"group_size": 32}, "8 scales along an axis of 512"),
    ]:
        write_folder(tmp_path, tensors, **settings | change)
        assert cause in refusal(tmp_path)
    write_folder(tmp_path, tensors | {"qzeros": tensors["qzeros"][1:]}, **settings)
    assert "its qzeros is i32[7, 9], and must be i32[8, 9]" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("layout", "weights", "shape"),
    [
        ("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": 128}, (ROWS, 4)),
        (
            "pack-quantized",
            {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False},
            (ROWS, 16),
        ),
        ("pack-quantized", {"num_bits": 8, "strategy": "channel"}, (ROWS, 1)),
        ("int-quantized", {"num_bits": 8, "strategy": "channel", "symmetric": False}, (ROWS, 1)),
        ("float-quantized", {"num_bits": 8, "type": "float", "strategy": "tensor"}, (1,)),
        (
            "float-quantized",
            {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [8, 128]},
            (9, 4),
        ),
    ],
)
def test_compressed_tensors(layout, weights, shape, tmp_path):
    torch.manual_seed(0)
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    state = {
        "weight": torch.randn(ROWS, COLUMNS),
        "weight_scale": (1 + torch.rand(shape)) / 2 ** (weights["num_bits"] - 2),
    }
    if not scheme.weights.symmetric:
        state["weight_zero_point"] = torch.randint(-4, 4, shape, dtype=torch.int8)
    compressor = BaseCompressor.get_value_from_registry(layout)
    tensors = compressor.compress(state, scheme)
    expected = compressor.decompress(tensors, scheme)["weight"].numpy()
    groups = {"group_0": scheme.model_dump(mode="json")}
    write_folder(
        tmp_path,
        tensors | {"input_scale": torch.ones(1)},
        quant_method="compressed-tensors",
        format=layout,
        config_groups=groups,
    )
    assert_decodes(tmp_path, expected)
    if weights["strategy"] == "block":
        tensors["weight_scale_inv"] = tensors.pop("weight_scale")
        write_folder(tmp_path, tensors, quant_method="fp8", weight_block_size=[8, 128])
        assert_decodes(tmp_path, expected)


@pytest.mark.parametrize(("name", "dtype"), [("f8e4m3", torch.float8_e4m3fn), ("f8e5m2", torch.float8_e5m2)])
def test_fp8_tensors_round_as_pytorch_does(name, dtype):
    x = np.float32(RANDOM.standard_normal(4000) * 2.0 ** RANDOM.integers(-20, 7, 4000))
    with tapevm.Engine(DEVICE) as engine:
        tape = tapevm.compile("cast.tl", text=f"export fn f(x: f32[4000]) -> y {{ y = {name}(x) }}")
        np.testing.assert_array_equal(
            engine.run(tape, x=x)["y"].numpy(), torch.from_numpy(x).to(dtype).float().numpy()
        )


def test_verify_reports_what_quantising_cost(tmp_path):
    def tape(*arguments):
        return subprocess.run(
            [TAPE, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    (tmp_path / "layer.tl").write_text(SOURCE)
    weight, x = (
        RANDOM.standard_normal((ROWS, COLUMNS), np.float32),
        RANDOM.standard_normal((2, COLUMNS), np.float32),
    )
    np.savez(tmp_path / "w.npz", **{"layer.weight": weight})
    np.savez(tmp_path / "in.npz", x=x)
    tape("compile", "layer.tl", "--weights", "w.npz", "-o", "floats.tape")
    tape("compile", "layer.tl", "--weights", "w.npz", "--quantize", "int4", "-o", "packed.tape")
    assert "int4 72x512 group=128 scales=bf16" in tape("inspect", "packed.tape")
    call = ["-i", "in.npz", "--device", DEVICE]
    tape("run", "packed.tape", "-o", "out.npz", *call)
    error = np.load(tmp_path / "out.npz")["values"] - weight
    of_product = np.linalg.norm(x @ error.T) / np.linalg.norm(x @ weight.T)
    for subject in (
        ["packed.tape", "--against", "floats.tape"],
        ["layer.tl", "--weights", "w.npz", "--quantize", "int4"],
    ):
        report = json.loads(tape("verify", *subject, *call, "--json"))
        [cost] = report["quantization"]["weights"]
        assert report["passed"]
        assert cost["weight_error"] == pytest.approx(np.linalg.norm(error) / np.linalg.norm(weight), 1e-4)
        assert cost["product_error"] == pytest.approx(of_product, 1e-4)
        assert report["quantization"]["outputs"][1] == {
            "name": "y",
            "relative_l2": pytest.approx(of_product, 1e-4),
        }
