"""The graphs of models that generate: a decoder with its cache, and an encoder where it has one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from .._inputs import caches
from .model_inputs import EXAMPLE_SIZES, parameters_of
from .parts import BATCH, PAST, SEQUENCE, Exporter, Input, Part, Tensors, output_shapes

_PAST_PREFIX = "past_key_values."
_TARGET, _SOURCE = "decoder_sequence_length", "encoder_sequence_length"
_CACHED_SOURCE = "encoder_sequence_length_out"
_FROM_EMPTY = range(sys.maxsize)


def _past(inputs: Tensors) -> Tensors:
    return {
        n.removeprefix(_PAST_PREFIX): t for n, t in inputs.items() if n.startswith(_PAST_PREFIX)
    }


def _cache_of(result: Any) -> Tensors:
    """Nothing if the model's state is more than keys and values."""
    cache = next(filter(caches.is_cache, result.values()), None)
    return {} if cache is None else caches.named_tensors(cache)


def _resuming(model: Any, history: Tensors) -> dict[str, Any]:
    """The arguments with which the model goes on from these keys and values."""
    keyword = "cache" if "cache" in parameters_of(model) else "past_key_values"
    cache = caches.from_tensors(history)
    # A layer would first ask whether it is empty, which a graph has no need to know.
    for layer in getattr(cache, "self_attention_cache", cache).layers:
        layer.get_seq_length = lambda layer=layer: layer.keys.shape[-2]
    return {keyword: cache, "use_cache": True}


def _logits_and_cache(result: Any) -> Tensors:
    return {"logits": result.logits} | {f"present.{n}": t for n, t in _cache_of(result).items()}


def _cache_inputs(first_step: Part, export: Exporter, past_axis: str) -> list[Input]:
    """One input for each tensor of the cache that a first step returns."""
    inputs = []
    for output, shape in output_shapes(first_step, export).items():
        if output.startswith("present."):
            length = _CACHED_SOURCE if ".encoder." in output else past_axis
            name = _PAST_PREFIX + output.removeprefix("present.")
            dtype: Any = first_step.model.dtype
            inputs.append(Input(name, dtype, (BATCH, *shape[1:-2], length, shape[-1])))
    return inputs


@contextlib.contextmanager
def _last_position_only(model: Any, mask: torch.Tensor) -> Iterator[None]:
    """Gives the last layer only each row's last token, whichever side is padded."""

    def select(_: Any, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
        (hidden,) = arguments
        last = (mask * torch.arange(mask.shape[1])).amax(1)
        return hidden.gather(1, last[:, None, None].expand(-1, 1, hidden.shape[2]))

    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(select) if head else contextlib.nullcontext():
        yield


def decoder_part(model: Any, export: Exporter, last_logits: bool) -> Part | None:
    """None if the model keeps no cache of keys and values."""
    ids = Input("input_ids", torch.int64, (BATCH, SEQUENCE))
    first_step = Part(
        "model",
        model,
        lambda inputs: _logits_and_cache(model(**inputs, use_cache=True, return_dict=True)),
        [ids],
        EXAMPLE_SIZES,
    )
    cache = _cache_inputs(first_step, export, PAST)
    if not cache:
        return None

    def step(inputs: Tensors) -> Tensors:
        past = _past(inputs)
        batch, length = inputs["input_ids"].shape
        seen = past["0.key"].shape[-2]
        arguments = {n: t for n, t in inputs.items() if not n.startswith(_PAST_PREFIX)}
        # This tells capture the mask's length, and makes the file reject any other.
        arguments["attention_mask"] = inputs["attention_mask"].reshape(batch, seen + length)
        new_tokens = inputs["attention_mask"][:, -length:]
        with _last_position_only(model, new_tokens) if last_logits else contextlib.nullcontext():
            result = model(**arguments, **_resuming(model, past), return_dict=True)
        return _logits_and_cache(result)

    inputs = [ids, Input("attention_mask", torch.int64, (BATCH, "total_sequence_length"))]
    if "position_ids" in parameters_of(model):
        inputs.append(replace(ids, name="position_ids"))
    sizes = EXAMPLE_SIZES | {PAST: 3, "total_sequence_length": 3 + EXAMPLE_SIZES[SEQUENCE]}
    return Part("model", model, step, [*inputs, *cache], sizes, {PAST: _FROM_EMPTY})


def _decode(model: Any, inputs: Tensors, **options: Any) -> Any:
    from transformers.modeling_outputs import BaseModelOutput

    states: Any = inputs["encoder_hidden_states"]
    if "encoder_attention_mask" in inputs:
        options["attention_mask"] = inputs["encoder_attention_mask"]
    return model(
        decoder_input_ids=inputs["input_ids"],
        encoder_outputs=BaseModelOutput(last_hidden_state=states),
        return_dict=True,
        **options,
    )


class _CrossAttentionCache(torch.nn.Module):
    """The If of a merged decoder. Only the projections of the encoder's states stay inside it."""

    def forward(self, model: Any, inputs: Tensors) -> Tensors:
        if inputs["use_cache_branch"]:
            length = inputs["encoder_hidden_states"].shape[1]
            cached = {n: t for n, t in _past(inputs).items() if ".encoder." in n}
            return {n: t.reshape(*t.shape[:-2], length, t.shape[-1]) for n, t in cached.items()}
        fresh = _cache_of(_decode(model, inputs, use_cache=True))
        return {name: tensor for name, tensor in fresh.items() if ".encoder." in name}


def seq2seq_decoder_part(model: Any, encoder: Part, export: Exporter, with_past: bool) -> Part:
    (shape,) = output_shapes(encoder, export).values()
    source = _SOURCE if encoder.axes() - {BATCH} else shape[1]
    inputs = [
        Input("input_ids", torch.int64, (BATCH, _TARGET)),
        Input("encoder_hidden_states", model.dtype, (BATCH, source, shape[2])),
    ]
    # A mask of another length is over samples or frames, which the encoder has pooled.
    if Input("attention_mask", torch.int64, (BATCH, SEQUENCE)) in encoder.inputs:
        inputs.append(Input("encoder_attention_mask", torch.int64, (BATCH, source)))
    past_axis = "past_decoder_sequence_length"
    sizes = EXAMPLE_SIZES | {_SOURCE: shape[1], _CACHED_SOURCE: shape[1], past_axis: 3}
    plain = Part(
        "decoder_model",
        model,
        lambda given: {"logits": _decode(model, given, use_cache=False).logits},
        inputs,
        sizes,
    )
    first_step = replace(
        plain, compute=lambda given: _logits_and_cache(_decode(model, given, use_cache=True))
    )
    cache = _cache_inputs(first_step, export, past_axis) if with_past else []
    if not cache:
        return plain
    cross_attention = _CrossAttentionCache()

    def step(given: Tensors) -> Tensors:
        own = {name: tensor for name, tensor in _past(given).items() if ".decoder." in name}
        # On the first step, some loaders pass a placeholder that is not empty.
        seen: Any = (given["use_cache_branch"].long() * own["0.decoder.key"].shape[-2]).item()
        torch._check(seen >= 0)
        own = {name: tensor.narrow(-2, 0, seen) for name, tensor in own.items()}
        history = own | cross_attention(model, given)
        return _logits_and_cache(_decode(model, given, **_resuming(model, history)))

    inputs = [*inputs, *cache, Input("use_cache_branch", torch.bool, (1,))]
    ranges = {past_axis: _FROM_EMPTY, _CACHED_SOURCE: _FROM_EMPTY}
    return Part("decoder_model_merged", model, step, inputs, sizes, ranges)
