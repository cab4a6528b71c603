"""Each dtype's extremes come out as in PyTorch, whatever the opset lacks."""

import pytest
import torch
from edge_values import FLOATS, INTEGERS, all_pairs, edge_values
from harness import Function, assert_same, check, eager, export, op_types, refusal, run, session

OPSETS = [7, 9, 11, 13, 14, 18, 23, 28]


def divisor(b):
    """PyTorch itself fails on 0, and on the lowest integer over -1."""
    return b + (b == 0).to(b.dtype) * 3 - (b == -1).to(b.dtype)


def arithmetic(a, b):
    return a + b, a - b, a * b, (a * b + a) * b, -a, a.abs(), a.sign(), a @ b, torch.addmm(a, a, b)


def division(a, b):
    b = divisor(b)
    return a // b, torch.div(a, b, rounding_mode="trunc"), a % b, a.fmod(b), a // 7, (a * a) // b


def powers_and_shifts(a, b):
    counts = torch.arange(b.shape[1]).mul(5).sub(3).to(a.dtype) + b * 0
    return a**3, a**39, a**counts, a**b, a << counts, a >> counts, a << b, a >> b, a << 3, a >> 3


def order(a, b):
    extremes = torch.minimum(a, b), torch.maximum(a, b), a.clamp(1, 7), a.relu()
    return a < b, a <= b, a > b, a >= b, a == b, a != b, *extremes, torch.where(a < b, a, b)


def reductions(a, b):
    mixed = a + b
    sums = mixed.sum(0), mixed.sum(), mixed.sum(1, dtype=a.dtype), mixed.prod(1), mixed.cumsum(1)
    ranks = mixed.amax(0), mixed.amin(1), mixed.argmax(1), mixed.argmin(0), mixed.sort(1)
    return *sums, *ranks, a.any(0)


def float_division(a, b):
    return a / b, a // b, a % b, a.fmod(b)


def float_reductions(a, b):
    mixed = torch.minimum(a, b.t().flip(0))[:-1, 1:].double()
    tests = a.isnan(), a.isinf(), a.clamp(min=0), a.sign()
    return *tests, b.amax(1), a.amax(1), a.amin(1), a.argmax(0), b.argmin(1), mixed.logsumexp(1)


def assert_exact_at(opsets, function, inputs, **options):
    captured = torch.export.export(Function(function), inputs)
    expected = eager(function, inputs)
    for opset in opsets:
        program = export(captured, inputs, opset=opset, strict=True, **options)
        try:
            assert_same(run(session(program.model_proto), inputs), expected)
        except AssertionError as error:
            raise AssertionError(f"at opset {opset}: {error}") from None


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("function", [arithmetic, division, powers_and_shifts, order, reductions])
def test_integers_are_exact(function, dtype):
    assert_exact_at(OPSETS, function, all_pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("function", [order, float_reductions])
def test_nan_and_infinity_are_kept(function, dtype):
    assert_exact_at(OPSETS, function, all_pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_division(dtype):
    assert_exact_at([10, 13, 23], float_division, all_pairs(dtype))


def test_floor_division_does_not_round_the_quotient_up():
    inputs = (torch.tensor([1.0, 0.3, -1.0, 6.0]), torch.tensor([0.1, 0.1, 0.1, 1.2]))
    check(lambda a, b: (a // b, a % b), [inputs], opset=13)
    check(lambda a, b: (a // b, a % b), [inputs], opset=7, notes=["precision"])


def test_bools():
    def logic(a, b):
        chosen = torch.where(a, b, ~b), torch.maximum(a, b), a.amax(0), b.all(1), a.sum(1)
        return a + b, a * b, a ^ b, a == b, a < b, a >= b, *chosen, a.tril()

    assert_exact_at(OPSETS, logic, all_pairs(torch.bool))


@pytest.mark.parametrize("opset", [13, 18, 23])
def test_bfloat16_rounds_at_each_step(opset):
    def rounded(a, b):
        a, b = a.bfloat16(), b.bfloat16()
        return ((a + b) * b - a).float(), torch.maximum(a, b).float()

    inputs = (torch.linspace(-300, 300, 37), torch.linspace(1, 9, 37))
    check(rounded, [inputs], opset=opset, rtol=0, atol=0)


def test_small_integers_are_native_from_opset_14():
    inputs = all_pairs(torch.uint8)
    assert op_types(check(lambda a, b: a * b + a, [inputs], opset=14)) == ["Mul", "Add"]
    widened = op_types(check(lambda a, b: a * b + a, [inputs], opset=13))
    assert widened == ["Cast", "Cast", "Mul", "Add", "Cast"]


@pytest.mark.parametrize("opset", [7, 11, 13, 17, 23])
def test_a_float32_model_gets_no_casts(opset):
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 6), torch.nn.LayerNorm(6), torch.nn.Hardswish(), torch.nn.Softmax(0)
    )
    assert "Cast" not in op_types(check(model.eval(), [(torch.randn(3, 4),)], opset=opset))


def test_a_sum_of_bools_needs_no_detour():
    mask = torch.tensor([[True, False, True]])
    assert op_types(check(lambda x: x.sum(1), [(mask,)], opset=13)) == ["Cast", "ReduceSum"]


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_reductions_of_nothing(opset):
    def of_chosen(x):
        chosen = x[x[:, 0] > 0]
        return chosen.mean(0), chosen.sum(0), chosen.reshape(2, -1) if opset > 9 else x

    empty = torch.zeros(2, 0)
    check(lambda x: (x.sum(1), x.mean(1), x.prod(1), x @ x.t()), [(empty,)], opset=opset)
    inputs = [(torch.ones(3, 2),), (-torch.ones(3, 2),)]
    check(of_chosen, inputs, opset=opset, notes=None)


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("blocked", [False, -torch.inf, torch.finfo(torch.float32).min])
def test_attention_with_a_fully_masked_row(opset, blocked):
    mask = torch.full((2, 1, 1, 3), blocked)
    mask[0, 0, 0, 1] = 1
    inputs = (*torch.randn(3, 2, 2, 3, 4), mask)
    check(torch.nn.functional.scaled_dot_product_attention, [inputs], opset=opset)


def test_a_refusal_names_the_limit_and_a_way_out():
    message = refusal(
        lambda x: x.float().bfloat16() * 2, (torch.ones(3),), opset=11, target="onnxruntime"
    )
    assert "bfloat16" in message
    assert "opset 13" in message


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_one_over_an_integer_is_not_merged_with_a_product(dtype):
    def model(x):
        one = torch.ones((), dtype=dtype)
        return torch.div(one, x, rounding_mode="trunc") * (x + 7), one.fmod(x - 9), one // (x + 9)

    check(model, [(torch.tensor([1, -1, 2, -5], dtype=dtype),)], opset=13)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int64], ids=str)
def test_views_as_another_dtype_keep_the_bits(dtype):
    def views(x):
        written = x.nan_to_num()
        written.view(torch.uint8)[:, 0].bitwise_xor_(1)
        others = (torch.uint8, torch.int16, torch.int64, torch.float16, torch.float64)
        return [x.view(other) for other in others], x.view(torch.bfloat16).float(), written

    values = edge_values(dtype)
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        values += [-0.0, limits.max, limits.tiny, -limits.tiny / 8, 1 / 3]
    x = torch.tensor(values, dtype=dtype)[:, None].repeat(1, 8)
    for opset in (13, None):
        check(views, [(x,)], opset=opset, rtol=0, atol=0)
