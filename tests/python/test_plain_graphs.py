"""An ordinary layer becomes the nodes that a user expects, and stays exact where it must."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check, export, op_types, run, session
from torch import nn


def half(*shape):
    return torch.rand(shape).half()


@pytest.mark.parametrize(
    ("model", "example", "expected"),
    [
        (nn.ConvTranspose2d(4, 4, 4, 2, 1).half().eval(), (half(1, 4, 8, 8),), ["ConvTranspose"]),
        (
            lambda x, grid: F.grid_sample(x, grid, align_corners=False),
            (half(1, 2, 8, 8), half(1, 3, 3, 2)),
            ["GridSample"],
        ),
        (
            torch.addbmm,
            (half(3, 5), half(6, 3, 4), half(6, 4, 5)),
            ["Transpose", "Reshape", "Reshape", "MatMul", "Add"],
        ),
        (lambda x: x.topk(2), (torch.arange(9),), ["TopK"]),
    ],
    ids=["conv_transpose", "grid_sample", "addbmm", "topk"],
)
def test_the_accidents_of_cpu_kernels_are_not_repeated(model, example, expected):
    program = check(model, [example], opset=17, rtol=1e-2, atol=1e-2)
    assert len(op_types(program)) <= len(expected)
    assert expected[-1] in op_types(program)


@pytest.mark.parametrize(
    ("function", "shape", "most"),
    [
        (torch.inverse, (5, 3, 3), 45),
        (torch.inverse, (5, 4, 4), 60),
        (F.logsigmoid, (4,), 5),
        (lambda x: torch.logaddexp(x, x.T), (4, 4), 9),
        (lambda x: torch.bucketize(x, torch.linspace(-3, 3, 255)), (4, 9), 40),
    ],
    ids=["inverse_3", "inverse_4", "logsigmoid", "logaddexp", "bucketize"],
)
def test_ops_that_models_use_stay_small(function, shape, most):
    program = check(function, [(torch.randn(shape),) for _ in range(3)], opset=18)
    assert len(op_types(program)) <= most


@pytest.mark.parametrize("opset", [9, 18])
def test_an_inverse_pivots_at_any_size_and_scale(opset):
    camera = torch.tensor([[0, 1200.0, 640], [1200, 0, 360], [0, 0, 1]])
    tiny_pivot = torch.tensor([[1e-9, 1, 2], [1, 1, 0], [3, 0, 1]])
    matrices = torch.stack([camera, tiny_pivot, tiny_pivot * 1e20, tiny_pivot * 1e-20])
    check(lambda x: x.inverse() * x.abs().sum((1, 2), True), [(matrices,)], opset=opset)
    inputs = [(torch.randn(2, n, n),) for n in (5, 1, 12)]
    check(torch.inverse, inputs, opset=max(opset, 11), dynamic={0: {1: "n", 2: "n"}})


@pytest.mark.parametrize("right", [False, True])
def test_a_search_finds_every_place_in_a_sequence_of_any_length(right):
    def search(edges, x):
        return [torch.searchsorted(edges[:n], x, right=right) for n in range(1, 19)]

    x = torch.cat([torch.arange(-1, 10, 0.5), torch.tensor([math.nan, math.inf, -math.inf])])
    check(search, [(torch.arange(18.0) // step, x) for step in (2, 3)], opset=18)


@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_a_cross_product_without_an_axis_notes_that_a_batch_may_be_3():
    inputs = [(torch.randn(n, 3), torch.randn(n, 3)) for n in (2, 5)]
    axes = {0: {0: "batch"}, 1: {0: "batch"}}
    check(torch.cross, inputs, dynamic=axes, notes=["capture"])
    check(lambda a, b: torch.cross(a, b, 1), inputs, dynamic=axes)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("base", [0, 2, 10, -6])
def test_an_even_integer_to_a_tensor_is_a_lookup(base, dtype):
    limits = torch.iinfo(dtype)
    exponents = torch.tensor([*range(-3, 70), limits.min, limits.max]).to(dtype)
    constant = torch.tensor([[base]]).to(dtype)
    for opset in (7, 18):
        program = check(lambda n: constant**n, [(exponents,)], opset=opset)
    assert len(op_types(program)) <= 20


def biased_attention(table):
    def attend(x, distances, keep):
        padding = torch.where(keep, 0, torch.full((), torch.finfo(x.dtype).min, dtype=x.dtype))
        return F.scaled_dot_product_attention(x, x, x, table[distances] + padding)

    return attend


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize(("least", "is_guarded"), [(-9.0, False), (-1e35, True), (-math.inf, True)])
def test_attention_is_guarded_only_if_its_mask_can_hide_every_key(least, is_guarded, opset):
    keep = torch.tensor([[True, True, False], [False, False, False], [True, False, True]])
    distances = torch.tensor([[1, 2, 0], [0, 0, 0], [2, 1, 1]])
    x = torch.randn(1, 2, 3, 4)
    model = biased_attention(torch.tensor([least, 1, 2]))
    program = check(model, [(x, distances, keep)], opset=opset)
    assert any(op.startswith("Reduce") for op in op_types(program)) == is_guarded


def test_ties_need_no_loop():
    program = export(lambda x: (x.mode(), x.kthvalue(7), x.topk(5)), (torch.arange(40) % 3,))
    assert "Loop" not in op_types(program)


@pytest.mark.parametrize("target", ["onnx", "tensorrt"])
def test_a_target_that_is_not_known_to_drop_nan_gets_plain_extremes(target):
    program = export(lambda x: x.max(-1), (torch.ones(2, 80),), opset=17, target=target)
    assert op_types(program) == ["ReduceMax", "ArgMax"]
    names = {each.name for node in program.model_proto.graph.node for each in node.attribute}
    assert names <= {"axis", "axes", "keepdims"}


def test_a_profile_inherits_the_guards_of_the_runtime_that_it_extends(tmp_path):
    profile = tmp_path / "chip.toml"
    profile.write_text('version = 1\nextends = "onnxruntime"\n')
    x = torch.tensor([[1.0, math.inf, math.nan, 2.0], [3.0, math.nan, -1.0, 0.0]])
    check(lambda x: (x.max(1), x.min(1)), [(x,)], target=str(profile))


def test_extremes_whose_nan_shows_anyway_are_not_guarded():
    assert "ReduceL1" not in op_types(export(lambda x: x.logsumexp(1), (torch.ones(2, 3),)))


@pytest.mark.parametrize(
    "options", [{}, {"opset": 10}, {"opset": 11}, {"target": "tensorrt"}], ids=str
)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing_is_exact_at_every_pair_of_sizes(mode, options):
    def resize(x, like):
        return F.interpolate(x, like.shape, mode=mode)

    axes = {0: {2: "height", 3: "width"}, 1: {0: "rows", 1: "columns"}}
    example = (torch.randn(1, 2, 5, 6), torch.empty(7, 9))
    program = export(resize, example, dynamic=axes, **options)
    assert ("If" in op_types(program)) == (options in ({}, {"opset": 11}))
    loaded, random = session(program.model_proto), np.random.default_rng(0)
    # A plain Resize differs from PyTorch at 26 to 44 and at 2 to 82.
    known = [(26, 5, 44, 10), (5, 2, 10, 82), (8, 8, 16, 16), (9, 9, 9, 9), (1, 7, 3, 1)]
    for height, width, rows, columns in known + random.integers(1, 90, (300, 4)).tolist():
        inputs = (torch.randn(1, 2, height, width), torch.empty(rows, columns))
        np.testing.assert_array_equal(run(loaded, inputs)[0], resize(*inputs))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64], ids=str)
def test_nearest_resizing_by_an_uneven_factor(dtype):
    def resize(x):
        return F.interpolate(x, scale_factor=(1.7, 0.6)), F.interpolate(x, scale_factor=(1.01, 1))

    inputs = [((100 * torch.rand(1, 2, n, n + 3)).to(dtype),) for n in (10, 7, 33, 110)]
    check(resize, inputs, dynamic={0: {2: "height", 3: "width"}}, notes=None, rtol=0, atol=0)
