"""Shape ops keep their axes dynamic, down to size 1."""

import itertools

import pytest
import torch
from harness import check, export, refusal

PROGRAMS = {
    "flatten": lambda x: x.flatten(0, 1).unflatten(-1, (2, -1)),
    "reshape": lambda x: x.reshape(x.shape[1], -1, 2),
    "slice": lambda x: (x[1:], x[:, -2:], x[:2, ::2], x[:, : x.shape[1] // 2]),
    "select": lambda x: (x[-1], x[:, x.shape[1] - 1]),
    "expand": lambda x: x[:, :1, None].expand(-1, x.shape[1], 3, -1),
    "repeat": lambda x: (x.repeat(2, 1, 1, 2), x[:1].repeat(x.shape[1], 1, 1)),
    "cat": lambda x: torch.cat([x, x[:, :1].long(), x.flip(1)], 1),
    "split": lambda x: (*x.split([1, 3], -1), *x.tensor_split(2, 1), *x.unbind(-1)),
    "roll": lambda x: (x.roll((1, -3), (0, 1)), x.roll(x.shape[0])),
    "diagonal": lambda x: (x.diagonal(1), x[..., 0].diag_embed(-1)),
    "unfold": lambda x: x.unfold(2, 2, 1),
    "sizes_as_numbers": lambda x: x * x.shape[1] ** -0.5 + x.shape[0] / 2,
    "rounded_size": lambda x: x[:, : torch.sym_int(x.shape[1] / 2)],
    "item": lambda x: x.new_zeros(x.shape[0]) + (x > 0).sum().item() * x.max().item(),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", PROGRAMS)
def test_axes_stay_dynamic(name, opset):
    inputs = [(torch.randn(*sizes, 4),) for sizes in [(5, 7), (1, 1), (2, 3), (6, 2)]]
    check(PROGRAMS[name], inputs, opset=opset, dynamic={0: {0: "a", 1: "b"}}, notes=None)


def test_squeezing_a_dynamic_axis_is_an_assumption():
    message = refusal(torch.squeeze, (torch.randn(3, 1),), dynamic={0: {0: "n"}}, strict=True)
    assert "only when its size, n, is 1" in message


def test_promotion_matches_pytorch():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64]
    dtypes += [torch.float16, torch.float32, torch.float64]
    vectors = [torch.ones(2, dtype=dtype) for dtype in dtypes]
    scalars = [torch.ones((), dtype=dtype) for dtype in dtypes]

    def products(*tensors):
        return [a * b for a, b in itertools.product(tensors, (*tensors, True, 2, 0.5))]

    check(products, [(*vectors, *scalars)])


def test_autocast_regions_keep_their_dtypes():
    def program(x, w):
        with torch.autocast("cpu", torch.float16):
            y = x @ w
            return y, y.softmax(-1) + x

    check(program, [(torch.eye(3), torch.arange(9.0).view(3, 3))])


def test_the_default_opset_gives_way_to_one_that_the_target_can_run():
    default = export(torch.relu, (torch.ones(2),)).opset_version
    noisy = export(torch.randn_like, (torch.ones(4000),))
    assert noisy.opset_version <= default
    assert 0.9 < noisy(torch.ones(4000))[0].std() < 1.1
