"""Shapes that a run decides, against ONNX Runtime, at several sizes from one tape."""

import numpy as np
import pytest
from onnx_harness import Imported, model_of, random, tape


def ints(*values):
    return np.array(values, np.int64)


def test_a_dynamic_dimension_of_one_broadcasts(tmp_path):
    imported = Imported(tmp_path, model_of("(float[n, 2] x, float[m, 2] z) => (y) { y = Min(x, z) }"))
    x, z = np.float32([[3, 4]]), np.float32([[1, 2], [5, 6]])
    assert imported.run(x=x, z=z)["y"].tolist() == [[1, 2], [3, 4]]
    for rows, others in (3, 1), (3, 3), (1, 0), (1, 1):
        imported.check(x=random(rows, 2), z=-random(others, 2))
    assert "must be 1 or" in imported.run(x=random(2, 2), z=random(3, 2), status=2)


def test_a_mask_with_a_length_of_its_own_leaves_attention_whole(tmp_path):
    model = model_of(
        """(float[b, 2, n, 8] q, float[b, 1, 1, m] mask) => (y) {
            k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  t = Add(s, mask)
            p = Softmax(t)  y = MatMul(p, q)  }"""
    )
    imported = Imported(tmp_path, model)
    assert "attention" in imported.text()
    imported.check(q=random(3, 2, 5, 8), mask=random(3, 1, 1, 5))
    imported.check(q=random(3, 2, 5, 8), mask=random(3, 1, 1, 1))


def test_a_merged_decoder_requires_only_what_its_branch_needs(tmp_path):
    model = model_of(
        """(bool[1] use_cache, float[p, 2] past, float[n, 2] x) => (y, z) {
            y, z = If(use_cache) <
              then_branch = a() => (u, v) { u = Concat<axis = 0>(past, x)  v = Gather(past, last) },
              else_branch = b() => (r, s) { r = Identity(x)  s = Gather(x, last) }> }""",
        last=np.int64(-1),
    )
    imported = Imported(tmp_path, model)
    imported.check(use_cache=[True], past=random(3, 2), x=random(1, 2))
    imported.check(use_cache=[False], past=random(0, 2), x=random(4, 2))
    assert "out of range" in imported.run(use_cache=[True], past=random(0, 2), x=random(1, 2), status=2)
    tape("verify", imported.source, "--device", "cpu", "--dim", "p=3", "--dim", "n=2")


def test_many_index_limits_do_not_add_up_to_one_long_size(tmp_path):
    """A detector gathers from the levels of a pyramid, whose sizes are unrelated expressions."""
    levels = range(2, 202)
    nodes = "  ".join(f"s{k} = Slice(x, zero, end, zero, k{k})  g{k} = Gather(s{k}, i)" for k in levels)
    model = model_of(
        f"""(float[n] x) => (y) {{ first = Slice(x, zero, one)  i = ArgMax(first)  {nodes}
            y = Sum({", ".join(f"g{k}" for k in levels)}) }}""",
        **{"zero": ints(0), "one": ints(1), "end": ints(2**62)} | {f"k{k}": ints(k) for k in levels},
    )
    Imported(tmp_path, model).check(x=random(50))


def test_a_loop_may_also_compare_its_counter_with_its_count(tmp_path):
    model = model_of(
        """(float[n, 2] x) => (last, y) {
            shape = Shape(x)  n = Gather(shape, zero)  go = Less(zero, n)
            last, y = Loop(n, go, start) <body = b(int64 i, bool c, float[2] total) => (again, next, row) {
              item = Gather(x, i)  next = Add(total, item)  row = Identity(next)
              j = Add(i, one)  again = Less(j, n) }> }""",
        zero=np.int64(0),
        one=np.int64(1),
        start=np.float32([0, 0]),
    )
    imported = Imported(tmp_path, model)
    assert imported.run(x=np.float32([[1, 2], [3, 4], [5, 6]]))["y"].tolist() == [[1, 2], [4, 6], [9, 12]]
    imported.check(x=random(40, 2))
    assert imported.run(x=random(0, 2))["y"].shape == (0, 2)


def test_a_loop_stacks_items_whose_size_its_body_computes(tmp_path):
    model = model_of(
        """(float[n] x, int64 count) => (pairs) {
            pairs = Loop(count, yes) <body = b(int64 i, bool c) => (again, pair) {
              again = Identity(c)  start = Unsqueeze(i, zero)  end = Add(start, two)
              pair = Slice(x, start, end) }> }""",
        yes=np.bool_(True),
        zero=ints(0),
        two=ints(2),
    )
    imported = Imported(tmp_path, model)
    imported.check(x=random(40), count=np.int64(39))
    imported.check(x=random(3), count=np.int64(1))
    assert "same shape at every turn" in imported.run(x=random(3), count=np.int64(3), status=2)


def test_a_loop_grows_what_it_carries_and_stacks(tmp_path):
    model = model_of(
        """(float[n] x, float limit) => (all, sums) {
            all, sums = Loop("", yes, x) <body = b(int64 i, bool c, float[] old) => (again, new, total) {
              big = Greater(old, half)  kept = Compress(old, big)  first = Slice(kept, zero, two)
              new = Concat<axis = 0>(old, first, unit)  total = ReduceSum<keepdims = 0>(new)
              again = Less(total, limit) }> }""",
        yes=np.bool_(True),
        half=np.float32(0.5),
        unit=np.float32([1]),
        zero=ints(0),
        two=ints(2),
    )
    imported = Imported(tmp_path, model)
    imported.check(x=np.float32([0, 0]), limit=np.float32(150))
    imported.check(x=np.float32([3, 0.25, 1]), limit=np.float32(0))
    np.savez(tmp_path / "given.npz", x=np.float32([0, 2]), limit=np.float32(20))
    tape("verify", imported.source, "--device", "cpu", "-i", tmp_path / "given.npz")


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("y = Reshape(x, a)", [(2, 12), (-1, 8), (0, -1)]),
        ("y = Expand(column, a)", [(4, 2), (1, 0)]),
        ("y = Tile(x, a)", [(1, 2), (3, 0)]),
        ("y = Slice(x, a0, a1)", [(1, 3), (-3, 2**62), (3, 1)]),
        ("y = Slice(x, a0, low, one, a1)", [(-1, -2), (9, -1), (2, 1)]),
        ("p = Concat<axis = 0>(a, a)  y = Pad(x, p)", [(1, 2), (-1, 3)]),
        ('p = Concat<axis = 0>(a, a)  y = Pad<mode = "reflect">(x, p)', [(1, 2), (0, 3)]),
        ("y, i = TopK(x, a0)", [(2, 0), (6, 0)]),
        ("y, z = Split(x, a)", [(1, 3), (4, 0)]),
        ("s = Squeeze(a0)  d = Squeeze(a1)  y = Range(s, nine, d)", [(2, 3), (20, -4), (9, 1)]),
        ("y = ConstantOfShape(a)", [(2, 3), (0, 1)]),
        ('y = Resize<mode = "linear">(x, "", "", a)', [(3, 9), (8, 2)]),
        ('f = Cast<to = 1>(a)  s = Div(f, four)  y = Resize(x, "", s)', [(3, 9), (4, 4)]),
        ("s = Squeeze(a0)  c = Unsqueeze(x, two)  y = DFT<axis = 1>(c, s)", [(5, 0), (11, 0), (1, 0)]),
    ],
)
def test_arguments_that_a_run_gives(tmp_path, body, arguments):
    model = model_of(
        f"""(float[n, 6] x, int64[2] a) => (y) {{
            a0, a1 = Split<num_outputs = 2>(a)  column = ReduceSum(x, one)  {body} }}""",
        one=ints(1),
        two=ints(2),
        low=ints(-(2**63)),
        nine=np.int64(9),
        four=np.float32(4),
    )
    imported = Imported(tmp_path, model)
    for argument in arguments:
        imported.check(x=random(4, 6), a=ints(*argument))


def test_what_is_known_of_a_computed_shape_stays_known(tmp_path):
    model = model_of(
        """(float[n, 6] x, int64[1] count) => (y) {
            rows = Shape<end = 1>(x)  shape = Concat<axis = 0>(rows, count, three)
            y = ConstantOfShape(shape) }""",
        three=ints(3),
    )
    imported = Imported(tmp_path, model)
    assert "f32[n, ?1, 3]" in str(imported.signature)
    assert "the computed size -2 is outside" in imported.run(x=random(1, 6), count=ints(-2), status=2)


@pytest.mark.parametrize("attributes", ["sorted = 0", "axis = 0", "axis = -1, sorted = 0"])
def test_unique(tmp_path, attributes):
    imported = Imported(
        tmp_path, model_of(f"(float[n, m] x) => (y, a, b, c) {{ y, a, b, c = Unique<{attributes}>(x) }}")
    )
    for shape in (30, 2), (2, 30), (1, 1):
        imported.check(x=np.round(random(*shape)) + 0)


@pytest.mark.parametrize("centred", [0, 1])
def test_boxes_are_suppressed_and_then_sampled(tmp_path, centred):
    model = model_of(
        f"""(float[2, n, 4] boxes, float[2, 3, n] scores, float least, float[2, 2, 9, 9] image)
            => (kept, y) {{
            kept = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least)
            batch = Gather<axis = 1>(kept, zero)  places = Gather<axis = 1>(kept, outer)
            chosen = GatherND(boxes, places)
            y = RoiAlign<output_height = 2, output_width = 3>(image, chosen, batch) }}""",
        most=np.int64(40),
        overlap=np.float32(0.4),
        zero=np.int64(0),
        outer=ints(0, 2),
    )
    imported = Imported(tmp_path, model)
    for count, least in (150, -1), (5, 0), (5, 9):
        corners = np.abs(random(2, count, 2)) * 3
        boxes = np.concatenate([corners, corners + np.abs(random(2, count, 2, 1)[..., 0]) * 2], -1)
        inputs = {"boxes": boxes, "scores": random(2, 3, count), "image": random(2, 2, 9, 9)}
        imported.check(**inputs, least=np.float32(least))
    np.savez(tmp_path / "given.npz", **inputs, least=np.float32(-1))
    tape("verify", imported.source, "--device", "cpu", "-i", tmp_path / "given.npz")


@pytest.mark.parametrize("length", [400, 1031, 4096])
def test_long_transforms(tmp_path, length):
    imported = Imported(tmp_path, model_of(f"(float[n, {length}, 2] x) => (y) {{ y = DFT(x) }}"))
    x = random(3, length, 2)
    expected = np.fft.fft(x[..., 0].astype(complex) + 1j * x[..., 1])
    y = imported.run(x=x)["y"]
    assert np.abs(y[..., 0] + 1j * y[..., 1] - expected).max() < 2e-6 * np.abs(expected).max()
