"""What is left on disk by writers that meet, follow links or are killed, and what files reveal."""

import os
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from command_line import COMMAND, opcast_command
from harness import export
from torch import nn

import opcast


def saved(path, width):
    """A model whose every result is its width."""
    layer = nn.Linear(width, 64, bias=False).eval()
    nn.init.ones_(layer.weight)
    torch.jit.trace(layer, torch.ones(1, width)).save(str(path))
    return path


def assert_whole(path):
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    [port] = session.get_inputs()
    assert (
        session.run(None, {port.name: torch.ones(port.shape).numpy()})[0] == port.shape[1]
    ).all()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_one_of_several_writers_wins_whole(tmp_path, out):
    models = [saved(tmp_path / f"{width}.pt", width) for width in (64, 96, 128, 160)]

    def write(model):
        if model is models[0]:
            opcast_command("convert", model, "-o", out / "m.onnx", "--external-data")
        else:
            opcast.convert(model, out / "m.onnx", external_data=True)

    with ThreadPoolExecutor(len(models)) as pool:
        for _ in range(20):
            list(pool.map(write, models))
            assert names_in(out) == ["m.onnx", "m.onnx.data"]
            assert_whole(out / "m.onnx")


@pytest.mark.parametrize("exists", [False, True])
def test_external_data_is_written_through_a_link(exists, tmp_path, out):
    model = saved(tmp_path / "m.pt", 64)
    if exists:
        opcast.convert(model, out / "real.onnx")
    os.symlink("out/real.onnx", tmp_path / "link.onnx")
    opcast.convert(model, tmp_path / "link.onnx", external_data=True)
    assert (tmp_path / "link.onnx").is_symlink()
    assert names_in(out) == ["real.onnx", "real.onnx.data"]
    assert_whole(out / "real.onnx")


def kill_while_there_is(pattern, folder, words):
    """Starts the command until a kill leaves something that matches `pattern`."""
    deadline = time.monotonic() + 120
    while not any(folder.glob(pattern)):
        assert time.monotonic() < deadline
        with subprocess.Popen([COMMAND, *words], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(folder.glob(pattern)):
                pass
            process.kill()


def test_the_next_run_clears_up_after_a_killed_partition(tmp_path, out):
    words = ["partition", saved(tmp_path / "m.pt", 200_000), "-o", out / "bundle"]
    kill_while_there_is("opcast-*[0-9].tmp", out, words)
    (out / "opcast-1-2.tmp").mkdir()
    opcast_command(*words)
    assert names_in(out) == ["bundle", "opcast-1-2.tmp"]


def test_a_damaged_debug_record_only_loses_lines(tmp_path):
    model = saved(tmp_path / "m.pt", 64)
    data = bytearray(model.read_bytes())
    with zipfile.ZipFile(model) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".debug_pkl"))
    data[data.rindex(name.encode()) - 30] ^= 1  # its checksum, in the zip's directory
    model.write_bytes(data)
    opcast_command("convert", model)
    assert_whole(tmp_path / "m.onnx")


class Guarded(nn.Module):
    def forward(self, x):
        if x.size(0) > 100:
            raise ValueError("too many rows")
        return torch.special.airy_ai(x.sin()) if x.dim() > 2 else x.sin()


@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.script])
def test_a_model_names_its_source_files_without_their_folders(prepare):
    program = export(prepare(Guarded().eval()), (torch.ones(3, 2),), dynamic={0: {0: "n"}})
    data = program.model_proto.SerializeToString()
    assert Path(__file__).name.encode() in data
    assert str(Path(__file__).parent).encode() not in data


def test_a_bundle_names_its_source_files_without_their_folders(tmp_path):
    opcast.compile(Guarded().eval(), (torch.ones(3, 2, 2),)).save(tmp_path / "bundle")
    data = b"".join(path.read_bytes() for path in (tmp_path / "bundle").iterdir())
    assert Path(__file__).name.encode() in data
    assert str(Path(__file__).parent).encode() not in data
