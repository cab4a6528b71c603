"""Each rewrite's graph is run before and after it, against PyTorch."""

import math
from collections import Counter

import pytest
import torch
from harness import assert_same, check, eager, export, op_types, run, session
from random_programs import EXAMPLE, OTHER_SIZES, RandomProgram, program_inputs
from torch import nn
from torch.nn import functional

BATCH = {0: {0: "batch"}}
BATCH_AND_LENGTH = {0: {0: "batch", 1: "length"}}


class Net(nn.Module):
    """`function(self, *inputs)`, with the given layers and parameters as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def optimised(model, inputs, opset=23, **options):
    """How often each op occurs in the optimised graph."""
    if isinstance(model, nn.Module):
        model.eval()
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if "running_var" in name else -1, 1)
    check(model, inputs, opset=opset, optimize=False, **options)
    return Counter(op_types(check(model, inputs, opset=opset, **options)))


def batches(*shape):
    return [(torch.randn(batch, *shape),) for batch in (2, 3, 1)]


def sequences(width):
    return [(torch.randn(batch, length, width),) for batch, length in ((2, 5), (3, 7), (1, 1))]


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "op"),
    [
        (nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6), (4, 5, 5), "Conv"),
        (nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6, affine=False), (4, 5), "Conv"),
        (nn.ConvTranspose1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), (4, 5), "ConvTranspose"),
        (nn.Linear(4, 6), nn.BatchNorm1d(6), (4,), "Gemm"),
    ],
)
def test_batch_norm_folds_into_the_layer_before(layer, norm, shape, op):
    assert optimised(nn.Sequential(layer, norm), batches(*shape), dynamic=BATCH) == {op: 1}


def test_batch_norm_stays_where_it_cannot_fold():
    shared = Net(lambda m, x: (m.norm(y := m.conv(x)), y), conv=nn.Conv1d(2, 3, 1))
    shared.norm = nn.BatchNorm1d(3)
    assert optimised(shared, batches(2, 4), dynamic=BATCH)["BatchNormalization"] == 1
    # The norm's channels are the projection's rows here, not its columns.
    across = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    assert optimised(across, batches(3, 3), dynamic=BATCH)["BatchNormalization"] == 1


def test_factors_and_offsets_fold_through_a_transpose():
    model = Net(
        lambda m, x: (m.linear(x).transpose(1, 2) * m.gain - m.offset) / 4,
        linear=nn.Linear(4, 3),
        gain=torch.ones(3, 1),
        offset=torch.ones(3, 1),
    )
    ops = optimised(model, batches(3, 4), dynamic=BATCH)
    assert ops == {"MatMul": 1, "Add": 1, "Transpose": 1}


def test_a_factor_on_rows_or_a_dividend_is_not_folded():
    model = Net(
        lambda m, x: (m.a(x) * m.gain, 2 - m.b(x)),
        a=nn.Linear(4, 3),
        b=nn.Linear(4, 3),
        gain=torch.ones(3, 1),
    )
    ops = optimised(model, batches(3, 4), dynamic=BATCH)
    assert (ops["Mul"], ops["Sub"]) == (1, 1)


def test_a_tied_weight_is_not_copied_to_take_a_factor():
    model = Net(
        lambda m, ids: functional.linear(m.table(ids), m.table.weight) * 0.5,
        table=nn.Embedding(300, 32),
    )
    weights = check(model, [(torch.randint(300, (2, 3)),)]).model_proto.graph.initializer
    assert [weight.name for weight in weights if len(weight.dims) == 2] == ["table.weight"]


def test_zero_padding_folds_into_a_convolution():
    def padded(value):
        return Net(
            lambda m, x: m.conv(functional.pad(x, (1, 2, 0, 3), value=value)),
            conv=nn.Conv2d(2, 3, 3, stride=2, padding=1),
        )

    assert optimised(padded(0), batches(2, 5, 5), dynamic=BATCH) == {"Conv": 1}
    assert optimised(padded(1), batches(2, 5, 5), dynamic=BATCH) == {"Pad": 1, "Conv": 1}


def test_a_product_and_its_bias_are_one_gemm():
    model = Net(lambda m, x: x @ m.w + m.b, w=torch.ones(4, 3), b=torch.ones(3))
    assert optimised(model, batches(4), dynamic=BATCH) == {"Gemm": 1}


def test_a_bias_of_zeros_is_dropped():
    layer = nn.Linear(4, 3).eval()
    nn.init.zeros_(layer.bias)
    check(layer, batches(2, 4), dynamic=BATCH, optimize=False)
    assert op_types(check(layer, batches(2, 4), dynamic=BATCH)) == ["MatMul"]


def test_flattening_for_a_gemm_is_undone():
    model = Net(lambda m, x: m.fc(x.view(-1, 4)).view(*x.shape[:2], 3), fc=nn.Linear(4, 3))
    assert optimised(model, sequences(4), dynamic=BATCH_AND_LENGTH) == {"MatMul": 1, "Add": 1}


def test_transposes_meet_across_a_projection():
    model = Net(lambda m, x: m.fc(x.transpose(0, 1)).relu().transpose(0, 1), fc=nn.Linear(4, 3))
    assert "Transpose" not in optimised(model, sequences(4), dynamic=BATCH_AND_LENGTH)
    model = Net(lambda m, x: m.fc(x.transpose(1, 2)).transpose(1, 2), fc=nn.Linear(4, 4))
    assert optimised(model, batches(4, 4), dynamic=BATCH)["Transpose"] == 2


def grid(x):
    return x[torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])]


def crossed_grid(x):
    return x[torch.arange(x.shape[0]), torch.arange(x.shape[1])[:, None]]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.flatten(1).view(-1, 3, 8).view(-1, 24) + 1, "Reshape Add"),
        (lambda x: x.permute(1, 2, 0).permute(1, 2, 0), "Transpose"),
        (lambda x: x.view(-1, 2, 2, 6).permute(0, 3, 1, 2).flatten(2), "Transpose"),
        (lambda x: x[:, None].transpose(1, 2).squeeze(2) + 1, "Add"),
        (lambda x: x.mT.reshape(-1, 4, 6).mT, "Transpose Reshape Transpose"),
        (lambda x: x[:, 1:][:, :, ::2], "Slice"),
        (lambda x: x[:, 1:][:, 1:-1], "Slice"),
        (lambda x: x[..., :3] * x[..., 3:], "Split Mul"),
        (lambda x: torch.cat(x.chunk(2, 1), 1) + 1, "Add"),
        (lambda x: torch.cat([torch.cat([x, -x], 1), x], 1), "Neg Concat"),
        (lambda x: torch.cat([x.abs(), -x], 1)[:, 5:7], "Neg Slice"),
        (lambda x: x.index_select(0, torch.arange(x.shape[0])) + 1, "Add"),
        (lambda x: grid(x) + 1, "Add"),
        (lambda x: x.double().float() + 1, "Add"),
        (lambda x: x.int().float(), "Cast Cast"),
        (lambda x: torch.where(~(x > 0), x, -x), "Greater Neg Where"),
        (lambda x: (x > 0).long() == 0, "Greater Not"),
        (lambda x: ~(x.int() <= 0), "Cast Greater"),
        (lambda x: x[:, :1].expand_as(x).exp() * x, "Slice Exp Mul"),
        (lambda x: torch.full_like(x, 2).sqrt() + x, "Add"),
        (lambda x: (torch.arange(x.shape[0])[:, None, None] >= 0) & (x > 0), "Greater"),
    ],
)
def test_layout_and_elementwise_rewrites(function, expected):
    assert optimised(function, batches(4, 6), dynamic=BATCH) == Counter(expected.split())


def test_index_grids_move_data_only_if_they_must():
    assert optimised(lambda x: grid(x) + 1, batches(4, 6)[:1]) == {"Add": 1}
    assert "GatherND" in optimised(crossed_grid, batches(4, 6)[:1])
    assert "GatherND" in optimised(crossed_grid, batches(4, 6), dynamic=BATCH)


CUBIC, ROOT = 0.044715, math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
        lambda x: 0.5 * x * (1 + torch.tanh(ROOT * (x + CUBIC * x**3))),
        lambda x: x * (0.5 * (torch.tanh(x * ROOT * (1 + CUBIC * x * x)) + 1)),
    ],
)
def test_gelu_is_recognised(gelu):
    assert optimised(gelu, batches(8), dynamic=BATCH) == {"Gelu": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.05 * x**3))),
        lambda x: 0.5 * x.abs() * (1 + torch.erf(x / math.sqrt(2))),
        lambda x: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6),
        lambda x: x * torch.rsqrt(x.abs().mean(-1, keepdim=True) + 1e-6),
        lambda x: torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) / x,
    ],
)
def test_look_alikes_are_left(function):
    assert not {"Gelu", "RMSNormalization"} & set(optimised(function, batches(4, 4), dynamic=BATCH))


def test_norms_are_recognised_with_their_gain_and_bias():
    def rms(m, x):
        return m.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1))

    def layer(m, x):
        centred = x - x.mean(-1, keepdim=True)
        deviation = torch.sqrt((centred * centred).mean(-1, keepdim=True) + 0.1)
        return m.gain * (centred / deviation) + m.bias

    for function, op in (rms, "RMSNormalization"), (layer, "LayerNormalization"):
        model = Net(function, gain=torch.ones(4), bias=torch.ones(4))
        assert optimised(model, sequences(4), dynamic=BATCH_AND_LENGTH) == {op: 1}


def heads(x, count):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def rotate(x, second_half=1):
    angles = torch.arange(x.shape[2])[:, None] * torch.tensor([1.0, 0.1])
    angles = torch.cat([angles, angles if second_half == 1 else angles * second_half], -1)
    return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()


@pytest.mark.parametrize("dynamic", [None, BATCH_AND_LENGTH])
def test_rotary_embedding_needs_equal_halves(dynamic):
    inputs = sequences(8)[: 3 if dynamic else 1]
    for second_half, expected in (1, 1), (2, 0):
        model = Net(lambda m, x, scale=second_half: rotate(heads(x, 2), scale))
        check(model, inputs, opset=13, dynamic=dynamic)
        ops = op_types(check(model, inputs, opset=23, dynamic=dynamic))
        assert ops.count("RotaryEmbedding") == expected


def test_rotary_embedding_from_cached_tables():
    def turn(m, x):
        cosines, sines = m.cosines[: x.shape[2]], m.sines[torch.arange(x.shape[2])]
        return x * cosines + torch.cat([-x[..., 2:], x[..., :2]], -1) * sines

    angles = torch.randn(9, 2).repeat(1, 2)
    model = Net(turn, cosines=angles.cos(), sines=angles.sin()).eval()
    inputs = [(torch.randn(2, 3, length, 4),) for length in (5, 9, 1)]
    dynamic = {0: {2: torch.export.Dim("length", max=9)}}
    check(model, inputs, opset=23, dynamic=dynamic, optimize=False)
    assert "RotaryEmbedding" in op_types(check(model, inputs, opset=23, dynamic=dynamic))


def test_grouped_rotary_attention_needs_no_layout_nodes():
    def attend(m, x):
        def repeat(y):
            return y[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)

        query, key, value = rotate(heads(m.q(x), 4)), rotate(heads(m.k(x), 2)), heads(m.v(x), 2)
        mixed = functional.scaled_dot_product_attention(
            query * 2, repeat(key), repeat(value), is_causal=True, scale=0.1
        )
        return mixed.transpose(1, 2).flatten(2)

    model = Net(attend, q=nn.Linear(8, 16), k=nn.Linear(8, 8), v=nn.Linear(8, 8))
    ops = optimised(model, sequences(8), dynamic=BATCH_AND_LENGTH)
    assert (ops["Attention"], ops["RotaryEmbedding"], ops["Transpose"]) == (1, 2, 0)


def test_a_sliced_table_of_positions_leaves_the_heads_packed():
    def attend(m, x):
        x = x + m.positions[: x.shape[1]]
        query, key, value = (heads(layer(x), 2) for layer in (m.q, m.k, m.v))
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)

    layers = {name: nn.Linear(8, 8) for name in "qkv"}
    model = Net(attend, positions=torch.randn(512, 8), **layers)
    ops = optimised(model, sequences(8), dynamic=BATCH_AND_LENGTH)
    assert (ops["Attention"], ops["Transpose"]) == (1, 0)


@pytest.mark.parametrize(("opset", "transposes"), [(18, 3), (23, 0)])
def test_multi_head_attention_with_a_padding_mask(opset, transposes):
    model = Net(
        lambda m, x: m.layer(x, x, x, key_padding_mask=x[..., 0] > 9, need_weights=False)[0],
        layer=nn.MultiheadAttention(8, 2, batch_first=True),
    )
    inputs = sequences(8)
    inputs[1][0][0, 4:, 0] = 10
    assert optimised(model, inputs, opset, dynamic=BATCH_AND_LENGTH)["Transpose"] == transposes


@pytest.mark.parametrize(("hidden", "expected"), [(-100, 1), (-math.inf, 0)])
def test_spelled_out_attention_is_recognised_unless_it_can_give_nan(hidden, expected):
    def attend(x):
        query, key, value = (heads(part, 2) for part in x.chunk(3, -1))
        bias = torch.full((5, 5), hidden, dtype=x.dtype).triu()
        return (query @ key.mT / 2 + bias).softmax(-1) @ value

    inputs = batches(5, 12)
    check(attend, inputs, opset=13, dynamic=BATCH)
    assert op_types(check(attend, inputs, opset=23, dynamic=BATCH)).count("Attention") == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: functional.linear(x, w) + 1,
        lambda x, w: torch.addmm(torch.ones(1), x, w.T) * 2 + 1,
        lambda x, w: (x[None] @ w.T + torch.tensor([0.5])) + 1,
        lambda x, w: functional.conv1d(x[..., None], w[..., None]) + 1,
    ],
)
def test_an_offset_is_not_folded_into_a_layer_of_dynamic_width(function):
    inputs = [(torch.randn(2, 4), torch.randn(width, 4)) for width in (3, 5)]
    check(function, inputs, dynamic={1: {0: "width"}})


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_is_right_before_and_after(seed):
    program = RandomProgram(seed)
    cases = [program_inputs(*sizes) for sizes in (EXAMPLE, *OTHER_SIZES)]
    dynamic = {0: {0: "batch", 1: "length"}, 1: {0: "batch", 2: "length"}}
    captured = check(program, cases, dynamic=dynamic, opset=(11, 13, 18, 23)[seed % 4])
    plain = session(export(captured.exported_program, cases[0], optimize=False).model_proto)
    assert_same(run(plain, cases[1]), eager(program, cases[1]))
