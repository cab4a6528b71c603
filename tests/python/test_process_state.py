"""An export leaves the model and the process as it found them."""

import functools
import gc
import logging
import sys
import threading
import weakref

import pytest
import torch
from harness import Function, assert_same, eager, export, run, session
from torch import nn


@pytest.fixture(params=["walk", "torch.export", "trace"])
def export_each_way(request):
    if request.param == "walk":
        return export
    request.getfixturevalue("without_the_walk")
    return functools.partial(export, fallback=True, dynamo=request.param != "trace")


class LowRank(nn.Linear):
    """eval() adds an adapter into the weight, and train() takes it out again."""

    def __init__(self):
        super().__init__(3, 2)
        self.adapter, self.merged = nn.Parameter(torch.randn(2, 3)), False

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += (-1 if mode else 1) * self.adapter.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.adapter.T)


def test_an_eval_that_merges_weights(export_each_way):
    model, example = nn.Sequential(LowRank()), (torch.randn(2, 3),)
    weight = model[0].weight.clone()
    program = export_each_way(model, example)
    assert model[0].training and not model[0].merged and torch.equal(model[0].weight, weight)
    assert_same(run(session(program.model_proto), example), eager(model, example))


def test_a_handler_that_the_model_makes_still_logs(export_each_way):
    handlers = []
    model = Function(lambda x: handlers.append(logging.StreamHandler()) or x + 1)
    export_each_way(model, (torch.ones(2),))
    assert all(handler.stream is sys.stderr for handler in handlers)


def test_another_threads_random_numbers_are_not_drawn_again(export_each_way):
    drawn = []

    def model(x):
        other = threading.Thread(target=lambda: drawn.append(torch.rand(4)))
        other.start()
        other.join()
        return x + 1

    export_each_way(model, (torch.ones(2),))
    following = torch.rand(4)
    assert drawn and not any(torch.equal(each, following) for each in drawn)


def test_a_walk_draws_no_random_numbers():
    state = torch.get_rng_state()
    export(lambda x: x + torch.randn(2), (torch.ones(2),))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_dropped_model_is_freed():
    model, frozen = nn.Sequential(nn.Linear(4, 4), nn.GELU()).eval(), gc.get_freeze_count()
    export(model, (torch.ones(2, 4),), dynamic={0: {0: "batch"}})
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None and gc.isenabled() and gc.get_freeze_count() <= frozen


def test_shadowed_names_are_put_back():
    names, call = set(globals()), nn.Module.__call__
    export(lambda x: x * int(x.sum()) * len(x), (torch.ones(2),), dynamic={0: {0: "n"}})
    assert set(globals()) == names and nn.Module.__call__ is call
