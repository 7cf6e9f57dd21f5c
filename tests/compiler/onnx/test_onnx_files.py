"""Models as files: their dimensions, defaults, names and external data, and what is refused."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_harness import Imported, model_of, random, refusal, tape

SUM = "(float[n, 3] x) => (y) { y = Add(x, w) }"


def test_the_manual_lists_the_supported_ops():
    manual = (Path(__file__).parents[3] / "docs/onnx.md").read_text()
    assert re.search(r"```ops\n(.*?)```", manual, re.DOTALL)[1].split() == tape("ops").split()


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    model = model_of(
        """(float[2] x, string[1] s, bool c) => (y) {
            [first] a = ImageDecoder(x) [second] b = my.Missing(a) [third] d = Cast<to = 18>(x)
            [fourth] e = Relu<slope = 1>(x)
            y = If(c) <then_branch = t() => (u) { [fifth] u = ImageDecoder(x) }, else_branch = f()
            => (v) { v = Identity(x) }> }"""
    )
    message = refusal(tmp_path, model)
    for line in [
        "the op ImageDecoder: node 'first', node 'fifth'",
        "the op my::Missing: node 'second'",
        "the type float8e4m3fnuz: node 'third'",
        "the attribute 'slope' of Relu in opset 18: node 'fourth'",
        "the type string: input 's'",
    ]:
        assert line in message


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        (b"", [], "not an ONNX model"),
        (model_of(SUM, w=random(3)).SerializeToString()[:-20], [], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", [], "Git LFS"),
        (model_of(SUM, 6, w=random(3)), [], "opset 6 (Tape has opsets 7 to 26)"),
        (model_of(SUM, 27, w=random(3)), [], "opset 27"),
        (model_of(SUM), [], "node 'y' (Add): 'w' is not an input"),
        (model_of(SUM, w=random(4)), [], "cannot broadcast f32[n, 3] with f32[4]"),
        (model_of(SUM, w=random(3)), ["--dim", "m=3"], "no dynamic dimension 'm' (it has n)"),
        (model_of(SUM, w=random(3)), ["--set", "n=many"], "must be set to a size"),
        (model_of(SUM, w=random(3)), ["--precision", "i8"], "f32, f16 or bf16"),
        (model_of("(float[] x) => (y) { y = Relu(x) }"), [], "'x' has no declared rank"),
        (model_of("(float[2] x) => (int64[2] y) { y = Relu(x) }"), [], "declared i64, but is f32[2]"),
        (model_of("(float[2] x) => (y) { y = Relu(x, x) }"), [], "takes at most 1"),
        (
            model_of('(float[2] x) => (y) { y = my.f(x) } <domain: "my"> f (x) => (y) { y = my.f(x) }'),
            [],
            "nested more than",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_model_is_refused_with_its_cause(tmp_path, model, flags, reason):
    assert reason in refusal(tmp_path, model, *flags)


def test_an_axis_from_an_input_asks_for_a_constant(tmp_path):
    model = model_of("(float[6] x, int64[2] axes) => (y) { a = Abs(axes) y = Unsqueeze(x, a) }")
    assert "the input 'axes'; fix it with --const axes=FILE" in refusal(tmp_path, model)
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array([0, -2])), tmp_path / "axes.pb")
    imported = Imported(tmp_path, model, "--const", f"axes={tmp_path / 'axes.pb'}")
    assert imported.signature == "main(x: f32[6]) -> (y: f32[1, 6, 1])"


def test_dimensions_that_must_agree_become_one(tmp_path):
    model = model_of(
        "(float[?, past] a, float[?, new] b, float[?, total] m) => (y) { c = Concat<axis = 1>(a, b) "
        "y = Concat<axis = 0>(c, m) }"
    )
    imported = Imported(tmp_path, model)
    assert imported.signature.startswith("main(a: f32[a.0, past], b: f32[a.0, new], m: f32[m.0, past + new])")
    for past in [0, 4]:
        imported.check(a=random(2, past), b=random(2, 1), m=random(2, past + 1))
    assert "input 'm'" in imported.run(a=random(2, 4), b=random(2, 1), m=random(2, 4), status=2)


def test_bounds(tmp_path):
    model = model_of(SUM, w=random(3))
    imported = Imported(tmp_path, model)
    for rows in [0, 100000]:
        imported.check(x=random(rows, 3))
    assert "--dim n=5" in Imported(tmp_path, model, "--dim", "n=4").run(x=random(5, 3), status=2)
    assert "x: f32[7, 3]" in Imported(tmp_path, model, "--set", "n=7").signature


def test_a_table_of_positions_bounds_the_length(tmp_path):
    model = model_of(
        "(float[n] x) => (y) { s = Shape(x) p = Slice(table, zero, s) y = Add(x, p) }",
        table=random(8),
        zero=[0],
    )
    imported = Imported(tmp_path, model)
    imported.check(x=random(8))
    assert "n <= 8" in imported.run(x=random(9), status=2)
    assert "must be equal" in Imported(tmp_path, model, "--dim", "n=9").run(x=random(9), status=2)


def test_a_run_may_override_an_initializer_that_is_an_input(tmp_path):
    model = model_of(
        "(float[n, 3] x, float[3] w, float k) => (y) { a = Add(x, w) y = Mul(a, k) }",
        w=random(3),
        k=np.float32(2),
    )
    imported = Imported(tmp_path, model)
    x, ones = random(2, 3), np.ones(3, np.float32)
    imported.check(x=x)
    imported.check(x=x, w=ones)
    imported.check(x=x, k=np.float32(-1))
    np.save(tmp_path / "other.npy", ones)
    np.testing.assert_allclose(
        imported.run("-i", f"w={tmp_path / 'other.npy'}", "--batch", 1, x=x)["y"], (x + 1) * 2
    )
    assert "its default [3]" in imported.run(x=x, w=random(4), status=2)


def test_weights_keep_their_names(tmp_path):
    imported = Imported(tmp_path, model_of(SUM, w=random(3)), "--no-weights")
    assert "not supplied: w" in imported.run(x=random(1, 3), status=2)
    np.savez(tmp_path / "weights.npz", w=np.ones(3))
    assert imported.run("--weights", tmp_path / "weights.npz", x=np.zeros((1, 3)))["y"].tolist() == [
        [1, 1, 1]
    ]


def test_sparse_and_typed_initializers(tmp_path):
    model = model_of("(float[2, 3] x) => (y, z) { y = Add(x, w) z = Cast<to = 1>(h) }")
    values, indices = (
        onnx.helper.make_tensor("w", 1, [2], [5, 7]),
        onnx.helper.make_tensor("i", 7, [2, 2], [0, 1, 1, 2]),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    model.graph.initializer.append(onnx.helper.make_tensor("h", onnx.TensorProto.BFLOAT16, [2], [-1.5, 3]))
    outputs = Imported(tmp_path, model).run(x=np.zeros((2, 3)))
    assert outputs["y"].tolist() == [[0, 5, 0], [0, 0, 7]] and outputs["z"].tolist() == [-1.5, 3]


@pytest.mark.parametrize(
    "name", ["a/b:0", "two words", "é日本", 'q"\\\n*/ }', "<b>&", "a=b", "1", "$0", "{}", "n + 1"]
)
def test_any_name_stays_text(tmp_path, name):
    node = onnx.helper.make_node("Add", [name, name + "w"], [name + "y"], name)
    ports = [[onnx.helper.make_tensor_value_info(each, 1, [name])] for each in (name, name + "y")]
    graph = onnx.helper.make_graph([node], "g", *ports, [onnx.numpy_helper.from_array(random(1), name + "w")])
    imported = Imported(
        tmp_path, onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    )
    (tmp_path / "text").write_text(tape("dis", imported.path))
    tape("asm", tmp_path / "text", "-o", imported.path)
    np.save(tmp_path / "x.npy", np.zeros(2))
    printed = json.loads(tape("run", imported.path, "-i", f"{name}={tmp_path / 'x.npy'}", "--json"))
    assert list(printed["outputs"]) == [name + "y"]
    np.testing.assert_array_equal(imported.run(**{name: np.zeros(2)})[name + "y"], random(1).repeat(2))
    tape("verify", imported.source, "--report", tmp_path / "report.html")
    assert "<b>&" not in (tmp_path / "report.html").read_text()


def test_an_output_may_be_an_input_or_an_initializer(tmp_path):
    imported = Imported(
        tmp_path, model_of("(float[2] x) => (x, w, y, y) { y = Add(x, w) }", w=np.float32([1, 2]))
    )
    outputs = {name: value.tolist() for name, value in imported.run(x=[3, 4]).items()}
    assert outputs == {"x_": [3, 4], "w": [1, 2], "y": [4, 6]}


def external_model(location, count=3, **entries):
    model = model_of("(int64[1] i) => (y) { y = Gather(w, i) }")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_in_a_subfolder_past_four_gibibytes(tmp_path):
    (tmp_path / "data").mkdir()
    with open(tmp_path / "data/w.bin", "wb") as file:
        file.seek(2**32 + 1)
        file.write(np.float32([1, 2, 3]).tobytes())
    imported = Imported(tmp_path, external_model("./data/w.bin", offset=2**32 + 1, length=12))
    assert imported.run(i=[2])["y"].tolist() == [3]


@pytest.mark.skipif("TAPE_LARGE_TESTS" not in os.environ, reason="it writes and loads 2 GiB")
def test_a_model_over_two_gibibytes(tmp_path):
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(2**31)
        file.write(np.float32([7]).tobytes())
    imported = Imported(tmp_path, external_model("w.bin", 2**29 + 1))
    assert imported.run(i=[2**29])["y"].tolist() == [7]
    imported.path.unlink()


def test_a_cache_of_links_loads_from_elsewhere(tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "1a").write_bytes(external_model("model.onnx_data").SerializeToString())
    (blobs / "2b").write_bytes(np.float32([1, 2, 3]).tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    (tmp_path / "i.csv").write_text("1")
    for folder, path in [("/", snapshot / "model.onnx"), (snapshot, "model.onnx")]:
        monkeypatch.chdir(folder)
        tape("compile", path, "-o", tmp_path / "model.tape")
        assert "[2]" in tape("run", tmp_path / "model.tape", "-i", tmp_path / "i.csv")


@pytest.mark.parametrize(
    ("location", "entries", "reason"),
    [
        ("../model-other/w.bin", {}, "outside the model's folder"),
        ("inner/../../model-other/w.bin", {}, "outside the model's folder"),
        ("{}/model-other/w.bin", {}, "outside the model's folder"),
        ("linked.bin", {}, "outside the model's folder"),
        ("linked/w.bin", {}, "outside the model's folder"),
        ("w.bin\0", {}, "no valid location"),
        ("", {}, "no valid location"),
        ("inner", {}, "not a regular file"),
        ("pipe", {}, "not a regular file"),
        ("absent", {}, "'absent' is missing"),
        ("w.bin", {"offset": 1}, "has only 12"),
        ("w.bin", {"offset": 2**63 - 1}, "has only 12"),
        ("w.bin", {"offset": -4}, "not a count of bytes"),
        ("w.bin", {"length": 8}, "needs 12 bytes"),
    ],
)
def test_external_data_stays_inside_the_folder(tmp_path, location, entries, reason):
    folder, other = tmp_path / "model", tmp_path / "model-other"
    for each in [folder, other, folder / "inner"]:
        each.mkdir()
        (each / "w.bin").write_bytes(bytes(12))
    (folder / "linked.bin").symlink_to(other / "w.bin")
    (folder / "linked").symlink_to(other)
    os.mkfifo(folder / "pipe")
    message = refusal(folder, external_model(location.format(tmp_path), **entries))
    assert "initializer 'w'" in message and reason in message
