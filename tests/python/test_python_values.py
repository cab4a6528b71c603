"""A dynamic size as a key, as text and in `math`; caught errors; `.data`; and Python's state."""

import contextlib
import math
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check, count_ifs, export, refusal
from test_decisions import ROWS, decided, rows
from torch import nn


def otherwise(function, error):
    def model(x):
        try:
            return function(x).sum()
        except error:
            return x.sum() * 5

    return model


def suppresses(x):
    with contextlib.suppress(RuntimeError):
        x = x + torch.ones(3, 4)
    return x


def picks_rows(x):
    found = torch.nonzero(x[:, 0] > 0).squeeze()
    return x[:1] * 9 if found.dim() == 0 else x[found]


class Settings:
    scale = 1


LOCAL = threading.local()


def sets_elsewhere(x):
    LOCAL.shift = Settings.scale = 1
    if x.sum() > 0:
        LOCAL.shift = Settings.scale = 2
    return x * Settings.scale + LOCAL.shift


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * {3: 2.0, 7: 5.0}.get(x.shape[0], 1.0),
        lambda x: x * {(3, 4): 2}.get(x.shape, 1),
        lambda x: x * 2 if x.shape[0] in {3, 7} else x,
        lambda x: x * 2 if math.isnan(x.log().sum().item()) else x,
        lambda x: x * 2 if math.isclose(x.shape[0] / 3, 1.0) else x,
        lambda x: x.squeeze(0).softmax(0).reshape(-1),
        lambda x: (x + 1).squeeze_(0).softmax(0).reshape(-1),
        lambda x: torch.stack([part.sum(0) for part in x.chunk(3)]),
        lambda x: torch.stack([part.sum(0) for part in x.split((len(x) + 1) // 2)]),
        otherwise(lambda x: x * {3: 2.0}[x.shape[0]], Exception),
        otherwise(lambda x: x.view(-1, 8), RuntimeError),
        otherwise(lambda x: x[4], IndexError),
        otherwise(lambda x: x[:, 0].topk(3)[0], RuntimeError),
        otherwise(lambda x: x[x > 1.5].max(), RuntimeError),
        otherwise(lambda x: x * (1 / (x.shape[0] - 1)), ZeroDivisionError),
        *(suppresses, picks_rows, sets_elsewhere),
    ],
)
def test_a_hidden_decision_becomes_an_if(function):
    assert count_ifs(decided(function)) > 0


def reports(x):
    text = "%d rows, summing to %f" % (x.shape[0], x.sum().item())  # noqa: UP031
    torch._assert(x.dim() == 2, text)
    print(f"{x.shape} {x} {x.mean().item():.3f}")
    return x + 1


def imports_math_itself(x):
    import math

    return x * math.sqrt(x.shape[0])


def assigns_shared_data(x):
    y, z = torch.zeros(4), x.sum(0)
    y.data = z
    z += 1
    return y * 2


class Binarised(nn.Linear):
    def forward(self, x):
        exact = self.weight.data
        self.weight.data = exact.sign()
        y = super().forward(x) + x @ exact
        self.weight.data = exact
        return y + super().forward(x)


@pytest.mark.parametrize(
    "function",
    [
        *(reports, imports_math_itself, assigns_shared_data, Binarised(4, 4).eval()),
        otherwise(lambda x: (x @ torch.ones(4, 3)).view(-1) + x[0, 0], Exception),
        lambda x: x * 2 if type(x) is torch.Tensor and x.__class__.__name__ == "Tensor" else x,
        lambda x: x.where(x > 0, -x),
        lambda x: x / x.shape.numel() + torch.LongTensor([x.shape[0]]) + x.new([x.shape[0]]),
        lambda x: x * (x.shape[0] - 1).bit_length() * ~x.shape[0] * math.isqrt(x.shape[0]),
        lambda x: x * int(math.log10(x.shape[0] * 25)) * math.ceil(math.log2(x.shape[0] * 2**28)),
        lambda x: F.pad(x, (0, 0, 0, 2 ** math.ceil(math.log2(x.shape[0])) - x.shape[0])),
    ],
)
def test_no_if_is_needed(function):
    decided(function, ifs=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(str(x.shape[0])),
        lambda x: x * 2 if f"{x.shape}" == "torch.Size([3, 4])" else x,
        lambda x: x * len(set(x.shape)),
    ],
)
def test_a_size_that_has_to_be_known_is_refused_unless_its_values_are_few(function):
    message = refusal(function, rows(3)[0], dynamic=ROWS)
    assert "'n' cannot stay dynamic" in message and "lambda x: x *" in message
    check(function, rows(3, 4, 11), dynamic=ROWS, axis_ranges={"n": range(3, 12)})


def test_the_count_of_a_loop_is_what_has_to_be_few():
    def in_blocks(x):
        return torch.cat([x[at : at + 64].softmax(0) for at in range(0, x.shape[0], 64)])

    check(in_blocks, rows(3, 64, 65, 300), dynamic=ROWS, axis_ranges={"n": range(1, 301)})
    check(sum, rows(8, 4, 16), dynamic=ROWS, axis_ranges={"n": range(4, 17, 4)})


def test_a_range_from_zero_keeps_the_branch_for_no_rows():
    def model(x):
        return x.mean(0) if len(x) else torch.ones(4)

    check(model, rows(3, 0), dynamic=ROWS, axis_ranges={"n": range(99)})


def test_a_squeeze_that_would_change_the_results_rank_is_noted():
    check(lambda x: x.squeeze() * 2, rows(3, 7), dynamic=ROWS, notes=["capture"])


def test_a_caught_error_on_data_is_noted():
    model = otherwise(torch.linalg.inv, RuntimeError)
    check(model, [(torch.eye(2) * 2,)], notes=["capture"])


def test_an_array_that_changes_under_its_tensor():
    def model(x):
        values = np.ones(4, dtype="float32")
        shared = torch.from_numpy(values)
        values[:] = 5
        return x * shared

    check(model, rows(3, 3), fallback=True, notes=None)


class Grids(nn.Module):
    shared = {}

    def __init__(self):
        super().__init__()
        self.own = {}

    def grid(self, cache, shape):
        if shape not in cache:
            cache[shape] = torch.arange(shape[0])[:, None] * 2.0
        return cache[shape]

    def forward(self, x):
        return x + self.grid(self.own, x.shape) * self.grid(self.shared, (x * 2).shape)


def test_caches_by_size_are_right_and_left_as_they_were():
    model = Grids().eval()
    export(model, rows(3)[0], dynamic=ROWS)
    assert not model.own and not Grids.shared
    model(torch.ones(2, 4))
    decided(model)


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.position, self.calls, self.hidden = None, 0, 0, None

    def forward(self, x):
        self.calls += 1
        self.hidden = x.sin()
        y = self.hidden + self.position + (0 if self.last is None else self.last)
        self.last = x[-1]
        self.position += x.shape[0]
        return y


def test_state_that_the_next_call_would_read_is_noted():
    notes = check(Stream().eval(), rows(3, 5), dynamic=ROWS, notes=["state"]).notes
    assert [note.message.split("'")[1] for note in notes] == ["last", "position"]
