"""Chooses the graphs for a transformers model and its task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .._run.program import warn
from .generation import decoder_part, seq2seq_decoder_part
from .model_inputs import infer_part, parameters_of
from .parts import BATCH, Exporter, Input, Part, Tensors
from .sentence import sentence_head
from .tasks import FEATURE_EXTRACTION, Task


@dataclass(frozen=True)
class Request:
    folder: Path | None
    """Where the model's tokenizer and processor are."""
    sentence_folder: Path | None
    """Where the modules of sentence-transformers may be."""
    trust_remote_code: bool
    with_past: bool
    last_logits: bool
    export: Exporter


def named_outputs(model: Any, inputs: Tensors, wanted: tuple[str, ...]) -> Tensors:
    options = {"use_cache": False} if "use_cache" in parameters_of(model) else {}
    result = model(**inputs, **options, return_dict=True)
    tensors = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
    return {name: tensors[name] for name in wanted if name in tensors} or tensors


def _single_part(model: Any, task: Task, request: Request) -> Part:
    extracts = task is FEATURE_EXTRACTION
    embed = sentence_head(request.sentence_folder) if extracts and request.sentence_folder else None

    def compute(inputs: Tensors) -> Tensors:
        outputs = named_outputs(model, inputs, task.outputs)
        if embed is None:
            return outputs
        tokens = outputs["last_hidden_state"]
        embedding = embed(tokens, inputs["attention_mask"])
        return {"token_embeddings": tokens, "sentence_embedding": embedding}

    extra = []
    if extracts and "decoder_input_ids" in parameters_of(model):
        extra.append(Input("decoder_input_ids", torch.int64, (BATCH, "decoder_sequence_length")))
    folder, trusted = request.folder, request.trust_remote_code
    return infer_part("model", model, compute, extra, folder, trusted, request.export)


def _encoder_part(model: Any, request: Request) -> Part:
    encoder = model.get_encoder()

    def compute(inputs: Tensors) -> Tensors:
        return named_outputs(encoder, inputs, ("last_hidden_state",))

    folder, trusted = request.folder, request.trust_remote_code
    part = infer_part("encoder_model", encoder, compute, [], folder, trusted, request.export)
    return replace(part, model=model)  # for the modules' whole paths


def transformer_parts(model: Any, task: Task, request: Request) -> list[Part]:
    if task.generates and model.config.is_encoder_decoder:
        encoder = _encoder_part(model, request)
        return [encoder, seq2seq_decoder_part(model, encoder, request.export, request.with_past)]
    if task.generates and request.with_past and model.main_input_name == "input_ids":
        if task.name == "image-to-text":
            warn("only the model's path for text is exported; its graph takes no images")
        if decoder := decoder_part(model, request.export, request.last_logits):
            return [decoder]
        warn("the model's state is more than keys and values, so its graph takes the whole text")
    return [_single_part(model, task, request)]
