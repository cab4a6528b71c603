"""`verify=True`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np
import torch

from .._capture.live_source import LiveSource
from .._errors import RunError, VerificationError, first_line
from .._inputs.axes import Sizer, by_name
from .._run.program import Program, warn
from .._run.sessions import to_array
from .costly_modules import Baseline
from .divergence import Intermediate
from .intermediates import of_call, of_graph
from .verification import (
    Case,
    Feeds,
    Report,
    Subject,
    cases_at_other_sizes,
    floats_like,
    size_label,
    verify,
)


def _with_new_floats(
    tensors: Sequence[torch.Tensor], examples: Sequence[torch.Tensor], random: np.random.Generator
) -> list[torch.Tensor]:
    """A repeated example would hide rows that are mixed up, and would make ties."""
    result = []
    for tensor, example in zip(tensors, examples, strict=True):
        values = (
            None if tensor.is_complex() else floats_like(to_array(example), tensor.shape, random)
        )
        result.append(tensor if values is None else torch.as_tensor(values).to(tensor))
    return result


def _verify(subject: Subject, source: LiveSource, sizer: Sizer, baseline: Baseline) -> Report:
    random, remarks = np.random.default_rng(0), list[str]()
    names = source.input_names[: len(sizer.tensors)]
    weights = source.capture.weights() if source.capture else {}
    states = {
        name: weights[name] if name in weights else operator.attrgetter(name)(source.model)
        for name in subject.all_inputs
        if name in subject.states
    }

    def case(label: str, tensors: Sequence[torch.Tensor]) -> Case:
        feeds = dict(zip(names, tensors, strict=True)) | states
        return subject.case(label, feeds, lambda: source.run(tensors, subject.states))

    def attempt(changes: dict[str, int]) -> Case | None:
        tensors = _with_new_floats(sizer.inputs(changes), sizer.tensors, random)
        try:
            return case(size_label(sizer.completed(changes)), tensors)
        except Exception:  # the model does not take these sizes
            return None

    def intermediates(feeds: Feeds) -> list[Intermediate]:
        tensors = [feeds[name] for name in names]
        if source.capture is not None:
            return of_graph(source.capture, tensors)
        return of_call(lambda: source.run(tensors, ()))

    try:
        first = case("the example", sizer.tensors)
    except Exception as error:
        raise RunError(f"PyTorch cannot run the example: {first_line(error)}") from error
    axes = by_name(source.capture.axes if source.capture else sizer.axes)
    ranges = {
        name: (max(axis.low, int(name not in sizer.may_be_empty)), axis.high)
        for name, axis in axes.items()
        if name not in sizer.sums
    }
    others = cases_at_other_sizes(sizer.example, ranges, attempt, remarks)
    report = verify(subject, itertools.chain([first], others), intermediates, baseline)
    report.remarks += remarks
    return report


def verify_live(program: Program, source: LiveSource, sizer: Sizer, baseline: Baseline) -> Report:
    with program._as_loadable(program._runnable_options()) as model:
        report = _verify(Subject(model), source, sizer, baseline)
    if not report.passed:
        raise VerificationError(f"the ONNX model differs from PyTorch:\n{report}", report)
    for remark in report.remarks:
        warn(f"verify: {remark}")
    return report
