"""Every case in tests/cases, at its own opset."""

import pytest
from cases import core, reported
from harness import check


@pytest.mark.parametrize("case", core.cases() + reported.cases(), ids=lambda case: case.name)
def test_case(case):
    check(
        case.model,
        case.inputs,
        opset=case.opset,
        dynamic=case.dynamic,
        notes=None,
        extra_outputs=None,
    )
