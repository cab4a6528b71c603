"""What the tests of `precision` and `quantize` share."""

import collections

import numpy as np
import onnx
import onnxruntime
import torch
from harness import eager, export, session, tensors_in
from onnx.reference import ReferenceEvaluator
from torch import nn


class Mlp(nn.Module):
    def __init__(self, width=128, hidden=256):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)
        self.eval()

    def forward(self, x):
        return self.down(nn.functional.gelu(self.up(self.norm(x))))


class Tied(nn.Module):
    def __init__(self, words=300, width=192):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.mix = nn.Linear(width, width)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embed.weight
        self.eval()

    def forward(self, ids):
        return self.head(self.mix(self.embed(ids)).tanh())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.first = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.second = nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Linear(16, 24)
        self.eval()

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.second(self.first(x))).relu().mean((2, 3)))


def relative_error(actual, expected):
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def feeds_for(proto, inputs):
    """In the types of the file's inputs."""
    return {
        port.name: tensor.numpy().astype(
            onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        )
        for port, tensor in zip(proto.graph.input, tensors_in(inputs), strict=True)
    }


def error_of(program, model, inputs):
    """Of the first output in onnxruntime, after the full checker."""
    proto = program.model_proto
    return relative_error(
        session(proto).run(None, feeds_for(proto, inputs))[0], eager(model, inputs)[0]
    )


def error_in_true_halves(program, model, inputs):
    """ONNX's reference rounds every result to its type, which onnxruntime's CPU provider skips."""
    proto = program.model_proto
    onnx.checker.check_model(proto, full_check=True)
    with np.errstate(all="ignore"):
        actual = ReferenceEvaluator(proto).run(None, feeds_for(proto, inputs))[0]
    return relative_error(actual, eager(model, inputs)[0])


def kernels_run(program, folder):
    """The ops that are left once onnxruntime has optimised the graph."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    graph = onnx.load(options.optimized_model_filepath).graph
    return collections.Counter(node.op_type for node in graph.node)


def weight_bytes(program):
    return sum(len(each.raw_data) for each in program.model_proto.graph.initializer)


def weight_types(program):
    """The type of each named initializer, as NumPy spells it."""
    return {
        each.name: onnx.helper.tensor_dtype_to_np_dtype(each.data_type).name
        for each in program.model_proto.graph.initializer
    }


def batches(*shape, count=4):
    return [(torch.randn(shape),) for _ in range(count)]


def quantized(model, example, mode, **options):
    """With calibration data like the example, if the mode needs it and none is given."""
    if mode == "int8-static":
        like = [tuple(torch.randn_like(x) if x.is_floating_point() else x for x in example)]
        options.setdefault("calibration", [example, *like * 2])
    return export(model, example, quantize=mode, **options)
