"""Ops that an opset or a target lacks are rebuilt from others, and give PyTorch's values."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import check, op_types, refusal

ROWS = {0: {0: "rows"}}
BOTH = {0: {0: "rows", 1: "columns"}}
EDGES = [0.0, -0.0, 1e-9, -0.3, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -3.5, 7.0, -40.0, 705.0, 1e30]
EDGES += [math.inf, -math.inf, math.nan]


def matrices(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@pytest.mark.parametrize("opset", [7, 9, 11, 13])
class TestOldOpsets:
    def test_where_keeps_infinity_and_nan_out_of_the_other_choice(self, opset):
        def model(x):
            return torch.where(x > 0, x.log(), x[:1] * math.inf), x.masked_fill(x < 0, -math.inf)

        check(model, matrices((3, 4), (1, 2), (5, 3)), opset=opset, dynamic=BOTH)

    def test_ranges_fills_and_triangles(self, opset):
        def model(x):
            count = x.shape[0]
            return (
                torch.arange(count),
                torch.arange(2 * count, 0, -3),
                torch.arange(count, dtype=torch.float32) * 0.5,
                x.new_full((count, 2), 7),
                x.sum(0).expand(count, 2, -1),
                x.triu(1),
                (x > 0).tril(-1),
            )

        check(model, matrices((3, 4), (1, 4), (6, 4)), opset=opset, dynamic=ROWS)

    def test_computed_slices_and_pads(self, opset):
        table = torch.randn(20, 4)

        def model(x):
            count = x.shape[0]
            return (
                table[:count] + x,
                x[::2],
                x.flip(0),
                x[: count // 2],
                *x.split([1, count - 1]),
                F.pad(x, (0, 1, count, 2), value=3.0),
                F.pad(x[None], (2, 1), mode="circular"),
            )

        check(model, matrices((5, 4), (2, 4), (8, 4)), opset=opset, dynamic=ROWS)

    @pytest.mark.parametrize("dynamic", [None, BOTH])
    def test_cumulative_sums(self, opset, dynamic):
        shapes = [(3, 7), (1, 1), (4, 16)] if dynamic else [(3, 7)]

        def model(x):
            return x.cumsum(1), (x > 0).cumsum(0)

        check(model, matrices(*shapes), opset=opset, dynamic=dynamic)

    def test_gathers_and_scatters(self, opset):
        def model(x, order):
            index = order[None, :3].expand(2, 3)
            written = x.clone()
            written[order[:2] % 3 - 3, order[:2]] = -1.0
            return x.gather(1, index), x.scatter(1, index, x * 2), x[order % 3, -order], written

        inputs = [(torch.randn(3, 5), torch.randperm(5)) for _ in range(3)]
        check(model, inputs, opset=opset)

    def test_scatters_that_reduce_repeated_indices(self, opset):
        def model(updates, index):
            table = torch.ones(4, 3)
            wide = index[:, None].expand_as(updates)
            reduced = [table.scatter_reduce(0, wide, updates, how) for how in ("prod", "amax")]
            return table.index_add(0, index, updates), *reduced

        counts = [9, 1, 20] if opset >= 11 else [9, 9]
        inputs = [(torch.randn(count, 3), torch.randint(4, (count,))) for count in counts]
        inputs[0][0][0, 0] = math.inf
        dynamic = {0: {0: "edges"}, 1: {0: "edges"}} if opset >= 11 else None
        check(model, inputs, opset=opset, dynamic=dynamic)

    def test_smallest_values(self, opset):
        check(lambda x: x.topk(2, largest=False), matrices((3, 5), (3, 5)), opset=opset)

    def test_attention_with_a_row_that_sees_nothing(self, opset):
        def model(query, key, mask):
            return (
                F.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True),
                F.scaled_dot_product_attention(query, key, key, is_causal=True, enable_gqa=True),
            )

        def sample(length):
            mask = torch.rand(length, length) > 0.4
            mask[0] = False
            return torch.randn(2, 4, length, 8), torch.randn(2, 2, length, 8), mask

        dynamic = {0: {2: "length"}, 1: {2: "length"}, 2: {0: "length", 1: "length"}}
        check(model, [sample(5), sample(1), sample(7)], opset=opset, dynamic=dynamic)

    def test_norms_activations_and_einsum(self, opset):
        weight = torch.randn(4, 6)

        def model(x):
            return (
                F.layer_norm(x, (4, 6), weight, -weight),
                F.rms_norm(x, (6,), weight[0]),
                F.gelu(x, approximate="tanh"),
                F.hardswish(x * 4),
                F.mish(x),
                F.celu(x, 0.5),
                F.pixel_shuffle(x.transpose(1, 2), 2),
                torch.einsum("bijk,bljk->lbi", x, x[:, :2]),
            )

        check(model, matrices((2, 3, 4, 6), (1, 3, 4, 6)), opset=opset, dynamic=ROWS)

    def test_resizing(self, opset):
        def model(x):
            return (
                F.interpolate(x, scale_factor=2),
                F.interpolate(x, scale_factor=0.5),
                F.interpolate(x, scale_factor=1.5, mode="bilinear"),
                F.interpolate(x, (5, 9), mode="bilinear", align_corners=True),
                F.interpolate(x, (9, 4), mode="bicubic"),
            )

        dynamic = {0: {2: "height", 3: "width"}}
        check(model, matrices((1, 2, 6, 8), (1, 2, 7, 5)), opset=opset, dynamic=dynamic)

    @pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
    def test_bitwise_ops_at_the_extremes(self, opset, dtype):
        limits = torch.iinfo(dtype)
        a, b = torch.randint(limits.min, limits.max, (2, 40), dtype=dtype)
        a[:2] = b[1:3] = torch.tensor([limits.min, limits.max], dtype=dtype)

        def model(a, b):
            return a & b, a | b, a ^ b, ~a, a & 0x5C, a | (limits.max - 6), a ^ (limits.min + 3)

        check(model, [(a, b)], opset=opset)


def test_nonzero_at_opset_7():
    inputs = [*matrices((3, 4), (3, 4)), (-torch.ones(3, 4),)]
    check(lambda x: (x.relu().nonzero(), x[x > 0]), inputs, opset=7)


def test_rounding_and_hyperbolic_functions_at_opset_7():
    def model(x):
        return x.round(), x.sinh(), x.cosh(), x.asinh(), x.acosh(), x.atanh()

    check(model, [(torch.tensor(EDGES),)], opset=7, rtol=1e-5, atol=1e-7)


def test_float64_functions_keep_their_precision():
    def model(x):
        bounded = x.clamp(-50, 50)
        inverses = x.asin(), x.acos(), x.atan(), x.asinh(), x.acosh(), x.atanh()
        return x.erf(), x.sinh(), x.cosh(), bounded.tan(), F.elu(x), F.selu(x), *inverses

    x = torch.cat([torch.tensor(EDGES, dtype=torch.float64), torch.randn(200).double() * 2])
    check(model, [(x,)], opset=17, rtol=1e-12, atol=1e-300)


def test_erf_below_opset_9_is_noted():
    inputs = [(torch.cat([torch.tensor(EDGES), torch.linspace(-4, 4, 999)]),)]
    check(torch.erf, inputs, opset=8, notes=["precision"], rtol=0, atol=1e-6)
    assert "erf" in refusal(torch.erf, inputs[0], opset=8, strict=True)


@pytest.mark.parametrize("layer", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_float64_recurrent_layers(layer):
    model = layer(3, 4, bidirectional=True).double().eval()
    inputs = [(torch.randn(5, 2, 3, dtype=torch.float64),) for _ in range(2)]
    assert "Loop" in op_types(check(model, inputs, opset=13, rtol=1e-9, atol=1e-12))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(interleaved):
    def model(x, angles, positions):
        def rotate(x, **options):
            return torch.onnx.ops.rotary_embedding(
                x, angles.cos(), angles.sin(), positions, interleaved=interleaved, **options
            )

        packed = x.transpose(1, 2).flatten(2)
        return rotate(x, rotary_embedding_dim=4), rotate(
            packed, num_heads=3, rotary_embedding_dim=4
        )

    inputs = [(torch.randn(2, 3, 5, 6), torch.randn(9, 2), torch.randint(9, (2, 5)))]
    check(model, inputs, opset=13)


def reduce_rows(x):
    index = x[:, 0].argsort() // 2
    return torch.zeros_like(x).index_add(0, index, x)


WITHOUT = {
    "Expand": lambda x: x[:, None].expand(-1, 3, -1),
    "Expand Tile": lambda x: x[:, None].expand(-1, 3, -1),
    "Tile": lambda x: x.repeat(2, 3),
    "Tile Expand ConstantOfShape": lambda x: x.repeat(2, 3),
    "Unsqueeze Squeeze": lambda x: x[:, None].relu().squeeze(1),
    "Range": lambda x: torch.arange(x.shape[0]),
    "Range CumSum NonZero": lambda x: torch.arange(x.shape[0]),
    "Split Slice": lambda x: x.chunk(2, 1),
    "Pad": lambda x: (F.pad(x, (2, 3), mode="reflect"), F.pad(x, (2, 3), mode="replicate")),
    "CumSum Loop": lambda x: x.cumsum(1),
    "ScatterElements": lambda x: x.scatter(1, x.argsort(1)[:, :2], 1.0),
    "ScatterElements ScatterND": reduce_rows,
    "Softmax LogSoftmax": lambda x: ((x * 99).softmax(0), x.log_softmax(1)),
    "Sigmoid Tanh Reciprocal": lambda x: (x.sigmoid(), x.tanh(), (x / 50).tanh(), 1 / x),
    "Softplus LeakyRelu HardSigmoid": lambda x: (F.softplus(x), F.leaky_relu(x), F.hardsigmoid(x)),
    "Ceil Floor Round": lambda x: (x.ceil(), (x * 1e12).floor(), x.round()),
    "Cos Tan Atan Asin Acos": lambda x: (x.cos(), x.tan(), x.atan(), x.asin(), x.acos()),
    "InstanceNormalization": lambda x: F.group_norm(x, 2),
    "BatchNormalization": lambda x: F.batch_norm(x, torch.arange(6.0), torch.full((6,), 3.0)),
    "GlobalAveragePool": lambda x: F.adaptive_avg_pool1d(x[None], 1),
}


@pytest.mark.parametrize("excluded", WITHOUT)
def test_rewrites_around_what_a_profile_excludes(excluded, tmp_path):
    profile = tmp_path / "chip.toml"
    profile.write_text(f'version = 1\nextends = "onnxruntime"\nexclude_ops = {excluded.split()}\n')
    inputs = matrices((4, 6), (1, 6), (7, 6))
    program = check(WITHOUT[excluded], inputs, opset=17, dynamic=ROWS, target=str(profile))
    assert not set(op_types(program)) & set(excluded.split())
