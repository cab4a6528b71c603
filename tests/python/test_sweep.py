"""A slice of the sweep of architectures, and the sweep's own judgement."""

import pytest
from harness import Function

from tools.sweep import recommenders, transformer_models
from tools.sweep.architecture import BATCH, Architecture, Input
from tools.sweep.judge import judge_archive, judge_live

ARCHITECTURES = {
    each.name: each
    for source in (recommenders, transformer_models)
    for each in source.architectures()
}


@pytest.mark.parametrize(
    "name", ["own/dlrm", "own/sasrec", "transformers/deberta-v2", "transformers/mixtral"]
)
def test_an_architecture_is_right_without_a_fallback_or_a_note(name):
    outcome = judge_live(ARCHITECTURES[name], None)
    assert (outcome.verdict, outcome.details, outcome.fallback) == ("right", "", "")
    assert outcome.notes == ()


def test_a_wrong_result_is_a_bad_file(tmp_path):
    def drifting():
        calls = []
        return Function(lambda x: x + len(calls.append(None) or calls))

    architecture = Architecture("drifting", "", drifting, (Input("x", ("batch", 3)),), BATCH)
    assert judge_live(architecture, None).verdict == "bad"
    assert judge_archive(architecture, None, tmp_path).verdict == "bad"


def test_an_axis_that_cannot_vary_is_a_refusal():
    inputs = (Input("x", ("batch", 3)),)
    architecture = Architecture("rows", "", lambda: Function(lambda x: sum(x)), inputs, BATCH)
    assert judge_live(architecture, None).verdict == "refused"
