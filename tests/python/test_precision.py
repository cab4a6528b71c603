"""`precision`, judged in arithmetic that really rounds to the half type."""

import onnx
import pytest
import torch
from harness import export, op_types, refusal
from lowered import (
    Mlp,
    Residual,
    Tied,
    error_in_true_halves,
    error_of,
    relative_error,
    weight_bytes,
    weight_types,
)
from torch import nn

FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def port_types(program):
    graph = program.model_proto.graph
    return [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)]


def halved(model, example, **options):
    return export(model, example, **{"precision": "float16", "target": "onnx"} | options)


@pytest.mark.parametrize("target", ["onnxruntime", "onnx", "tensorrt", "onnxruntime-cuda"])
def test_an_ordinary_model_needs_no_cast(target):
    model, x = Mlp(), (torch.randn(3, 7, 128),)
    program = halved(model, x, target=target)
    assert "Cast" not in op_types(program)
    assert port_types(program) == [FLOAT16, FLOAT16]
    assert not program.notes
    assert error_of(program, model, x) < 3e-3
    assert 1e-5 < program.weight_error < 5e-4


@pytest.mark.parametrize("target", ["onnxruntime-cuda", "tensorrt", "onnx"])
def test_attention_that_is_spelled_out_needs_no_cast(target):
    def attend(x):
        return nn.functional.gelu(nn.functional.scaled_dot_product_attention(x, x * 2, -x))

    x = (torch.randn(2, 3, 7, 16),)
    program = halved(attend, x, target=target, opset=17)
    assert "Cast" not in op_types(program)
    assert error_in_true_halves(program, attend, x) < 3e-3


def test_a_short_sum_needs_no_cast():
    def merge(x):
        return (x.sum(1) * 2).relu()

    assert "Cast" not in op_types(halved(merge, (torch.randn(5, 2, 8),)))


def test_keep_io_types_costs_a_cast_at_each_end():
    model, x = Residual(), (torch.randn(2, 3, 8, 8),)
    program = halved(model, x, keep_io_types=True)
    assert port_types(program) == [FLOAT, FLOAT]
    assert op_types(program).count("Cast") == 2
    assert error_in_true_halves(program, model, x) < 3e-3


@pytest.mark.parametrize("pattern", ["first", "first.0", "f*.0", "*st"])
def test_a_kept_module_stays_in_float32(pattern):
    types = weight_types(halved(Residual(), (torch.randn(2, 3, 8, 8),), keep_precision=[pattern]))
    assert (types["first.0.weight"], types["second.weight"]) == ("float32", "float16")


def test_a_tied_weight_is_still_stored_once():
    model, ids = Tied(), (torch.randint(300, (2, 5)),)
    program = halved(model, ids)
    assert weight_bytes(program) < 2.05 * sum(each.numel() for each in model.parameters())
    assert error_in_true_halves(program, model, ids) < 3e-3


def by_hand_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True).sqrt() + 1e-12)


HAZARDS = {
    "the statistics of a norm": (by_hand_norm, lambda: torch.randn(4, 64) * 500),
    "a row of zeros in a norm": (by_hand_norm, lambda: torch.randn(4, 64) * torch.eye(4)[:, :1]),
    "a length": (lambda x: nn.functional.normalize(x), lambda: torch.randn(4, 512) * 200),
    "a long sum": (lambda x: x.sum(-1) / x.shape[-1], lambda: torch.rand(2, 5000) + 30),
    "an exponential": (lambda x: x.exp().sum(-1).log(), lambda: torch.rand(4, 8) + 14),
    "a large factor": (lambda x: (x * 1e6).relu() * 1e-6, lambda: torch.randn(4, 8)),
    "positions": (
        lambda x: x + (torch.arange(x.shape[1]) * 0.731).sin(),
        lambda: torch.randn(2, 6000),
    ),
    "a count": (lambda x: x * x.shape[1] / 70000, lambda: torch.randn(1, 70000)),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_what_float16_would_spoil_stays_in_float32(name):
    function, make = HAZARDS[name]
    x = (make(),)
    program = halved(function, x, dynamic={0: {1: "width"}})
    assert error_in_true_halves(program, function, x) < 3e-3


@pytest.mark.parametrize("size", [1e7, 1e-9])
def test_a_weight_out_of_range_stays_in_float32(size):
    model = nn.Sequential(nn.Linear(64, 64, False), nn.Linear(64, 64, False), nn.Tanh()).eval()
    model[0].weight.data *= size
    model[1].weight.data /= size
    x = (torch.randn(4, 64),)
    assert error_in_true_halves(halved(model, x), model, x) < 3e-3


MASKS = {
    "filled": lambda s, m: s.masked_fill(m == 0, torch.finfo(torch.float32).min),
    "added": lambda s, m: s + (1 - m.float()) * torch.finfo(torch.float32).min,
    "added twice": lambda s, m: s + (1 - m.float()) * -1e9 + torch.where(m == 0, -1e9, 0.0),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_stay_finite(name):
    def attend(scores, mask):
        return MASKS[name](scores, mask).softmax(-1)

    mask = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0]])
    inputs = (torch.tensor([[1.0, -2, 30, 4], [0, 0, 0, 0]]), mask)
    assert error_in_true_halves(halved(attend, inputs), attend, inputs) < 2e-3


def test_calibration_finds_an_overflow_that_the_weights_do_not_show():
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64)).eval()
    model[0].weight.data *= 40
    x = (torch.randn(8, 64) * 3000,)
    assert not error_in_true_halves(halved(model, x), model, x) < 1
    program = halved(model, x, calibration=[x])
    assert error_in_true_halves(program, model, x) < 3e-3
    assert weight_types(program)["2.weight"] == "float16"


@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
def test_float32_widens_a_half_model_without_a_cast(source):
    model, x = Mlp().to(source), torch.randn(3, 7, 128)
    program = export(model, (x.to(source),), precision=torch.float32)
    assert "Cast" not in op_types(program)
    assert error_of(program, model.float(), (x,)) < 1e-5


def test_bfloat16():
    model, x = Mlp(), torch.randn(3, 7, 128)
    program = halved(model, (x,), precision="bfloat16")
    assert "Cast" not in op_types(program)
    assert weight_types(program)["up.weight"] == "bfloat16"
    runnable = halved(model, (x,), precision="bfloat16", target="onnxruntime")
    assert weight_bytes(runnable) < 1.05 * weight_bytes(program)
    assert relative_error(runnable(x)[0].float(), model(x).detach()) < 0.01


def test_a_target_without_the_type_names_another():
    message = refusal(Mlp(), (torch.randn(2, 128),), precision="bfloat16", target="tensorrt-8")
    assert "--precision float16" in message
