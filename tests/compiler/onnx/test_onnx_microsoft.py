"""The ops of com.microsoft, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_harness import Imported, model_of, random

X = random(2, 5, 16)
IMAGE = random(2, 4, 6, 6)
ROW = random(16)
WEIGHT = random(16, 48) / 4
PAST = random(2, 2, 3, 8)
TABLES = {"cos": np.cos(random(12, 4)), "sin": np.sin(random(12, 4))}


def u8(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def i32(*values):
    return np.array(values, np.int32)


def scaled(name, scale=0.02, zero=120):
    return {f"{name}_scale": np.float32(scale), f"{name}_zero": np.uint8(zero)}


def step(count, ends, total, **more):
    """The inputs of a GroupQueryAttention with four heads over two."""
    fresh = {"q": random(2, count, 32), "k": random(2, count, 16), "v": -random(2, count, 16)}
    return fresh | {"pk": PAST, "pv": PAST / 2, "ends": i32(*ends), "total": np.int32(total)} | more


GROUPED = "y, a, b = GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
QUANTIZED = {"a": u8(2, 4, 6, 6)} | scaled("a")

# A node with no inputs listed, and those in order. None leaves one out.
CASES = [
    ("y = Gelu", {"x": X}),
    ("y = BiasGelu", {"x": X, "b": ROW}),
    ("y = FastGelu", {"x": X, "b": ROW}),
    ("y = QuickGelu<alpha = 1.3>", {"x": X}),
    ("y = FusedMatMul<alpha = 0.5, transB = 1>", {"a": X, "b": random(2, 3, 16)}),
    (
        "y = FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>",
        {"a": random(4, 2, 3), "b": random(4, 2, 5)},
    ),
    ('y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2>', {"a": X[0], "b": WEIGHT}),
    (
        'y = FusedConv<activation = "Clip", activation_params = [0.0, 2.0], pads = [1, 1, 1, 1]>',
        {"x": IMAGE, "w": random(4, 4, 3, 3), "b": random(4), "z": -IMAGE},
    ),
    ('y, "", "", t = SkipLayerNormalization', {"x": X, "s": X[:1] * 2, "g": ROW, "b": -ROW, "c": ROW / 2}),
    ('y, "", "", t = SkipSimplifiedLayerNormalization<epsilon = 1e-5>', {"x": X, "s": X / 2, "g": ROW}),
    (
        "y, n = EmbedLayerNormalization",
        {"i": i32([1, 4, 2], [0, 3, 3]), "s": i32([0, 1, 1], [0, 0, 1]), "w": X[0], "p": X[1], "k": X[0, :2]}
        | {"g": ROW, "b": -ROW, "m": i32([1, 1, 0], [1, 1, 1])},
    ),
    ("y = Attention<num_heads = 2>", {"x": X, "w": WEIGHT, "b": random(48), "m": i32(3, 5)}),
    ("y = Attention<num_heads = 2>", {"x": X, "w": WEIGHT, "b": random(48), "m": i32(3, 5, 1, 2)}),
    (
        "y, p = Attention<num_heads = 2, unidirectional = 1>",
        {
            "x": X,
            "w": WEIGHT,
            "b": random(48),
            "m": i32([0] + [1] * 7, [1] * 8),
            "past": np.stack([PAST, -PAST]),
        },
    ),
    (
        "y = Attention<num_heads = 2, qkv_hidden_sizes = [12, 12, 24], scale = 0.3>",
        {"x": X, "w": WEIGHT, "b": random(48), "m": None, "past": None, "s": random(1, 2, 5, 5)},
    ),
    (
        "y, a, b = MultiHeadAttention<num_heads = 2, unidirectional = 1>",
        {"q": X, "k": X / 2, "v": -X, "c": random(48), "m": None, "s": None, "pk": PAST, "pv": -PAST},
    ),
    (
        "y = MultiHeadAttention<num_heads = 2>",
        {"q": X, "k": PAST, "v": -PAST, "c": None, "m": i32([1, 1, 0], [1, 1, 1]), "s": random(2, 1, 5, 3)},
    ),
    (GROUPED + ">", step(1, [3, 1], 4)),
    (GROUPED + ">", step(4, [3, 3], 4, pk=PAST[:, :, :0], pv=PAST[:, :, :0])),
    (GROUPED + ", local_window_size = 2, softcap = 2.0, smooth_softmax = 1>", step(1, [3, 3], 4)),
    (
        GROUPED.replace("4", "2").replace("kv_num_heads = 2", "kv_num_heads = 1") + ", do_rotary = 1>",
        step(1, [3, 2], 4, pk=random(2, 1, 3, 16), pv=random(2, 1, 3, 16) / 2)
        | {"cos": np.cos(random(12, 8)), "sin": np.sin(random(12, 8))},
    ),
    ("y = RotaryEmbedding", {"x": X, "p": np.int64([3]), **TABLES}),
    ("y = RotaryEmbedding<interleaved = 1>", {"x": PAST, "p": np.int64([[1, 2, 9], [0, 0, 5]]), **TABLES}),
    (
        "y = MatMulNBits<K = 64, N = 6, bits = 4, block_size = 32>",
        {"x": random(3, 64), "w": u8(6, 2, 16), "s": random(6, 2) / 9},
    ),
    (
        "y = MatMulNBits<K = 40, N = 6, bits = 4, block_size = 16>",
        {
            "x": random(2, 3, 40),
            "w": u8(6, 3, 8),
            "s": random(18) / 9,
            "z": u8(12),
            "g": None,
            "b": random(6),
        },
    ),
    (
        "y = MatMulNBits<K = 32, N = 4, bits = 4, block_size = 16>",
        {"x": random(3, 32), "w": u8(4, 2, 8), "s": random(4, 2) / 9, "z": random(4, 2) + 8},
    ),
    (
        "y = MatMulNBits<K = 32, N = 4, bits = 8, block_size = 32>",
        {"x": random(3, 32), "w": u8(4, 1, 32), "s": random(4, 1) / 99, "z": u8(4, 1)},
    ),
    (
        "y = GatherBlockQuantized<block_size = 16>",
        {"w": u8(5, 16), "i": np.int64([[4, -2]]), "s": random(5, 2), "z": u8(5, 1)},
    ),
    *(
        (
            f"y = MatMulBnb4<K = 15, N = 5, block_size = 16, quant_type = {kind}>",
            {"x": random(3, 15), "w": u8(38), "s": random(5)},
        )
        for kind in (0, 1)
    ),
    (
        'y, h, c = DynamicQuantizeLSTM<hidden_size = 3, direction = "bidirectional">',
        {"x": random(4, 1, 5), "w": u8(2, 5, 12), "r": u8(2, 3, 12), "b": random(2, 24)}
        | dict.fromkeys(["lengths", "h", "c", "p"])
        | {"ws": np.float32([0.004, 0.005]), "wz": u8(2), "rs": np.float32([0.006, 0.003]), "rz": u8(2)},
    ),
    ("y = DynamicQuantizeMatMul", {"x": X, "w": u8(16, 3), "s": random(3) / 99, "z": u8(3), "b": random(3)}),
    (
        "y = MatMulIntegerToFloat",
        {"a": u8(4, 16), "w": u8(16, 3), "s": np.float32(0.1), "t": random(3) / 99, "z": np.uint8(9)},
    ),
    (
        "y = QGemm<transB = 1>",
        {"a": u8(4, 16)}
        | scaled("a")
        | {"b": u8(3, 16)}
        | scaled("b")
        | {"c": i32(5, 900, -70)}
        | scaled("y", 0.3),
    ),
    ("y = QLinearAdd", QUANTIZED | {"b": u8(6)} | scaled("b", 0.013) | scaled("y", 0.0317)),
    ("y = QLinearMul", QUANTIZED | {"b": u8(6)} | scaled("b", 0.013) | scaled("y", 0.0317)),
    ("y = QLinearSigmoid", QUANTIZED | scaled("y", 1 / 256, 0)),
    ("y = QLinearLeakyRelu<alpha = 0.1>", QUANTIZED | scaled("y", 0.0317)),
    ("y = QLinearGlobalAveragePool", QUANTIZED | scaled("y", 0.0317)),
    ("y = QLinearAveragePool<kernel_shape = [2, 3]>", QUANTIZED | scaled("y", 0.0317)),
    (
        "y = QLinearConcat<axis = 1>",
        scaled("y", 0.0317) | QUANTIZED | {"b": u8(2, 1, 6, 6)} | scaled("b", 0.01),
    ),
]


@pytest.mark.parametrize(
    ("node", "inputs"), CASES, ids=[node.split("= ")[1].split("<")[0] for node, _ in CASES]
)
def test_an_op(tmp_path, node, inputs):
    """The first input is the model's, and the others are initializers."""
    outputs, op = node.split(" = ", 1)
    names = ", ".join('""' if value is None else f"in_{name}" for name, value in inputs.items())
    (first, x), *rest = [(f"in_{name}", value) for name, value in inputs.items() if value is not None]
    listed = outputs.replace('"", ', "")
    model = model_of(f"() => ({listed}) {{ {outputs} = com.microsoft.{op}({names}) }}", **dict(rest))
    model.opset_import.add(domain="com.microsoft", version=1)
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input.append(onnx.helper.make_tensor_value_info(first, kind, x.shape))
    Imported(tmp_path, model).check(**{first: x})


def test_four_bit_weights_and_zero_points(tmp_path):
    model = model_of(
        """(float[2, 3] x) => (y, z) { q = QuantizeLinear(x, scale, zero)
            y = DequantizeLinear(q, scale, zero)
            z = DequantizeLinear(weight, scale, zero) }""",
        opset=21,
        scale=np.float32(0.125),
    )
    for name, shape, values in ("zero", [], [1]), ("weight", [5], [-8, 7, -1, 0, 3]):
        model.graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.INT4, shape, values))
    Imported(tmp_path, model).check(x=np.float32([[-9, -0.3, 0], [0.2, 0.8, 9]]))
