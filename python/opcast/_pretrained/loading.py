"""Builds a transformers model from its folder, without reading its weights."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .._errors import FormatError, UsageError, first_line
from .._run.program import warn
from .lazy_weights import NotLazy, prepare_for_capture, read_checkpoint
from .source import read_json, require
from .tasks import Task, choose_class, tasks_for


@dataclass(frozen=True)
class Loading:
    trust_remote_code: bool = False
    streams_weights: bool = True


@dataclass(frozen=True)
class Loaded:
    task: Task
    model: Any
    missing: list[str]
    """The weights that are random, apart from a pooler's, which only feeds a head."""
    left_over: int
    """How many of the checkpoint's weights the model has no place for."""


def _load_config(folder: Path, trust_remote_code: bool) -> Any:
    transformers = require("transformers", "opcast export")
    stored = read_json(folder / "config.json")
    if not isinstance(stored, dict):
        raise FormatError(f"{folder / 'config.json'} is not a JSON object")
    is_built_in = stored.get("model_type") in transformers.CONFIG_MAPPING
    if stored.get("auto_map") and not is_built_in and not trust_remote_code:
        raise UsageError(
            "this model is defined by Python code in its repository. Read that code, and if you "
            "trust it, pass --trust-remote-code (trust_remote_code=True in Python)"
        )
    try:
        config = transformers.AutoConfig.from_pretrained(
            folder, trust_remote_code=trust_remote_code
        )
    except (OSError, ValueError) as error:
        raise FormatError(f"transformers cannot read the config: {first_line(error)}") from error
    if not trust_remote_code:
        vars(config).pop("auto_map", None)
    return config


def _from_pretrained(model_class: Any, folder: Path, config: Any, streams: bool) -> tuple[Any, Any]:
    # Runtimes on a CPU are fastest in float32. Another precision is the compiler's job.
    options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
    is_quantized = getattr(config, "quantization_config", None) is not None
    if streams and not is_quantized and (weights := read_checkpoint(folder)):
        try:
            model, report = model_class.from_pretrained(None, state_dict=weights, **options)
            prepare_for_capture(model)
            return model, report
        except NotLazy as error:
            warn(f"loading changes a weight in place ({error}), so all are read into memory")
    model, report = model_class.from_pretrained(folder, **options)
    return model, report


def _load_as(task: Task, model_class: Any, folder: Path, config: Any, streams: bool) -> Loaded:
    try:
        model, report = _from_pretrained(model_class, folder, config, streams)
    except ImportError as error:
        raise UsageError(f"this model needs another package. {first_line(error)}") from error
    except (OSError, RuntimeError, ValueError) as error:
        raise FormatError(f"transformers cannot load {folder}: {first_line(error)}") from error
    missing = sorted(name for name in report["missing_keys"] if "pooler" not in name.split("."))
    return Loaded(task, model.eval(), missing, len(report["unexpected_keys"]))


def load_model(folder: Path, task: Task | None, loading: Loading) -> Loaded:
    config = _load_config(folder, loading.trust_remote_code)
    streams = loading.streams_weights
    best = _load_as(*choose_class(task, config), folder, config, streams)
    if task is None and not config.architectures and best.left_over:
        # The config does not say which class saved it, so the weights have to.
        for other in tasks_for(config):
            with contextlib.suppress(FormatError):
                loaded = _load_as(*choose_class(other, config), folder, config, streams)
                if not loaded.missing and loaded.left_over < best.left_over:
                    best = loaded
    return best
