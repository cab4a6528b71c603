"""Quantized models, against PyTorch's integer kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as quantization
import torch.ao.quantization.fx._decomposed
from harness import check, eager, export, op_types, refusal, run, session
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")
BATCH = {0: {0: "batch"}}
DECOMPOSED = torch.ops.quantized_decomposed


def quantized(layer, shape, per_channel=False, reduce_range=True):
    model = nn.Sequential(quantization.QuantStub(), layer, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.QConfig(
        quantization.MinMaxObserver.with_args(reduce_range=reduce_range),
        quantization.default_per_channel_weight_observer
        if per_channel
        else quantization.default_weight_observer,
    )
    quantization.prepare(model, inplace=True)
    model(2 * torch.randn(16, *shape))
    return quantization.convert(model)


def assert_within_a_step(program, model, shape):
    loaded = session(program.model_proto)
    for batch in (1, 5):
        inputs = (torch.randn(batch, *shape),)
        step = model[:-1](*inputs).q_scale()
        (actual,), (expected,) = run(loaded, inputs), eager(lambda x: model(x), inputs)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, atol=1.001 * step, rtol=0)


class Arithmetic(nn.Module):
    def __init__(self, method, number=None):
        super().__init__()
        self.method, self.number = method, number
        self.functional = nnq.FloatFunctional()

    def forward(self, x):
        other = x.transpose(2, 3) if self.number is None else self.number
        if self.method == "cat":
            return self.functional.cat([x, other], 1)
        return getattr(self.functional, self.method)(x, other)


IMAGE = (4, 6, 6)
LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=1), (4, 9)),
    "conv2d": (lambda: nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2), IMAGE),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, bias=False), (2, 3, 4, 5)),
    "conv_relu": (lambda: nn.intrinsic.ConvReLU2d(nn.Conv2d(4, 6, 3), nn.ReLU()), IMAGE),
    "linear": (lambda: nn.Linear(6, 5), IMAGE),
    "linear_relu": (lambda: nn.intrinsic.LinearReLU(nn.Linear(6, 5), nn.ReLU()), (6,)),
}
OTHERS = {
    "transposed": lambda: nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1),
    "add": lambda: Arithmetic("add"),
    "add_relu": lambda: Arithmetic("add_relu"),
    "mul": lambda: Arithmetic("mul"),
    "cat": lambda: Arithmetic("cat"),
    "add_scalar": lambda: Arithmetic("add_scalar", 9.0),
    "mul_scalar": lambda: Arithmetic("mul_scalar", -0.3),
    "max_pool": lambda: nn.MaxPool2d(3, 2, 1),
    "avg_pool": lambda: nn.AvgPool2d(2),
    "adaptive_pool": lambda: nn.AdaptiveAvgPool2d(1),
    "upsample": lambda: nn.Upsample(scale_factor=2),
    "batch_norm": lambda: nn.BatchNorm2d(4),
    "layer_norm": lambda: nn.LayerNorm(6),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "relu6": lambda: nn.ReLU6(inplace=True),
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
}


@pytest.mark.parametrize("form", ["traced", "scripted", "frozen"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_keeps_its_weights_in_8_bits(name, form):
    make, shape = LAYERS[name]
    model, example = (
        quantized(make(), shape, per_channel=form != "traced"),
        (torch.randn(2, *shape),),
    )
    compiled = torch.jit.trace(model, example) if form == "traced" else torch.jit.script(model)
    program = export(
        torch.jit.freeze(compiled) if form == "frozen" else compiled, example, dynamic=BATCH
    )
    assert_within_a_step(program, model, shape)
    weights = [tensor for tensor in program.model_proto.graph.initializer if len(tensor.dims) > 1]
    assert [tensor.data_type for tensor in weights] == [onnx.TensorProto.UINT8]


@pytest.mark.parametrize("name", OTHERS)
def test_other_op(name):
    model, example = quantized(OTHERS[name](), IMAGE), (torch.randn(2, *IMAGE),)
    assert_within_a_step(
        export(torch.jit.trace(model, example), example, dynamic=BATCH), model, IMAGE
    )


@pytest.mark.parametrize("name", ["conv_relu", "linear"])
def test_activations_that_use_all_8_bits_do_not_saturate(name, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    make, shape = LAYERS[name]
    model, example = quantized(make(), shape, reduce_range=False), (torch.randn(2, *shape),)
    assert_within_a_step(
        export(torch.jit.trace(model, example), example, dynamic=BATCH), model, shape
    )


def test_other_targets_keep_signed_weights():
    example = (torch.randn(2, 6),)
    program = export(torch.jit.script(quantized(nn.Linear(6, 5), (6,))), example, target="onnx")
    weights = [tensor for tensor in program.model_proto.graph.initializer if len(tensor.dims) > 1]
    assert [tensor.data_type for tensor in weights] == [onnx.TensorProto.INT8]


def test_onnxruntime_fuses_the_layers(tmp_path):
    layers = nn.Sequential(
        LAYERS["conv_relu"][0](), Arithmetic("add"), nn.Flatten(), nn.Linear(96, 3)
    )
    example = (torch.randn(2, *IMAGE),)
    program = export(torch.jit.trace(quantized(layers, IMAGE, per_channel=True), example), example)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    fused = {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}
    assert {"QLinearConv", "QLinearAdd", "QGemm"} <= fused
    assert not {"Conv", "Add", "Gemm"} & fused


@pytest.mark.parametrize(
    "config",
    [
        quantization.default_dynamic_qconfig,
        quantization.per_channel_dynamic_qconfig,
        quantization.float16_dynamic_qconfig,
    ],
)
def test_dynamic_linear(config):
    model = quantization.quantize_dynamic(
        nn.Sequential(nn.Linear(8, 5)).eval(), {nn.Linear: config}
    )
    inputs = [(torch.randn(2, 3, 8),), (torch.rand(4, 3, 8) + 1,), (torch.zeros(1, 3, 8),)]
    check(torch.jit.script(model), inputs, dynamic=BATCH)


class Calls(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), (5, 4)),
        (lambda: nn.GRU(4, 3, batch_first=True), (5, 4)),
        (lambda: nn.LSTMCell(4, 3), (4,)),
    ],
)
def test_dynamic_recurrent_layer(make, shape, dtype):
    model = quantization.quantize_dynamic(Calls(make()).eval(), dtype=dtype)
    check(torch.jit.script(model), [(torch.randn(n, *shape),) for n in (2, 3)], dynamic=BATCH)


def test_a_quantized_output_is_refused():
    model = torch.jit.script(quantized(nn.ReLU(), IMAGE)[:-1])
    assert "dequantize" in refusal(model, (torch.randn(1, *IMAGE),))


SCALES, ZEROS = torch.tensor([0.1, 0.02, 0.3]), torch.tensor([0, 3, 7], dtype=torch.int32)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 255), (-128, 127), (0, 15), (-127, 127), (-999, 999)]
)
def test_fake_quantize(low, high):
    def function(x):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.05, 3, low, high),
            torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 1, low, high),
        )

    program = check(function, [(4 * torch.randn(5, 3, 4),) for _ in range(2)])
    assert op_types(program).count("QuantizeLinear") == (2 if high < 256 else 0)


def test_a_model_trained_with_fake_quantization():
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(4, 3, 1))
    model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    quantization.prepare_qat(model.train(), inplace=True)
    example = (torch.randn(2, *IMAGE),)
    model(*example)
    model.apply(quantization.disable_observer).eval()
    check(torch.jit.trace(model, example), [example])


@pytest.mark.parametrize(("dtype", "low", "high"), [(torch.uint8, 0, 127), (torch.int8, -128, 127)])
def test_decomposed(dtype, low, high):
    def function(x):
        limits = (low, high, dtype)
        whole = DECOMPOSED.quantize_per_tensor(x, 0.05, 3, *limits)
        channels = DECOMPOSED.quantize_per_channel(x, SCALES, ZEROS, 1, *limits)
        scale, zero = DECOMPOSED.choose_qparams.tensor(x, low, high, 1e-5, dtype)
        chosen = DECOMPOSED.quantize_per_tensor.tensor(x, scale, zero, *limits)
        return (
            whole,
            DECOMPOSED.dequantize_per_tensor(whole, 0.05, 3, *limits),
            DECOMPOSED.dequantize_per_channel(channels, SCALES, ZEROS, 1, *limits),
            DECOMPOSED.dequantize_per_tensor.tensor(chosen, scale, zero, *limits),
        )

    check(function, [(4 * torch.randn(5, 3, 4),) for _ in range(2)])
