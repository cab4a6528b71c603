"""What a release offered and wrote still works. Nothing in tests/released may ever change."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import surface
import torch
from command_line import json_of, opcast_command, sample

import opcast

RELEASED = Path(__file__).parents[1] / "released" / "1"
SURFACE = json.loads((RELEASED / "surface.json").read_text())
MODEL = sample("2.14/convnet.pt2")
EMPTY = "<class 'inspect._empty'>"


def assert_takes_the_same_calls(old, new):
    positional = [p for p in old if p["kind"].startswith("POSITIONAL")]
    assert new[: len(positional)] == positional
    assert [p for p in old if p not in new] == []
    added = [p for p in new if p not in old and not p["kind"].startswith("VAR_")]
    assert [p for p in added if p["default"] == EMPTY] == []


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_python_name_keeps_its_arguments(name):
    old, new = SURFACE["python"][name], surface.python_surface()[name]
    assert set(old.get("bases", ())) <= set(new.get("bases", ()))
    assert_takes_the_same_calls(old.get("parameters", []), new.get("parameters", []))


@pytest.mark.parametrize(
    ("part", "describe"), [("flags", surface.command_flags), ("json", surface.json_keys)]
)
def test_the_command_keeps_its_flags_and_json_keys(part, describe):
    now = describe()
    lost = {name: set(old) - set(now[name]) for name, old in SURFACE[part].items()}
    assert lost == dict.fromkeys(SURFACE[part], set())


def test_the_targets_and_passes_keep_their_names(tmp_path):
    assert set(SURFACE["targets"]) <= set(surface.target_names())
    for name in ("lower", "optimise", "narrow", "legalise", "spell"):
        done = opcast_command("convert", MODEL, "-o", tmp_path / "m.onnx", "--dump-after", name)
        assert f"// after {name}\n" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        ([MODEL, "--target", "tensorrt-8", "--opset", "18"], 1, "unsupported"),
        ([MODEL, "--opset", "3"], 2, "usage"),
        ([Path(__file__)], 2, "format"),
        ([MODEL, "-o", "/dev/null/m.onnx"], 2, "write"),
    ],
)
def test_exit_statuses(words, status, error, tmp_path):
    output = [] if "-o" in words else ["-o", tmp_path / "m.onnx"]
    assert json_of("convert", *words, *output, status=status)["error"] == error


def test_verify_exits_with_1_on_a_difference(tmp_path):
    model = opcast.convert(MODEL).model_proto
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Neg"
    onnx.save(model, tmp_path / "m.onnx")
    assert json_of("verify", MODEL, tmp_path / "m.onnx", status=1)["passed"] is False


def test_a_bundle_runs_and_keeps_its_state(tmp_path):
    module = opcast.load(shutil.copytree(RELEASED / "bundle", tmp_path / "bundle"))
    recorded = {key: torch.from_numpy(a) for key, a in np.load(RELEASED / "bundle.npz").items()}
    for case in ("case0", "case1", "case2"):
        result = module(recorded[f"{case}_ids"], scale=recorded[f"{case}_scale"])
        expected = {key: recorded[f"{case}_{key}"] for key in ("score", "best")}
        torch.testing.assert_close(result, expected)
        module.save(tmp_path / case)
        module = opcast.load(tmp_path / case)


def test_a_profile_sets_the_same_limits():
    program = opcast.convert(MODEL, target=RELEASED / "chip.toml", inputs="x:float32[2,3,16,16]")
    proto = program.model_proto
    assert (program.opset_version, proto.ir_version) == (14, 7)
    assert "Gemm" not in {node.op_type for node in proto.graph.node}
    recorded = np.load(MODEL.with_suffix(".npz"))
    (result,) = program(recorded["case0_in0"])
    np.testing.assert_allclose(result, recorded["case0_out0"], rtol=1e-4, atol=1e-5)
    with pytest.raises(opcast.UnsupportedError, match="static shapes"):
        opcast.convert(MODEL, target=RELEASED / "chip.toml")
