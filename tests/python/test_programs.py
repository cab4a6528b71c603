"""Whole programs whose Python decides what is computed."""

import pytest
import torch
from cases import programs
from harness import as_array, assert_same, export, run, session
from torch.utils import _pytree as pytree

import opcast

CASES = programs.cases()
FALL_BACK = {"scripted_search_inside_eager"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_program(case):
    options = {"opset": case.opset, "dynamic": case.dynamic, "fallback": case.name in FALL_BACK}
    try:
        program = export(case.model, case.inputs[0], **options)
    except opcast.UnsupportedError:
        assert case.name in programs.MAY_REFUSE
        return
    loaded = session(program.model_proto)
    for inputs in case.inputs:
        # Some of these models cannot be copied.
        with torch.no_grad():
            expected = list(map(as_array, pytree.tree_leaves(case.model(*inputs))))
        assert_same(run(loaded, inputs)[: len(expected)], expected)
