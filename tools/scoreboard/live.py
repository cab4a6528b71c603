"""Scores a case through `opcast.export`, which captures the model itself."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opcast

from .cases import Case, Run
from .judge import Score, Subject, Verdict, score_subject
from .samples import LeftOutError, Sample, sampling


def score_live(case: Case, opsets: Sequence[int | None]) -> list[Score] | str:
    """A score for each opset, or the reason to leave the case out."""
    with sampling():
        try:
            return _scores(case, opsets)
        except LeftOutError as reason:
            return str(reason)


def _scores(case: Case, opsets: Sequence[int | None]) -> list[Score]:
    sample = Sample(case, tells_sizes=case.dynamic)
    first = sample.run(sample.example())
    axes = sample.automatic_axes() if case.dynamic else None
    without_second_size: list[LeftOutError] = []

    def export(path: Path, opset: int | None) -> opcast.Program:
        example = sample.example()
        return opcast.export(sample, example, path, opset_version=opset, dynamic_shapes=axes)

    def runs(shapes: Sequence[Sequence[Any]]) -> list[Run]:
        try:
            return [first, sample.run_at_second_size(shapes)] if case.dynamic else [first]
        except LeftOutError as reason:
            without_second_size.append(reason)
            return [first]

    subject = Subject(case, sample.text, export, runs, sample.results)
    scores = [score_subject(subject, opset) for opset in opsets]
    if without_second_size and all(score.verdict == Verdict.RIGHT for score in scores):
        raise without_second_size[0]
    return scores
