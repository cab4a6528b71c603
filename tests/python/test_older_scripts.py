"""What scripts that were written for the older exporter rely on."""

import random

import numpy as np
import onnx
import pytest
import torch
from harness import Function, check, export, op_types, refusal, shape_of
from torch import nn

import opcast


class Plugin(torch.autograd.Function):
    @staticmethod
    def forward(context, boxes, scores, limit):
        return torch.randint(limit, (len(scores), 1), dtype=torch.int32), torch.randn(1, limit, 4)

    @staticmethod
    def symbolic(g, boxes, scores, limit):
        options = {"limit_i": limit, "overlap_f": 0.5, "plugin_version_s": "1", "sizes_i": [1, 2]}
        return g.op("TRT::Detect", boxes, g.op("Sigmoid", scores), outputs=2, **options)


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_placeholder_gives_way_to_its_symbolic(dynamo):
    model, example = lambda b, s: Plugin.apply(b * 2, s, 5), (torch.ones(1, 9, 4), torch.ones(1, 9))
    axes = {0: {0: "batch"}, 1: {0: "batch"}}
    proto = export(model, example, dynamic=axes, dynamo=dynamo).model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert [node.op_type for node in proto.graph.node] == ["Mul", "Sigmoid", "Detect"]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.graph.node[2].attribute}
    assert attributes == {"limit": 5, "overlap": 0.5, "plugin_version": b"1", "sizes": [1, 2]}
    ports = [(port.type.tensor_type.elem_type, len(shape_of(port))) for port in proto.graph.output]
    assert ports == [(onnx.TensorProto.INT32, 2), (onnx.TensorProto.FLOAT, 3)]


class Suppression(torch.autograd.Function):
    @staticmethod
    def forward(context, boxes, scores, *limits):
        return torch.zeros(random.randint(1, 99), 3, dtype=torch.int64)

    @staticmethod
    def symbolic(g, *operands):
        return g.op("NonMaxSuppression", *operands)


def test_a_symbolic_of_a_standard_op_runs():
    def model(boxes, scores):
        return boxes[
            0, Suppression.apply(boxes, scores, torch.tensor([9]), torch.tensor([0.5]))[:, 2]
        ]

    boxes = torch.tensor([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])
    scores = torch.tensor([[[0.5, 0.9, 0.7]]])
    torch.testing.assert_close(export(model, (boxes, scores))(boxes, scores)[0], boxes[0, 1:])


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x.sigmoid()

    @staticmethod
    def symbolic(g, x):
        return g.op("com.microsoft::QuickGelu", x, alpha_f=1.0)


def test_a_real_forward_is_inlined_unless_the_symbolic_is_asked_for():
    model, x = Function(lambda x: Swish.apply(x)), torch.randn(2, 3)
    with pytest.warns(opcast.ExportWarning, match="Swish.forward.*autograd_inlining=False"):
        assert "QuickGelu" not in op_types(opcast.export(model, x))
    program = check(model, [(x,)], autograd_inlining=False)
    assert op_types(program) == ["QuickGelu"]
    assert shape_of(program.model_proto.graph.output[0]) == [2, 3]


def test_a_forward_outside_pytorch_gives_way_to_its_symbolic():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(np.concatenate([x.numpy() * 2] * 2))

        @staticmethod
        def symbolic(g, x):
            doubled = g.op("Mul", x, g.op("Constant", value_t=torch.tensor(2.0)))
            return g.op("Concat", doubled, doubled, axis_i=0)

    inputs = [(torch.randn(count),) for count in (3, 5)]
    check(lambda x: Scaled.apply(x), inputs, dynamic={0: {0: "n"}}, opset=9)


def test_a_symbolic_may_type_its_results_and_is_refused_if_it_must():
    class Chained(torch.autograd.Function):
        @staticmethod
        def forward(context, x, is_typed):
            raise NotImplementedError

        @staticmethod
        def symbolic(g, x, is_typed):
            y = g.op("vendor::Pack", x)
            return y.setType(x.type().with_sizes([None, 7])) if is_typed else y

    program = export(lambda x: Chained.apply(x, True), (torch.ones(3),))
    assert shape_of(program.model_proto.graph.output[0])[1] == 7
    assert "setType" in refusal(lambda x: Chained.apply(x, False), (torch.ones(3),))


@pytest.mark.usefixtures("without_the_walk")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_fallback_notes_that_it_cannot_call_a_symbolic(dynamo):
    program = export(lambda x: Swish.apply(x), (torch.ones(2),), dynamo=dynamo, fallback=True)
    assert ["Swish.forward" in note.message for note in program.notes] == [True]


def test_a_registered_symbolic_gets_a_warning():
    torch.onnx.register_custom_op_symbolic("::gelu", lambda g, x, kind: g.op("Relu", x), 9)
    try:
        with pytest.warns(opcast.ExportWarning, match="registered for aten::gelu is not used"):
            opcast.export(nn.GELU().eval(), torch.ones(2))
    finally:
        torch.onnx.unregister_custom_op_symbolic("::gelu", 9)


class Detector(nn.Module):
    def forward(self, images, targets=None):
        return [image.sum(0) for image in images]


@pytest.mark.parametrize("count", [1, 2])
def test_a_list_is_one_argument(count):
    images = [torch.rand(3, 4, 5)] * count
    assert len(export(Detector().eval(), images, dynamo=False).output_names) == count


def test_a_list_is_still_the_arguments_of_a_model_that_cannot_take_it_whole():
    assert export(nn.Linear(2, 2).eval(), [torch.ones(2)], dynamo=False).input_names == ["input"]
