"""`quantize`: the values, the sizes, and the kernels that onnxruntime ends up running."""

import numpy as np
import onnx
import pytest
import torch
from harness import export, op_types, refusal, session
from lowered import (
    Mlp,
    Residual,
    Tied,
    batches,
    error_of,
    kernels_run,
    quantized,
    relative_error,
    weight_bytes,
    weight_types,
)
from torch import nn

import opcast
from opcast._run.sessions import open_session

# The most error, and the largest share of the float32 size.
MODES = {
    "int8-weights": (0.02, 0.28),
    "int4-weights": (0.13, 0.16),
    "int8-dynamic": (0.03, 0.28),
    "int8-static": (0.04, 0.28),
}
ROWS = {0: {0: "batch", 1: "length"}}


def float_bytes(model):
    return 4 * sum(each.numel() for each in model.parameters())


@pytest.mark.parametrize("target", ["onnxruntime", "onnx", "onnxruntime@1.18"])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_is_close_and_small(mode, target):
    model, (most_error, most_size) = Mlp(), MODES[mode]
    program = quantized(model, (torch.randn(4, 9, 128),), mode, target=target, dynamic=ROWS)
    assert 1e-4 < error_of(program, model, (torch.randn(3, 20, 128),)) < most_error
    assert weight_bytes(program) < most_size * float_bytes(model)
    assert 1e-3 < program.weight_error < most_error


@pytest.mark.parametrize(
    ("mode", "kernel"),
    [
        ("int8-weights", "MatMulNBits"),
        ("int4-weights", "MatMulNBits"),
        ("int8-dynamic", "DynamicQuantizeMatMul"),
        ("int8-static", "MatMulIntegerToFloat"),
    ],
)
def test_onnxruntime_runs_an_integer_kernel_for_each_product(mode, kernel, tmp_path):
    kernels = kernels_run(quantized(Mlp(), (torch.randn(4, 9, 128),), mode, dynamic=ROWS), tmp_path)
    assert kernels[kernel] == 2
    assert not kernels.keys() & {"MatMul", "Gemm", "Cast", "DequantizeLinear"}


@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize("mode", MODES)
def test_a_file_is_right_with_the_runtimes_optimiser_off(mode, precision):
    model, ids = Tied(), (torch.randint(300, (4, 30)),)
    program = quantized(model, ids, mode, precision=precision)
    program.initialize_inference_session(lambda file: open_session(file, optimize=False))
    assert relative_error(program(*ids)[0], model(*ids).detach()) < 0.12


def test_a_static_convnet_stays_in_integers_throughout(tmp_path):
    model = Residual()
    program = quantized(model, (torch.randn(4, 3, 16, 16),), "int8-static")
    assert error_of(program, model, (torch.randn(4, 3, 16, 16),)) < 0.02
    kernels = kernels_run(program, tmp_path)
    assert (kernels["QLinearConv"], kernels["QLinearAdd"], kernels["QGemm"]) == (3, 1, 1)
    assert not kernels.keys() & {"Conv", "Relu", "Add"}


@pytest.mark.parametrize("mode", ["int8-weights", "int4-weights", "int8-dynamic"])
def test_a_convolution_is_stored_in_int8_and_widened_only_once(mode, tmp_path):
    model, x = Residual(), (torch.randn(2, 3, 8, 8),)
    program = quantized(model, x, mode)
    assert weight_types(program)["second.weight"] == "int8"
    assert error_of(program, model, x) < 0.1
    assert not kernels_run(program, tmp_path).keys() & {"DequantizeLinear", "Cast"}


@pytest.mark.parametrize("target", ["onnxruntime", "onnx", "onnxruntime-cuda", "onnxruntime@1.18"])
@pytest.mark.parametrize("mode", MODES)
def test_a_tied_embedding_is_stored_once(mode, target):
    if (mode, target) == ("int8-dynamic", "onnxruntime-cuda"):
        pytest.skip("that provider has no DynamicQuantizeLinear")
    model, ids = Tied(), (torch.randint(300, (8, 40)),)
    program = quantized(model, ids, mode, target=target)
    assert error_of(program, model, ids) < (0.16 if mode == "int4-weights" else 0.03)
    assert weight_bytes(program) < 0.28 * float_bytes(model)


def test_keeping_one_layer_of_a_tied_weight_keeps_the_weight():
    program = quantized(
        Tied(), (torch.randint(300, (2, 5)),), "int4-weights", keep_precision="head"
    )
    assert weight_bytes(program) < 4 * 300 * 192 + 192 * 192
    assert op_types(program).count("MatMulNBits") == 1


@pytest.mark.parametrize("target", ["onnxruntime", "onnx", "onnxruntime-cuda"])
@pytest.mark.parametrize(("width", "block_size"), [(96, 32), (50, 16), (7, None), (192, None)])
@pytest.mark.parametrize("mode", ["int4-weights", "int8-weights"])
def test_blocks_need_not_fit_a_row(mode, width, block_size, target):
    model = nn.Sequential(nn.Embedding(61, width), nn.Linear(width, 45)).eval()
    ids = (torch.randint(61, (3, 5)),)
    program = quantized(model, ids, mode, block_size=block_size, target=target)
    assert error_of(program, model, ids) < MODES[mode][0]
    assert weight_types(program)["0.weight"] in ("uint8", "int8")


@pytest.mark.parametrize("mode", MODES)
def test_gemm_keeps_its_factors(mode):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = (
                nn.Parameter(torch.randn(64, 48)),
                nn.Parameter(torch.randn(48)),
            )

        def forward(self, x):
            return torch.addmm(self.bias, x.t(), self.weight, beta=3, alpha=0.5)

    model, x = Scaled().eval(), (torch.randn(64, 30),)
    assert error_of(quantized(model, x, mode), model, x) < MODES[mode][0]


@pytest.mark.parametrize("mode", MODES)
def test_recurrent_and_transposed_layers_are_stored_in_int8(mode):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.up = nn.LSTM(32, 32), nn.ConvTranspose1d(32, 16, 3, groups=2)

        def forward(self, x):
            return self.up(self.lstm(x)[0].permute(1, 2, 0))

    model, x = Mixed().eval(), (torch.randn(12, 4, 32),)
    program = quantized(model, x, mode)
    assert error_of(program, model, x) < 0.03
    assert weight_bytes(program) < 0.4 * float_bytes(model)


def test_searching_beats_the_extremes():
    model = nn.Linear(512, 64, bias=False).eval()
    nn.init.normal_(model.weight)
    blocks = model.weight.detach().reshape(-1, 64)
    low, scale = blocks.amin(1, True), (blocks.amax(1, True) - blocks.amin(1, True)) / 15
    zero = (-low / scale).round()
    plain = (((blocks / scale).round() + zero).clamp(0, 15) - zero) * scale
    program = quantized(model, (torch.eye(512),), "int4-weights")
    # The identity is exact in int8, so this is the error of the weights alone.
    measured = error_of(program, model, (torch.eye(512),))
    assert measured < 0.97 * relative_error(plain, blocks)
    assert program.weight_error == pytest.approx(measured, rel=1e-3)


def test_calibration_tells_int4_which_columns_matter():
    model = nn.Linear(256, 64, bias=False).eval()
    nn.init.normal_(model.weight)
    loud = torch.ones(256).index_fill(0, torch.arange(0, 256, 64), 20)
    data = [(torch.randn(64, 256) * loud,) for _ in range(3)]
    blind = quantized(model, data[0], "int4-weights")
    informed = quantized(model, data[0], "int4-weights", calibration=data[:2])
    assert error_of(informed, model, data[2]) < 0.8 * error_of(blind, model, data[2])


def test_one_loud_row_does_not_drown_the_others():
    model, x = nn.Linear(128, 64, bias=False).eval(), torch.randn(16, 128)
    x[0] *= 1000
    x[1] = 0
    actual = quantized(model, (x,), "int8-dynamic")(x)[0]
    assert relative_error(actual[2:], model(x).detach()[2:]) < 0.02
    assert not actual[1].any()


@pytest.mark.parametrize("mode", ["int8-dynamic", "int8-static"])
def test_one_loud_channel_does_not_drown_the_others(mode):
    model, x = Mlp(), (torch.randn(8, 16, 128),)
    with torch.no_grad():
        model.norm.weight[5] = 60
        model.up.weight[:, 5] /= 60
    assert error_of(quantized(model, x, mode), model, x) < 0.045


def test_an_input_that_no_range_holds_stays_in_floats():
    model, x = nn.Linear(128, 64).eval(), torch.randn(4000, 128)
    x[0] *= 3000
    program = quantized(model, (x,), "int8-static", calibration=[x])
    assert "1 of 1 layers" in program.notes[0].message
    assert relative_error(program(x)[0][1:], model(x).detach()[1:]) < 0.02


@pytest.mark.parametrize("mode", ["int8-dynamic", "int8-static"])
def test_pairs_of_products_fit_16_bits(mode):
    model = nn.Linear(64, 32, bias=False).eval()
    nn.init.uniform_(model.weight, 0.9, 1)
    x = (torch.rand(8, 64) / 10 + 0.9,)
    program = quantized(model, x, mode, calibration=[x])
    assert error_of(program, model, x) < 0.01
    (stored,) = (each for each in program.model_proto.graph.initializer if each.name == "weight")
    integers = onnx.numpy_helper.to_array(stored).astype(int)
    rows = integers if integers.shape == (32, 64) else integers.T
    assert 120 < np.abs(rows[:, ::2] + rows[:, 1::2]).max() <= 128


def test_a_dead_channel_keeps_its_bias():
    model, x = nn.Conv2d(4, 8, 3).eval(), (torch.randn(4, 4, 8, 8),)
    with torch.no_grad():
        model.weight[:4] *= 1e-12
        model.weight[0], model.bias[:] = 0, 1
    assert error_of(quantized(model, x, "int8-static"), model, x) < 0.02


@pytest.mark.parametrize("size", [1e-9, 1e7])
def test_weights_of_any_size_keep_their_digits(size):
    model, x = nn.Linear(64, 64, bias=False).eval(), (torch.randn(4, 64),)
    model.weight.data *= size
    assert error_of(quantized(model, x, "int4-weights"), model, x) < 0.1


@pytest.mark.parametrize("source", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("precision", [None, "float16", "float32"])
@pytest.mark.parametrize("mode", MODES)
def test_a_mode_goes_with_any_float_type(mode, precision, source):
    model, ids = Tied(), (torch.randint(300, (4, 30)),)
    expected = model(*ids).detach()
    program = quantized(model.to(source), ids, mode, precision=precision)
    session(program.model_proto)
    assert relative_error(program(*ids)[0].float(), expected) < 0.12
    assert weight_bytes(program) < 0.28 * float_bytes(model)


def test_layers_in_a_branch_are_quantised():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return self.a(x) if bool(x.sum() > 0) else self.b(x)

    model, x = Branching().eval(), torch.randn(4, 64)
    for mode, (most_error, _) in MODES.items():
        program = quantized(torch.jit.script(model), (x,), mode)
        assert weight_bytes(program) < 0.35 * float_bytes(model)
        assert max(error_of(program, model, (each,)) for each in (x, -x)) < most_error


@pytest.mark.parametrize("opset", [7, 10, 13])
def test_int8_weights_work_at_any_opset(opset):
    model, x = Residual(), (torch.randn(2, 3, 8, 8),)
    program = quantized(model, x, "int8-weights", opset=opset, target="onnx")
    assert error_of(program, model, x) < 0.02


@pytest.mark.parametrize(
    ("mode", "options", "way_out"),
    [
        ("int8-dynamic", {"target": "tensorrt"}, "--quantize int8-static"),
        ("int4-weights", {"target": "qnn"}, "--quantize int8-static"),
        ("int4-weights", {"target": "onnx", "opset": 17}, "use opset 21"),
        ("int8-dynamic", {"opset": 9}, "--quantize int8-weights"),
    ],
)
def test_a_refusal_names_a_mode_that_runs(mode, options, way_out):
    message = refusal(Mlp(), (torch.randn(2, 128),), quantize=mode, **options)
    assert f"cannot run {mode}" in message
    assert way_out in message


def test_a_weight_that_is_not_finite_is_refused(tmp_path):
    model = Mlp()
    model.down.weight.data[100, 3] = float("nan")
    with pytest.raises(opcast.UnsupportedError, match=r"'down\.weight' has values that are NaN"):
        opcast.export(model, torch.randn(2, 128), tmp_path / "m.onnx", quantize="int4-weights")
    assert not list(tmp_path.iterdir())


def test_a_model_without_weights_gets_a_note():
    program = export(torch.sin, (torch.randn(3),), quantize="int8-weights")
    assert "changes nothing" in program.notes[0].message


def test_writing_twice_gives_the_same_bytes_and_error():
    program = quantized(Tied(), (torch.randint(300, (2, 5)),), "int4-weights")
    first, error = program.model_proto.SerializeToString(), program.weight_error
    assert program.model_proto.SerializeToString() == first
    assert program.weight_error == error


def test_calibration_takes_the_forms_that_loaders_give():
    model, data = Mlp(), batches(4, 128)
    forms = [
        iter(data),
        [x for (x,) in data],
        [{"x": x.numpy().astype("float64")} for (x,) in data],
        torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(torch.cat([x for (x,) in data])), batch_size=4
        ),
    ]
    programs = [quantized(model, data[0], "int8-static", calibration=each) for each in forms]
    assert len({each.model_proto.SerializeToString() for each in programs}) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is empty"),
        ([torch.zeros(0, 128)], "is empty"),
        (
            [torch.ones(2, 128), torch.full((2, 128), torch.nan)],
            r"batch 1\) has values that are NaN",
        ),
        ([torch.full((2, 128), torch.inf)], "NaN or infinite"),
        ([{"image": torch.ones(2, 128)}], "batch 0"),
        ([torch.ones(2, 5)], r"the shape \[2, 5\], and the model takes \[batch, 128\]"),
        ([torch.ones(2, 128).long()], "is int64, and the model takes float32"),
        ([(torch.ones(2, 128), torch.ones(2))], "not like the example"),
        (torch.ones(2, 128), "put a single batch in a list"),
        (None, "needs calibration data"),
    ],
)
def test_bad_calibration_data_is_an_error(data, message):
    with pytest.raises(opcast.UsageError, match=message):
        quantized(
            Mlp(),
            (torch.randn(2, 128),),
            "int8-static",
            calibration=data,
            dynamic={0: {0: "batch"}},
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8"}, "choose one of int8-weights"),
        ({"precision": "fp16"}, "choose one of float16"),
        ({"quantize": "int4-weights", "block_size": 48}, "16, 32, 64"),
        ({"quantize": "int8-dynamic", "block_size": 32}, "is for --quantize"),
        ({"keep_precision": ["up"]}, "no effect"),
        ({"quantize": "int8-weights", "keep_precision": ["dwon"]}, "did you mean 'down'"),
        ({"quantize": "int8-weights", "export_params": False}, "stay replaceable"),
    ],
)
def test_options_that_make_no_sense_are_errors(options, message):
    with pytest.raises(opcast.UsageError, match=message):
        export(Mlp(), (torch.randn(2, 128),), **options)
