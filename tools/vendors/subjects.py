"""The models to export, each with inputs and with what eager PyTorch made of them."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import opcast
from tools.scoreboard.cases import Cache, Run, choose_cases, default_cache_folder


@dataclass(frozen=True)
class Subject:
    """`export` takes a path, a target, and whether to fix the sizes to those of the first run."""

    name: str
    export: Callable[[Path, str, bool], opcast.Program]
    runs: Sequence[Run]
    archive: Path | None = None  # for the results that PyTorch allows besides those recorded


def _archived(name: str, archive: Path, runs: Sequence[Run]) -> Subject:
    def export(path: Path, target: str, static: bool) -> opcast.Program:
        pinned = [f"{x.dtype}{list(x.shape)}" for x in runs[0].inputs]
        inputs = pinned if static and len(runs) > 1 else []
        return opcast.convert(archive, path, target=target, inputs=inputs)

    return Subject(name, export, runs, archive)


def live(name: str, model: Any, inputs: Sequence[Any], dynamic_shapes: Any = None) -> Subject:
    """The first of `inputs` is the export's example."""
    import torch  # takes seconds, and cached cases never need it
    from torch.utils import _pytree as pytree

    def export(path: Path, target: str, static: bool) -> opcast.Program:
        shapes = None if static else dynamic_shapes
        return opcast.export(model, inputs[0], path, target=target, dynamic_shapes=shapes)

    runs = []
    for each in inputs:
        with torch.no_grad():
            outputs = [y for y in pytree.tree_leaves(model(*each)) if y is not None]
        runs.append(Run([x.numpy() for x in each], [y.numpy() for y in outputs]))
    return Subject(name, export, runs)


def scoreboard_cases(pattern: str, count: int, dtypes: Sequence[str]) -> Iterator[Subject]:
    cache = Cache(default_cache_folder())

    def usable() -> Iterator[Subject]:
        for case in choose_cases(cache.operators(), pattern, dtypes, 2, dynamic=False, seed=0):
            if not cache.has(case):
                from tools.scoreboard.capture import capture  # imports PyTorch

                capture(case, cache)
            if runs := cache.load(case).runs:
                yield _archived(str(case), cache.archive(case), runs)

    return itertools.islice(usable(), count)


def sweep_models(pattern: str, count: int) -> Iterator[Subject]:
    from tools.sweep import recommenders, transformer_models, vision_models

    sources = (vision_models, transformer_models, recommenders)
    chosen = [a for s in sources for a in s.architectures() if re.fullmatch(pattern, a.name)]
    random.Random(0).shuffle(chosen)
    for architecture in chosen[:count]:
        model, example = architecture.prepared()
        inputs, shapes = [example, architecture.sample(1)], architecture.dynamic_shapes()
        try:
            opcast.export(model, example, dynamic_shapes=shapes, target="onnx")
        except opcast.UnsupportedError:
            # The model itself fixes some axis, which says nothing of any target.
            inputs, shapes = [example], None
        yield live(architecture.name, model, inputs, shapes)


def reference_models(pattern: str, *, small: bool) -> Iterator[Subject]:
    from benchmarks import reference_models as models

    for name in filter(re.compile(pattern).fullmatch, models.NAMES):
        built = models.build(name, small=small)
        yield live(name, built.model, built.inputs, built.dynamic_shapes)
