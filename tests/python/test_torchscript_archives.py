"""Files that torch 1.6 to 2.14 wrote, against the outputs that they gave there."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import assert_same, session, shape_of

import opcast

ARCHIVES = Path(__file__).parents[1] / "archives"
MANIFEST = json.loads((ARCHIVES / "manifest.json").read_text())
ENTRIES = [entry for entry in MANIFEST if entry["file"].endswith(".pt")]
TRUNCATING = "torch-1.9/floordiv.scripted.pt"


def convert(path, inputs=(), **options):
    return opcast.convert(path, inputs=list(inputs), **options)


def output_step(graph):
    """The scale of the DequantizeLinear that gives the output, or 0."""
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    if last.op_type != "DequantizeLinear":
        return 0
    scale = next(tensor for tensor in graph.initializer if tensor.name == last.input[1])
    return float(np.frombuffer(scale.raw_data, np.float32)[0])


def test_there_are_49():
    assert len(ENTRIES) == 49


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_archive(entry):
    path = ARCHIVES / entry["file"]
    program = convert(path, entry["inputs"])
    assert [note.kind for note in program.notes] == ["ambiguity"] * ("floordiv" in path.name)
    loaded = session(program.model_proto)
    data = np.load(path.with_suffix(".npz"))
    for case in ("case0", "case1"):
        ports = enumerate(loaded.get_inputs())
        feed = {port.name: data[f"{case}_in{i}"] for i, port in ports if f"{case}_in{i}" in data}
        actual = loaded.run(None, feed)
        expected = [data[f"{case}_out{i}"] for i in range(entry["outputs"])]
        if entry["file"] == TRUNCATING:
            assert set(np.unique(expected[0] - actual[0])) == {0, 1}
        else:
            assert_same(actual, expected, atol=1e-4 + output_step(program.model_proto.graph))


def test_a_trace_supplies_its_own_shapes():
    graph = convert(ARCHIVES / "torch-2.13/tied.traced.pt").model_proto.graph
    example = np.load(ARCHIVES / "torch-2.13/tied.traced.npz")["case0_in0"]
    assert [(port.name, shape_of(port)) for port in graph.input] == [("ids", list(example.shape))]


def test_without_shapes_the_error_lists_the_arguments():
    with pytest.raises(opcast.UsageError) as raised:
        convert(ARCHIVES / "torch-2.13/maybe.scripted.pt")
    assert "forward(x: Tensor, bias: Optional[Tensor] = ...)" in str(raised.value)
    assert "--input 'x:float32[" in str(raised.value)


def test_dict_outputs_are_named_by_their_keys():
    program = convert(ARCHIVES / "torch-2.13/structured.scripted.pt", ["float32[b,4]"] * 2)
    assert [port.name for port in program.model_proto.graph.output][:3] == [
        "scores",
        "best",
        "echo",
    ]


def test_a_check_that_always_fails_is_reported_at_its_source_line():
    with pytest.raises(opcast.UnsupportedError) as raised:
        convert(ARCHIVES / "torch-2.13/branch.scripted.pt", ["x:float32[4]"])
    assert "expected a matrix, got rank 1" in str(raised.value)
    assert "make_archives.py:184" in str(raised.value)


def with_body(tmp_path, body, version=None):
    """An archive whose forward(x) is `body`."""
    head = "class Loop(Module):\n  def forward(self: __torch__.Loop, x: Tensor) -> Tensor:\n"
    path = tmp_path / "edited.pt"
    with (
        zipfile.ZipFile(ARCHIVES / "torch-1.9/loop.scripted.pt") as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for name in old.namelist():
            if name.endswith("__torch__.py"):
                new.writestr(name, head + "".join(f"    {line}\n" for line in body))
            elif name.endswith("/version") and version:
                new.writestr(name, f"{version}\n")
            elif not name.endswith(".debug_pkl"):
                new.writestr(name, old.read(name))
    return path


@pytest.mark.parametrize(("version", "quotient", "dtype"), [(3, -3, "float32"), (5, -3.5, "int64")])
def test_old_operators_keep_their_meaning(tmp_path, version, quotient, dtype):
    path = with_body(tmp_path, ["return (torch.div(x, 2), torch.full([1], 7))"], version)
    divided, filled = session(convert(path, ["int64[1]"]).model_proto).run(None, {"x": [-7]})
    assert (divided[0], filled.dtype.name) == (quotient, dtype)


def test_ops_that_pytorch_s_passes_write(tmp_path):
    body = [
        "w, s = torch.ones([1, 1, 1, 1]), [1, 1]",
        "y = torch.cudnn_convolution_add_relu(x, w, x, 2, None, s, [0, 0], s, 1)",
        "y = torch._add_relu(torch.cudnn_convolution_relu(x, w, None, s, [0, 0], s, 1), y)",
        "y = torch._reshape_from_tensor(y, torch.tensor([3]))",
        "return torch.add(torch._cast_Long(y, False), torch._dim_arange(x, 3))",
    ]
    loaded = session(convert(with_body(tmp_path, body), ["float32[1,1,1,3]"]).model_proto)
    actual = loaded.run(None, {"x": np.float32([[[[-1, 0.4, 2]]]])})
    assert_same(actual, [np.int64([0, 2, 10])])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (["return x +"], opcast.FormatError, "code/__torch__.py, line 3"),
        (["return " + "(" * 5000 + "x" + ")" * 5000], opcast.FormatError, "nested too deeply"),
        (["return (self).forward(x, )"], opcast.UnsupportedError, "nested too deeply"),
        (["y = x", "return ops.mine.op(y)"], opcast.UnsupportedError, "code/__torch__.py:4"),
        (["return torch.mul([x], 10000000000)"], opcast.UnsupportedError, "did not finish"),
        (["return CONSTANTS.c9"], opcast.UnsupportedError, "lacks its constant"),
        (["while True:", "  x = torch.neg(x)", "return x"], opcast.UnsupportedError, "never ends"),
        (["while True:", "  pass", "return x"], opcast.UnsupportedError, "did not finish"),
    ],
)
def test_bad_code_gets_an_error(tmp_path, body, error, message):
    with pytest.raises(error) as raised:
        convert(with_body(tmp_path, body), ["float32[2]"])
    assert message in str(raised.value)


@pytest.mark.parametrize(("rate", "chunk"), [(16000, 512), (8000, 256)])
def test_silero_vad_over_a_stream(rate, chunk):
    path = Path(pytest.importorskip("silero_vad").__file__).parent / "data/silero_vad.jit"
    program = convert(path, [f"x:float32[batch,{chunk}]", f"sr:int={rate}"], state_io=True)
    assert not program.notes
    loaded, model = session(program.model_proto), torch.jit.load(path)
    ports = loaded.get_inputs()[1:]
    assert [port.name for port in ports] == ["_context", "_state", "state_started"]
    states = [
        np.zeros([2 if size == "batch" else size for size in port.shape], dtype)
        for port, dtype in zip(ports, [np.float32, np.float32, bool], strict=True)
    ]
    time = torch.arange(12 * chunk) / rate
    voice = sum(torch.sin(2 * torch.pi * 140 * k * time * (1 + time / 3)) / k for k in range(1, 12))
    audio = torch.stack([0.2 * voice, 0.01 * torch.randn(len(time))])
    for x in audio.split(chunk, 1):
        feed = {"x": x.numpy()} | {port.name: s for port, s in zip(ports, states, strict=True)}
        probability, *states = loaded.run(None, feed)
        assert_same([probability], [model(x, rate).detach().numpy()])


def test_silero_vad_resets_when_the_rate_changes():
    path = Path(pytest.importorskip("silero_vad").__file__).parent / "data/silero_vad.jit"
    program = convert(path, ["x:float32[1,samples]", "sr:int"], state_io=True)
    loaded, model = session(program.model_proto), torch.jit.load(path)
    states = {
        "_context": np.zeros([1, 0], np.float32),
        "_last_sr": np.array(0),
        "_state": np.zeros([2, 1, 128], np.float32),
        "state_started": np.array(False),
    }
    for rate in (16000, 16000, 8000, 8000, 48000, 16000):
        x = 0.3 * torch.randn(1, rate * 512 // 16000)
        y, *following = loaded.run(None, {"x": x.numpy(), "sr": np.array(rate)} | states)
        states = dict(zip(states, following, strict=True))
        expected = [model(x, rate), model._state]
        assert_same([y, states["_state"]], [each.detach().numpy() for each in expected])
