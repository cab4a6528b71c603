"""From what the user names to the graphs and files that make up its folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .._errors import UsageError
from .._run.program import warn
from .folder import add_fast_tokenizer, copy_side_files
from .loading import Loading, load_model
from .parts import Exporter, Part, needs_any
from .source import locate, read_json, require
from .tasks import WITH_PAST, named_task, task_of_class
from .transformer_parts import Request, transformer_parts


@dataclass(frozen=True)
class Plan:
    task: str
    parts: list[Part]
    write_side_files: Callable[[Path], None]


def _subfolders(source: Path) -> list[str]:
    """Those that a pipeline or a sentence model lists as its own."""
    names: list[Any] = []
    if (source / "model_index.json").exists():
        names = list(read_json(source / "model_index.json"))
    elif (source / "modules.json").exists():
        names = [entry.get("path") for entry in read_json(source / "modules.json")]
    return [path.name for path in source.iterdir() if path.is_dir() and path.name in names]


def _pipeline_plan(source: Path, loading: Loading) -> Plan:
    from .diffusion import pipeline_parts

    parts = pipeline_parts(source, loading)

    def write(folder: Path) -> None:
        folders = {os.path.dirname(part.name): part.model for part in parts}
        unweighted = {n for n in _subfolders(source) if not (source / n / "config.json").exists()}
        copy_side_files(source, folder, unweighted | folders.keys())
        # An autoencoder's halves each get its config.
        for name in folders.keys() - _subfolders(source):
            autoencoder: Any = folders[name]
            autoencoder.save_config(folder / name)

    return Plan("diffusion", parts, write)


def _folder_of(model: Any) -> Path | None:
    """Where a loaded model's tokenizer and processor are, if that is on this machine."""
    name = model.name_or_path
    if not name or os.path.isdir(name):
        return Path(name) if name else None
    hub = require("huggingface_hub", "finding the model's tokenizer")
    try:
        config = hub.try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    return Path(config).parent if isinstance(config, str) else None


def make_plan(
    model: Any,
    task_name: str | None,
    revision: str | None,
    loading: Loading,
    for_genai: bool,
    export: Exporter,
) -> Plan:
    transformers = require("transformers", "opcast export")
    trust_remote_code = loading.trust_remote_code
    is_named = isinstance(model, str | os.PathLike)
    source: Path | None = None
    if is_named:
        source = locate(model, revision, trust_remote_code)
        if (source / "model_index.json").exists():
            return _pipeline_plan(source, loading)
    task = None if task_name in (None, "auto") else named_task(str(task_name))
    if source is not None:
        is_sentence_model = task is None and (source / "modules.json").exists()
        asked = named_task("feature-extraction") if is_sentence_model else task
        loaded = load_model(source, asked, loading)
        chosen, model, missing = loaded.task, loaded.model, loaded.missing
    elif isinstance(model, transformers.PreTrainedModel):
        source = _folder_of(model)
        chosen, missing = task or task_of_class(type(model).__name__, model.config), []
    else:
        is_module = isinstance(model, torch.nn.Module) or hasattr(model, "save_pretrained")
        raise UsageError(
            f"the model must be a name, a folder or a PreTrainedModel, not {type(model).__name__}"
            + ("; save it with save_pretrained and give that folder" if is_module else "")
        )
    with_past = task is None or for_genai or str(task_name).endswith(WITH_PAST)
    pooling = source if is_named else None
    request = Request(source, pooling, trust_remote_code, with_past, for_genai, export)
    parts = transformer_parts(model, chosen, request)
    if missing and any(needs_any(part, missing, export) for part in parts):
        warn(
            f"the checkpoint lacks {len(missing)} of the weights for {chosen.name}, such as "
            f"{missing[0]}, so they are random; choose the task that the model was trained for"
        )
    has_cache = any(given.name.startswith("past_key_values.") for given in parts[-1].inputs)
    write = functools.partial(_write_side_files, model, source, is_named, trust_remote_code)
    return Plan(chosen.name + WITH_PAST * has_cache, parts, write)


def _write_side_files(
    model: Any, source: Path | None, is_named: bool, trust_remote_code: bool, folder: Path
) -> None:
    if source is not None:
        copy_side_files(source, folder, _subfolders(source))
    if not is_named:
        # The user may have changed these since loading the model.
        model.config.to_json_file(folder / "config.json")
        if model.can_generate():
            model.generation_config.to_json_file(folder / "generation_config.json")
    add_fast_tokenizer(folder, trust_remote_code)
