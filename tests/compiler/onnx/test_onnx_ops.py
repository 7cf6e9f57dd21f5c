"""What ONNX's node cases leave out: older opsets, dynamic sizes, rarer attributes and control flow."""

import numpy as np
import pytest
from onnx_harness import Imported, model_of, random

MOST = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


# The opset, the nodes that make y from x: float[n, 4, h, w], and the initializers.
IMAGE_CASES = [
    (7, "y = Softmax<axis = 2>(x)", {}),
    (11, "y = LogSoftmax(x)", {}),
    (11, "y = Hardmax<axis = -2>(x)", {}),
    (13, "y = Softmax<axis = 2>(x)", {}),
    (7, "y = Clip<min = -0.5>(x)", {}),
    (7, "y = Pad<pads = [0, 0, 1, 2, 0, 1, -1, 0], value = 2.5>(x)", {}),
    (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect">(x)', {}),
    (19, 'y = Pad<mode = "wrap">(x, p)', {"p": ints(0, 0, 1, 2, 0, 0, 3, 0)}),
    (13, 'y = Pad<mode = "edge">(x, p)', {"p": ints(0, 0, -1, 2, 0, 0, 3, -2)}),
    (9, "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [2, 3]>(x)", {}),
    (
        13,
        "y = Slice(x, s, e, a, t)",
        {"s": ints(-1, 1), "e": ints(-MOST - 1, MOST), "a": ints(2, 3), "t": ints(-2, 3)},
    ),
    (13, "y = Slice(x, s, e, a, t)", {"s": ints(MOST), "e": ints(1), "a": ints(-1), "t": ints(-MOST - 1)}),
    (13, "y = Slice(x, s, e, a)", {"s": ints(7), "e": ints(-2), "a": ints(3)}),
    (7, "a, y = Split<axis = 1, split = [1, 3]>(x)", {}),
    (18, "a, y = Split<axis = 3, num_outputs = 2>(x)", {}),
    (11, "a = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(a)", {}),
    (11, "y = ReduceMean<axes = [0, -1], keepdims = 0>(x)", {}),
    (9, "y, i = TopK<k = 2, axis = 2>(x)", {}),
    (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)', {}),
    (9, "y = Upsample(x, s)", {"s": floats(1, 1, 2, 3)}),
    (10, "y = Resize(x, s)", {"s": floats(1, 1, 0.75, 0.5)}),
    (13, 'y = Resize<mode = "cubic">(x, , s)', {"s": floats(1, 1, 2, 0.5)}),
    (
        13,
        'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , s)',
        {"s": floats(1, 1, 2, 2)},
    ),
    (
        18,
        'y = Resize<mode = "linear", axes = [2, 3], '
        'coordinate_transformation_mode = "pytorch_half_pixel">(x, , , s)',
        {"s": ints(1, 7)},
    ),
    (
        18,
        'y = Resize<axes = [2, 3], nearest_mode = "floor", '
        'coordinate_transformation_mode = "asymmetric">(x, , , s)',
        {"s": ints(4, 9)},
    ),
    (
        11,
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, k, b)',
        {"k": random(6, 2, 2, 4), "b": random(6)},
    ),
    (11, "y = Conv<pads = [2, 0, 1, 3], dilations = [2, 1]>(x, k)", {"k": random(3, 4, 3, 2)}),
    (
        13,
        "v = Unsqueeze(x, a) y = Conv<pads = [1, 0, 1, 0, 1, 1], strides = [2, 1, 2]>(v, k)",
        {"a": ints(1), "k": random(2, 1, 2, 3, 2)},
    ),
    (
        11,
        "y = ConvTranspose<pads = [1, 0, 0, 2], strides = [2, 3], output_padding = [1, 1], "
        "group = 2>(x, k, b)",
        {"k": random(4, 3, 3, 2), "b": random(6)},
    ),
    (11, 'y = ConvTranspose<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, k)', {"k": random(4, 3, 3, 3)}),
    (12, "y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)", {}),
    (
        12,
        "a, i = MaxPool<kernel_shape = [2, 2], strides = [2, 1], pads = [1, 1, 0, 0], "
        "storage_order = 1>(x) y = Cast<to = 1>(i)",
        {},
    ),
    (
        19,
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
        "ceil_mode = 1, count_include_pad = 1>(x)",
        {},
    ),
    (11, 'y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x)', {}),
    (11, "y = GlobalLpPool<p = 3>(x)", {}),
    (9, "y = BatchNormalization(x, s, b, b, s)", {"s": floats(1, 2, 3, 4), "b": random(4)}),
    (18, "y = GroupNormalization<num_groups = 2>(x, s, b)", {"s": floats(2, 3), "b": random(2)}),
    (13, "y = LRN<size = 3, alpha = 0.5>(x)", {}),
    (14, "y = CumSum<reverse = 1, exclusive = 1>(x, a)", {"a": np.int64(2)}),
    (13, "y = Tile(x, r)", {"r": ints(2, 1, 1, 3)}),
    (13, "y = Gather<axis = 2>(x, i)", {"i": np.int64(-2)}),
    (13, 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', {}),
    (13, "y = Flatten<axis = 3>(x)", {}),
    (13, "y = Reshape(x, s)", {"s": ints(0, 2, -1)}),
    (13, "i = ArgMax<axis = 3, select_last_index = 1>(x) y = Cast<to = 1>(i)", {}),
    (
        18,
        'y = ScatterND<reduction = "max">(x, i, u)',
        {"i": ints(0, 1, 2, 3, 0, 1, 2, 3, 0, -1, -1, -1).reshape(3, 4), "u": floats(9, 8, -9)},
    ),
    (
        18,
        'y = ScatterElements<axis = 2, reduction = "mul">(x, i, u)',
        {"i": ints(1, 1, -1).reshape(1, 1, 3, 1), "u": random(1, 1, 3, 1)},
    ),
    (13, "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", {}),
    (
        13,
        "q = SplitToSequence<axis = 1, keepdims = 0>(x) r = SequenceErase(q, i) "
        "y = ConcatFromSequence<axis = 0, new_axis = 1>(r)",
        {"i": np.int64(1)},
    ),
    # Sizes that would be negative for an empty image.
    (
        14,
        "c = Conv(x, k) t = Trilu(c) y = Resize(t, , s)",
        {"k": random(2, 4, 3, 3), "s": floats(1, 1, 2, 2)},
    ),
    (
        14,
        "c = Slice(x, s, e, a) z = Shape(c) u = Equal(z, m) v = Where(u, s, z) r = Expand(c, v) "
        "y = Add(r, c)",
        {"s": ints(1), "e": ints(MOST), "a": ints(3), "m": ints(-1)},
    ),
    # Shape arithmetic, as exporters write it.
    (
        13,
        "s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, k) l = Floor(g) t = Cast<to = 7>(l) "
        "y = Resize(x, , , t)",
        {"k": floats(1, 1, 1.5, 2)},
    ),
    (
        15,
        "s = Shape<start = 3>(x) m = Mod(s, k) d = Sub(k, m) p = Concat<axis = 0>(z, d) y = Pad(x, p)",
        {"k": ints(4), "z": ints(*[0] * 7)},
    ),
    (
        15,
        "s = Shape<start = 3>(x) d = Div(s, k) n = Neg(d) y = Slice(x, n, s, a)",
        {"k": ints(2), "a": ints(3)},
    ),
    (15, "s = Shape<start = 3>(x) d = Sub(s, k) y = Slice(x, d, s, a)", {"k": ints(8), "a": ints(3)}),
    (
        15,
        "s = Shape(x) e = Equal(k, m) t = Where(e, s, k) r = ReduceMax<axes = [1]>(x) y = Expand(r, t)",
        {"k": ints(-1, 3, -1, -1), "m": np.int64(-1)},
    ),
    (
        15,
        "s = Shape(x) p = ReduceProd<keepdims = 0>(s) r = Range(p, z, d) y = Cast<to = 1>(r)",
        {"z": np.int64(3), "d": np.int64(-7)},
    ),
]


@pytest.mark.parametrize(("opset", "nodes", "initializers"), IMAGE_CASES, ids=lambda each: str(each)[:40])
def test_one_tape_serves_each_size(tmp_path, opset, nodes, initializers):
    model = model_of(f"(float[n, 4, h, w] x) => (y) {{ {nodes} }}", opset, **initializers)
    imported = Imported(tmp_path, model)
    for shape in [(1, 4, 5, 6), (3, 4, 8, 11)]:
        imported.check(x=random(*shape))


def test_same_padding_keeps_sizes_simple_through_many_strides(tmp_path):
    nodes = " ".join(f'x{i + 1} = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x{i}, k)' for i in range(8))
    imported = Imported(
        tmp_path, model_of(f"(float[1, 2, n] x0) => (x8) {{ {nodes} }}", k=random(2, 2, 3) / 2)
    )
    assert "max" not in imported.signature
    for length in [1, 777]:
        imported.check(x0=random(1, 2, length))


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_of_dynamic_size(tmp_path, reduction):
    model = model_of(
        f"""(float[a, b] x, int64[a, c] i, float[a, c] u) => (y) {{
            y = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u) }}"""
    )
    Imported(tmp_path, model).check(x=random(2, 3), i=[[2, 0], [-2, 2]], u=random(2, 2))


@pytest.mark.parametrize("length", ["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("transformation", "scale", "x", "y"),
    [("align_corners", 1.5, [0, 3, 6], [0, 2, 4, 6]), ("half_pixel", 1.0625, range(15), range(15))],
)
def test_resize_goes_by_the_size_of_its_result(tmp_path, length, transformation, scale, x, y):
    model = model_of(
        f"""(float[1, {len(x) if length == "fixed" else "n"}] x) => (y) {{
            y = Resize<mode = "linear", coordinate_transformation_mode = "{transformation}">(x, , s) }}""",
        s=floats(1, scale),
    )
    imported = Imported(tmp_path, model)
    np.testing.assert_allclose(imported.run(x=np.float32([x]))["y"], [y], atol=1e-5)
    imported.check(x=np.float32([x]))


def test_unpooling_returns_each_maximum_to_its_cell(tmp_path):
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    nodes = f"p, i = MaxPool{window}(x) s = Shape(x) y = MaxUnpool{window}(p, i, s)"
    imported = Imported(tmp_path, model_of(f"(float[1, 1, 5, 5] x) => (y) {{ {nodes} }}"))
    x = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    np.testing.assert_array_equal(imported.run(x=x)["y"], np.where(np.isin(x, [6, 8, 16, 18]), x, 0))


@pytest.mark.parametrize("places", [[0, 2], [2, 0], [1, 1], [-1, 2]])
def test_of_equal_places_the_last_wins_whatever_the_bound(tmp_path, places):
    model = model_of("(float[3] x, int64[n] i, float[n] u) => (y) { y = ScatterElements(x, i, u) }")
    Imported(tmp_path, model).check(x=random(3), i=places, u=random(2))


def test_softcap_leaves_a_hidden_key_hidden(tmp_path):
    model = model_of(
        "(float[1, 1, 2, 1] x) => (y) { y = Attention<is_causal = 1, softcap = 1.0>(x, x, x) }", 23
    )
    assert Imported(tmp_path, model).run(x=[[[[1], [5]]]])["y"][0, 0, 0, 0] == 1


def test_integers_divide_toward_zero_and_exactly(tmp_path):
    imported = Imported(tmp_path, model_of("(int64[2] a, int64[2] b) => (y) { y = Div(a, b) }"))
    assert imported.run(a=ints(-7, 2**53 + 1), b=ints(4, 1))["y"].tolist() == [-1, 2**53 + 1]
    folded = Imported(tmp_path, model_of("() => (y) { y = Div(a, b) }", a=ints(-7, 2**53 + 1), b=ints(4, 1)))
    assert folded.run()["y"].tolist() == [-1, 2**53 + 1]


def test_an_index_out_of_range_names_its_node(tmp_path):
    model = model_of("(float[3] x, int64[1] i) => (y) { [lookup] y = Gather(x, i) }")
    message = Imported(tmp_path, model).run(x=random(3), i=ints(-4), status=2)
    assert "node 'lookup'" in message and "-4" in message


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'activations = ["Relu", "LeakyRelu"], activation_alpha = [0.3]'),
        ("GRU", 3, "linear_before_reset = 1"),
        (
            "GRU",
            3,
            'clip = 0.7, activations = ["HardSigmoid", "Tanh", "Sigmoid", "Softsign"], '
            "activation_alpha = [0.3], activation_beta = [0.4]",
        ),
        ("LSTM", 4, "clip = 0.8"),
        ("LSTM", 4, "input_forget = 1"),
    ],
)
def test_recurrent_layers_with_sequence_lengths(tmp_path, op, gates, attributes):
    model = model_of(
        f"""(float[t, n, 3] x, int32[n] lengths, float[2, n, 5] h) => (y, last) {{
            y, last = {op}<hidden_size = 5,
            direction = "bidirectional", {attributes}>(x, w, r, b, lengths, h) }}""",
        w=random(2, 5 * gates, 3),
        r=random(2, 5 * gates, 5) / 2,
        b=random(2, 10 * gates),
    )
    imported = Imported(tmp_path, model)
    for steps, lengths in [(1, [1]), (6, [6, 2, 4])]:
        batch = len(lengths)
        imported.check(x=random(steps, batch, 3), lengths=np.int32(lengths), h=random(2, batch, 5))


def test_if_chooses_at_run_time(tmp_path):
    model = model_of(
        """(float[n] x, bool c) => (y) {
            y = If(c) <then_branch = a() => (float[n] u) { u = Neg(x) },
                       else_branch = b() => (float[n] v) <float[1] k = {3}> { v = Mul(x, k) }> }"""
    )
    imported = Imported(tmp_path, model)
    for condition in [True, False]:
        imported.check(x=random(3), c=condition)


def test_if_on_a_size_whose_branches_differ_in_shape(tmp_path):
    model = model_of(
        """(float[n, m] x) => (y) {
            s = Shape<start = 1>(x) c = Equal(s, one)
            y = If(c) <then_branch = a() => (u) { u = Squeeze(x, one) }, else_branch = b()
            => (v) { v = Identity(x) }> }""",
        one=ints(1),
    )
    imported = Imported(tmp_path, model)
    imported.check(x=random(2, 3))
    assert "--set" in imported.run(x=random(2, 1), status=2)
    Imported(tmp_path, model, "--set", "m=1").check(x=random(2, 1))


HALVING = """(int64 i, bool c, float[n] a) => (bool more, float[n] b) {
    b = Mul(a, half) top = ReduceMax<keepdims = 0>(b) more = Greater(top, half) }"""


@pytest.mark.parametrize("limit", ["limit", "three", '""'])
def test_a_loop_ends_by_its_count_or_its_condition(tmp_path, limit):
    model = model_of(
        f"(float[n] x, int64 limit, bool go) => (y) {{ y = Loop({limit}, go, x) <body = b {HALVING}> }}",
        half=np.float32(0.5),
        three=np.int64(3),
    )
    imported = Imported(tmp_path, model)
    for count, go in [(100, True), (2, True), (0, True), (5, False)]:
        imported.check(x=floats(100, 3), limit=np.int64(count), go=go)


def test_a_loop_over_a_dynamic_length_stacks_its_outputs(tmp_path):
    model = model_of(
        """(float[t, 3] x) => (total, all) <bool yes = {1}> {
            s = Shape(x) steps = Gather(s, zero)
            total, all = Loop(steps, yes, start) <body = b(int64 i, bool c, float[3] a)
            => (bool d, float[3] e, float[3] f) {
                d = Identity(c) row = Gather(x, i) e = Add(a, row) f = Tanh(e) }> }""",
        zero=np.int64(0),
        start=random(3),
    )
    imported = Imported(tmp_path, model)
    for steps in [1, 200]:
        imported.check(x=random(steps, 3))


def test_an_unrolled_loop_may_grow_a_tensor_and_a_sequence(tmp_path):
    model = model_of(
        """(float[n] x) => (y, z) {
            q = SequenceEmpty()
            y, r = Loop(three, "", x, q) <body = b(int64 i, bool c, float[?] a, seq(float) s)
            => (bool d, float[?] e, seq(float) t) {
                d = Identity(c) e = Concat<axis = 0>(a, x) t = SequenceInsert(s, a) }>
            z = ConcatFromSequence<axis = 0>(r) }""",
        three=np.int64(3),
    )
    Imported(tmp_path, model).check(x=random(2))


def test_scan_along_other_axes_and_backwards(tmp_path):
    model = model_of(
        """(float[2] h, float[2, t] x) => (last, all) {
            last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1],
                body = b(float[2] a, float[2] item) => (float[2] e, float[2] f) { m = Tanh(a)
                e = Add(m, item) f = Neg(e) }>(h, x) }"""
    )
    imported = Imported(tmp_path, model)
    for steps in [1, 7]:
        imported.check(h=random(2), x=random(2, steps))


def test_functions_nest_and_pass_attributes_on(tmp_path):
    model = model_of(
        """(float[n, 3] x) => (y, z) { y = my.outer<slope = 0.5>(x) z = my.outer(x, y) }
        <domain: "my", opset_import: ["": 18, "my": 1]>
        outer <slope: float = 0.25> (x, low) => (y) { a = my.inner<k: float = @slope>(x) y = Clip(a, "", "") }
        <domain: "my", opset_import: ["": 18]>
        inner <k, unset> (x) => (y) { a = LeakyRelu<alpha: float = @k>(x)
        y = Elu<alpha: float = @unset>(a) }"""
    )
    x = random(2, 3)
    outputs = Imported(tmp_path, model).run(x=x)
    for name, slope in [("y", 0.5), ("z", 0.25)]:
        np.testing.assert_allclose(outputs[name], np.where(x > 0, x, np.expm1(slope * x)), rtol=1e-6)


def test_random_draws_have_their_distributions(tmp_path):
    model = model_of(
        """(float[n] x) => (u, g, d, b, m) <bool yes = {1}> {
            u = RandomUniformLike<low = 2.0, high = 4.0>(x) g = RandomNormalLike<mean = 1.0, scale = 3.0>(x)
            d = Dropout(x, ratio, yes) b = Bernoulli(x) m = Multinomial<sample_size = 40000>(logits) }""",
        ratio=np.float32(0.75),
        logits=np.log(floats(0.1, 0.9))[None],
    )
    got = Imported(tmp_path, model).run(x=np.full(40000, 0.2, np.float32))
    measured = [
        got["u"].min(),
        got["u"].mean(),
        got["g"].std(),
        (got["d"] > 0).mean(),
        got["d"].max(),
        got["b"].mean(),
        got["m"].mean(),
    ]
    np.testing.assert_allclose(measured, [2, 3, 3, 0.25, 0.8, 0.2, 0.9], rtol=0.04)


@pytest.mark.parametrize(
    ("image", "weight", "settings"),
    [
        ((2, 5, 9, 8), (7, 5, 3, 2), "pads = [1, 0, 2, 1], strides = [2, 1]"),
        ((1, 6, 7, 7), (6, 1, 3, 3), 'group = 6, auto_pad = "SAME_UPPER", strides = [2, 2]'),
        ((2, 6, 11), (9, 2, 3), "group = 3, dilations = [2], pads = [2, 1]"),
        ((1, 3, 4, 4), (6, 1, 2, 2), "group = 3"),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), "pads = [1, 1, 0, 0, 1, 1]"),
        ((1, 1100, 2, 3), (4, 1100, 1, 1), "group = 1"),
    ],
)
def test_integer_convolutions_are_exact_and_use_no_floats(tmp_path, image, weight, settings):
    draw = np.random.default_rng(0).integers
    unknown = ", ".join("?" * len(image))
    model = model_of(
        f"(uint8[n, {', '.join(map(str, image[1:]))}] x) => (int32[{unknown}] y)"
        f"{{ y = ConvInteger<{settings}>(x, w, a, b) }}",
        w=draw(256, size=weight, dtype=np.uint8),
        a=np.uint8(201),
        b=np.uint8(3),
    )
    imported, x = Imported(tmp_path, model), draw(256, size=image, dtype=np.uint8)
    np.testing.assert_array_equal(imported.run(x=x)["y"], imported.expected(x=x)["y"], strict=True)
    assert "convolution" not in imported.text()
