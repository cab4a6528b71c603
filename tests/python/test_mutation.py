"""In-place ops, writes through views, and mutated inputs and buffers."""

import random

import numpy as np
import pytest
import torch
from harness import check, export, refusal, run, session

ROWS = {0: {0: "rows"}}
VIEWS = [
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x[..., -1],
    lambda x: x.unsqueeze(0),
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(0, -1),
    lambda x: x.reshape(-1),
    lambda x: x.contiguous(),
    lambda x: x.narrow(-1, -1, 1),
    lambda x: x.diagonal(0, 0, -1) if x.dim() > 1 else x.detach(),
    lambda x: x.to(torch.float32),
    lambda x: x.to(torch.float64),
]
WRITES = [
    lambda x: x.mul_(2),
    lambda x: x.fill_(3),
    lambda x: x.copy_(x.flip(0) + 1),
    lambda x: x.masked_fill_(x > 0, -1),
    lambda x: torch.neg(x + 1, out=x) if x.is_contiguous() else x.neg_(),
]


@pytest.mark.parametrize("seed", range(40))
def test_every_alias_sees_every_write(seed):
    def program(x):
        choose = random.Random(seed)
        tensors = [x + 1]
        for _ in range(8):
            tensor = choose.choice([each for each in tensors if each.dim() and each.numel()])
            if choose.random() < 0.6:
                tensors.append(choose.choice(VIEWS)(tensor))
            else:
                choose.choice(WRITES)(tensor)
        return tensors

    check(program, [(torch.randn(4, 3, 5),), (torch.randn(4, 3, 5),)], opset=11 + seed % 8)


def test_writes_follow_a_dynamic_size():
    def program(x):
        y = x.clone()
        y[-1] = 5
        y[1:, 1] += y[:-1, 0]
        first, second = y.chunk(2, 1)
        second.mul_(first)
        y[::2].neg_()
        return y

    check(program, [(torch.randn(n, 4),) for n in (5, 1, 2, 8)], dynamic=ROWS)


def test_in_place_keeps_the_dtype_of_its_target():
    def program(half, single):
        return half.clone().add_(single)

    check(program, [(torch.randn(3).half(), torch.randn(3))])


def test_in_place_view_ops_leave_earlier_views_alone():
    def program(x):
        y = x + 1
        row = y[0]
        y.t_().unsqueeze_(0)
        y[0, 1] = 7
        return y, row

    check(program, [(torch.randn(2, 3),)])


def test_a_view_of_a_symmetric_constant_is_still_a_view():
    def program(x):
        square = torch.zeros(3, 3)
        square.t()[0] = x
        return square

    check(program, [(torch.randn(3),)])


def test_dropout_in_eval_mode_returns_its_input():
    def program(x):
        y = x + 1
        torch.nn.functional.dropout(y, training=False).mul_(2)
        return y

    check(program, [(torch.randn(3),)])


def test_a_mutated_input_follows_the_outputs():
    def program(x, y):
        y[0] += x[0]
        return x * 2

    exported = export(program, (torch.ones(2), torch.ones(2)), input_names=["x", "y"])
    assert exported.output_names == ["output", "y.out"]
    outputs = run(session(exported.model_proto), (torch.tensor([3.0, 4]), torch.tensor([1.0, 2])))
    np.testing.assert_array_equal(outputs, [[6, 8], [4, 2]])


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("gain", torch.full((2,), 2.0))

    def forward(self, x):
        return self.total.add_(x) * self.gain


def test_a_mutated_buffer_gets_a_note():
    check(Tally().eval(), [(torch.ones(2),)], notes=["state"], extra_outputs=1)
    assert "state_io" in refusal(Tally().eval(), (torch.ones(2),), strict=True)


def test_state_io_makes_only_the_mutated_buffer_an_input():
    exported = export(Tally().eval(), (torch.ones(2),), state_io=True)
    assert (exported.input_names, exported.notes) == (["x", "total"], [])
    outputs = run(session(exported.model_proto), (torch.ones(2), torch.tensor([1.0, 2])))
    np.testing.assert_array_equal(outputs, [[4, 6], [2, 3]])


def test_as_strided_of_a_transposed_view_is_refused():
    assert "laid out" in refusal(lambda x: x.t().as_strided((2,), (1,)), (torch.randn(2, 3),))


def test_as_strided_follows_dynamic_strides():
    def program(x):
        return x.as_strided((x.shape[0], 2), (x.stride(0), x.stride(1) - 1))

    check(program, [(torch.randn(3, n, 4),) for n in (5, 1)], dynamic={0: {1: "n"}})


def test_writes_into_a_complex_tensor():
    def program(x):
        spectrum = torch.zeros(3, 4, dtype=torch.complex64)
        spectrum[:, :2] = torch.complex(x, x + 1)
        spectrum.imag[0] *= 3
        return torch.view_as_real(spectrum)

    check(program, [(torch.randn(3, 2),), (torch.randn(3, 2),)])
