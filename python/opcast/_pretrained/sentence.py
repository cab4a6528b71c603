"""The steps that sentence-transformers puts after a transformer, from the model's modules.json."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .._errors import FormatError, Refusal, refused
from .lazy_weights import LazyWeight, read_checkpoint
from .source import read_json

Step = Callable[[torch.Tensor], torch.Tensor]

# Older configs have a flag for each mode, and join the results in this order.
_MODE_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def _pooled(mode: str, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    if mode == "max":
        return torch.where(mask[:, :, None] != 0, tokens, -torch.inf).amax(1)
    # Counting only real tokens makes every mode right for padding on either side.
    rank = mask.cumsum(1) * mask
    if mode in ("cls", "lasttoken"):
        position = (mask if mode == "cls" else rank).to(tokens.dtype).argmax(1)
        return tokens.gather(1, position[:, None, None].expand(-1, 1, tokens.shape[2]))[:, 0]
    shares = (rank if mode == "weightedmean" else mask).to(tokens.dtype)[:, :, None]
    total = shares.sum(1).clamp(min=1)
    return (tokens * shares).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def _unsupported(what: str) -> Exception:
    advice = "load it with sentence-transformers, and give that module to opcast.export"
    return refused(Refusal(f"opcast export does not know {what}", advice))


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    if not config.get("include_prompt", True):
        raise _unsupported("the length of the prompt, which this model leaves out of its pooling")
    named = config.get("pooling_mode") or [
        mode for flag, mode in _MODE_FLAGS.items() if config.get(f"pooling_mode_{flag}")
    ]
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or set(modes) - set(_MODE_FLAGS.values()):
        raise _unsupported(f"the pooling {modes}")
    return modes


def _dense(folder: Path) -> Step:
    config = read_json(folder / "config.json")
    activation = config.get("activation_function") or "torch.nn.Tanh"
    kind = getattr(torch.nn, activation.rpartition(".")[2], None)
    if not activation.startswith("torch.nn.") or kind is None:
        raise _unsupported(f"the activation {activation}")
    stored = read_checkpoint(folder) or torch.load(folder / "pytorch_model.bin", weights_only=True)
    if extra := stored.keys() - {"linear.weight", "linear.bias"} or config.get("use_residual"):
        raise _unsupported(f"this kind of Dense module ({extra})")
    weights = {
        n: (w.loaded() if isinstance(w, LazyWeight) else w).float() for n, w in stored.items()
    }
    weight, bias, activate = weights["linear.weight"], weights.get("linear.bias"), kind()
    return lambda x: activate(torch.nn.functional.linear(x, weight, bias))


def sentence_head(folder: Path) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None:
    """Gives a sentence's embedding from its tokens' and the mask. None if it does not pool."""
    if not (folder / "modules.json").exists():
        return None
    try:
        listed = read_json(folder / "modules.json")
        modules = [(entry["type"].rpartition(".")[2], folder / entry["path"]) for entry in listed]
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"{folder / 'modules.json'} does not list types and paths") from error
    if [kind for kind, _ in modules] == ["Transformer"]:
        return None
    if [kind for kind, _ in modules[:2]] != ["Transformer", "Pooling"]:
        raise _unsupported(f"the modules {', '.join(kind for kind, _ in modules)}")
    modes = _pooling_modes(read_json(modules[1][1] / "config.json"))
    steps: list[Step] = []
    for kind, path in modules[2:]:
        if kind not in ("Dense", "Normalize"):
            raise _unsupported(f"the module {kind}")
        steps.append(_dense(path) if kind == "Dense" else torch.nn.functional.normalize)

    def embed(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        embedding = torch.cat([_pooled(mode, tokens, mask) for mode in modes], 1)
        for step in steps:
            embedding = step(embedding)
        return embedding

    return embed
