"""Turns what a tokenizer or a processor gives into calibration cases for each graph."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._errors import UsageError
from .._run.data_file import read_cases
from .parts import Exporter, Input, Part, Tensors, compile_part


def _usual_value(given: Input, case: Tensors) -> torch.Tensor | None:
    """What an input holds on a first step over unpadded text."""
    ids = case.get("input_ids")
    if given.name == "use_cache_branch":
        return torch.tensor([False])
    if ids is None:
        return None
    if given.name.startswith("past_key_values."):
        shape = [0 if isinstance(size, str) else size for size in given.shape[1:]]
        return torch.zeros(len(ids), *shape, dtype=given.dtype)
    mask = case.get("attention_mask", torch.ones_like(ids))
    usual = {
        "attention_mask": mask,
        "token_type_ids": torch.zeros_like(ids),
        "position_ids": (mask.cumsum(-1) - 1).clamp(min=0),
    }
    return usual.get(given.name)


def _arguments(part: Part, case: Tensors) -> tuple[torch.Tensor, ...]:
    arguments = []
    for given in part.inputs:
        value = case[given.name] if given.name in case else _usual_value(given, case)
        if value is None:
            has = ", ".join(case)
            raise UsageError(
                f"{part.name} needs {given.name} in the calibration data, which has {has}"
            )
        arguments.append(value.to(given.dtype))
    return tuple(arguments)


class Calibration:
    def __init__(self, data: str | os.PathLike[str] | Iterable[Any] | None) -> None:
        self._cases: list[Tensors] | None = None
        if data is None:
            return
        batches = (
            read_cases(os.fspath(data)).values() if isinstance(data, str | os.PathLike) else data
        )
        self._cases = []
        for batch in batches:
            if not isinstance(batch, Mapping):
                kind = type(batch).__name__
                raise UsageError(f"a calibration batch maps names to arrays, and is not a {kind}")
            self._cases.append({name: torch.as_tensor(value) for name, value in batch.items()})

    def cases_for(
        self, part: Part, first: Part, export: Exporter
    ) -> list[tuple[torch.Tensor, ...]] | None:
        """`first` is the folder's first graph, which a decoder takes its states from."""
        if self._cases is None:
            return None
        if not part.name.startswith("decoder_model"):
            return [_arguments(part, case) for case in self._cases]
        encoder = compile_part(first, export)
        decoder_cases = []
        for case in self._cases:
            if "decoder_input_ids" not in case:
                raise UsageError("a decoder needs decoder_input_ids in the calibration data")
            arguments = _arguments(first, case)
            named = dict(zip((given.name for given in first.inputs), arguments, strict=True))
            own = {
                "input_ids": case["decoder_input_ids"],
                "encoder_hidden_states": encoder(*arguments)[0],
            }
            if "attention_mask" in named:
                own["encoder_attention_mask"] = named["attention_mask"]
            decoder_cases.append(_arguments(part, own))
        return decoder_cases
