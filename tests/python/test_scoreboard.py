"""A seeded slice of PyTorch's operator database, and the scoreboard's own judgement."""

import numpy as np
import pytest

from tools.scoreboard.capture import capture
from tools.scoreboard.cases import DTYPES, Cache, Case, Recording, Run, choose_cases
from tools.scoreboard.judge import Verdict, score

OPSETS = (7, 11, 18, None)

# Each must be refused for this reason. Remove one when it starts to pass.
KNOWN_REFUSALS = {
    Case("linalg.ldl_solve", "float64", 0): "no rule for aten::linalg_ldl_solve",
    Case("linalg.svd", "float32", 0): "differs between PyTorch's own kernels",
    Case("nn.functional.upsample_bilinear", "uint8", 0): "depends on the processor",
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("scoreboard"))


def captured(case, cache):
    capture(case, cache)
    return bool(cache.load(case).runs)


@pytest.mark.parametrize(("count", "dynamic", "opsets"), [(60, False, OPSETS), (30, True, [13])])
def test_a_seeded_slice_is_right(cache, count, dynamic, opsets):
    chosen = choose_cases(cache.operators(), ".*", DTYPES, 1, dynamic=dynamic, seed=1)[:count]
    cases = [case for case in chosen if case not in KNOWN_REFUSALS and captured(case, cache)]
    assert len(cases) > count / 3
    scores = [score(case, opset, cache) for case in cases for opset in opsets]
    assert [each for each in scores if each.verdict != Verdict.RIGHT] == []


@pytest.mark.parametrize(("case", "reason"), KNOWN_REFUSALS.items(), ids=str)
def test_known_refusals_are_still_refused(cache, case, reason):
    assert captured(case, cache)
    outcome = score(case, None, cache)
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
    assert cache.load(case).text == reason
