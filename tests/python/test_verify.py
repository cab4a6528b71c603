"""verify=True and `opcast verify`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from harness import export
from torch import nn

import opcast
from opcast._run.compare import compare
from opcast._verify.command import main

ARCHIVES = Path(__file__).parents[1] / "archives"
MANIFEST = json.loads((ARCHIVES / "manifest.json").read_text())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4)
        self.linear = nn.Linear(4, 4)
        self.norm.running_mean.normal_()

    def forward(self, x):
        mixed = self.norm(self.conv(x.transpose(1, 2))).transpose(1, 2)
        return x + torch.tanh(self.linear(mixed))


def text_model():
    return nn.Sequential(nn.Embedding(7, 4), Block(), Block(), Block()).eval()


@pytest.fixture(scope="module", params=["exported", "scripted"])
def saved(request, tmp_path_factory):
    """The arguments that verify a model against its own conversion."""
    torch.manual_seed(0)
    folder, specs = tmp_path_factory.mktemp("verify"), ["ids:int64[batch,length]"]
    archive, converted = str(folder / "model.pt2"), str(folder / "model.onnx")
    if request.param == "exported":
        shapes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length")},)
        program = torch.export.export(
            text_model(), (torch.randint(7, (2, 5)),), dynamic_shapes=shapes
        )
        torch.export.save(program, archive)
    else:
        torch.jit.script(text_model()).save(archive)
    opcast.convert(archive, converted, inputs=specs)
    return [archive, converted, "--input", *specs]


def verified(arguments, capsys, status):
    assert main([*map(str, arguments), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_a_right_file_passes_at_several_sizes(saved, capsys):
    report = verified(saved, capsys, 0)
    assert len({run["label"] for run in report["runs"]}) >= 5
    assert all(run["outputs"]["output"]["max_absolute_error"] < 1e-5 for run in report["runs"])


@pytest.mark.parametrize("keeps_origin", [True, False])
def test_a_planted_node_is_named(saved, capsys, tmp_path, keeps_origin):
    proto = onnx.load(saved[1])
    planted = [node for node in proto.graph.node if node.op_type == "Tanh"][1]
    planted.op_type = "Sigmoid"
    if not keeps_origin:
        planted.ClearField("doc_string")
    onnx.save(proto, tmp_path / "wrong.onnx")
    found = verified([saved[0], tmp_path / "wrong.onnx", *saved[2:]], capsys, 1)["divergence"]
    assert (found["node"], found["op_type"]) == (planted.name, "Sigmoid")
    if keeps_origin:
        assert (found["origin"]["op"], found["origin"]["module"]) == ("aten::tanh", "2")
        assert found["origin"]["line"] > 0


def test_a_wrong_weight_is_traced_to_its_fused_node(saved, capsys, tmp_path):
    proto = onnx.load(saved[1])
    conv = [node for node in proto.graph.node if node.op_type == "Conv"][2]
    (weight,) = [each for each in proto.graph.initializer if each.name == conv.input[1]]
    weight.raw_data = (2 * onnx.numpy_helper.to_array(weight)).tobytes()
    onnx.save(proto, tmp_path / "wrong.onnx")
    found = verified([saved[0], tmp_path / "wrong.onnx", *saved[2:]], capsys, 1)["divergence"]
    assert found["node"] == conv.name


def test_given_inputs_and_outputs(saved, capsys, tmp_path):
    ids, data = np.array([[1, 6, 2]]), tmp_path / "data.npz"
    np.savez(data, ids=ids)
    assert len(verified([*saved, "--data", data], capsys, 0)["runs"]) == 1
    np.savez(data, ids=ids, output=np.zeros((1, 3, 4), np.float32))
    assert not verified([*saved, "--data", data], capsys, 1)["passed"]
    np.savez(data, idz=ids)
    assert "idz" in verified([*saved, "--data", data], capsys, 2)["error"]


def test_unreadable_files(saved, capsys, tmp_path):
    (tmp_path / "junk").write_text("junk")
    for arguments in ([tmp_path / "junk", saved[1]], [saved[0], tmp_path / "junk"]):
        assert verified(arguments, capsys, 2)["error"]


def test_expected_outputs_need_no_torch(tmp_path):
    archive, converted = ARCHIVES / "torch-2.14/convnet.pt2", tmp_path / "model.onnx"
    opcast.convert(archive, converted)
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from opcast._verify.command import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, archive, converted]
    subprocess.run([*command, "--data", archive.with_suffix(".npz")], check=True)
    without_data = subprocess.run(command, capture_output=True, text=True)
    assert without_data.returncode == 2 and "'torch'" in without_data.stderr


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
@pytest.mark.parametrize(
    "entry",
    [e for e in MANIFEST if e["file"].startswith(("torch-2.13", "torch-2.14", "torch-1.13/maybe"))],
    ids=lambda entry: entry["file"],
)
def test_the_sample_archives_verify_on_generated_inputs(entry, capsys, tmp_path):
    archive, converted = ARCHIVES / entry["file"], tmp_path / "model.onnx"
    opcast.convert(archive, converted, inputs=entry["inputs"])
    specs = [part for spec in entry["inputs"] for part in ("--input", spec)]
    assert verified([archive, converted, *specs], capsys, 0)["runs"]


@pytest.mark.parametrize("state_io", [False, True])
def test_verify_covers_mutated_inputs_and_buffers(state_io):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            self.total += x.mul_(2).sum(0)
            return self.total * 3

    program = export(
        Counting(), (torch.randn(3, 2),), dynamic={0: {0: "n"}}, state_io=state_io, verify=True
    )
    assert len(program.output_names) == 3


def test_a_difference_is_an_error_and_nothing_is_saved(tmp_path):
    table = {torch.ops.aten.tanh: torch.sigmoid}
    path, example = tmp_path / "model.onnx", (torch.randint(7, (2, 5)),)
    with pytest.raises(opcast.VerificationError, match=r"aten::tanh in module 1 at .*: return x"):
        export(text_model(), example, f=path, verify=True, custom_translation_table=table)
    assert not path.exists()


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1e30], [np.inf], False),
        ([1.0005], [1.0], True),
        ([1.002], [1.0], False),
        ([-1e9, -1e9, 0.1], [-1e9, -1e9, 0.0], False),
        ([2**60], [2**60 + 1], False),
        ([1], [1.0], False),
        ([[1.0]], [1.0], False),
    ],
)
def test_what_counts_as_a_difference(actual, expected, agrees):
    assert (not compare(np.array(actual), np.array(expected)).problem) == agrees
