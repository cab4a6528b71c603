"""Profiles and releases shape the file."""

import onnx
import onnxruntime
import pytest
import torch
from harness import check, export, op_types, refusal
from onnxruntime.quantization import quantize_dynamic

import opcast
from opcast._run.sessions import installed_target


@pytest.fixture
def profile(tmp_path):
    def write(text):
        path = tmp_path / "chip.toml"
        path.write_text(f'version = 1\nextends = "onnxruntime"\n{text}')
        return str(path)

    return write


def test_excluded_ops_are_rewritten(profile):
    excluded = [
        "Abs",
        "Neg",
        "Not",
        "Or",
        "Ceil",
        "Round",
        "Reciprocal",
        "Range",
        "CumSum",
        "Trilu",
    ]

    def model(x):
        logic = ~(x > 0) | (x > 1)
        return x.abs(), -x, logic, x.ceil(), x.round(), x.reciprocal(), x.cumsum(1), x.tril()

    inputs = [(3 * torch.randn(3, 4),) for _ in range(2)]
    program = check(model, inputs, opset=19, target=profile(f"exclude_ops = {excluded}"))
    assert not set(op_types(program)) & set(excluded)


def test_a_reshape_gets_a_constant_shape(profile):
    target = profile('ops.Reshape.constant_operands = ["shape"]')
    inputs = [(torch.randn(2, 3, 4),), (torch.randn(5, 7, 4),)]
    dynamic = {0: {0: "batch", 1: "length"}}
    program = check(lambda x: x.view(x.shape[0], -1, 2), inputs, dynamic=dynamic, target=target)
    assert op_types(program) == ["Reshape"]


def test_the_ir_version_caps_the_opset(profile):
    proto = check(
        torch.relu, [(torch.randn(3),)], target=profile("highest_ir_version = 8")
    ).model_proto
    assert (proto.ir_version, proto.opset_import[0].version) == (8, 18)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("highest_rank = 2", "3 axes"),
        ("static_shapes = true", "pin"),
        ('exclude_ops = ["Sin", "Cos"]', "no Sin"),
    ],
)
def test_a_limit_that_cannot_be_met_is_named(profile, limit, words):
    options = {"dynamic": {0: {0: "batch"}}, "target": profile(limit)}
    assert words in refusal(lambda x: x.sin()[None], (torch.randn(2, 3),), **options)


def test_a_mistake_in_a_profile_names_its_line(profile):
    with pytest.raises(opcast.FormatError, match=r"chip\.toml:4: unknown ONNX operator 'Sine'"):
        export(torch.sin, (torch.randn(3),), target=profile('\nexclude_ops = ["Sine"]'))


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8"])
def test_tensorrt_gets_uint8_only_at_the_boundary(target):
    def model(a, b):
        return (a * b + a) // 3, a.float().mean()

    inputs = [tuple(torch.randint(256, (3, 4), dtype=torch.uint8) for _ in range(2))]
    proto = onnx.shape_inference.infer_shapes(check(model, inputs, target=target).model_proto)
    inner = {value.type.tensor_type.elem_type for value in proto.graph.value_info}
    assert onnx.TensorProto.UINT8 not in inner


def test_float64_is_narrowed_with_a_note_for_tensorrt():
    def model(x):
        return (x.double() * 0.1).sum(1).float()

    check(model, [(torch.randn(3, 4),)], target="tensorrt", notes=["precision"])


def test_the_default_export_suits_old_releases_and_onnxruntimes_own_tools(tmp_path):
    model = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True).eval()
    program = opcast.export(model, torch.randn(2, 10, 64), tmp_path / "m.onnx")
    assert program.model_proto.ir_version <= 10  # onnxruntime 1.22 loads no newer one
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx")
    onnxruntime.InferenceSession(tmp_path / "q.onnx")


def test_noise_is_one_node_by_default():
    program = export(lambda x: x + torch.randn_like(x), (torch.ones(4),))
    assert op_types(program) == ["RandomNormalLike", "Add"]


def test_the_default_opset_steps_up_with_a_note(profile):
    options = {"target": profile("default_opset = 8"), "strict": True}
    program = check(
        lambda x: x.topk(x.shape[0] - 1)[0],
        [(torch.randn(4),), (torch.randn(6),)],
        dynamic={0: {0: "n"}},
        notes=["opset"],
        **options,
    )
    assert program.model_proto.opset_import[0].version > 8
    assert "not the default 8" in program.notes[0].message


@pytest.mark.parametrize(
    ("target", "opset", "ir_version"),
    [("onnxruntime@1.16", 19, 9), ("onnxruntime@1.22.1", 21, 10), ("tensorrt@8.6", 17, 8)],
)
def test_a_release_caps_the_opset(target, opset, ir_version):
    proto = export(torch.relu, (torch.randn(3),), target=target).model_proto
    assert (proto.opset_import[0].version, proto.ir_version) == (opset, ir_version)


@pytest.mark.parametrize(
    ("release", "function", "example"),
    [
        ("1.18", torch.tril, torch.ones(3, 3, dtype=torch.bool)),
        ("1.20", lambda x: x + x.flip(0), torch.arange(4, dtype=torch.uint8)),
        ("1.23", torch.cos, torch.arange(4, dtype=torch.float64)),
    ],
)
def test_a_release_is_spared_the_kernels_that_came_later(release, function, example):
    newest = op_types(check(function, [(example,)]))
    older = op_types(check(function, [(example,)], target=f"onnxruntime@{release}", notes=None))
    assert len(older) > len(newest)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("onnxruntime@1.15", "oldest release"),
        ("onnxruntime@new", "number"),
        ("opencv@5", "leave out"),
    ],
)
def test_a_release_that_has_no_table_is_an_error(target, words):
    with pytest.raises(opcast.UsageError, match=words):
        export(torch.relu, (torch.randn(3),), target=target)


def test_compile_suits_the_installed_onnxruntime(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.17.3")
    assert installed_target() == "onnxruntime@1.17"
    (step,) = opcast.compile(torch.nn.ReLU().eval(), torch.randn(3)).manifest["steps"]
    assert (step["target"], step["opset"]) == ("onnxruntime@1.17", 20)


def test_a_pair_of_nodes_to_avoid_is_kept_apart(profile):
    target = profile('ops.Mul.avoid = ["input0.op=Relu"]')
    program = check(lambda x: x.relu() * 3, [(torch.randn(5),)], target=target)
    assert op_types(program) == ["Relu", "Max", "Mul"]


@pytest.mark.parametrize(
    ("condition", "words"),
    [("rank", "none of"), ("rank>two", "whole number"), ("stride>1", "did you mean 'strides'")],
)
def test_a_mistake_in_a_condition_names_its_line(profile, condition, words):
    with pytest.raises(opcast.FormatError, match=rf"chip\.toml:3: .*{words}"):
        export(torch.sin, (torch.randn(3),), target=profile(f'ops.Conv.avoid = ["{condition}"]'))
