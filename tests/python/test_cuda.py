"""Models and tensors on a GPU. Segments run on onnxruntime's CPU provider."""

import copy

import pytest
import torch
from harness import assert_same, eager, export, run, session
from torch import nn

import opcast

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.conv, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8)
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.turned = nn.Parameter(torch.randn(64, 8).T)
        self.eval()

    def forward(self, ids):
        x = self.norm(self.conv(self.embedding(ids).transpose(1, 2))).transpose(1, 2)
        x = self.lstm(x + torch.arange(ids.shape[1], device=ids.device)[:, None])[0]
        x = self.attention(x, x, x, need_weights=False)[0] @ self.turned
        scores, best = x.topk(2)
        return scores.sin() * 2 + 1, best


@pytest.fixture(autouse=True)
def _exact_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def tokens(batch, length):
    return torch.randint(20, (batch, length))


@pytest.mark.parametrize("capture", ["export", "trace", "script"])
def test_export_reads_weights_on_the_gpu(capture):
    model = Mixed()
    on_gpu, example = copy.deepcopy(model).cuda(), (tokens(2, 5).cuda(),)
    program = export(
        torch.jit.script(on_gpu) if capture == "script" else on_gpu,
        example,
        dynamic={0: {0: "batch", 1: "length"}},
        dynamo=capture != "trace",
        verify=True,
    )
    assert not program.notes and on_gpu.turned.is_cuda
    other = (tokens(3, 7),)
    assert_same(run(session(program.model_proto), other), eager(model, other))


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt-8"])
def test_a_compiled_module_takes_and_returns_tensors_on_the_gpu(target, tmp_path):
    model = Mixed().cuda()
    module = opcast.compile(
        model,
        tokens(2, 5).cuda(),
        dynamic_shapes=({0: "batch"},),
        target=target,
        torch_executed_ops=["aten::embedding", "aten::topk"],
    )
    assert [step["kind"] for step in module.manifest["steps"]] == ["torch", "onnx"] * 2
    module.save(tmp_path)
    ids = tokens(3, 5).cuda()
    with torch.no_grad():
        for each in (module, opcast.load(tmp_path)):
            torch.testing.assert_close(each(ids), model(ids), rtol=1e-3, atol=1e-4)


def test_state_on_the_gpu_is_written_back():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x.mul_(2)
            return self.total.sin()

    model, x = Total().eval().cuda(), torch.ones(3, device="cuda")
    module = opcast.compile(model, x.clone())
    torch.testing.assert_close(module(x), torch.full_like(x, 2).sin())
    assert x.tolist() == model.total.tolist() == [2, 2, 2]
