"""Profiles shape the file, and the probed targets' files run in the real runtimes."""

import numpy as np
import onnx
import pytest
import torch
from harness import assert_same, check, eager, export, op_types, refusal, tensors_in

import opcast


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


class Masked(torch.nn.Module):
    """Attention over embeddings, under a uint8 mask that it computes and also returns."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(20, 8)
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, ids, keep):
        ones = keep.new_ones(keep.shape[1], keep.shape[1])
        blocked = ones.triu(3) + ones.tril(-2) * keep[0]
        return self.layer(self.embedding(ids), src_mask=blocked.bool()), blocked * 200 + 100


def masked():
    return Masked(), (torch.randint(20, (2, 6)), torch.randint(2, (2, 6), dtype=torch.uint8))


def convolutional():
    nn = torch.nn
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(2)]
    layers += [nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2)), (torch.randn(2, 3, 10, 10),)


def run_in_openvino(proto, feeds):
    core = pytest.importorskip("openvino").Core()
    model = core.read_model(proto.SerializeToString())
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feeds).to_tuple()


def run_in_opencv(proto, feeds):
    dnn = pytest.importorskip("cv2").dnn
    net = dnn.readNetFromONNX(np.frombuffer(proto.SerializeToString(), np.uint8))
    for name, value in feeds.items():
        net.setInput(value, name)
    return net.forward([output.name for output in proto.graph.output])


@pytest.mark.parametrize("opset", [11, None])
@pytest.mark.parametrize("build", [masked, convolutional])
@pytest.mark.parametrize(
    ("target", "run"), [("openvino", run_in_openvino), ("opencv", run_in_opencv)]
)
def test_models_match_in_the_real_runtime(target, run, build, opset):
    torch.manual_seed(0)
    model, inputs = build()
    proto = export(model.eval(), inputs, opset=opset, target=target).model_proto
    onnx.checker.check_model(proto, full_check=True)
    feeds = {
        port.name: x.numpy() for port, x in zip(proto.graph.input, tensors_in(inputs), strict=True)
    }
    assert_same(list(run(proto, feeds)), eager(model, inputs))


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
