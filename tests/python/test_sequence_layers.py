"""Recurrent layers, attention, embeddings and dropout."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch.onnx.ops
from harness import check, export, op_types, run, session
from torch import nn
from torch.nn.utils import rnn

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 5, 2, bidirectional=True),
    "lstm_projected": lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2),
    "lstm_bare": lambda: nn.LSTM(3, 5, bias=False, batch_first=True),
    "gru": lambda: nn.GRU(3, 5, 2, bidirectional=True, dropout=0.5),
    "tanh": lambda: nn.RNN(3, 5, 2),
    "relu": lambda: nn.RNN(3, 5, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_recurrent_layers_at_any_length(name):
    inputs = [(torch.randn(*sizes, 3),) for sizes in ((4, 2), (7, 3), (1, 1))]
    check(LAYERS[name]().eval(), inputs, dynamic={0: {0: "first", 1: "second"}})


def test_an_lstm_without_a_state_is_one_node():
    program = check(nn.LSTM(3, 5).eval(), [(torch.randn(4, 2, 3),)], dynamic={0: {1: "batch"}})
    assert op_types(program) == ["LSTM", "Squeeze"]


class Packed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        output, state = self.layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(output, padding_value=-2.0), state


@pytest.mark.parametrize("name", ["lstm", "lstm_projected", "gru"])
def test_packed_sequences(name, tmp_path):
    inputs = [(torch.randn(5, 3, 3), torch.tensor(n)) for n in ([2, 5, 3], [4, 1, 2])]
    torch.jit.script(Packed(LAYERS[name]()).eval()).save(tmp_path / "packed.pt")
    check(torch.jit.load(tmp_path / "packed.pt"), inputs, notes=None)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(cell):
    state = torch.randn(2, 5)
    state = (state, state.cos()) if cell is nn.LSTMCell else state
    check(cell(3, 5).eval(), [(torch.randn(2, 3), state)], opset=11)


@pytest.mark.parametrize("opset", [14, 23])
def test_attention(opset):
    def attend(q, k, v, seen):
        sdpa = F.scaled_dot_product_attention
        return (
            sdpa(q, k, v, is_causal=True, enable_gqa=True),
            sdpa(q, k, v, seen, scale=0.7, enable_gqa=True),
            sdpa(q, k[:1, :1], v[:1, :1], seen.float().log()),
            sdpa(q[0, 0], k[0, 0], v[0, 0], seen[1:2], scale=-1.0),
            sdpa(q[:, :2], k, v, seen[:, :1]),
            sdpa(q[:, :, None], k[:, None], v[:, None], seen, enable_gqa=False),
        )

    def example(queries, keys):
        seen = torch.rand(queries, keys) < 0.7
        seen[0] = False
        k, v = torch.randn(2, 2, keys, 6), torch.randn(2, 2, keys, 3)
        return torch.randn(2, 4, queries, 6), k, v, seen

    keys = {2: "keys"}
    dynamic = {0: {2: "queries"}, 1: keys, 2: keys, 3: {0: "queries", 1: "keys"}}
    check(attend, [example(5, 7), example(8, 3)], opset=opset, dynamic=dynamic, notes=None)


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers(norm_first):
    shapes = [(24, 8), (24,), (8, 8), (8,), (8,), (8,), (8,), (8,), (6, 8), (6,), (8, 6), (8,)]
    weights = [0.5 * torch.randn(shape) for shape in shapes]

    def fused(x, padding):
        layer = torch._transformer_encoder_layer_fwd(
            x, 8, 2, *weights[:4], norm_first, norm_first, 1e-5, *weights[4:], padding, 1
        )
        heads = torch._native_multi_head_attention(
            x, x, x, 8, 2, *weights[:4], padding, True, norm_first, 1
        )
        return layer, heads

    padding = torch.tensor([[False, False, True], [False, False, False]])
    check(fused, [(torch.randn(2, 3, 8), padding)])


@pytest.mark.parametrize("opset", [18, 23])
def test_onnx_operators_called_by_name(opset):
    ops = torch.onnx.ops

    def layers(x, past, angles, positions):
        turned = ops.rotary_embedding(x, angles.cos(), angles.sin(), positions, interleaved=True)
        capped = ops.attention(turned, x, x, None, past, past, softcap=2.0, qk_matmul_output_mode=3)
        flat = x.transpose(1, 2).flatten(2)
        return capped, ops.attention(flat, flat, flat, q_num_heads=2, kv_num_heads=2)[0]

    inputs = (torch.randn(2, 2, 3, 4), torch.randn(2, 2, 5, 4), torch.randn(9, 2))
    check(layers, [(*inputs, torch.randint(9, (2, 3)))], opset=opset)


def test_a_symbolic_operator_keeps_its_domain_and_attributes():
    def custom(x):
        return torch.onnx.ops.symbolic(
            "com.microsoft::QuickGelu", [x], {"alpha": 2.0}, dtype=x.dtype, shape=x.shape, version=1
        )

    x = torch.randn(2, 3)
    (got,) = run(session(export(custom, (x,)).model_proto), (x,))
    np.testing.assert_allclose(got, x * (2 * x).sigmoid(), atol=1e-5)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_that_are_empty_or_padded(mode):
    bag = nn.EmbeddingBag(6, 3, mode=mode, padding_idx=2, include_last_offset=mode == "mean").eval()
    t = torch.tensor
    inputs = [(t([1, 2, 5, 5, 0, 2]), t([0, 3, 3, 5, 6])), (t([2, 4, 3]), t([0, 1, 3]))]
    check(bag, inputs, dynamic={0: {0: "ids"}, 1: {0: "bags"}})


def test_dropout_in_training_drops_and_rescales():
    x = torch.ones(40, 50, 3)
    program = export(lambda x: (F.dropout(x, 0.2), F.dropout1d(x, 0.2)), (x,), opset=18)
    elements, channels = run(session(program.model_proto), (x,))
    for dropped in (elements, channels):
        assert set(np.unique(dropped)) == {0, 1.25}
        assert 0.1 < (dropped == 0).mean() < 0.3
    assert (channels == channels[..., :1]).all()
    assert (elements != elements[..., :1]).any()


def test_half_precision_attention_keeps_its_scores_in_float32():
    inputs = tuple((5 * torch.randn(3, 4, 4, 6, 8)).half())
    check(torch.nn.functional.scaled_dot_product_attention, [inputs], rtol=1e-2, atol=1e-2)
