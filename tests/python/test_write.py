"""The written file, as ONNX's own library reads it."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import assert_same, check, eager, export, run
from torch import nn


class Tied(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.mark.parametrize(("words", "width"), [(5, 4), (300, 64)])
def test_a_tied_weight_is_stored_once_although_one_use_is_transposed(words, width):
    program = check(Tied(words, width).eval(), [(torch.randint(words, (2, 3)),)], atol=1e-3)
    assert [list(weight.dims) for weight in program.model_proto.graph.initializer] == [
        [words, width]
    ]


def test_nodes_are_named_after_their_module_and_hold_their_origin():
    layer = nn.Linear(4, 4)
    model = nn.Sequential(nn.Sequential(layer, nn.Tanh(), nn.Tanh())).eval()
    nodes = export(model, (torch.randn(2, 4),)).model_proto.graph.node
    assert [node.name for node in nodes] == ["0.0/Gemm", "0.1/Tanh", "0.2/Tanh"]
    origin = json.loads(nodes[0].doc_string)
    assert (origin["op"], origin["module"]) == ("aten::linear", "0.0")


def test_outputs_that_no_node_of_their_own_gives():
    def outputs(x):
        y = x + 1
        return x, y, y, torch.tensor([1, 2]), torch.tensor(0.5)

    graph = check(outputs, [(torch.randn(2),), (torch.randn(2),)]).model_proto.graph
    assert len({output.name for output in graph.output}) == 5


def test_a_data_file_holds_aligned_weights_and_can_be_replaced(tmp_path):
    path = tmp_path / "m.onnx"
    example = (torch.randn(1, 2, 513),)
    for width in (600, 700):
        model = nn.Sequential(nn.Linear(513, 300), nn.Linear(300, width * 2)).eval()
        export(model, example, f=path, external_data=True)
        onnx.checker.check_model(path, full_check=True)
        assert_same(run(onnxruntime.InferenceSession(path), example), eager(model, example))
        assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    stored = {
        weight.name: {entry.key: entry.value for entry in weight.external_data}
        for weight in onnx.load(path, load_external_data=False).graph.initializer
    }
    assert stored["1.weight"]["location"] == "m.onnx.data"
    assert int(stored["1.weight"]["offset"]) % 65536 == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_folded_casts_round_as_pytorch_does(dtype):
    torch.manual_seed(0)
    weight = torch.randn(70, 50) * torch.logspace(-9, 2, 50)
    program = export(lambda x: x + weight.T.to(dtype).float(), (torch.zeros(50, 70),))
    (stored,) = program.model_proto.graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), weight.T.to(dtype).float())
