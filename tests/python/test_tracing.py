"""Tracing, as the fallback for `dynamo=False`, and where torch.export fails too."""

import functools

import harness
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.usefixtures("without_the_walk")
check = functools.partial(harness.check, fallback=True)
export = functools.partial(harness.export, fallback=True)
refusal = harness.refusal

BATCH = {0: {0: "batch"}}


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


class ReadsItsWeights(nn.Module):
    """torch.export has no values to branch on, but these are the same on every call."""

    def __init__(self, then):
        super().__init__()
        self.linear, self.then = nn.Linear(4, 4), then
        self.register_buffer("enabled", torch.tensor(True))
        self.eval()

    def forward(self, x):
        if self.enabled:
            x = self.linear(x)
        return self.then(x)


def test_an_explicit_trace_of_an_ordinary_model_has_no_notes():
    model = nn.Sequential(nn.Linear(4, 6), nn.Unflatten(1, (2, 3)), nn.Softmax(-1)).eval()
    program = check(model, rows(1, 5), dynamic=BATCH, dynamo=False)
    assert "0.weight" in [weight.name for weight in program.model_proto.graph.initializer]


def test_the_fallback_says_why():
    model = ReadsItsWeights(lambda x: x.reshape(x.shape[0], 2, 2))
    note = check(model, rows(3, 5, 1), dynamic=BATCH, notes=["capture"]).notes[0]
    assert "torch.export could not capture" in note.message
    assert note.origin.code == "if self.enabled:"


def through_a_view(x):
    holder = torch.zeros(2)
    holder[1:].copy_(x.sum())
    return x * float(holder.sum())


@torch.jit.script
def scripted_sum(x):
    return x.sum()


BAKES_DATA = [
    lambda x: x + 1 if x.sum() > 0 else x - 1,
    lambda x: x * x.max().item(),
    lambda x: torch.from_numpy(x.numpy() * 2),
    lambda x: x + torch.tensor([x[0, 0]]),
    lambda x: x * len(x[x > 0]),
    lambda x: x * int(x.nonzero().shape[0]),
    lambda x: x * sum(1 for _ in x[x > 0]),
    lambda x: x * [1, 2, 3, 4][x[0].argmax()],
    lambda x: x * float(scripted_sum(x)),
    through_a_view,
]


@pytest.mark.parametrize("function", BAKES_DATA)
def test_only_an_explicit_trace_may_bake_in_data(function):
    model, (example,) = ReadsItsWeights(function), rows(3)
    message = refusal(model, example)
    assert "input's data" in message and "test_tracing.py" in message
    (note,) = check(model, [example], dynamo=False, notes=["capture"]).notes
    assert note.origin.file == __file__


def test_checks_on_data_and_uses_of_sizes_bake_in_nothing():
    def checked(x):
        assert not x.isnan().any()
        if x.shape[1] > 2:
            x = x.data * int(x.shape[1])
        return x + torch.zeros_like(x).sum().item()

    check(checked, rows(3, 3), dynamo=False)


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_trace_is_checked_at_other_sizes(dynamo):
    model = ReadsItsWeights(lambda x: x / len(x))
    assert "'batch' cannot stay dynamic" in refusal(model, rows(3)[0], dynamic=BATCH, dynamo=dynamo)


@pytest.mark.parametrize(
    "function", [lambda x: x if len(x) == 1 else -x, lambda x: x if x.shape[0] > 999 else -x]
)
def test_a_trace_whose_python_saw_a_size_is_noted(function):
    (note,) = export(function, rows(3)[0], dynamic=BATCH, dynamo=False).notes
    assert "as it does for batch = 3" in note.message and note.origin.file == __file__


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x, step):
        context.save_for_backward(x)
        return (x / step).round() * step


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(context, inputs, output):
        context.mark_non_differentiable(output)


@pytest.mark.parametrize("dynamo", [True, False])
def test_autograd_functions_are_inlined(dynamo):
    inputs = [(torch.randn(5),) for _ in range(2)]
    check(lambda x: Doubled.apply(Rounded.apply(x, 0.5)), inputs, dynamo=dynamo)


def test_arguments_to_which_the_trace_gives_one_name():
    class Tables(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.kinds = torch.nn.Embedding(9, 4), torch.nn.Embedding(9, 4)

        def forward(self, words, kinds):
            return self.words(words) - self.kinds(kinds)

    inputs = [(torch.randint(9, (3,)), torch.randint(9, (3,))) for _ in range(2)]
    assert check(Tables().eval(), inputs, dynamo=False).input_names == ["words", "kinds"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x.unbind()),
        lambda x: sum(x.split(1)),
        lambda x: x * x.T.contiguous().stride(0),
        lambda x: x * float(x.shape[0]),
        lambda x: x + 1 if x.shape[0] % 2 else x,
        lambda x: x + 1 if x.shape[0] > 5 else x,
    ],
)
def test_an_explicit_trace_is_checked_whichever_way_python_saw_a_size(function):
    assert "cannot stay dynamic" in refusal(function, rows(3)[0], dynamic=BATCH, dynamo=False)


@pytest.mark.parametrize("unchanged", ["float", "contiguous", "cpu"])
def test_a_weight_that_a_call_returns_as_it_is_does_not_become_data(unchanged):
    class Scaled(ReadsItsWeights):
        def forward(self, x):
            x = super().forward(x) * getattr(self.scale, unchanged)()
            return x + 1 if x.shape[1] > 2 else x

    model = Scaled(torch.relu)
    model.register_buffer("scale", torch.rand(4))
    check(model, rows(3, 3), dynamo=False)


def test_a_model_that_only_validates_its_sizes_is_run_once():
    class Validating(nn.Linear):
        calls = iter(range(100))

        def forward(self, x):
            next(self.calls)
            assert x.shape[0] > 0
            torch._assert(x.shape[1] == 4, f"expected 4 columns, not {x.shape[1]}")
            if x.shape[1] % 2:
                raise ValueError("odd")
            return super().forward(x)

    export(Validating(4, 4).eval(), rows(3)[0], dynamic=BATCH, dynamo=False)
    assert next(Validating.calls) == 1
