"""torch.export as the fallback: what it cannot prove is a note that states the condition."""

import functools

import harness
import pytest
import torch
from torch import nn

import opcast
from opcast import _native

check = functools.partial(harness.check, fallback=True, dynamic={0: {0: "n"}})


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


@pytest.mark.usefixtures("without_the_walk")
class TestWithoutTheWalk:
    def test_an_ordinary_model_has_no_note(self):
        check(nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), rows(3, 1, 9))

    def test_a_recurrent_layer_keeps_its_time_axis(self):
        check(nn.GRU(4, 2).eval(), [(torch.randn(n, 2, 4),) for n in (3, 7)])

    @pytest.mark.parametrize(
        ("function", "condition", "sizes"),
        [
            (lambda x: x[:9] if x.shape[0] > 5000 else -x, "n <= 5000", range(1, 5001)),
            (lambda x: x if x.shape[0] == 1 else -x, "Ne(n, 1)", range(2, 99)),
            (lambda x: x[:2] / x[:2].shape[0], "n >= 2", range(2, 99)),
        ],
    )
    def test_a_decision_is_noted_unless_the_range_proves_it(self, function, condition, sizes):
        notes = check(function, rows(3, 5), notes=["capture"]).notes
        assert any(condition in note.message and note.origin.file == __file__ for note in notes)
        check(function, rows(3, 5), axis_ranges={"n": sizes})

    def test_an_error_that_the_model_swallows_is_refused(self):
        def model(x):
            try:
                return x if x.sum() < 99 else -x
            except Exception:
                return x

        assert "input's data" in harness.refusal(model, rows(3)[0])

    def test_an_assignment_to_data_is_refused(self):
        def model(x):
            y = x * 2
            y.data = y.sign()
            return y

        assert "y.data = y.sign()" in harness.refusal(model, rows(3)[0])


def test_an_internal_error_leads_to_no_other_capture(monkeypatch):
    def broken(*_):
        raise opcast.InternalError("a bug")

    def model(x):
        try:
            return x + 1
        except Exception:
            return x

    monkeypatch.setattr(_native.Recording, "call", broken)
    with pytest.raises(opcast.InternalError, match="a bug"):
        harness.export(model, rows(3)[0])
