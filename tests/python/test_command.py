"""The native command, as a shell and a script see it."""

import functools
import json
import os
import pty
import resource
import shlex
import shutil
import signal
import subprocess
import sys

import onnx
import pytest
import torch
from command_line import ARCHIVES, COMMAND, json_of, opcast_command, sample
from harness import Function, session, shape_of

import opcast


@pytest.fixture
def model(tmp_path):
    return shutil.copy(sample("2.14/convnet.pt2"), tmp_path / "net.pt2")


def test_convert_writes_beside_the_model_and_sums_up(model):
    done = opcast_command("convert", model, "--opset", 13, "-i", "image:f32[n,3,16,16]")
    assert done.stderr == ""
    for fact in ("net.onnx", "13 (IR version 7)", "image: float32[n,3,16,16]", "nodes", "time"):
        assert fact in done.stdout
    assert opcast_command("convert", model, "--quiet").stdout == ""


def test_json_summary_describes_the_file(model, tmp_path):
    name = 'a "b"\t\\é'
    output = tmp_path / "out.onnx"
    summary = json_of(
        "convert", "--input", "[5,3,16,16]", model, "-o", output, "--output-names", name
    )
    proto = onnx.load(output)
    assert summary["opset"] == proto.opset_import[0].version
    assert summary["nodes"] == len(proto.graph.node) == sum(summary["operators"].values())
    assert summary["bytes"] == output.stat().st_size
    assert summary["inputs"][0]["shape"] == shape_of(proto.graph.input[0]) == [5, 3, 16, 16]
    assert summary["outputs"][0]["name"] == proto.graph.output[0].name == name
    assert summary["notes"] == []


def test_summary_tells_added_casts_from_the_models_own(tmp_path):
    x = torch.ones(3, dtype=torch.int16)
    program = torch.export.export(Function(lambda a, b: (a * b, a.double())), (x, x + 1))
    torch.export.save(program, tmp_path / "m.pt2")
    casts = json_of("convert", tmp_path / "m.pt2", "--opset", 13)["casts_added"]
    assert casts == {"int16 to int32 for Mul": 2, "int32 to int16 after Mul": 1}


def test_notes_go_to_standard_error_and_strict_refuses_them(tmp_path):
    words = ["convert", sample("2.13/counter.pt2"), "-o", tmp_path / "out.onnx"]
    assert opcast_command(*words).stderr.startswith("note: state:")
    assert {note["kind"] for note in json_of(*words)["notes"]} == {"state"}
    assert json_of(*words, "--strict", status=1)["error"] == "unsupported"
    assert len(json_of(*words, "--strict", "--state-io")["inputs"]) == 3


def test_external_data(tmp_path):
    program = torch.export.export(torch.nn.Linear(64, 64), (torch.ones(1, 64),))
    torch.export.save(program, tmp_path / "m.pt2")
    summary = json_of("convert", tmp_path / "m.pt2", "--external-data")
    assert summary["data_path"] == str(tmp_path / "m.onnx.data")
    session(onnx.load(summary["path"]))


def test_dump_after_prints_the_ir(model):
    dump = opcast_command("convert", model, "--dump-after", "lower").stderr
    assert dump.count("// after") == 1
    assert "Conv(" in dump
    assert opcast_command("convert", model, "--dump-after=all").stderr.count("// after") > 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "a command is missing"),
        ("conver m", "did you mean 'convert'"),
        ("net.pt2", "opcast convert net.pt2"),
        ("convert", "MODEL is missing"),
        ("convert net.pt2 --opste 13", "did you mean '--opset'"),
        ("convert --opset-version=13 net.pt2", "did you mean '--opset'"),
        ("convert net.pt2 --target onnxruntme", "onnxruntime"),
        ("convert net.pt2 --target TensorRT", "did you mean 'tensorrt'"),
        ("compile net.pt2", "did you mean 'convert'"),
        ("export net.pt2", "use `opcast convert`"),
        ("convert net.pt2 -opset=13", "did you mean '--opset'"),
        ("convert net.pt2 --input-names a", "did you mean '--input'"),
        ("convert net.pt2 --output_names a", "did you mean '--output-names'"),
        ("convert net.pt2 --method encode", "no methods"),
        ("convert net.pt2 -o ''", "is empty"),
        ("convert net.pt2 --opset 0x0d", "whole number"),
        ("convert net.pt2 --opset high", "--opset"),
        ("convert net.pt2 --opset 6", "7"),
        ("convert net.pt2 --opset", "--opset"),
        ("convert net.pt2 out.onnx", "given with -o"),
        ("convert net.pt2 --input x:flaot32[1]", "did you mean float"),
        ("convert net.pt2 --output-names a,b", "2 output names"),
        ("convert net.pt2 --dump-after nothing", "legalise"),
        ("convert net.pt2 -o ./net.pt2", "same file as the input"),
        ("convert net.pt2 -o absent/out.onnx", "absent"),
        ("convert net.pt2 -o .", "folder"),
    ],
)
def test_a_mistake_gets_status_2_and_its_cause(words, message, model, tmp_path):
    done = opcast_command(*shlex.split(words), status=2, cwd=tmp_path)
    assert message in done.stderr
    assert done.stdout == ""
    assert list(tmp_path.iterdir()) == [model]


def test_help_and_version():
    assert opcast_command("--version").stdout == f"opcast {opcast.__version__}\n"
    assert "Examples:" in opcast_command("--help").stdout
    assert "--state-io" in opcast_command("convert", "--help").stdout


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_an_output_that_is_a_link_to_the_input_is_refused(link, name, model, tmp_path):
    link(model, tmp_path / name)
    words = ["convert", model, "-o", tmp_path / "out.onnx", "--external-data"]
    assert "same file as the input" in opcast_command(*words, status=2).stderr
    assert model.read_bytes() == sample("2.14/convnet.pt2").read_bytes()


def test_a_write_that_fails_leaves_the_earlier_output(model, tmp_path):
    opcast_command("convert", model)
    earlier = (tmp_path / "net.onnx").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    opcast_command("convert", model, "--opset", 13, status=2, preexec_fn=limit_file_size)
    assert (tmp_path / "net.onnx").read_bytes() == earlier
    assert {path.name for path in tmp_path.iterdir()} == {"net.pt2", "net.onnx"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_and_writes_nothing(stop, tmp_path):
    def long_chain(x):
        for step in range(400):
            x = (x + step).sin()
        return x

    torch.jit.trace(long_chain, torch.ones(2)).save(str(tmp_path / "m.pt"))
    words = [COMMAND, "convert", tmp_path / "m.pt", "--input=f32[2]", "--dump-after=all"]
    # The dumps overfill the pipe, so the command is still at work when the signal comes.
    # A shell starts a background job with SIGINT ignored, and the command would inherit that.
    reset = functools.partial(signal.signal, stop, signal.SIG_DFL)
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, pipesize=4096, preexec_fn=reset
    ) as process:
        process.stderr.read(1)
        process.send_signal(stop)
        assert b"interrupted" in process.stderr.read()
    assert process.returncode == -stop
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal(no_color, is_coloured):
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    assert "\x1b" not in opcast_command("convert", "\x1b[2J", status=2, env=environment).stderr
    ours, theirs = pty.openpty()
    subprocess.run([COMMAND, "convert"], stderr=theirs, env=environment, check=False)
    assert (b"\x1b[" in os.read(ours, 4096)) == is_coloured
    os.close(ours)
    os.close(theirs)


def test_inspect_gives_opsets_that_convert_agrees_with(tmp_path):
    path = sample("2.14/attention.pt2")
    report = json_of("inspect", path)
    weights = torch.export.load(path).state_dict.values()
    assert report["parameters"]["elements"] == sum(weight.numel() for weight in weights)
    assert report["operators"]["aten::embedding"] >= 1
    assert list(report["targets"]) == [target["name"] for target in json_of("targets")["targets"]]
    chip = tmp_path / "chip.toml"
    chip.write_text('version = 1\nexclude_ops = ["NonZero", "Loop", "Erf", "Tanh", "Exp"]')
    (verdict,) = json_of("inspect", path, "--target", chip)["targets"].values()
    words = ["convert", path, "-o", tmp_path / "out.onnx", "--target", chip, "--opset"]
    opcast_command(*words, verdict["lowest_opset"])
    opcast_command(*words, verdict["lowest_opset"] - 1, status=1)
    assert verdict["blockers_below_lowest"][0]["file"] == "make_archives.py"
    assert "at make_archives.py:" in opcast_command("inspect", path, "--target", chip).stdout


def test_verify_runs_the_python_that_it_is_told_to(model, tmp_path):
    opcast_command("convert", model)
    words = ["verify", model, tmp_path / "net.onnx"]
    # A module in the working folder must not be imported.
    (tmp_path / "numpy.py").write_text("raise SystemExit(7)")
    opcast_command(*words, env=os.environ | {"OPCAST_PYTHON": sys.executable}, cwd=tmp_path)
    absent = os.environ | {"OPCAST_PYTHON": str(tmp_path / "absent")}
    assert "OPCAST_PYTHON" in opcast_command(*words, status=2, env=absent).stderr


def test_ops_measures_the_target_and_opset_asked_for(tmp_path):
    def support(name, *words):
        [entry] = [op for op in json_of("ops", name, *words)["ops"] if op["op"] == f"aten::{name}"]
        return entry

    assert support("conv2d")["lowest_opset"] == 7
    profile = tmp_path / "chip.toml"
    profile.write_text('version = 1\nonly_ops = ["Erf"]\n')
    assert support("erf", "--target", profile)["lowest_opset"] == 9
    assert support("erf", "--target", profile)["refusal"] is None
    assert "Erf" in support("erf", "--target", profile, "--opset", 8)["refusal"]
    names = [op["op"] for op in json_of("ops", "aten::conv?d")["ops"]]
    assert names == ["aten::conv1d", "aten::conv2d", "aten::conv3d"]
    assert "did you mean 'softmax'" in opcast_command("ops", "sofmtax").stderr


def test_partition_writes_a_bundle_that_runs(model, tmp_path):
    words = ["partition", model, "--torch-op", "aten::linear", "--min-block-size", 1]
    opcast_command(*words, status=2)
    report = json_of(*words, "--dry-run", "--dot", tmp_path / "steps.dot")
    assert [fallback["op"] for fallback in report["fallbacks"]] == ["aten::linear"]
    assert {path.name for path in tmp_path.iterdir()} == {"net.pt2", "steps.dot"}
    opcast_command(*words, "--dry-run", "--require-full-compilation", status=1)
    opcast_command(*words, "-o", tmp_path / "bundle", "--external-data")
    x = torch.randn(3, 3, 16, 16)
    expected = torch.export.load(model).module()(x)
    torch.testing.assert_close(opcast.load(tmp_path / "bundle")(x), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("damage", [{"offset": 2**64}, {"shape": ["x", 2**40]}, {"dtype": "(,("}])
def test_a_damaged_manifest_is_a_format_error(damage, model, tmp_path):
    opcast_command("partition", model, "-o", tmp_path / "b", "--torch-op", "aten::linear")
    manifest = json.loads((tmp_path / "b" / "manifest.json").read_text())
    manifest["constants"][0] |= damage
    (tmp_path / "b" / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(opcast.FormatError):
        opcast.load(tmp_path / "b")


@pytest.mark.parametrize("page", ["command.md", "troubleshooting.md"])
def test_the_commands_in_the_manual_run(page, tmp_path):
    root = ARCHIVES.parents[1]
    (tmp_path / "tests").symlink_to(root / "tests")
    lines = (root / "docs" / page).read_text().splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("opcast ")]
    assert len(commands) >= 4
    environment = os.environ | {"OPCAST_PYTHON": sys.executable}
    for words in commands:
        assert opcast_command(*words, cwd=tmp_path, env=environment).stdout
