"""Each decision that Python takes on a size or on data is settled, an If, noted or refused."""

import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import Function, check, count_ifs, export, refusal, run, session
from torch import nn

import opcast

ROWS = {0: {0: "n"}}


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


SIZES = (3, 1, 2, 7, 40, 3, 3, 5)


def decided(function, ifs=None, **options):
    torch.manual_seed(1)
    program = check(function, rows(*SIZES), dynamic=ROWS, **options)
    assert ifs is None or count_ifs(program) == ifs
    return program


def early_return(x):
    if x.shape[0] == 1:
        return x
    if x.sum() > 0:
        return x - x.mean(0)
    return -x


def chain(x):
    if x.shape[0] < 2:
        y = x + 1
    elif x.shape[0] < 6 and not x[0, 0] > 0:
        y = x * 3
    else:
        y = x.flip(0)
    return y.sin()


def stops_early(x):
    for step in range(6):  # noqa: B007
        x = x * 1.5
        if x.abs().max() > 4:
            break
    return x + step


def appends(x):
    parts = [x]
    if x.sum() > 0:
        parts.append(x.cos())
    return sum(parts)


def optional(x):
    bias = None
    if x.shape[0] > 4:
        bias = x[0]
    x = x * 2
    return x if bias is None else x + bias


def picks_an_axis(x):
    axis = 0 if x.sum() > 0 else 1
    return x.softmax(axis)


def picks_a_kernel(x):
    width = 3
    if x.shape[0] > 4:
        width = 1
    return F.max_pool1d(x[None], width, 1, width // 2)


def writes_on_one_side(x):
    y = x * 2
    first = y[0]
    if x.sum() > 0:
        first.add_(1)
    return y


def writes_to_either(x):
    a, b = x * 2, x * 3
    chosen = a if x.sum() > 0 else b
    chosen.add_(1)
    return a + 2 * b


def draws_from_an_iterator(x):
    scales = iter([2, 3, 5])
    if x.sum() > 0:  # noqa: SIM108
        x = x * next(scales)
    else:
        x = x + next(scales)
    return x * next(scales)


def counts_in_an_array(x):
    counts = np.zeros(1)
    if x.sum() > 0:
        counts[0] += 2
        x = -x
    return x + float(counts[0])


def catches_its_own_error(x):
    def checked(y):
        if y.sum() < 0:
            raise ValueError("negative")
        return y * 2

    try:
        return checked(x)
    except ValueError:
        return x


def catches_an_unset_variable(x):
    if x.sum() > 0:
        extra = x * 2
    try:
        return extra
    except NameError:
        return x


def swallows_everything(x):
    try:
        return x * int(x.shape[0]) if x.max() > 1 else x
    except BaseException:
        return x * 0


def writes_through_a_dynamic_view(x):
    marks = torch.zeros(4)
    marks[: x.shape[0]] = 1
    return x * 2 if marks.sum() > 2 else x


@pytest.mark.parametrize(
    "function",
    [
        *(early_return, chain, stops_early, appends, optional, picks_an_axis, picks_a_kernel),
        *(writes_on_one_side, writes_to_either, draws_from_an_iterator, counts_in_an_array),
        *(catches_its_own_error, catches_an_unset_variable, swallows_everything),
        writes_through_a_dynamic_view,
        lambda x: x * (x.sum() > 0 and x.shape[0] > 2 or x.max() > 2),
        lambda x: max(x.sum(), x.prod()),
        lambda x: x * min(x.shape[0], 2.5),
        lambda x: x * sorted([x.shape[0], 4, 6])[1],
        lambda x: x if x.shape[0] in (1, 7) else -x,
        lambda x: x if x.shape == (3, 4) else -x,
        lambda x: x if torch.equal(x, x.abs()) or torch.allclose(x[0], x[-1]) else -x,
        lambda x: x * [1, 2, 3, 4][x[0].argmax()],
        lambda x: x * {0: 5, 1: 7}[x.shape[0] % 2],
    ],
)
def test_a_decision_becomes_an_if(function):
    assert count_ifs(decided(function)) > 0


def validates(x):
    assert x.shape[0] > 0 and not x.isnan().any()
    if x.shape[0] > 10**6:
        raise ValueError("too many")
    return x + 1


def pads_if_needed(x):
    missing = -x.shape[0] % 4
    if missing > 0:
        x = F.pad(x, (0, 0, 0, missing))
    return x.view(-1, 4, 4).sum(1)


def broadcasts_one_row(x):
    bias = torch.arange(4.0)[None]
    if x.shape[0] != 1:
        bias = bias.expand(x.shape[0], -1)
    return x + bias


def sets_data(x):
    y = x * 2
    y.data = y.sign()
    y.data += 1
    return y


@pytest.mark.parametrize(
    "function",
    [
        *(validates, pads_if_needed, broadcasts_one_row, sets_data),
        lambda x: x.contiguous() * 2 if x.shape[0] >= 64 else x * 2,
        lambda x: x[: min(x.shape[0], 5)] * max(len(x), 2),
        lambda x: x * x.max().item() + float(x.sum()) + int(x[0, 0] * 9),
        lambda x: x / x.shape[0] if isinstance(x.shape[0], int) else x,
        lambda x: x / x.shape[0] if type(x.shape[0]) is int else x,
        lambda x: x * math.log(x.shape[0] + 1) * math.ceil(x.shape[0] / 3),
        lambda x: x + torch.tensor([x[0, 0], x.shape[0], 1, 2]),
        lambda x: x * len(x[x > 0]),
        lambda x: x * sum(x[0].tolist()),
        lambda x: x * x.T.contiguous().T.contiguous().stride(0),
    ],
)
def test_no_if_is_needed(function):
    decided(function, ifs=0)


def in_a_row(x):
    total = 0
    for index in range(20):
        if x[:, index % 4].sum() > 0:
            scaled = x * 0.9
            x = scaled.roll(1, 1)
            total += index
        else:
            x = -x
    return x + total


def gate(x, index):
    if x[:, index % 4].sum() > 0:
        return x.roll(1, 1) * 0.9
    return -x


def through_a_helper(x):
    for index in range(20):
        x = gate(x, index)
    return x


def in_a_comprehension(x):
    return sum([x * index if x.shape[0] % (index + 2) else x.cos() for index in range(20)])


class InAMethod(nn.Linear):
    def forward(self, x):
        for index in range(20):
            x = super().forward(x).tanh() if x[0, index % 4] > 0 else -x
        return x


@pytest.mark.parametrize(
    "function", [in_a_row, through_a_helper, in_a_comprehension, InAMethod(4, 4).eval()]
)
def test_twenty_decisions_are_twenty_ifs(function):
    code = gate.__code__
    decided(function, ifs=20)
    assert gate.__code__ is code


def test_what_follows_a_decision_is_not_repeated():
    def model(x):
        if x.sum() > 0:
            x = x * 2
        return x.sin()

    assert decided(model, ifs=1).model_proto.graph.node[-1].op_type == "Sin"


def test_too_many_paths_are_refused():
    def model(x):
        signs = []
        for index in range(20):
            if x[0, index % 4] > index:
                signs.append(index)
        return x * len(signs)

    message = refusal(model, rows(3)[0])
    assert "too many" in message and "x[0, index % 4] > index" in message


def test_a_loop_on_data_is_refused_and_each_way_out_works():
    def halve(x):
        while x.abs().max() > 0.1:
            x = x / 2
        return x

    def with_while_loop(x):
        return torch.while_loop(lambda y: y.abs().max() > 0.1, lambda y: (y / 2,), (x,))

    message = refusal(halve, rows(3)[0])
    assert all(
        part in message for part in ("while x.abs()", "torch.while_loop", "torch.jit.script")
    )
    check(with_while_loop, rows(3, 3), fallback=True)
    check(torch.jit.script(halve), rows(3, 3))


def row_by_row(x):
    total = x[0] * 0
    for index in range(x.shape[0]):
        total = total.sin() + x[index]
    return total


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("function", [row_by_row, sum, lambda x: sum(x.split(1))])
def test_a_loop_over_a_size_is_refused_and_each_way_out_works(function, dynamo):
    message = refusal(function, rows(3)[0], dynamic=ROWS, dynamo=dynamo)
    assert "'n' cannot stay dynamic" in message and "axis_ranges" in message
    check(function, rows(3, 1, 8), dynamic=ROWS, dynamo=dynamo, axis_ranges={"n": range(1, 9)})
    check(function, rows(3, 3), dynamo=dynamo)


def test_data_that_leaves_pytorch_is_refused_or_noted_on_request():
    def model(x):
        return x + torch.from_numpy(x.numpy() * 2)

    (example,) = rows(3)
    assert "x.numpy()" in refusal(model, example) and "dynamo=False" in refusal(model, example)
    (note,) = check(model, [example], dynamo=False, fallback=True, notes=["capture"]).notes
    assert note.origin.file == __file__


def test_a_side_that_cannot_be_followed_is_noted_and_fails_when_run():
    def model(x):
        return torch.from_numpy(x.numpy()) if x.shape[0] > 6 else x * 2

    program = check(model, rows(3, 6), dynamic=ROWS, notes=["capture"])
    assert "n >= 7" in program.notes[0].message and "axis_ranges" in program.notes[0].message
    with pytest.raises(Exception, match="out of data bounds"):
        run(session(program.model_proto), rows(7)[0])
    check(model, rows(3, 6), dynamic=ROWS, axis_ranges={"n": range(1, 7)}, strict=True)


def test_sides_of_other_types_are_refused():
    message = refusal(lambda x: x if x.sum() > 0 else x.sum(), rows(3)[0])
    assert "rank 0" in message and "test_decisions.py" in message


def test_ranges_and_steps_settle_decisions():
    def model(x):
        return x + 1 if x.shape[0] % 4 == 0 and x.shape[0] >= 8 else -x

    program = check(model, rows(8, 20), dynamic=ROWS, axis_ranges={"n": range(8, 65, 4)})
    assert count_ifs(program) == 0


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"m": range(4)}, "the dynamic axes are n"),
        ({"n": range(4, 9)}, "outside its range"),
        ({"n": range(2, 9, 2)}, "outside its range"),
        ({"n": range(5, 5)}, "not empty"),
        ({"n": 4}, "rising range"),
    ],
)
def test_bad_ranges(ranges, message):
    with pytest.raises(opcast.UsageError, match=message):
        export(torch.sin, rows(3)[0], dynamic=ROWS, axis_ranges=ranges)


def test_a_target_without_if_refuses_and_ranges_get_around_it(tmp_path):
    profile = tmp_path / "chip.toml"
    profile.write_text("version = 1\ncontrol_flow = false\n")
    model = Function(lambda x: x[:4] if x.shape[0] > 6 else -x)
    assert "x.shape[0] > 6" in refusal(model, rows(3)[0], dynamic=ROWS, target=profile)
    check(model, rows(3, 6), dynamic=ROWS, target=profile, axis_ranges={"n": range(1, 7)})


@functools.lru_cache
def ramp(count):
    return torch.arange(count).float()[:, None] * int(count)


class Cached(nn.Module):
    @functools.lru_cache  # noqa: B019
    def table(self, count):
        return torch.ones(count, 1) * count

    def forward(self, x):
        return x + self.table(x.shape[0])


@pytest.mark.parametrize("function", [lambda x: x + ramp(x.shape[0]), Cached().eval()])
def test_a_cached_function_of_a_size(function):
    decided(function)
    assert type(ramp(3)) is type(Cached().table(3)) is torch.Tensor


def test_a_write_through_a_dynamic_view_of_a_buffer_is_state():
    class Ring(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("store", torch.zeros(8, 4))

        def forward(self, x):
            self.store[: x.shape[0]] = x
            return x + 1

    model, (x,) = Ring().eval(), rows(3)[0]
    program = export(model, (x,), dynamic=ROWS, state_io=True)
    assert not model.store.any()
    _, store = run(session(program.model_proto), (x[:2], torch.ones(8, 4)))
    np.testing.assert_array_equal(store, torch.cat([x[:2], torch.ones(6, 4)]))


def test_an_input_that_only_one_side_changes():
    def model(x):
        if x.sum() > 0:
            x = x * 2
        x += 1
        return x * 3

    loaded = session(decided(model, extra_outputs=1).model_proto)
    for x in (torch.ones(2, 4), -torch.ones(2, 4)):
        _, after = run(loaded, (x,))
        model(x)
        np.testing.assert_array_equal(after, x)
