"""How a live script takes its example: axis names, defaults, and the default dtype."""

import pytest
import torch
from harness import Function, assert_same, check, export, run, session, shape_of
from torch import nn

import opcast


@pytest.mark.parametrize("names", [("0", "1"), ("a b", "a-b"), ("none", "2x3"), ("ü:]", "@")])
def test_an_axis_keeps_any_name(names):
    model, axes = torch.jit.script(nn.ReLU()), {0: dict(enumerate(names))}
    program = check(model, [(torch.randn(3, 4),), (torch.randn(2, 5),)], dynamic=axes)
    assert shape_of(program.model_proto.graph.input[0]) == list(names)


class Masked(nn.Linear):
    def forward(self, x, mask=None, scale: float = 3.0):
        y = (x @ self.weight) * scale
        return y if mask is None else y * mask


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Masked(2, 2)

    def forward(self, x, mask):
        return self.inner(x, mask)


@pytest.mark.parametrize("make", [lambda: Masked(2, 2), Outer])
def test_a_default_of_none_that_is_not_annotated(make):
    model, inputs = make().eval(), (torch.randn(2), torch.randn(2))
    program = export(torch.jit.script(model), inputs)
    assert program.input_names == ["x", "mask"]
    assert_same(run(session(program.model_proto), inputs), [model(*inputs).detach().numpy()])


def test_leaving_out_such_an_argument_says_how_to_annotate_it():
    with pytest.raises(opcast.UsageError, match=r"Optional\[Tensor\]"):
        export(torch.jit.script(Masked(2, 2).eval()), (torch.randn(2),))


def promotions(x):
    return x * 0.1, x / 3, x.sqrt(), torch.ones(2), torch.arange(0.0, 2.0), torch.full([2], 0.1)


def test_promotion_follows_a_default_dtype_of_float64(tmp_path):
    inputs = (torch.tensor([1, 2**40 + 1]),)
    torch.set_default_dtype(torch.float64)
    try:
        check(promotions, [inputs], rtol=1e-14, atol=0)
        check(torch.jit.script(promotions), [inputs], rtol=1e-14, atol=0)
        expected = [each.numpy() for each in promotions(*inputs)]
        torch.export.save(torch.export.export(Function(promotions), inputs), tmp_path / "m.pt2")
    finally:
        torch.set_default_dtype(torch.float32)
    converted = opcast.convert(tmp_path / "m.pt2", tmp_path / "m.onnx")
    assert_same(run(session(converted.model_proto), inputs), expected, rtol=1e-14, atol=0)
