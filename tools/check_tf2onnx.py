"""Compares what tf2onnx writes with ONNX Runtime, at two sizes from one tape.

    python tools/check_tf2onnx.py [--device cpu] [--folder build/onnx-models] [MODEL...]

It needs TensorFlow, tf_keras, tf2onnx and ONNX Runtime. The weights are random.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras as keras
from onnx_comparison import TOLERANCE, largest_error, options_for
from tf_keras import layers


class Case(NamedTuple):
    build: Callable[[], Callable[[Any], Any]]
    # What differs between the two is dynamic.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]


SEQUENCES = (2, 5, 8), (3, 9, 8)
IMAGES = (1, 64, 64, 3), (2, 96, 128, 3)
BOXES = (20, 5), (37, 5)


def stack(*makers: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: keras.Sequential([make() for make in makers])


def application(name: str) -> Callable[[], Any]:
    def build() -> Any:
        model = getattr(keras.applications, name)(
            include_top=False, weights=None, input_shape=(None, None, 3)
        )
        # Fresh batch norms would let the results fade away.
        for layer in model.layers:
            layer.momentum = 0.0
        model(tf.random.normal((8, 96, 96, 3)), training=True)
        return model

    return build


def masked_lstm() -> Any:
    model = keras.Sequential([layers.Embedding(9, 4, mask_zero=True), layers.LSTM(6, return_sequences=True)])
    return lambda x: model(tf.cast(tf.minimum(tf.abs(x[..., 0]) * 3, 8), tf.int32))


def transformer() -> Any:
    attention, norm, dense = (
        layers.MultiHeadAttention(2, 4),
        layers.LayerNormalization(),
        layers.Dense(8, "swish"),
    )
    return lambda x: dense(norm(x + attention(x, x, use_causal_mask=True)))


def running_sums(x: Any) -> Any:
    rows, total = tf.TensorArray(tf.float32, tf.shape(x)[0]), tf.zeros(5)
    for row in tf.range(tf.shape(x)[0]):
        total += x[row] if x[row, 0] > 0 else -x[row]
        rows = rows.write(row, total)
    return rows.stack()


def detections(x: Any) -> Any:
    boxes = tf.concat([x[:, :2], x[:, :2] + tf.abs(x[:, 2:4])], 1)
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, x[:, 4], 10, 0.3))
    return kept, tf.boolean_mask(x, x[:, 4] > 0), tf.math.top_k(x[:, 4], 3).indices, tf.where(x > 1)


def resampled(x: Any) -> Any:
    halves = tf.image.resize(x, tf.shape(x)[1:3] // 2)
    return (
        halves,
        tf.pad(x[:, ::-2, 1:-1:3], [[0, 0], [1, 2], [2, 1], [0, 0]], "REFLECT"),
        tf.nn.space_to_depth(x, 2),
    )


CASES = {
    "lstm": Case(stack(lambda: layers.Bidirectional(layers.LSTM(6, return_sequences=True))), SEQUENCES),
    "gru": Case(stack(lambda: layers.GRU(6, return_sequences=True), lambda: layers.GRU(4)), SEQUENCES),
    "simple-rnn": Case(
        stack(lambda: layers.SimpleRNN(6, return_sequences=True, go_backwards=True)), SEQUENCES
    ),
    "masked-lstm": Case(masked_lstm, SEQUENCES),
    "conv-lstm": Case(stack(lambda: layers.ConvLSTM1D(4, 3, padding="same")), ((2, 3, 7, 2), (1, 5, 7, 2))),
    "conv1d": Case(
        stack(
            lambda: layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
            lambda: layers.MaxPool1D(2, 2, "same"),
        ),
        SEQUENCES,
    ),
    "transformer": Case(transformer, SEQUENCES),
    "upsampler": Case(
        stack(
            lambda: layers.Conv2DTranspose(4, 3, 2, "same"),
            lambda: layers.UpSampling2D(interpolation="bilinear"),
            lambda: layers.SeparableConv2D(4, 3, 2, "same"),
        ),
        IMAGES,
    ),
    "mobilenet": Case(application("MobileNetV3Small"), IMAGES),
    "loop": Case(lambda: running_sums, BOXES),
    "detections": Case(lambda: detections, BOXES),
    "resampling": Case(lambda: resampled, IMAGES),
}


def export(case: Case, path: Path) -> None:
    keras.utils.set_random_seed(0)
    function = case.build()
    function(tf.zeros(case.shapes[0]))
    signature = [tf.TensorSpec([a if a == b else None for a, b in zip(*case.shapes, strict=True)], name="x")]
    tf2onnx.convert.from_function(
        tf.function(lambda x: function(x)), signature, opset=17, output_path=str(path)
    )


def main() -> int:
    options = options_for(__doc__, CASES)
    errors = []
    for name in options.models:
        path = options.folder / f"tf2onnx-{name}.onnx"
        if not path.exists():
            export(CASES[name], path)
        runs = [{"x": np.random.default_rng(0).standard_normal(each, "f4")} for each in CASES[name].shapes]
        errors.append(largest_error(path, runs, options.device))
        print(f"{name}: largest relative error {errors[-1]:.1e}", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
