"""The models to lower, each with inputs for the export, for calibration and for the test."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tools.sweep import recommenders, transformer_models, vision_models
from tools.sweep.architecture import Architecture

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Model:
    """All inputs have the same sizes, since some targets take no others."""

    module: torch.nn.Module
    calibration: Sequence[Inputs]  # the first is the export's example
    test: Inputs
    dynamic_shapes: Any = None


def _of_sweep(architecture: Architecture) -> Model:
    module, example = architecture.prepared()
    others = [architecture.sample(0) for _ in range(4)]
    return Model(module, [example, *others[1:]], others[0], architecture.dynamic_shapes())


def _sweep() -> dict[str, Callable[[], Model]]:
    sources = (vision_models, transformer_models, recommenders)
    return {a.name: partial(_of_sweep, a) for source in sources for a in source.architectures()}


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, answer: Any) -> Any:
        return self.model(ids, mask, answer, use_cache=False).logits


def _flan_t5() -> Model:
    """T5 was trained in bfloat16, and its activations pass the largest float16."""
    import transformers

    from benchmarks.precision_worker import paragraphs

    name = "google/flan-t5-small"
    tokenize, texts = transformers.AutoTokenizer.from_pretrained(name), paragraphs()

    def inputs(index: int) -> Inputs:
        asked = [f"summarize: {texts[index]}", f"translate to German: {texts[index + 1][:60]}"]
        tokens = tokenize(asked, padding=True, truncation=True, max_length=64, return_tensors="pt")
        answer = torch.nn.functional.pad(tokens.input_ids[:, 4:16], (1, 0))
        return tokens.input_ids, tokens.attention_mask, answer

    module = _Logits(transformers.AutoModelForSeq2SeqLM.from_pretrained(name)).eval()
    shapes = ({0: "batch", 1: "length"},) * 2 + ({0: "batch", 1: "answer"},)
    return Model(module, [inputs(0), inputs(2)], inputs(4), shapes)


def _of_benchmark(name: str) -> Model:
    from benchmarks.precision_worker import MODELS

    module, calibration, tests = MODELS[name]()
    cases = [tuple(map(torch.from_numpy, case.values())) for case in (tests[0], *calibration)]
    alike = [case for case in cases[1:] if case[0].shape == cases[0][0].shape]
    return Model(module.eval(), alike, cases[0])


def _pretrained() -> dict[str, Callable[[], Model]]:
    return {
        "flan-t5-small": _flan_t5,
        "bert": partial(_of_benchmark, "bert"),
        "resnet": partial(_of_benchmark, "resnet"),
    }


SUITES = {"sweep": _sweep, "pretrained": _pretrained}
