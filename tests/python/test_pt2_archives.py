"""The .pt2 files of every PyTorch version, and the forms in which users have them."""

import io
import json
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from command_line import ARCHIVES, COMMAND, MANIFEST, json_of, opcast_command, sample
from harness import Function, assert_same, eager, run, session

import opcast
from tools.mutate_archives import try_seed, unzip, zip_up

EXPORTED = [entry for entry in MANIFEST if entry["file"].endswith(".pt2")]
# One of each container, and TorchScript.
CONTAINERS = ["2.4/tied.pt2", "2.8/tied.pt2", "2.14/tied.pt2", "1.13/tied.traced.pt"]
IDS = "ids:int64[batch,5]"


def converted(data, folder, name="model.pt2"):
    path = folder / name
    path.write_bytes(data)
    opcast_command("convert", path, "-o", folder / "out.onnx", "--input", IDS)
    return (folder / "out.onnx").read_bytes()


def rewritten(data, edit):
    """Applies `edit` to the records, and to those of each archive inside."""
    records = unzip(data)
    for name, record in records.items():
        if record.startswith(b"PK\x03\x04"):
            records[name] = rewritten(record, edit)
    return edit(records)


def without_checksums(records):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, record in records.items():
            archive.writestr(name, record)
            archive.getinfo(name).CRC = 0
    return buffer.getvalue()


def as_macos_zips_it(records):
    files = {f"Downloads/{name}": record for name, record in records.items()}
    clutter = {f"__MACOSX/{name}": b"\0\5\26\7" for name in files}
    extras = {"Downloads/": b"", "Downloads/.DS_Store": b"Bud1"}
    return zip_up(clutter | extras | dict(reversed(files.items())), zipfile.ZIP_DEFLATED)


def as_saved_from_a_gpu(records):
    def moved(record):
        record = record.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
        return record.replace(b'"cpu", "index": null', b'"cuda", "index": 0')

    return zip_up({n: r if r.startswith(b"PK") else moved(r) for n, r in records.items()})


@pytest.mark.parametrize("entry", EXPORTED, ids=lambda entry: entry["file"])
@pytest.mark.parametrize("opset", [13, None])
def test_archive_matches_its_recorded_outputs(entry, opset, tmp_path):
    path = ARCHIVES / entry["file"]
    words = [f"--input={spec}" for spec in entry["inputs"]] + ["--opset=13"] if opset else []
    opcast_command("convert", path, "-o", tmp_path / "out.onnx", *words)
    loaded = session(onnx.load(tmp_path / "out.onnx"))
    data = np.load(path.with_suffix(".npz"))
    for case in range(2):
        feed = {port.name: data[f"case{case}_in{i}"] for i, port in enumerate(loaded.get_inputs())}
        expected = [data[f"case{case}_out{i}"] for i in range(entry["outputs"])]
        assert_same(loaded.run(None, feed)[: len(expected)], expected)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_form_of_a_file_gives_the_same_bytes(name, tmp_path):
    original = sample(name).read_bytes()
    expected = converted(original, tmp_path)
    assert converted(original, tmp_path, "my modèle 模型.bin") == expected
    assert converted(as_macos_zips_it(unzip(original)), tmp_path) == expected
    assert converted(rewritten(original, without_checksums), tmp_path) == expected
    assert converted(rewritten(original, as_saved_from_a_gpu), tmp_path) == expected


def test_big_endian_weights_are_swapped(tmp_path):
    def swapped(name, record):
        if name.endswith("byteorder"):
            return b"big"
        is_tensor = "/weight_" in name or "/tensor_" in name
        return np.frombuffer(record, "<f4").astype(">f4").tobytes() if is_tensor else record

    original = sample("2.14/tied.pt2").read_bytes()
    big = zip_up({name: swapped(name, record) for name, record in unzip(original).items()})
    assert converted(big, tmp_path) == converted(original, tmp_path)


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_damaged_weight_leaves_the_earlier_output_alone(name, tmp_path):
    data = bytearray(sample(name).read_bytes())
    earlier = converted(data, tmp_path)
    weights = [tensor.raw_data for tensor in onnx.load_from_string(earlier).graph.initializer]
    data[max((len(raw), data.find(raw)) for raw in weights if raw in data)[1] + 5] ^= 1
    (tmp_path / "model.pt2").write_bytes(data)
    words = ["convert", tmp_path / "model.pt2", "-o", tmp_path / "out.onnx", "--input", IDS]
    assert "checksum" in opcast_command(*words, status=2).stderr
    assert (tmp_path / "out.onnx").read_bytes() == earlier
    assert {path.name for path in tmp_path.iterdir()} == {"model.pt2", "out.onnx"}


def test_names_in_an_archive_do_not_choose_where_to_write(tmp_path):
    records = unzip(sample("2.14/tied.pt2").read_bytes())
    folder = tmp_path / "inner"
    folder.mkdir()
    converted(zip_up({f"../{name}": record for name, record in records.items()}), folder)
    assert {path.name for path in tmp_path.rglob("*")} == {"inner", "model.pt2", "out.onnx"}


def test_the_user_chooses_among_several_models(tmp_path):
    from torch.export.pt2_archive._package import package_pt2

    x = torch.randn(2, 3)
    models = {"encoder": torch.nn.Linear(3, 4), "decoder": torch.nn.Linear(3, 5)}
    programs = {name: torch.export.export(model, (x,)) for name, model in models.items()}
    path = tmp_path / "both.pt2"
    package_pt2(str(path), exported_programs=programs)
    assert "decoder, encoder" in opcast_command("convert", path, status=2).stderr
    for name, model in models.items():
        loaded = session(onnx.load(json_of("convert", path, "--model", name)["path"]))
        assert_same(run(loaded, (x,)), eager(model, (x,)))


def saved(model, example, path, **options):
    torch.export.save(torch.export.export(model, example, **options), path)
    return path


def test_baked_arguments_derived_axes_and_odd_outputs(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, count, nothing, mode, y):
            total = x[1:].reshape(-1, 2).sum(1) * count + y.clamp(max=float("inf"))
            return {"total": total if mode == "sum" else -total, "none": nothing, "n": y.shape[0]}

    def inputs(n):
        return torch.randn(2 * n + 1), 3, None, "sum", torch.randn(n)

    n = torch.export.Dim("n", max=100)
    shapes = ({0: 2 * n + 1}, None, None, None, {0: n})
    summary = json_of(
        "convert", saved(Model(), inputs(4), tmp_path / "m.pt2", dynamic_shapes=shapes)
    )
    assert [port["name"] for port in summary["inputs"]] == ["x", "y"]
    assert [port["name"] for port in summary["outputs"]] == ["total", "n"]
    loaded = session(onnx.load(summary["path"]))
    for other in (inputs(1), inputs(7)):
        assert_same(run(loaded, other), eager(Model(), other))


def test_a_model_on_the_meta_device_is_named_for_it(tmp_path):
    with torch.device("meta"):
        path = saved(torch.nn.Linear(3, 4), (torch.randn(2, 3),), tmp_path / "m.pt2")
    assert "meta device" in opcast_command("convert", path, status=2).stderr


def test_a_refusal_names_the_source_line(tmp_path):
    path = saved(
        Function(lambda x: torch.linalg.eigvals(x).real), (torch.eye(3),), tmp_path / "m.pt2"
    )
    refusal = json_of("convert", path, status=1)["refusals"][0]
    assert refusal["op"].startswith("aten::linalg_eigvals")
    assert refusal["file"].endswith(".py")
    assert refusal["line"] > 0
    assert not (tmp_path / "m.onnx").exists()


def torch_saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def safetensors_file():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


LAYER = torch.nn.Linear(2, 2)
LOOK_ALIKES = {
    "state_dict or checkpoint": lambda: torch_saved(LAYER.state_dict()),
    "checkpoint": lambda: torch_saved({"step": np.int64(3), "model": LAYER.state_dict()}),
    "pickled nn.Module": lambda: torch_saved(LAYER),
    "legacy torch.save": lambda: torch_saved(LAYER, _use_new_zipfile_serialization=False),
    "torch 1.1": lambda: zip_up({"m/model.json": b"{}", "m/code/m.py": b"", "m/tensors/0": b""}),
    "AOTInductor": lambda: zip_up({"m/archive_format": b"pt2", "m/data/aotinductor/m/a.so": b""}),
    "lite-interpreter": lambda: b"\x20\0\0\0PTMF" + bytes(64),
    "torch.package": lambda: zip_up({"m/.data/extern_modules": b"", "m/model/model.pkl": b""}),
    "safetensors": safetensors_file,
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "empty": bytes,
    "truncated": lambda: sample("2.14/tied.pt2").read_bytes()[:-1000],
    "web page": lambda: b"\n<!DOCTYPE html><title>Sign in</title>",
    "has not finished": lambda: bytes(1000),
    "JSON": lambda: b'{"architectures": []}',
    "tar file": lambda: tarfile.TarInfo("m.pt2").tobuf(),
    "Unzip it": lambda: zip_up({"m.pt2": sample("2.14/tied.pt2").read_bytes()}),
    "not a PyTorch archive": lambda: b"hello",
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_named_for_what_it_is(name, tmp_path):
    (tmp_path / "model.pt").write_bytes(LOOK_ALIKES[name]())
    done = opcast_command("convert", "model.pt", status=2, cwd=tmp_path)
    assert name in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("name", ["2.7/tied.pt2", "2.14/tied.pt2"])
def test_threads_convert_at_the_same_time(name, tmp_path):
    expected = converted(sample(name).read_bytes(), tmp_path)
    paths = [tmp_path / f"{index % 3}.onnx" for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: opcast.convert(sample(name), path, inputs=[IDS]), paths))
    assert {path.read_bytes() for path in tmp_path.iterdir() if path.suffix != ".pt2"} == {expected}


def test_a_folder_and_a_missing_file(tmp_path):
    assert "is a folder" in opcast_command("convert", tmp_path, status=2).stderr
    assert "No such file" in opcast_command("convert", tmp_path / "absent", status=2).stderr


def test_mutated_archives_end_well(tmp_path):
    results = [try_seed(COMMAND, seed, tmp_path) for seed in range(200)]
    assert [problem for _, problem in results if problem] == []
    assert {outcome for outcome, _ in results} == {"status 0", "status 1", "status 2"}


def test_an_old_lstm_whose_final_state_is_used(tmp_path):
    """Torch 2.7 recorded an extra axis on the state, and so on whatever is computed from it."""
    path = sample("2.7/lstm.pt2")
    records = unzip(path.read_bytes())
    program = json.loads(records["serialized_exported_program.json"])
    graph = program["graph_module"]["graph"]
    state = graph["outputs"][1]
    meta = graph["tensor_values"][state["as_tensor"]["name"]]
    assert len(meta["sizes"]) == 4
    graph["tensor_values"]["last"] = meta | {key: meta[key][1:] for key in ("sizes", "strides")}
    graph["outputs"][1] = {"as_tensor": {"name": "last"}}
    arguments = {"self": state, "dim": {"as_int": 0}, "index": {"as_int": -1}}
    inputs = [{"name": name, "arg": value} for name, value in arguments.items()]
    select = {"target": "torch.ops.aten.select.int", "inputs": inputs}
    graph["nodes"].append(select | {"outputs": [graph["outputs"][1]]})
    records["serialized_exported_program.json"] = json.dumps(program).encode()
    (tmp_path / "m.pt2").write_bytes(zip_up(records))
    loaded = session(onnx.load(json_of("convert", tmp_path / "m.pt2")["path"]))
    data = np.load(path.with_suffix(".npz"))
    assert_same(loaded.run(None, {"x": data["case1_in0"]})[1:2], [data["case1_out1"][-1]])
