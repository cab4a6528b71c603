"""TorchScript models with calls that stay with PyTorch."""

import pytest
import torch
from command_line import opcast_command
from harness import export, op_types
from torch import nn

import opcast

LIBRARY = torch.library.Library("scripted", "DEF")
LIBRARY.define("running_sum(Tensor x, float gain=1.0) -> Tensor")
LIBRARY.impl("running_sum", lambda x, gain=1.0: x.cumsum(0) * gain, "CPU")
torch.library.register_fake("scripted::running_sum", lambda x, gain=1.0: torch.empty_like(x))
# Like most ops that were written for TorchScript, it has no fake kernel.
LIBRARY.define("positive_rows(Tensor x) -> (Tensor, int)")
LIBRARY.impl("positive_rows", lambda x: (x[x[:, 0] > 0], int((x[:, 0] > 0).sum())), "CPU")

ROWS = ({0: "rows"},)


class Around(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(4, 4), middle, nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.middle(self.first(x).tanh() * 2)).sigmoid() + 1


class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.scripted.running_sum(x, 0.5)


class WithoutFakeKernel(nn.Module):
    def forward(self, x):
        rows, count = torch.ops.scripted.positive_rows(x)
        return rows * count


class WithoutRule(nn.Module):
    def forward(self, x):
        return x * torch.linalg.eigvals(x.T @ x).abs().max()


class InLoop(nn.Module):
    def forward(self, x):
        for i in range(x.size(0)):
            if x[i, 0] > 0:
                x = torch.ops.scripted.running_sum(x, 1 / (i + 2))
        return x


def assert_matches(module, model):
    for rows in (5, 1, 8):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(module(x), model(x), rtol=1e-3, atol=1e-4)


def segments(folder):
    return len(list(folder.glob("*.onnx")))


@pytest.mark.parametrize(
    ("middle", "traced"),
    [(Custom, True), (Custom, False), (WithoutFakeKernel, False), (WithoutRule, True)],
)
def test_an_unknown_op_runs_in_pytorch(middle, traced, tmp_path):
    model, example = Around(middle()).eval(), (torch.randn(3, 4),)
    scripted = torch.jit.trace(model, example) if traced else torch.jit.script(model)
    opcast.compile(scripted, example, dynamic_shapes=ROWS).save(tmp_path / "bundle")
    assert segments(tmp_path / "bundle") == 2
    assert_matches(opcast.load(tmp_path / "bundle"), model)


def test_an_unknown_op_inside_control_flow():
    model = torch.jit.script(Around(InLoop()).eval())
    assert_matches(opcast.compile(model, torch.randn(3, 4), dynamic_shapes=ROWS), model)


def test_an_unknown_op_falls_through():
    model = torch.jit.script(Around(Custom()).eval())
    kind = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
    program = export(model, (torch.randn(3, 4),), operator_export_type=kind)
    assert "running_sum" in op_types(program)


@pytest.mark.parametrize("option", [("--torch-op", "aten::softmax"), ("--torch-module", "middle")])
def test_the_command_leaves_a_known_op_to_pytorch(option, tmp_path):
    model = Around(nn.Softmax(0)).eval()
    torch.jit.script(model).save(tmp_path / "model.pt")
    arguments = [tmp_path / "model.pt", "-o", tmp_path / "bundle", "--input", "x:float32[rows,4]"]
    opcast_command("partition", *arguments, *option)
    assert segments(tmp_path / "bundle") == 2
    assert_matches(opcast.load(tmp_path / "bundle"), model)
