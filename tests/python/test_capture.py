"""Dynamic axes, weights and state in a live model, and what capture must leave alone."""

import copy
import fractions
import math
import threading

import numpy as np
import pytest
import torch
from harness import Function, assert_same, check, eager, export, refusal, run, session, shape_of
from torch import nn
from torch.export import Dim

BATCH = {0: {0: "batch"}}


def rows(*counts, width=4):
    return [(torch.randn(count, width),) for count in counts]


@pytest.mark.parametrize("example_size", [0, 1])
def test_an_axis_stays_dynamic_when_the_example_is_tiny(example_size):
    model = Function(lambda x: (x + 1).reshape(x.shape[0], 2, 2)[:, 1])
    program = check(model, rows(example_size, 5, 1), dynamic=BATCH)
    assert shape_of(program.model_proto.graph.input[0]) == ["batch", 4]


def test_a_size_one_example_whose_axes_depend_on_each_other():
    def masked(past, new, mask):
        return torch.cat([past, new]) * mask

    inputs = [tuple(torch.randn(n) for n in (p, s, p + s)) for p, s in ((3, 1), (4, 5))]
    check(masked, inputs, dynamic={0: {0: "past"}, 1: {0: "new"}, 2: {0: "total"}})


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_the_time_axis_of_a_recurrent_layer_stays_dynamic(layer, batch_first):
    model = layer(3, 5, num_layers=2, bidirectional=True, batch_first=batch_first).eval()
    inputs = [(torch.randn(*sizes, 3),) for sizes in ((4, 2), (7, 3), (1, 1))]
    check(model, inputs, dynamic={0: {0: "first", 1: "second"}})


def test_branches_that_change_nothing_are_not_noted():
    def total(x):
        assert x.shape[0] > 0
        if x.shape[0] > 10**6:
            raise ValueError("too many")
        return x[0] if x.shape[0] == 1 else x.sum(0)

    check(total, rows(3, 1), dynamic=BATCH)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: x.reshape(12),
        lambda x: x.T @ torch.ones(3, 2),
        lambda x: x * np.linspace(0, 1, x.shape[0]).sum(),
        lambda x: x * float(fractions.Fraction(x.shape[0], 3)),
    ],
)
def test_an_axis_that_cannot_stay_dynamic_is_refused(function):
    message = refusal(function, rows(3)[0], dynamic=BATCH)
    assert "'batch'" in message and "cannot stay dynamic" in message
    assert "test_capture.py" in message


def test_a_loop_in_steps_of_the_whole_axis_runs_once():
    def chunks(x):
        length = x.shape[0]
        return torch.cat([x[start : start + length] * 2 for start in range(0, length, length)])

    check(chunks, rows(3, 1, 900), dynamic=BATCH)


def test_an_automatic_axis_may_be_static():
    model = nn.Linear(4, 2).eval()
    program = check(model, rows(1, 5), dynamic={0: {0: Dim.AUTO, 1: Dim.AUTO}})
    assert shape_of(program.model_proto.graph.input[0])[1] == 4


def test_derived_axes():
    half = Dim("half")
    inputs = [(torch.randn(n), torch.randn(2 * n), torch.randn(n + 1)) for n in (3, 5, 1)]
    program = check(
        lambda a, b, c: a + b.reshape(-1, 2).sum(1) + c[1:],
        inputs,
        dynamic={0: {0: half}, 1: {0: 2 * half}, 2: {0: half + 1}},
    )
    shapes = [shape_of(port) for port in program.model_proto.graph.input]
    assert shapes == [["half"], ["2*half"], ["half + 1"]]


def test_one_tensor_passed_twice_is_two_inputs():
    x = torch.randn(3)
    check(lambda a, b: a - 2 * b, [(x, x), (x, torch.randn(3))])


def test_the_result_does_not_depend_on_the_grad_mode():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    files = set()
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            files.add(export(model, (x.clone(),)).model_proto.SerializeToString())
    assert len(files) == 1


def test_weights_keep_their_names_and_tied_ones_are_stored_once():
    model = nn.Sequential(nn.Embedding(300, 8), nn.Linear(8, 300, bias=False)).eval()
    model[1].weight = model[0].weight
    program = check(model, [(torch.tensor([1, 299]),)])
    assert [weight.name for weight in program.model_proto.graph.initializer] == ["0.weight"]


def test_weights_that_are_views():
    model = nn.Linear(4, 3).eval()
    model.weight = nn.Parameter(torch.randn(9, 7)[1::2, 2:5].T)
    model.bias = nn.Parameter(torch.randn(1).expand(3))
    check(model, rows(2))


def test_weights_without_data_are_refused():
    model = nn.Linear(4, 3, device="meta").eval()
    assert "has no data" in refusal(model, (torch.empty(2, 4, device="meta"),))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(4))

    def forward(self, x):
        previous, self.last = self.last, x.sum(0)
        return previous


def test_assigning_to_a_buffer_of_a_submodule_is_state():
    model = nn.Sequential(Remembering()).eval()
    x, last = torch.randn(2, 4), torch.randn(4)
    program = export(model, (x,), state_io=True)
    assert program.input_names[1:] == ["0.last"]
    assert_same(run(session(program.model_proto), (x, last)), [last.numpy(), x.sum(0).numpy()])
    assert model[0].last.tolist() == [1, 1, 1, 1]


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.calls, self.history = torch.zeros(4), 0, []
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.0).eval()

    def forward(self, x):
        self.calls += 1
        self.history.append(x)
        self.total = self.total + x.sum(0)
        self.newest = x
        return self.drop(self.norm(x)) + self.total


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("training", [None, torch.onnx.TrainingMode.TRAINING])
def test_the_model_is_left_as_it_was_found(dynamo, training):
    model, example = Accumulating(), rows(3)[0]
    total, weights = model.total, copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    program = export(model, example, dynamic=BATCH, dynamo=dynamo, training=training)
    assert any(note.kind == "state" and "'total'" in note.message for note in program.notes)
    assert (model.calls, model.history, hasattr(model, "newest")) == (0, [], False)
    assert model.total is total and not total.any()
    assert (model.training, model.norm.training, model.drop.training) == (True, True, False)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_exports_on_several_threads():
    models, inputs = [nn.Linear(4, n).eval() for n in (1, 2, 3)], rows(2, 5)
    programs = {}

    def work(model):
        programs[model] = export(model, inputs[0], dynamic=BATCH)

    threads = [threading.Thread(target=work, args=(model,)) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for model in models:
        assert_same(run(session(programs[model].model_proto), inputs[1]), eager(model, inputs[1]))


def test_an_exported_program_keeps_its_axis_names():
    model, inputs = nn.Linear(4, 2).eval(), rows(3, 1)
    captured = torch.export.export(model, inputs[0], dynamic_shapes=({0: Dim("rows")},))
    proto = export(captured, ()).model_proto
    assert shape_of(proto.graph.input[0]) == ["rows", 4]
    assert_same(run(session(proto), inputs[1]), eager(model, inputs[1]))


def test_a_static_exported_program_cannot_be_made_dynamic():
    captured = torch.export.export(nn.Linear(4, 2), rows(3)[0])
    assert "cannot stay dynamic" in refusal(captured, rows(3)[0], dynamic=BATCH)


def test_a_size_that_is_fixed_only_from_two_rows_on_is_noted():
    def mean_of_first_two(x):
        head = x[:2]
        return head.sum(0) / head.shape[0]

    program = export(mean_of_first_two, rows(3)[0], dynamic=BATCH)
    (x,) = rows(1)[0]
    assert bool(program.notes) != torch.allclose(program(x)[0], mean_of_first_two(x))
    check(lambda x: x[:2].mean(0), rows(3, 1), dynamic=BATCH)


def test_vmap():
    check(
        torch.vmap(lambda row: torch.outer(row, row).sum(0)),
        rows(3, 5),
        dynamic=BATCH,
        fallback=True,
    )


def test_foreach_ops():
    def scaled(x):
        parts = torch._foreach_mul([x, x.sin()], [2.0, 3.0])
        torch._foreach_add_(parts, [x, x], alpha=2)
        return parts

    check(scaled, rows(3, 5), dynamic=BATCH)


def test_verifying_leaves_a_scripted_models_attributes_alone():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model = torch.jit.script(Counting())
    export(model, rows(2)[0], dynamic=BATCH, verify=True)
    assert model.calls == 0


def test_a_write_through_a_repeated_view_changes_the_bases_item():
    def counts(x, y):
        first, second = x.clone(), y.clone()
        first.view(-1).add_(1)
        before = second.item()
        second.view(-1).add_(1)
        return first, torch.ones(before), torch.ones(second.item())

    check(counts, [(torch.tensor([a]), torch.tensor([b])) for a, b in ((2, 3), (4, 6))])


def test_repeated_calls_are_separate_operands_of_cond():
    def branch(x, y):
        return torch.cond(x.sum() > 0, torch.add, torch.mul, (x.sin(), y.sin()))

    program = check(branch, [(torch.rand(3), torch.rand(3)), (-torch.rand(3), torch.rand(3))])
    assert program.exported_program is not None


def test_a_repeated_call_that_reshapes_its_operand_in_place():
    def grown(x, y):
        return x.sin().unsqueeze_(0), y.sin().unsqueeze_(0), x.sin()

    check(grown, [(torch.randn(3), torch.randn(3)) for _ in range(2)])


def test_the_square_root_of_a_size_stays_dynamic():
    check(lambda x: x / math.sqrt(x.shape[0]), rows(4, 7, 1), dynamic=BATCH)


@pytest.mark.parametrize("dynamo", [True, False])
def test_the_model_is_told_that_it_is_being_exported(dynamo):
    model = Function(lambda x: x + 1 if torch.onnx.is_in_onnx_export() else x - 1)
    (x,) = rows(2)[0]
    torch.testing.assert_close(export(model, x, dynamo=dynamo, verify=True)(x)[0], x + 1)
    assert not torch.onnx.is_in_onnx_export()
