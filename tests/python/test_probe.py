"""`opcast probe` and `verify --runtime`, on toolchains with known faults and on real ones."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from command_line import COMMAND, opcast_command
from harness import Function, check, op_types, refusal
from vendor_runs import runner

import opcast
from opcast._probe.command import main as probe_main
from opcast._run.runner import Runner
from opcast._run.toolchains import _has_gpu
from opcast._verify.command import main as verify_main
from tools.vendors.judge import Judge
from tools.vendors.subjects import live

HERE = Path(__file__).parent
TRACT = [sys.executable, str(HERE.parents[1] / "examples/tract_runner.py")]


def faulty(*faults):
    return shlex.join([sys.executable, str(HERE / "faulty_runner.py"), *faults])


def arguments(command, path, ops, *more):
    return ["--runner", command, "-o", str(path), "--opset", "13", "--ops", ops, *more]


def probe(command, folder, ops, *more):
    path = folder / "chip.toml"
    assert probe_main(arguments(command, path, ops, *more)) == 0
    assert [each.name for each in folder.glob("chip.*")] == ["chip.toml"]
    return str(path)


def test_what_is_rejected_or_wrong_is_rewritten(tmp_path):
    target = probe(faulty("reject:Neg", "wrong:Relu+Mul"), tmp_path, "Neg,Sub,Mul,Max,Relu")
    inputs = [(torch.randn(2, 4, 6),)]
    assert op_types(check(torch.neg, inputs, target=target)) in (["Mul"], ["Sub"])
    fenced = check(lambda x: x.relu() * 3, inputs, target=target)
    assert op_types(fenced) == ["Relu", "Max", "Mul"]
    assert fenced.model_proto.opset_import[0].version == 13


def test_a_runner_that_crashes_or_hangs_costs_one_model(tmp_path):
    def run(op):
        graph = (
            f'<ir_version: 7, opset_import: ["": 13]> g(float[2] x) => (float[2] y) {{y={op}(x)}}'
        )
        return started.run(onnx.parser.parse_model(graph).SerializeToString(), feeds)

    feeds = {"x": np.array([1, -2], np.float32)}
    with Runner(shlex.split(faulty("crash:Sin", "hang:Cos"))) as started:
        with pytest.raises(opcast.RunError, match="ended without an answer"):
            run("Sin")
        assert run("Neg")[0].tolist() == [-1, 2]
        started._patience = 0.2
        with pytest.raises(opcast.RunError, match="no answer in"):
            run("Cos")
        started._patience = 600
        assert run("Abs")[0].tolist() == [1, 2]


def test_a_probe_goes_on_after_a_crash(tmp_path):
    target = probe(faulty("crash:Not"), tmp_path, "Not,Sin")
    check(torch.sin, [(torch.randn(3),)], target=target)
    assert "Not" not in Path(target).read_text()


def test_a_toolchain_that_only_compiles_gets_a_profile_that_says_so(tmp_path):
    target = probe(faulty("compile", "reject:Cos"), tmp_path, "Cos,Tanh")
    assert "compiled and not run" in Path(target).read_text()
    check(torch.tanh, [(torch.randn(3),)], target=target)
    assert "Cos" in refusal(torch.cos, (torch.randn(3),), target=target)


def test_a_stopped_probe_resumes(tmp_path):
    log, path = tmp_path / "seen", tmp_path / "chip.toml"
    given = arguments(faulty(f"count:{log}", "hang:Not"), path, "Abs,Not")
    with subprocess.Popen([COMMAND, "probe", *given], stderr=subprocess.PIPE, text=True) as first:
        while first.poll() is None and not (log.exists() and "Not" in log.read_text()):
            time.sleep(0.05)
        first.send_signal(signal.SIGTERM)
        assert "goes on from here" in first.stderr.read()
    assert "Abs" in log.read_text() and not path.exists()
    log.unlink()
    with subprocess.Popen([COMMAND, "probe", *given]) as second:
        while second.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.05)
        second.send_signal(signal.SIGTERM)
    assert log.read_text().split() == ["Not"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-toolchain", "cannot start"),
        ("sh -c 'echo no licence'", "no licence"),
        ("sh -c 'echo opcast: fine'", "answered 'fine'"),
        ("'unclosed", "not a command"),
    ],
)
def test_a_runner_that_does_not_work_is_reported_and_nothing_is_lost(
    command, words, tmp_path, capsys
):
    path = tmp_path / "chip.toml"
    path.write_text("earlier")
    assert probe_main(arguments(command, path, "Abs")) == 2
    assert words in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_tract_runs_a_file_for_its_profile_as_probed(tmp_path):
    pytest.importorskip("tract")
    target = probe(shlex.join(TRACT), tmp_path, "Conv,Relu,Max")
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.ReLU()).eval()
    with Runner(TRACT) as tract:
        subject = live("model", model, [(torch.randn(1, 2, 6, 6),)])
        assert Judge(target, tract).verdict(subject) == ("right", "")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An archive, and its ONNX file."""
    folder = tmp_path_factory.mktemp("verify")
    model = Function(lambda x: (x.sin().relu() * 3).tanh() + 1)
    torch.export.save(torch.export.export(model, (torch.randn(2, 4),)), folder / "m.pt2")
    opcast.convert(folder / "m.pt2", folder / "m.onnx")
    return str(folder / "m.pt2"), str(folder / "m.onnx")


@pytest.mark.parametrize("runtime", ["openvino", "opencv", "qnn", "tensorrt"])
def test_verify_runs_on_each_toolchain(files, runtime, capsys):
    runner(runtime)  # skips one that is not installed
    assert verify_main([*files, "--runtime", runtime]) == 0
    assert ("only built" in capsys.readouterr().out) == (runtime == "tensorrt" and not _has_gpu())


@pytest.mark.parametrize(("fault", "op"), [("wrong:Relu+Mul", "Mul"), ("reject:Tanh", "Tanh")])
def test_verify_finds_the_first_node_that_a_toolchain_gets_wrong(files, fault, op, capsys):
    assert verify_main([*files, "--runner", faulty(fault), "--json"]) == 1
    assert op in json.loads(capsys.readouterr().out)["divergence"].values()


def test_verify_lists_the_runtimes_for_an_unknown_one(files):
    assert "openvino" in opcast_command("verify", *files, "--runtime", "vino", status=2).stderr
