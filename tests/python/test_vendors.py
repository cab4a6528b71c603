"""Files for the vendors' targets, in their own toolchains. `make targets` is the long run."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from command_line import opcast_command, sample
from harness import Function, as_array, check, export, op_types, refusal
from torch import nn, randn
from vendor_runs import VENDORS, assert_right, judge, runner

import opcast
from benchmarks import reference_models
from opcast._run.providers import shape_profile
from tools.vendors.subjects import live, sweep_models

BATCH_AND_TIME = ({0: "batch", 2: "time"},)


class Masked(nn.Module):
    """Attention over embeddings, under a uint8 mask that it computes and also returns."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, ids, keep):
        ones = keep.new_ones(keep.shape[1], keep.shape[1])
        blocked = ones.triu(3) + ones.tril(-2) * keep[0]
        return self.layer(self.embedding(ids), src_mask=blocked.bool()), blocked * 200 + 100


def masked():
    return Masked(), (torch.randint(20, (2, 6)), torch.randint(2, (2, 6), dtype=torch.uint8))


def convolutional():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(2)]
    layers += [nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2)), (randn(2, 3, 10, 10),)


@pytest.mark.parametrize("build", [masked, convolutional])
@pytest.mark.parametrize("target", VENDORS)
def test_a_small_model_is_right(target, build):
    model, inputs = build()
    if (target, build) == ("qnn", masked):
        assert "uint8" in refusal(model.eval(), inputs, target=target)
    else:
        assert_right(target, model, inputs)


@pytest.mark.parametrize("build", [masked, convolutional])
@pytest.mark.parametrize("target", ["openvino", "opencv"])
def test_a_small_model_is_right_at_an_old_opset(target, build):
    model, inputs = build()
    program = export(model.eval(), inputs, opset=11, target=target)
    feeds = dict(zip(program.input_names, map(as_array, inputs), strict=True))
    got = runner(target).run(program.model_proto.SerializeToString(), feeds)
    wanted = model(*inputs)
    wanted = wanted[0] if isinstance(wanted, tuple) else wanted
    np.testing.assert_allclose(got[0], as_array(wanted), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("target", VENDORS)
def test_a_transformer_with_a_padding_mask_is_right(target):
    bert = reference_models.build("bert", small=True)
    assert_right(target, bert.model, *bert.inputs[:2], dynamic_shapes=bert.dynamic_shapes)


def with_ties(*shape):
    return torch.randint(4, shape).float()


# Each of these once gave a file that some toolchain rejected or computed wrongly.
CALLS = {
    "one_axis": (lambda x: (x.softmax(0), x.argmax()), lambda: (randn(7),)),
    "empty_result": (lambda x: (x[:, :0] * 2, x + 1), lambda: (randn(2, 3),)),
    "stable_sort": (lambda x: x.sort(dim=1, stable=True), lambda: (with_ties(3, 40),)),
    "more_indices_than_data": (
        lambda x, i, y: x.scatter_add(1, i, y),
        lambda: (randn(2, 2), torch.randint(2, (2, 5)), randn(2, 5)),
    ),
    "strided_and_dilated": (
        lambda x, w: F.conv_transpose2d(x, w, stride=2, dilation=2),
        lambda: (randn(1, 2, 4, 4), randn(2, 2, 3, 3)),
    ),
    "six_axes": (
        lambda x: x.view(2, 2, 3, 2, 3, 4).transpose(2, 3).exp().reshape(4, 72),
        lambda: (randn(2, 6, 6, 4),),
    ),
    "loop": (torch.special.hermite_polynomial_h, lambda: (randn(5), torch.arange(5.0))),
    "to_no_axis": (lambda x: x.reshape(()) * 2, lambda: (randn(1, 1),)),
    "fixed_count_of_nonzeros": (
        lambda x: (torch.nonzero_static(x > 1, size=5), torch.nonzero_static(x > 2, size=20)),
        lambda: (with_ties(2, 3, 4),),
    ),
    "density_of_large_cells": (
        lambda x: torch.histogramdd(x, [1] * 5, range=[-8.0, 8.0] * 5, density=True).hist,
        lambda: (randn(6, 5),),
    ),
    "outer_product_of_integers": (
        lambda m: (m[:, None] * m[:, :, None]).float(),
        lambda: (torch.randint(5, (2, 9)),),
    ),
    "spectra": (
        lambda x: (torch.fft.fft2(x).real, torch.fft.rfft(x).imag, torch.fft.ifft(x, dim=0).real),
        lambda: (randn(4, 8, 16),),
    ),
    "halved_count": (
        lambda x: (x > 0).sum(1).div(2, rounding_mode="trunc"),
        lambda: (torch.ones(8, 8).tril(),),
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("target", VENDORS)
def test_a_call_that_a_toolchain_stumbles_on_is_rewritten(target, name):
    function, inputs = CALLS[name]
    if (target, name) == ("qnn", "loop"):
        assert "Loop" in refusal(function, inputs(), target=target)
    else:
        assert_right(target, function, inputs())


TABLE, KERNEL = randn(1, 5, 4), randn(4, 4, 4)
# Each fits only where the length is 5.
ONE_SIDED = {
    "add": lambda x: x + TABLE,
    "empty_slice": lambda x: x * x[:, 4:5],
    "cat": lambda x: torch.cat([x, TABLE]),
    "matmul": lambda x: x.mT @ TABLE,
    "reshape": lambda x: x.reshape(2, -1, 10),
    "split": lambda x: x.split([2, 3], 1)[1],
    "topk": lambda x: x.topk(3, 1).values,
    "conv": lambda x: F.conv1d(x.mT, KERNEL),
}


@pytest.mark.parametrize("name", ONE_SIDED)
def test_tensorrt_builds_at_a_size_that_only_the_other_branch_takes(name):
    def model(x):
        return ONE_SIDED[name](x) if x.shape[1] == 5 else x * 2

    inputs = [(randn(2, length, 4),) for length in (5, 2, 7)]
    assert_right("tensorrt", model, *inputs, dynamic_shapes=({1: "length"},))


def test_tensorrt_pads_by_the_larger_of_two_tensors():
    def model(x):
        excess = torch.tensor(x.shape[1]) - 4
        return F.pad(x, (0, max(excess, torch.tensor(2))))

    assert_right("tensorrt", model, (randn(2, 5),), (randn(2, 9),), dynamic_shapes=({1: "n"},))


def test_tensorrt_is_refused_a_change_of_shape_on_a_test_of_sizes_in_floats():
    def model(x):
        return x[:, 1:].exp() if x.shape[1] / 3 > 1.5 else x * 2

    with pytest.raises(opcast.UnsupportedError, match="floats=1"):
        live("model", Function(model), [(randn(2, 8),)], ({1: "n"},)).export(
            None, "tensorrt", False
        )


def test_opencv_keeps_what_a_branch_views_for_the_next_run():
    (detector,) = sweep_models("torchvision/FasterRCNN", 1)
    assert judge("opencv").verdict(detector) == ("right", "")


def test_openvino_counts_up_to_a_size_in_floats():
    def model(x):
        n = x.shape[0]
        bounds = [(0.5, n), (n, -n, -1.0), (-1.25, n, 3), (n, -0.5, -2), (n, 20.5, 4.0)]
        return [torch.arange(*each) for each in bounds]

    inputs = [(randn(n),) for n in (5, 1, 2, 6, 7, 20)]
    assert_right("openvino", model, *inputs, dynamic_shapes=({0: "n"},))


def test_opencv_keeps_a_constant_that_a_branch_returns():
    def model(x):
        table, factor = (TABLE, 3) if x.sum() > 0 else (x[:1], x.shape[1])
        return table * 2, x * factor

    inputs = [(torch.rand(2, 6, 4) * sign,) for sign in (1, 1, -1, 1)]
    assert_right("opencv", model, *inputs, dynamic_shapes=({1: "length"},))


def test_qnn_normalises_a_residual_sum_with_positions_in_every_row():
    positions, line, norm = randn(16, 32), nn.Linear(32, 32), nn.LayerNorm(32)

    def model(x):
        x = x + positions
        for _ in range(3):
            x = x + line(norm(x))
        return norm(x)

    assert_right("qnn", model, (randn(2, 16, 32),))


def test_incomplete_gamma_keeps_its_digits_without_float64():
    orders = torch.logspace(0.5, 3.5, 500)
    assert_right("tensorrt", torch.igammac, (orders, orders + orders.sqrt() * randn(500)))


@pytest.mark.parametrize("target", VENDORS)
def test_a_mixture_of_experts_needs_no_size_that_depends_on_the_data(target):
    weights = randn(3, 8, 4)

    def model(x, scores):
        experts, order = scores.argmax(1).sort(stable=True)
        ends = (experts[:, None] == torch.arange(3)).sum(0).cumsum(0).int()
        return torch._grouped_mm(x[order], weights, ends)

    assert_right(target, model, *((randn(6, 8), randn(6, 3)) for _ in range(2)))


@pytest.mark.parametrize("target", VENDORS)
def test_a_normalised_or_gated_convolution_is_right(target):
    line, norm, gate = nn.Conv1d(4, 4, 3), nn.InstanceNorm1d(4), nn.Conv2d(4, 8, 1)

    def model(x):
        gates = gate(x.mean((2, 3), keepdim=True))
        branches = gates.view(2, 2, 4, 1, 1).softmax(1)
        return norm(line(x.flatten(2))), x * F.hardsigmoid(gates[:, :4]), branches

    assert_right(target, model, (randn(2, 4, 3, 3),))


def test_openvino_divides_a_sum_by_a_constant():
    weight = torch.rand(6, 1) + 0.5
    inputs = (randn(3, 6, 5),), (randn(2, 6, 7),)
    assert_right(
        "openvino", lambda x: x.sum(0, True) / weight, *inputs, dynamic_shapes=BATCH_AND_TIME
    )


def test_openvino_pads_before_a_grouped_transposed_convolution():
    weight = randn(4, 2, 2)

    def model(x):
        return F.conv_transpose1d(F.pad(x, [1, 0]), weight, stride=2, padding=1, groups=2)

    assert_right("openvino", model, (randn(3, 4, 10),), dynamic_shapes=BATCH_AND_TIME)


@pytest.mark.parametrize("axes", [None, ({0: "batch", 2: "length"},)])
def test_opencv_normalises_after_a_convolution(axes):
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.GroupNorm(2, 4))
    assert_right("opencv", model, (randn(2, 4, 9),), dynamic_shapes=axes)


def test_opencv_gives_nan_for_a_row_that_is_wholly_masked():
    keep = torch.ones(3, 3, dtype=torch.bool).tril(-1)
    assert_right("opencv", lambda x, m: x.masked_fill(~m, -np.inf).softmax(1), (randn(3, 3), keep))


def test_opencv_rotates_by_constant_tables():
    angles = randn(6, 2).repeat(1, 2)
    cos, sin = angles.cos(), angles.sin()

    def model(x):
        return x * cos + torch.cat([-x[..., 2:], x[..., :2]], -1) * sin

    assert_right("opencv", model, (randn(2, 2, 6, 4),))


def test_opencv_gates_channels_with_a_dynamic_batch():
    def model(x):
        return F.hardsigmoid(x.mean((2, 3), keepdim=True)) * x

    inputs = (randn(2, 4, 3, 3),), (randn(3, 4, 3, 3),)
    assert_right("opencv", model, *inputs, dynamic_shapes=({0: "batch"},))


def test_opencv_runs_a_deep_bidirectional_gru_with_a_dynamic_batch():
    model = nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)
    inputs = (randn(2, 5, 4),), (randn(3, 5, 4),)
    assert_right("opencv", model, *inputs, dynamic_shapes=({0: "batch"},))


def test_qnn_keeps_a_mask_of_the_lowest_float():
    def model(scores, keep):
        return (scores + (1 - keep) * torch.finfo(torch.float32).min).softmax(-1)

    assert_right("qnn", model, (randn(4, 6), torch.ones(4, 6).tril()))


def test_qnn_refuses_a_dynamic_axis():
    assert "pin" in refusal(torch.relu, (randn(2, 3),), dynamic={0: {0: "batch"}}, target="qnn")


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_tensorrt_is_given_no_grid_sample_mode_that_it_would_take_for_nearest(mode):
    def model(x, grid):
        return F.grid_sample(x, grid, mode, align_corners=False)

    inputs = (randn(1, 1, 4, 4), torch.rand(1, 2, 2, 2))
    nodes = check(model, [inputs], target="tensorrt").model_proto.graph.node
    assert not {a.s for node in nodes for a in node.attribute} & {b"linear", b"cubic"}
    assert_right("tensorrt", model, inputs)


def test_tensorrt_takes_symmetric_int8():
    def model(x):
        return torch.fake_quantize_per_tensor_affine(x, 0.03, 0, -128, 127)

    assert "QuantizeLinear" in op_types(export(model, (randn(2, 3),), target="tensorrt"))
    assert_right("tensorrt", model, (randn(2, 3),))


def test_tensorrt_keeps_half_attention_in_half():
    inputs = tuple(randn(1, 2, 4, 8).half() for _ in range(3))
    program = export(F.scaled_dot_product_attention, inputs, target="tensorrt")
    assert "Cast" not in op_types(program)
    assert_right("tensorrt", F.scaled_dot_product_attention, inputs)


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt@10.0"])
def test_tensorrt_adds_by_index_without_a_sort(target):
    inputs = torch.zeros(50, 64), torch.arange(200) % 50, randn(200, 64)
    ops = op_types(check(lambda x, i, y: x.index_add(0, i, y), [inputs], target=target))
    assert "TopK" not in ops
    assert "@" not in target or "ScatterElements" in ops


def test_tensorrt_sorts_past_the_limit_of_its_top_k():
    inputs = (torch.randperm(4000).float()[None],)
    assert op_types(export(torch.sort, inputs, target="tensorrt")).count("TopK") == 2
    assert_right("tensorrt", torch.sort, inputs)


def test_tensorrt_notes_more_boxes_than_its_suppression_looks_at():
    from torchvision.ops import nms

    def notes(count):
        inputs = torch.rand(count, 4), torch.rand(count)
        return export(
            lambda boxes, scores: nms(boxes, scores, 0.5), inputs, target="tensorrt"
        ).notes

    assert not any("best scores" in note.message for note in notes(100))
    assert any("best scores" in note.message for note in notes(8400))


def test_a_shape_profile_gives_the_values_of_a_tensor_of_sizes():
    ports = [{"name": "size", "dtype": "int64", "shape": [2], "values": ["n", 4]}]
    profile = shape_profile(ports, {"n": [2, 8]}, {"n": 3})
    assert [*profile.values()] == ["size:2x4", "size:3x4", "size:8x4"]


def test_a_name_that_a_shape_profile_cannot_hold_is_another_in_the_file(tmp_path):
    archive, bundle = sample("2.14/convnet.pt2"), tmp_path / "bundle"
    spec = "a,b:float32[2,3,16,16]"
    opcast_command("partition", archive, "-o", bundle, "--target=tensorrt", "--input", spec)
    (step,) = json.loads((bundle / "manifest.json").read_text())["steps"]
    name = onnx.load(bundle / step["file"]).graph.input[0].name
    ports = [{**step["inputs"][0], "shape": ["n", 3]}]
    profile = shape_profile(ports, {"n": [1, 8]}, {"n": 2})
    assert profile["trt_profile_max_shapes"] == f"{name}:8x3"
    assert "," not in name


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
def test_every_segment_of_a_partitioned_bart_builds(tmp_path, monkeypatch):
    bart = reference_models.build("bart", small=True)
    module = opcast.compile(
        bart.model,
        bart.inputs[0],
        dynamic_shapes=bart.dynamic_shapes,
        target="tensorrt",
        torch_executed_ops=["aten::embedding", "aten::gelu"],
    )
    module.save(tmp_path)
    built, run = [], onnxruntime.InferenceSession.run

    def build_and_run(session, names, feeds, *rest):
        built.append(runner("tensorrt").run(session._model_path, feeds))
        return run(session, names, feeds, *rest)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", build_and_run)
    opcast.load(tmp_path)(*bart.inputs[0])
    assert len(built) == len(list(tmp_path.glob("*.onnx"))) > 1


def test_the_judge_calls_a_wrong_file_bad():
    subject = live("model", nn.ReLU(), [(randn(3, 4),)])
    subject.runs[0].outputs[0] += 1
    assert {judge(target).verdict(subject)[0] for target in ("opencv", "tensorrt")} == {"bad"}


@pytest.mark.parametrize(
    ("model", "example", "absent"),
    [
        (nn.MaxPool2d(2), randn(1, 2, 4, 4), "Cast"),
        (nn.InstanceNorm2d(2), randn(1, 2, 4, 4), "Cast"),
        (lambda x: x.sum(1), torch.arange(6).view(2, 3), "MatMul"),
        (nn.Linear(4, 4).bfloat16(), randn(2, 3, 4).bfloat16(), "Cast"),
    ],
)
def test_the_cuda_provider_is_given_its_own_kernels(model, example, absent):
    model = model.eval() if isinstance(model, nn.Module) else model
    program = export(model, (example,), target="onnxruntime-cuda")
    assert program.model_proto.opset_import[0].version == 21
    assert absent not in op_types(program)
