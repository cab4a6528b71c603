"""Saves a case as a `.pt2` archive, with its expected results."""

from __future__ import annotations

import os

import torch

from .cases import Cache, Case, Recording
from .samples import LeftOutError, Sample, left_out_if_failing, sampling


def capture(case: Case, cache: Cache) -> None:
    """Stores the case, or the reason to leave it out."""
    with sampling():
        try:
            recording = _record(case, cache)
        except LeftOutError as reason:
            recording = Recording(str(reason))
    cache.store(case, recording)


def _record(case: Case, cache: Cache) -> Recording:
    sample = Sample(case)
    runs = [sample.run(sample.example())]
    with left_out_if_failing("torch.export fails"):
        axes = sample.automatic_axes() if case.dynamic else None
        program = torch.export.export(sample, sample.example(), dynamic_shapes=axes)
        unfinished = cache.archive(case).with_suffix(f".{os.getpid()}.pt2")
        torch.export.save(program, unfinished)
    unfinished.replace(cache.archive(case))
    if case.dynamic:
        shapes = [node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder")]
        own = shapes[len(shapes) - len(runs[0].inputs) :]
        runs.append(sample.run_at_second_size(own, guard=program.module()))
    return Recording(sample.text, runs)
