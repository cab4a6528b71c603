"""A slice of the sweep of architectures, and the sweep's own judgement."""

import pytest
import torch
from harness import Function
from torch.compiler import is_exporting

from tools.sweep import recommenders, transformer_models
from tools.sweep.architecture import BATCH, IMAGE_SIZES, Architecture, Input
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
    assert (outcome.notes, outcome.fixed_axis) == ((), "")


def test_a_wrong_result_is_a_bad_file(tmp_path):
    def drifting():
        calls = []
        return Function(lambda x: x + len(calls.append(None) or calls))

    architecture = Architecture("drifting", "", drifting, (Input("x", ("batch", 3)),), BATCH)
    assert judge_live(architecture, None).verdict == "bad"
    assert judge_archive(architecture, None, tmp_path).verdict == "bad"


def test_an_axis_that_cannot_vary_is_reported_and_the_others_still_vary():
    def judge(function):
        inputs = (Input("x", ("batch", "height")),)
        return judge_live(Architecture("", "", lambda: Function(function), inputs, IMAGE_SIZES), 18)

    outcome = judge(lambda x: sum(x))
    assert outcome.verdict == "right"
    assert "'batch' cannot stay dynamic" in outcome.fixed_axis
    # This one is wrong only at another height, where capture cannot see it.
    assert judge(lambda x: sum(x) + (0 if is_exporting() else x.shape[1] - 64)).verdict == "bad"


def test_a_model_without_a_rule_is_a_refusal():
    def build():
        return Function(lambda x: torch.linalg.svd(x)[0])

    architecture = Architecture("svd", "", build, (Input("x", ("batch", 3, 3)),), BATCH)
    assert judge_live(architecture, None).verdict == "refused"
