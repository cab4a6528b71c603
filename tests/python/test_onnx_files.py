"""ONNX files as input: their interface, their weights, the commands, and files that are broken."""

import json

import numpy as np
import onnx
import pytest
from command_line import json_of, opcast_command
from onnx import helper, numpy_helper
from onnx_files import (
    assert_alike,
    check,
    floats,
    layer,
    parse,
    ports,
    run,
    saved,
    with_data_file,
)

import opcast

FEEDS = {"x": floats(3, 32)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def error_of(path, *words, status=2):
    """A failed conversion must also leave the folder as it was."""
    before = contents(path.parent)
    message = opcast_command("convert", path, *words, status=status).stderr
    assert contents(path.parent) == before
    return message


def test_names_and_metadata_are_kept(tmp_path):
    model = parse(
        """detector (float["batch size",n] "image:0", float[1] unused)
                 => (int64[2,found] "boxes/0", float["batch size",n] "größe", float[1] unused) {
            "boxes/0" = NonZero("image:0")
            "größe" = Identity("image:0")
        }"""
    )
    model.doc_string, model.domain, model.model_version = "Finds things.", "org.example", 7
    helper.set_model_props(model, {"names": "{0: 'cat'}", "stride": "32"})
    moved = check(model, tmp_path, {"image:0": floats(2, 3), "unused": floats(1)}, opset=11)
    assert ports(moved.graph.input) == ports(model.graph.input)
    assert list(ports(moved.graph.output).items()) == list(ports(model.graph.output).items())
    assert all(entry in moved.metadata_props for entry in model.metadata_props)
    labels = (moved.graph.name, moved.doc_string, moved.domain, moved.model_version)
    assert labels == ("detector", "Finds things.", "org.example", 7)


def test_pinning_an_axis_pins_it_everywhere_and_folds_the_sizes(tmp_path):
    model = parse(
        """g (float[n,4] a, float[n,4] b) => (float[n,4] y) {
            shape = Shape(b)
            sum = Add(a, b)
            y = Reshape(sum, shape)
        }"""
    )
    feeds = {"a": floats(5, 4), "b": floats(5, 4)}
    moved = check(model, tmp_path, feeds, opset=11, inputs=["a:[5,4]"])
    assert ports([*moved.graph.input, *moved.graph.output]) == {name: [5, 4] for name in "aby"}
    assert [node.op_type for node in moved.graph.node] == ["Add"]


def test_freeing_an_axis_comes_with_a_note(tmp_path):
    source = saved(parse("g (float[1,4] x) => (float[1,4] y) { y = Neg(x) }"), tmp_path)
    with pytest.warns(opcast.ExportWarning, match="a size that the file fixes"):
        opcast.convert(source, tmp_path / "free.onnx", inputs=["x:[batch,4]"])
    assert ports(onnx.load(tmp_path / "free.onnx").graph.output) == {"y": ["batch", 4]}
    assert_alike(run(tmp_path / "free.onnx", {"x": floats(3, 4)}), [-floats(3, 4)])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-i", "x:[2]"], "does not fit the input 'x'"),
        (["-i", "x:int64[2,32]"], "does not fit the input 'x'"),
        (["-i", "x:[2,32]", "-i", "z:[2]"], "names no input"),
        (["--method", "encode"], "has no methods"),
        (["--model", "other"], "holds one model"),
    ],
)
def test_options_that_do_not_fit(words, cause, tmp_path):
    assert cause in error_of(saved(layer(), tmp_path), *words)


def test_an_input_without_a_shape_needs_a_spec(tmp_path):
    model = layer()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert "--input 'x:" in error_of(saved(model, tmp_path), status=1)
    check(model, tmp_path, FEEDS, opset=11, inputs=["x:[n,32]"])


def test_axes_that_are_only_called_unknown_may_differ(tmp_path):
    model = parse(
        """g (float["?"] a, float["?"] b) => (int64[1] y) {
            m = Shape(a)
            n = Shape(b)
            y = Sub(m, n)
        }"""
    )
    check(model, tmp_path, {"a": floats(5), "b": floats(2)}, opset=11)


def test_nodes_may_come_in_any_order_and_weights_may_be_listed_as_inputs(tmp_path):
    model = layer()
    model.graph.node.reverse()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [32, 16]))
    assert list(ports(check(model, tmp_path, FEEDS, opset=11).graph.input)) == ["x"]


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ],
)
def test_weights_that_are_not_raw_bytes(dtype, tmp_path):
    model = parse("g (int64[n] i) => (double[n] y) { t = Cast<to=11>(w) y = Gather(t, i) }")
    values = np.arange(-300, 300).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", code, values.shape, values))
    check(model, tmp_path, {"i": np.arange(600)}, opset=13)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices, tmp_path):
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(2), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    check(model, tmp_path, {"x": floats(2, 3)}, opset=11)


def test_more_data_files_than_are_held_open(tmp_path):
    steps = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(70))
    weights = {f"w{i}": np.roll(np.eye(20, dtype=np.float32), i, 0) for i in range(70)}
    model = parse(f"g (float[n,20] v0) => (float[n,20] v70) {{ {steps} }}", **weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    assert len(contents(tmp_path)) == 71
    opcast.convert(tmp_path / "m.onnx", tmp_path / "moved.onnx", opset_version=11)
    feeds = {"v0": floats(2, 20)}
    assert_alike(run(tmp_path / "moved.onnx", feeds), run(tmp_path / "m.onnx", feeds))


def test_a_download_cache_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    source, data = with_data_file(blobs)
    (blobs / "0a1b").write_bytes(data)
    (snapshot / "model.onnx").symlink_to(source)
    (snapshot / "model.onnx.data").symlink_to(blobs / "0a1b")
    opcast_command("convert", "model.onnx", "-o", tmp_path / "moved.onnx", cwd=snapshot)
    assert_alike(run(tmp_path / "moved.onnx", FEEDS), run(saved(layer(), tmp_path), FEEDS))


@pytest.mark.parametrize(
    "location", ["../w.bin", "{root}/w.bin", "link.bin", "up/w.bin", "../model-2/w.bin"]
)
def test_data_outside_the_folder(location, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir(), (tmp_path / "model-2").mkdir()
    source, data = with_data_file(folder, location.format(root=tmp_path))
    (tmp_path / "w.bin").write_bytes(data)
    (tmp_path / "model-2/w.bin").write_bytes(data)
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)
    assert "outside the model's folder" in error_of(source)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2048\n"


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "is missing"), (bytes(100), "is truncated"), (POINTER, "Git LFS")]
)
def test_a_data_file_that_did_not_arrive(data, cause, tmp_path):
    source, _ = with_data_file(tmp_path)
    if data:
        (tmp_path / "model.onnx.data").write_bytes(data)
    message = error_of(source)
    assert cause in message
    assert "model.onnx.data" in message


def test_without_an_output_path_the_input_stays(tmp_path):
    source, data = with_data_file(tmp_path)
    (tmp_path / "model.onnx.data").write_bytes(data)
    before = contents(tmp_path)
    summary = json_of("convert", source, "--external-data")
    assert summary["path"] == str(tmp_path / "model.opcast.onnx")
    assert before.items() < contents(tmp_path).items()
    assert_alike(run(summary["path"], FEEDS), run(source, FEEDS))


@pytest.mark.parametrize("output", ["model.onnx", "old.onnx.data", "old.onnx", "link.onnx"])
def test_the_input_and_its_data_are_never_overwritten(output, tmp_path):
    source, data = with_data_file(tmp_path, "old.onnx.data")
    (tmp_path / "old.onnx.data").write_bytes(data)
    (tmp_path / "link.onnx").symlink_to(source)
    before = contents(tmp_path)
    assert "same file" in error_of(source, "-o", tmp_path / output, "--external-data")
    with pytest.raises(opcast.UsageError, match="same file"):
        opcast.convert(source, tmp_path / output, external_data=True)
    assert contents(tmp_path) == before


def test_a_bundle_does_not_replace_the_folder_of_its_input(tmp_path):
    source = saved(layer(), tmp_path)
    assert "holds the input" in opcast_command("partition", source, "-o", tmp_path, status=2).stderr


def test_every_truncation_is_an_error(tmp_path):
    whole = parse("g (float[n] x) => (float[n] y) { y = Mul(x, w) }", w=floats(1))
    del whole.opset_import[1:]
    data = whole.SerializeToString()
    for length in range(len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(opcast.FormatError):
            opcast.convert(tmp_path / "cut.onnx")
    assert "truncated" in error_of(tmp_path / "cut.onnx")


def test_a_git_lfs_pointer(tmp_path):
    (tmp_path / "model.onnx").write_bytes(POINTER)
    assert "git lfs pull" in error_of(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y) y = Neg(a)", "has a cycle"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("[sum] y = Add(x, z)", "the node 'sum' is not valid: nothing defines its input 'z'"),
        ("a = Neg(x)", "nothing defines the output 'y'"),
        ("y = Add(x)", "the Add node that gives 'y' is not valid: it lacks its input"),
        ("y = Relu<slope=1>(x)", "no attribute 'slope'"),
        ("y = Not(x)", "cannot be float32"),
        ('y = Resize<mode="area">(x, , x)', "no mode 'area'"),
        ("y = local.Again(x)", "'Again' calls itself"),
    ],
)
def test_invalid_graphs(nodes, cause, tmp_path):
    function = (
        '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }'
    )
    model = parse(f"g (float[1] x) => (float[1] y) {{ {nodes} }} {function}")
    assert cause in error_of(saved(model, tmp_path))


def test_a_weight_of_the_wrong_length(tmp_path):
    model = layer()
    model.graph.initializer[0].raw_data = bytes(12)
    assert "the tensor 'w' has 12 bytes" in error_of(saved(model, tmp_path))


def field(number, data):
    length, size = bytearray(), len(data)
    while size >= 128:
        length.append(size % 128 + 128)
        size //= 128
    return bytes([number * 8 + 2, *length, size]) + data


def test_graphs_that_are_nested_too_deeply(tmp_path):
    """protobuf itself would not write them."""
    graph = b""
    for _ in range(2000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    (tmp_path / "deep.onnx").write_bytes(b"\x08\x08" + field(7, graph) + field(8, b"\x10\x0d"))
    assert "limit of 64 levels" in error_of(tmp_path / "deep.onnx")


@pytest.mark.parametrize(("opset", "advice"), [(6, "version_converter"), (99, "update opcast")])
def test_opsets_that_are_not_read(opset, advice, tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset)
    assert advice in error_of(saved(model, tmp_path), status=1)


def test_one_run_names_every_node_that_is_refused(tmp_path):
    model = parse(
        """g (float[n] x) => (float[n] y, float[n] z) {
            [first] y = local.Mystery(x)
            text = Cast<to=8>(x)
            z = Cast<to=1>(text)
        }"""
    )
    message = error_of(saved(model, tmp_path), status=1)
    assert "the node 'first'" in message
    assert "the Cast node that gives 'text'" in message


def test_inspect(tmp_path):
    report = json.dumps(json_of("inspect", saved(layer(), tmp_path)))
    assert all(word in report for word in ("batch", "Softplus", "MatMul"))


def test_verify_compares_with_the_original(tmp_path):
    source = saved(layer(), tmp_path)
    opcast.convert(source, tmp_path / "moved.onnx", opset_version=9)
    opcast_command("verify", source, tmp_path / "moved.onnx")
    wrong = onnx.load(tmp_path / "moved.onnx")
    next(node for node in wrong.graph.node if node.op_type == "Softplus").op_type = "Relu"
    done = opcast_command("verify", source, saved(wrong, tmp_path, "wrong.onnx"), status=1)
    assert "Softplus" in done.stdout + done.stderr


def test_partition_leaves_the_rest_to_onnxruntime(tmp_path):
    model = parse(
        """g (float[2,3,3] x) => (float[2] y) {
            a = Relu(x)
            [volume] d = Det(a)
            y = Tanh(d)
        }"""
    )
    source, bundle = saved(model, tmp_path), tmp_path / "bundle"
    words = ["--target", "qnn", "--min-block-size", "1", "-o", bundle]
    assert "Det" in json.dumps(json_of("partition", source, *words)["fallbacks"])
    assert len(list(bundle.glob("*.onnx"))) == 3
    x = floats(2, 3, 3) + 1
    assert_alike(np.asarray(opcast.load(bundle)(x)), run(source, {"x": x})[0])


@pytest.mark.parametrize("mode", ["int8-weights", "int8-dynamic", "int8-static"])
def test_quantising_a_file(mode, tmp_path):
    model = parse(
        "g (float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=floats(128, 128) / 11
    )
    feeds = {"x": floats(8, 128)}
    calibration = [feeds] if mode == "int8-static" else None
    moved = check(
        model, tmp_path, feeds, opset=13, atol=0.1, quantize=mode, calibration=calibration
    )
    assert moved.ByteSize() < 0.3 * model.ByteSize()
