"""Lower precision in the command, in `verify` and in `compile`."""

import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest
import torch
from command_line import COMMAND, json_of, opcast_command
from harness import export
from lowered import Mlp, Residual, batches, relative_error
from torch import nn

import opcast
from opcast._verify.command import main as verify


def saved(model, example, path):
    shapes = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=shapes), path)
    return path


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    return saved(Residual(), torch.randn(2, 3, 8, 8), tmp_path_factory.mktemp("net") / "m.pt2")


def verified(capsys, *words, status=0):
    assert verify([*map(str, words), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_the_summary_says_what_it_cost(convnet, tmp_path):
    words = ("convert", convnet, "-o", tmp_path / "m.onnx")
    plain, small = json_of(*words), json_of(*words, "--quantize", "int8-weights")
    assert plain["weight_error"] is None
    assert small["bytes"] < 0.6 * plain["bytes"]
    assert 1e-3 < small["weight_error"]["overall"] <= small["weight_error"]["worst"] < 1e-2
    assert "weights' error" in opcast_command(*words, "--precision", "float16").stdout


def test_the_command_calibrates_from_a_file(convnet, tmp_path, capsys):
    data, output = tmp_path / "data.npz", tmp_path / "m.onnx"
    np.savez(
        data, **{f"case{i}_x": np.random.default_rng(i).normal(size=(8, 3, 8, 8)) for i in (0, 1)}
    )
    words = ("convert", convnet, "-o", output, "--quantize", "int8-static", "--calibration")
    assert json_of(*words, data)["operators"]["QuantizeLinear"] > 3
    report = verified(capsys, convnet, output)
    assert 1e-4 < report["runs"][0]["l2_errors"]["output"] < 0.03
    # The rounding after a Relu is blamed on the layer before it, which can be kept.
    blamed = {each["module"] for each in report["costly_modules"]}
    assert blamed
    assert not blamed & {"stem.1", "first.2"}

    before = output.read_bytes()
    np.savez(data, image=np.ones((1, 3, 8, 8)))
    assert (
        "has 'image', and the model's inputs are x" in opcast_command(*words, data, status=2).stderr
    )
    assert "no such file" in opcast_command(*words, tmp_path / "none.npz", status=2).stderr
    assert "is the same file" in opcast_command(*words[:3], data, *words[4:], data, status=2).stderr
    assert output.read_bytes() == before


def test_calibration_shows_progress_on_a_terminal(convnet, tmp_path):
    np.savez(tmp_path / "data.npz", case0_x=np.ones((2, 3, 8, 8)), case1_x=np.ones((1, 3, 8, 8)))
    words = ("-o", tmp_path / "m.onnx", "--precision", "float16", "--calibration", "data.npz")
    ours, theirs = pty.openpty()
    subprocess.run([COMMAND, "convert", convnet, *words], stderr=theirs, cwd=tmp_path, check=True)
    assert b"calibrating: 1 of 2 batches" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("mode", ["int8-weights", "int4-weights", "int8-dynamic"])
def test_verify_names_the_module_that_is_worth_keeping(mode, tmp_path, capsys):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(4))).eval()
    with torch.no_grad():
        for block in model:
            nn.init.orthogonal_(block[0].weight)
        # A huge column, which reads a channel that is always 0, takes each row's whole range.
        model[1][0].weight[0], model[1][0].bias[0], model[2][0].weight[:, 0] = 0, 0, 2
    archive, output = saved(model, torch.randn(16, 64), tmp_path / "m.pt2"), tmp_path / "m.onnx"
    opcast.convert(archive, output, quantize=mode)
    report = verified(capsys, archive, output)
    error, first = report["runs"][0]["l2_errors"]["output"], report["costly_modules"][0]
    assert first["module"] == "2.0"
    assert 0.5 * error < first["error"] < 1.5 * error
    opcast.convert(archive, output, quantize=mode, keep_precision=first["module"])
    assert verified(capsys, archive, output)["runs"][0]["l2_errors"]["output"] < 0.7 * error


def test_verify_fails_an_overflow_and_names_its_module():
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)).eval()
    model[0].weight.data *= 40
    x = torch.randn(8, 64) * 3000
    model.forward = lambda x: model[0](x)
    with pytest.raises(opcast.VerificationError, match="(?s)NaN or infinite.*--keep-precision 0"):
        opcast.export(model, x, precision="float16", verify=True)


def test_verify_accepts_a_sound_float16_file():
    opcast.export(Mlp(), torch.randn(4, 128), precision="float16", verify=True)


def test_an_onnx_file_can_be_quantised(convnet, tmp_path, capsys):
    plain, small = tmp_path / "plain.onnx", tmp_path / "small.onnx"
    opcast.convert(convnet, plain)
    opcast.convert(plain, small, quantize="int8-weights", keep_precision="second")
    types = {each.name: each.data_type for each in onnx.load(small).graph.initializer}
    assert types["second.weight"] == onnx.TensorProto.FLOAT
    assert types["first.0.weight"] == onnx.TensorProto.INT8
    assert verified(capsys, plain, small)["costly_modules"]


@pytest.mark.parametrize(
    "options",
    [{"precision": "float16"}, {"quantize": "int8-dynamic"}, {"quantize": "int8-static"}],
)
def test_each_segment_of_a_compiled_module_is_lowered(options, tmp_path):
    model, data = nn.Sequential(Mlp(), nn.Softsign(), Mlp()).eval(), batches(16, 128)
    compiled = opcast.compile(
        model, data[0], torch_executed_modules=["1"], calibration=data, **options
    )
    result = compiled(*data[1])
    assert result.dtype == torch.float32
    assert 1e-5 < relative_error(result, model(*data[1]).detach()) < 0.04
    compiled.save(tmp_path / "bundle")
    sizes = [path.stat().st_size for path in (tmp_path / "bundle").glob("*.onnx")]
    assert len(sizes) == 2
    assert max(sizes) < 0.55 * 4 * 2 * 128 * 256


def test_partition_calibrates_on_inner_tensors(convnet, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(8, 3, 8, 8)))
    words = ("partition", convnet, "-o", tmp_path / "bundle", "--quantize", "int8-static")
    words += ("--calibration", tmp_path / "data.npz", "--torch-module", "first")
    words += ("--min-block-size", "1")
    opcast_command(*words)
    for path in (tmp_path / "bundle").glob("*.onnx"):
        assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    assert "no module" in opcast_command(*words, "--keep-precision", "nothing", status=2).stderr


@pytest.mark.parametrize("in_branch", [False, True])
def test_verify_sees_an_overflow_that_the_cpu_provider_hides(in_branch):
    def scaled(x):
        return ((x * 300).abs() + 1) * 0.001

    def model(x):
        return torch.cond(x.amax() > 0, scaled, torch.neg, (x,)) if in_branch else scaled(x)

    x = torch.full((4, 8), 400.0)
    with pytest.raises(opcast.VerificationError, match="NaN or infinite"):
        export(model, (x,), precision="float16", verify=True, fallback=None)
    export(model, (x / 400,), precision="float16", verify=True, fallback=None)
