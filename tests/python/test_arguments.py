"""Each argument of torch.onnx.export, and the program that comes back."""

import collections
import dataclasses
import inspect
import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from harness import Function, assert_same, eager, op_types, run, session, shape_of
from torch import nn
from torch.export import Dim

import opcast

pytestmark = pytest.mark.filterwarnings("error::opcast.ExportWarning")


@pytest.fixture
def net():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Dropout(0.5), nn.ReLU())
    model[1].running_mean.normal_()
    return model.eval()


@pytest.fixture
def image():
    return torch.randn(2, 3, 5, 5)


def names(ports):
    return [port.name for port in ports]


def test_every_argument_of_torch_onnx_export_is_taken():
    ours, theirs = (inspect.signature(f).parameters for f in (opcast.export, torch.onnx.export))
    assert theirs.keys() - {"fallback"} <= ours.keys()  # which is among the retired ones


def test_the_older_positional_order(net, image, tmp_path):
    path, mode = tmp_path / "net.onnx", torch.onnx.TrainingMode.EVAL
    kind, axes = torch.onnx.OperatorExportTypes.ONNX, {"x": {0: "n"}, "y": {0: "n"}}
    opcast.export(net, image, path, True, False, mode, ["x"], ["y"], kind, 11, True, axes)
    proto = onnx.load(path)
    assert proto.opset_import[0].version == 11
    assert (names(proto.graph.input), names(proto.graph.output)) == (["x"], ["y"])
    assert shape_of(proto.graph.output[0]) == ["n", 16, 3, 3]
    other = (torch.randn(1, 3, 5, 5),)
    assert_same(run(session(proto), other), eager(net, other))


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Options:
    shift: torch.Tensor
    power: int


class Nested(nn.Module):
    def forward(self, pair, table, options=None, *, scale=None, mode="add"):
        total = pair.left + pair.right * table["a"][0] - table["a"][1]
        if options is not None:
            total = (total + options.shift) ** options.power
        if scale is not None:
            total = total + scale if mode == "add" else total * scale
        return {"total": total, "absent": None, "parts": [pair.left * 2, total.shape[0]]}


def nested_arguments(size):
    a, b, c, d, e, f = torch.randn(6, size)
    return (Pair(a, b), {"a": [c, d]}), {"mode": "mul", "scale": f, "options": Options(e, 2)}


def test_nested_arguments_and_keywords():
    model, (args, kwargs), n = Nested().eval(), nested_arguments(3), {0: "n"}
    shapes = {"pair": (n, n), "table": {"a": [n, n]}, "options": [n, None], "scale": n}
    program = opcast.export(model, args, kwargs=kwargs, dynamic_shapes=shapes)
    assert program.input_names == [
        *("pair_left", "pair_right", "table_a_0", "table_a_1", "options_shift", "scale")
    ]
    assert program.output_names == ["total", "parts_0", "parts_1"]
    args, kwargs = nested_arguments(5)
    expected = model(*args, **kwargs)
    expected = [expected["total"], expected["parts"][0], torch.tensor(5)]
    torch.testing.assert_close(list(program(*args, **kwargs)), expected)
    torch.testing.assert_close(program.call_reference(*args, **kwargs), expected)


def test_a_trailing_dict_is_keywords_unless_the_model_takes_a_dict():
    model, (args, kwargs) = Nested().eval(), nested_arguments(3)
    assert "scale" in opcast.export(model, (*args, kwargs)).input_names
    assert opcast.export(model, args).input_names[-1] == "table_a_1"
    assert opcast.export(model, (*args, {})).input_names[-1] == "table_a_1"


def test_an_int_is_fixed_unless_it_is_declared_dynamic():
    model, x = Function(lambda x, n: x * n), torch.randn(3)
    assert len(opcast.export(model, (x, 2)).input_names) == 1
    program = opcast.export(model, (x, 2), dynamic_shapes=(None, Dim.DYNAMIC))
    torch.testing.assert_close(program(x, 5)[0], x * 5)


def test_dynamic_axes_as_lists_and_on_outputs():
    model = Function(lambda x: x[x > 0])
    axes = {"x": [0], "kept": {0: "count"}}
    program = opcast.export(
        model, torch.randn(4), input_names=["x"], output_names=["kept"], dynamic_axes=axes
    )
    assert shape_of(program.model_proto.graph.output[0]) == ["count"]
    assert program(torch.tensor([1.0, -1.0]))[0].tolist() == [1.0]


def test_external_data(net, image, tmp_path):
    net[0] = nn.Conv2d(3, 16, 5).eval()
    for name, choice in (("unset", None), ("never", False), ("always", True)):
        opcast.export(net, image, tmp_path / f"{name}.onnx", external_data=choice)
    files = sorted(path.name for path in tmp_path.iterdir())
    assert files == ["always.onnx", "always.onnx.data", "never.onnx", "unset.onnx"]
    assert_same(run(session(onnx.load(tmp_path / "always.onnx")), (image,)), eager(net, (image,)))


def test_a_buffer_is_always_inline(net, image):
    buffer = io.BytesIO()
    with pytest.warns(opcast.ExportWarning, match="external_data"):
        opcast.export(net, image, buffer, external_data=True)
    proto = onnx.load_from_string(buffer.getvalue())
    assert_same(run(session(proto), (image,)), eager(net, (image,)))


@pytest.mark.parametrize(
    "option", [{"export_params": False}, {"keep_initializers_as_inputs": True}]
)
def test_weights_as_inputs_can_be_replaced(net, image, option):
    graph = (proto := opcast.export(net, image, **option).model_proto).graph
    assert ("0.weight" in names(graph.initializer)) == ("export_params" not in option)
    weights = {
        name: value.normal_().abs_() for name, value in net.state_dict().items() if value.dim()
    }
    assert set(names(graph.input)) == {"input", *weights}
    feeds = {name: value.numpy() for name, value in (weights | {"input": image}).items()}
    assert_same(session(proto).run(None, feeds), eager(net, (image,)))


@pytest.mark.parametrize("option", ["optimize", "do_constant_folding"])
def test_optimising_can_be_turned_off(net, image, option):
    assert op_types(opcast.export(net, image)) == ["Conv", "Relu"]
    assert "BatchNormalization" in op_types(opcast.export(net, image, **{option: False}))


def test_training_keeps_batch_norm_and_dropout(net, image):
    with pytest.warns(opcast.ExportWarning, match="^state"):
        program = opcast.export(net, image, training=torch.onnx.TrainingMode.TRAINING)
    assert any("running statistics" in note.message for note in program.notes)
    assert "BatchNormalization" in op_types(program)
    assert {"Dropout", "RandomUniformLike"} & set(op_types(program))
    assert not net.training
    normalised = nn.functional.batch_norm(net[0](image), None, None, training=True).relu()
    output = program(image)[0]
    kept = output != 0
    assert 0 < kept.sum() < (normalised != 0).sum()
    torch.testing.assert_close(output[kept], 2 * normalised[kept], rtol=1e-3, atol=1e-4)


def test_a_training_model_is_exported_for_inference_with_a_warning(net, image):
    with pytest.warns(opcast.ExportWarning, match="training mode"):
        program = opcast.export(net.train(), image)
    assert net.training
    torch.testing.assert_close(program(image)[0], net.eval()(image))


@pytest.mark.parametrize(
    "option",
    [
        {"example_outputs": None},
        {"_retain_param_name": True},
        {"export_modules_as_functions": True},
        {"input_names": ["a", "b"]},
        {"dynamic_axes": {"misspelt": [0]}},
        {"custom_opsets": {"com.unused": 2}},
    ],
    ids=str,
)
def test_what_has_no_effect_warns_by_name(net, image, option):
    with pytest.warns(opcast.ExportWarning, match=next(iter(option))):
        opcast.export(net, image, **option)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"opset_version": 3}, "opset"),
        ({"opset_version": "13"}, "opset_version"),
        ({"target": "onxruntime"}, "onnxruntime"),
        ({"operator_export_type": torch.onnx.OperatorExportTypes.ONNX_ATEN}, "ONNX_ATEN"),
        ({"output_names": ["a", "b"]}, "2 output names"),
        ({"training": "yes"}, "training"),
        ({"input_names": ["a", "a"]}, "twice"),
        ({"dynamic_shapes": {"x": {0: "n"}}}, "names 'x'"),
        ({"dynamic_shapes": ({7: "n"},)}, "axis 7"),
        ({"dynamic_shapes": ({0: "n", 1: "n"},)}, "'n' is 2"),
        ({"dynamic_shapes": ({0: Dim("n", min=4)},)}, "range"),
        ({"dynamic_shapes": ({0: 1.5},)}, "1.5"),
        ({"f": 3}, "cannot save"),
        ({"args": torch.zeros(2)}, "fails on the example"),
    ],
    ids=str,
)
def test_mistakes_are_usage_errors(net, image, option, message):
    with pytest.raises(opcast.UsageError, match=message):
        opcast.export(net, **({"args": image} | option))


def test_an_unknown_argument_is_a_type_error(net, image):
    with pytest.raises(TypeError, match="opset"):
        opcast.export(net, image, opset=13)


def test_report_dump_and_verbose(net, image, tmp_path, capsys):
    options = {"report": True, "dump_exported_program": True, "verbose": True, "verify": True}
    opcast.export(net, image, artifacts_dir=tmp_path, **options)
    assert "runs agree" in capsys.readouterr().err
    (report,), (dump,) = tmp_path.glob("*.md"), tmp_path.glob("*.pt2")
    assert "succeeded" in report.read_text() and "aten.conv2d" in report.read_text()
    torch.testing.assert_close(opcast.convert(dump)(image)[0], net(image))


def test_a_failed_export_is_reported_too(tmp_path):
    model = Function(lambda x: sum(x))
    with pytest.raises(opcast.UnsupportedError):
        shapes = ({0: "n"},)
        opcast.export(
            model, torch.ones(3), dynamic_shapes=shapes, report=True, artifacts_dir=tmp_path
        )
    assert "cannot stay dynamic" in next(tmp_path.glob("*.md")).read_text()


def test_the_program_runs_and_saves(net, image, tmp_path):
    program = opcast.export(net, image, input_names=["pixels"])
    expected = net(image).detach()
    torch.testing.assert_close(program(image), (expected,))
    torch.testing.assert_close(program(input=image), (expected,))
    np.testing.assert_allclose(program(pixels=image.numpy())[0], expected, atol=1e-5)
    program.save(tmp_path / "net.onnx")
    assert onnx.load(tmp_path / "net.onnx") == program.model_proto
    with pytest.raises(opcast.WriteError):
        program.save(tmp_path / "net.onnx" / "inside")
    with pytest.raises(opcast.RunError):
        program(image[:1])


def test_the_program_takes_and_gives_bfloat16():
    x = torch.randn(2, 3).bfloat16()
    torch.testing.assert_close(opcast.export(Function(lambda x: x.T * 2), x)(x)[0], x.T * 2)


def test_convert_never_imports_torch(net, image, tmp_path):
    torch.export.save(torch.export.export(net, (image,)), tmp_path / "net.pt2")
    code = (
        "import sys, opcast; opcast.convert('net.pt2', 'net.onnx', opset_version=13);"
        "assert not {'torch', 'onnx', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_same(run(session(onnx.load(tmp_path / "net.onnx")), (image,)), eager(net, (image,)))


def test_convert_reports_an_unreadable_file(tmp_path):
    (tmp_path / "text.pt2").write_text("not a model")
    for name in ("text.pt2", "missing.pt2"):
        with pytest.raises(opcast.FormatError, match=name):
            opcast.convert(tmp_path / name)
