"""A seeded slice of PyTorch's operator database, and the scoreboard's own judgement."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import Function, export

from tools.scoreboard.capture import capture
from tools.scoreboard.cases import DTYPES, Cache, Case, Recording, Run, choose_cases
from tools.scoreboard.isolation import Crash, isolated
from tools.scoreboard.judge import Verdict, fallback_of, fault_in, score
from tools.scoreboard.live import score_live
from tools.scoreboard.sizes import largest_calls

OPSETS = (7, 11, 18, None)

# Each must be refused for this reason. Remove one when it starts to pass.
KNOWN_REFUSALS = {
    Case("linalg.ldl_solve", "float64", 0): "no rule for aten::linalg_ldl_solve",
    Case("linalg.eigh", "float32", 0): "differs between PyTorch's own kernels",
    Case("svd", "float32", 0): "differs between PyTorch's own kernels",
    Case("linalg.svd", "float32", 0): "differs between PyTorch's own kernels",
    Case("nn.functional.upsample_bilinear", "uint8", 0): "depends on the processor",
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("scoreboard"))


def seeded_slice(cache, count, *, dynamic, seed):
    chosen = choose_cases(cache.operators(), ".*", DTYPES, 1, dynamic=dynamic, seed=seed)[:count]
    return [case for case in chosen if replace(case, dynamic=False) not in KNOWN_REFUSALS]


def captured(case, cache):
    capture(case, cache)
    return bool(cache.load(case).runs)


@pytest.mark.parametrize(("count", "dynamic", "opsets"), [(150, False, OPSETS), (80, True, [13])])
def test_a_seeded_slice_is_right_without_a_fallback(cache, count, dynamic, opsets):
    chosen = seeded_slice(cache, count, dynamic=dynamic, seed=2)
    outcomes = [score_live(case, opsets) for case in chosen]
    scores = [each for outcome in outcomes if not isinstance(outcome, str) for each in outcome]
    assert len(scores) > count * len(opsets) / 3
    assert [each for each in scores if each.verdict != Verdict.RIGHT or each.fallback] == []


@pytest.mark.parametrize(("count", "dynamic", "opsets"), [(30, False, OPSETS), (15, True, [13])])
def test_a_seeded_slice_of_archives_is_right(cache, count, dynamic, opsets):
    chosen = seeded_slice(cache, count, dynamic=dynamic, seed=1)
    cases = [case for case in chosen if captured(case, cache)]
    assert len(cases) > count / 3
    scores = [score(case, opset, cache) for case in cases for opset in opsets]
    assert [each for each in scores if each.verdict != Verdict.RIGHT] == []


@pytest.mark.parametrize(("case", "reason"), KNOWN_REFUSALS.items(), ids=str)
def test_known_refusals_are_still_refused(cache, case, reason):
    assert captured(case, cache)
    for outcome in (score(case, None, cache), *score_live(case, [None])):
        assert outcome.verdict == Verdict.REFUSED
        assert reason in outcome.detail


@pytest.mark.parametrize(
    "spoil", [lambda y: y * 1.01 + 0.01, lambda y: y.astype(np.float64), lambda y: y[None]]
)
def test_a_wrong_value_dtype_or_shape_is_a_bad_file(cache, spoil):
    case = Case("trace", "float32", 0)
    assert captured(case, cache)
    assert score(case, None, cache).verdict == Verdict.RIGHT
    (run,) = cache.load(case).runs
    cache.store(case, Recording("", [Run(run.inputs, [spoil(run.outputs[0])])]))
    assert score(case, None, cache).verdict == Verdict.BAD


@pytest.mark.parametrize(
    ("op", "reason"),
    [("rand_like", "random"), ("empty_like", "uninitialised"), ("fft.fft", "sparse or complex")],
)
def test_what_is_left_out(cache, op, reason):
    case = Case(op, "float32", 0)
    assert not captured(case, cache)
    assert cache.load(case).text == score_live(case, [None]) == reason


def judge_of(function, x, folder):
    """Says what is wrong with the outputs that a file gave for `function(x)`."""
    torch.export.save(torch.export.export(Function(function), (x,)), folder / "case.pt2")
    run = Run([x.numpy()], [y.numpy() for y in function(x)])
    return lambda *outputs: fault_in(list(outputs), run, folder / "case.pt2")


def test_any_valid_choice_among_ties_is_right_and_no_other(tmp_path):
    fault = judge_of(lambda x: tuple(x.topk(3)), torch.tensor([5, 7, 5, 1, 5]), tmp_path)
    values = np.array([7, 5, 5])
    for valid in ([1, 0, 2], [1, 4, 0], [1, 2, 4]):
        assert not fault(values, np.array(valid))
    for wrong in ([1, 0, 3], [1, 2, 2], [0, 1, 2], [1, 0, 5], [1, 0, -1]):
        assert "output 1" in fault(values, np.array(wrong))
    assert "output 0" in fault(np.array([7, 5, 1]), np.array([1, 0, 3]))
    assert "output 0" in fault(np.array([7, 5, 6]), np.array([1, 4, 0]))


def test_a_half_type_is_judged_against_float64_too(tmp_path):
    # In float16, 2048 + 1 is 2048.
    fault = judge_of(lambda x: (x + 1 - x,), torch.tensor([2048.0]).half(), tmp_path)
    faults = [bool(fault(np.array([y], np.float16))) for y in (0, 1, 0.5, 1.05, np.nan)]
    assert faults == [False, False, True, True, True]


def test_a_fallback_is_seen():
    scripted = torch.nn.Sequential(torch.jit.script(torch.nn.ReLU())).eval()
    assert "TorchScript" in fallback_of(export(scripted, (torch.ones(2),), fallback=True))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_crash_costs_one_item():
    outcomes = isolated(lambda n: 6 // n if n else os._exit(1), [2, 0, 3])
    assert list(outcomes) == [(2, 3), (0, Crash("the process died")), (3, 2)]


def test_nodes_are_counted_by_call():
    program = export(lambda x: torch.nn.functional.silu(x).exp().exp(), (torch.ones(3),))
    assert largest_calls(program.model_proto) == {"aten::silu": 2, "aten::exp": 1}
