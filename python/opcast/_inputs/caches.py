"""The key and value caches of transformers, a library that only the user's model brings in."""

from __future__ import annotations

import copy
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import UsageError

_GROWING_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")


def _library() -> Any:
    return sys.modules.get("transformers.cache_utils")


def _parts(value: Any) -> dict[str, Any]:
    """The plain caches inside `value`, by the infix that their tensors' names get."""
    library = _library()
    if library is None or not isinstance(value, library.Cache):
        return {}
    if isinstance(value, library.EncoderDecoderCache):
        return {"decoder.": value.self_attention_cache, "encoder.": value.cross_attention_cache}
    return {"": value}


def is_cache(value: Any) -> bool:
    """Whether `value` is a cache whose whole state is a key and a value for each layer."""
    parts = _parts(value).values()
    return bool(parts) and all(
        hasattr(part, "layers")
        and all(type(layer).__name__ in _GROWING_LAYERS for layer in part.layers)
        for part in parts
    )


def named_tensors(cache: Any) -> dict[str, torch.Tensor]:
    """The tensors layer by layer: "0.key", "0.value", or "0.decoder.key" and so on."""
    parts = _parts(cache)
    tensors = {}
    for index in range(max(len(part.layers) for part in parts.values())):
        for infix, part in parts.items():
            layer = part.layers[index] if index < len(part.layers) else None
            if layer is not None and layer.keys is not None and layer.keys.dim() > 1:
                tensors[f"{index}.{infix}key"] = layer.keys
                tensors[f"{index}.{infix}value"] = layer.values
    return tensors


def with_tensors(cache: Any, tensors: dict[str, Any]) -> Any:
    """A new cache like `cache` that holds `tensors`.

    A sliding window becomes a whole history. The attention mask still applies the window, and the
    number of tokens seen stays equal to the tensors' length, which is all that a graph is given.
    """
    library = _library()
    rebuilt = []
    for infix, part in _parts(cache).items():
        fresh = copy.copy(part)
        fresh.layers = []
        count = sum(name.partition(".")[2] == f"{infix}key" for name in tensors)
        for index in range(max(count, len(part.layers))):
            layer = library.DynamicLayer()
            if index < count:
                layer.keys = tensors[f"{index}.{infix}key"]
                layer.values = tensors[f"{index}.{infix}value"]
                layer.dtype, layer.device = layer.keys.dtype, layer.keys.device
                layer.is_initialized = True
            fresh.layers.append(layer)
        rebuilt.append(fresh)
    return rebuilt[0] if len(rebuilt) == 1 else library.EncoderDecoderCache(*rebuilt)


def from_tensors(tensors: dict[str, Any]) -> Any:
    """None if transformers is not in use."""
    if "transformers" not in sys.modules:
        return None
    library = importlib.import_module("transformers.cache_utils")
    empty = library.DynamicCache()
    if any(".decoder." in name for name in tensors):
        empty = library.EncoderDecoderCache(empty, library.DynamicCache())
    return with_tensors(empty, tensors)


def require_whole_history(cache: Any) -> None:
    for part in _parts(cache).values():
        for layer in part.layers:
            if layer.keys is not None and layer.keys.dim() > 1:  # noqa: SIM102
                if layer.get_seq_length() > layer.keys.shape[-2]:
                    raise UsageError(
                        "the cache has dropped tokens that left its sliding window; pass a cache "
                        "that is empty or shorter than the window"
                    )


def emptied_like(cache: Any, filled: Any) -> Any:
    """`cache`, which has no tensors yet, with zero-length ones shaped like those of `filled`."""
    tensors = {
        name: tensor[..., :0, :].clone()
        for name, tensor in named_tensors(filled).items()
        if ".encoder." not in name
    }
    return with_tensors(cache, tensors)


def unfilled(values: Sequence[Any]) -> list[Any]:
    """The caches among `values` that have not met a model yet."""
    return [value for value in values if is_cache(value) and not named_tensors(value)]
