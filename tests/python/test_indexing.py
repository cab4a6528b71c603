"""Creating tensors, and reading and writing them by index or by mask."""

import pytest
import torch
import torch.nn.functional as F
from harness import check, op_types

ROWS = {0: {0: "rows"}}
t = torch.tensor


@pytest.mark.parametrize("opset", [9, None])
def test_creation_from_dynamic_sizes(opset):
    def create(x):
        n = x.shape[0]
        return (
            torch.arange(n, -3, -2),
            torch.arange(0.5, n, 0.75),
            torch.eye(n, 3, dtype=torch.int32),
            x.new_full((n, 2), n, dtype=torch.int16),
            torch.full((n,), True),
            torch.ones(n, n).triu(1),
            x.tril(n - 4),
            x.clone().fill_(x[0, 0]),
        )

    inputs = [(torch.randn(n, 3),) for n in (5, 8, 1)]
    check(create, inputs, opset=opset, dynamic=ROWS, notes=None)


def test_windows():
    windows = (torch.hann_window, torch.hamming_window, torch.blackman_window)
    windows += (torch.bartlett_window, torch.kaiser_window)

    def create(x):
        return [x[:n] * f(n, p) for f in windows for n in (1, 6) for p in (False, True)]

    check(create, [(torch.randn(6),)])


@pytest.mark.parametrize("opset", [9, None])
def test_subscripts(opset):
    def subscripts(x, i, j):
        mask = x[:, :, 0, 0] > 0
        return x[i], x[:, i, j], x[i, :, j], x[:, i, :, j], x[mask], x[mask, 1:, i[0]]

    def example(rows):
        return torch.randn(rows, 3, 4, 5), torch.randint(-3, 3, (2, 1)), torch.randint(-4, 4, (3,))

    check(subscripts, [example(4), example(6)], opset=opset, dynamic=ROWS, notes=None)


@pytest.mark.parametrize("opset", [11, None])
def test_subscript_writes(opset):
    def writes(x, i, j, values):
        apart, together, masked = x.clone(), x.clone(), x.clone()
        apart[i, :, j] = values
        together[:, i, j] = values[:, 0]
        masked[x > 0] = x[x > 0] * 2
        repeated = t([1, 1, -2, 0])
        return apart, together, masked, x.index_put((repeated, repeated), x[0, 0], accumulate=True)

    inputs = [(torch.randn(n, 3, 4), t([0, -1]), t([-1, 2]), torch.randn(2, 3)) for n in (3, 5)]
    check(writes, inputs, opset=opset, dynamic=ROWS, notes=None)


def test_a_write_under_a_mask_needs_no_data_dependent_size():
    def clear(x, mask):
        return x.index_put((mask,), t(-1.0))

    program = check(clear, [(torch.randn(4, 3), torch.randn(4, 3) > 0)])
    assert op_types(program) == ["Where"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("opset", [11, None])
def test_scatter_reductions(opset, dtype):
    def scatter(x, index, source):
        return [
            x.scatter_reduce(1, index, source, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (False, True)
        ] + [x.index_add(1, index[0], source[:3, :4], alpha=2), x.index_fill(1, index[0], 7)]

    x, source = ((4 * torch.randn(shape)).to(dtype) for shape in ((3, 5), (4, 6)))
    check(scatter, [(x, t([[0, 4, 0, 0], [2, 1, 2, 3]]), source)], opset=opset)


def test_sizes_that_depend_on_the_data():
    def select(x, counts):
        mask = x > 0
        return (
            x.masked_select(mask),
            x.masked_scatter(mask, x.flip(0)),
            torch.where(mask),
            torch.nonzero_static(mask, size=4),
            torch.nonzero_static(x[x[:, 0] > 0][:, None].relu(), size=x.shape[0], fill_value=7),
            x.repeat_interleave(counts, 1),
            F.one_hot(counts, 4),
        )

    inputs = [(torch.randn(4, 3), t([2, 0, 3])), (-torch.ones(2, 3), t([0, 0, 0]))]
    check(select, inputs, dynamic=ROWS, notes=None)
